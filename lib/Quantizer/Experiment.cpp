#include "Experiment.h"

#include "Origins.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

Experiment::Experiment(func::FuncOp original)
    : module(ModuleOp::create(original->getParentOp()->getLoc())),
      function(cast<func::FuncOp>(original->clone(copies))) {
  module->push_back(function);
}

Value Experiment::addInput(Type type) {
  unsigned index = function.getNumArguments();
  // Fails only for a function type that cannot be changed.
  (void)function.insertArgument(index, type, {}, function.getLoc());
  return function.getArgument(index);
}

bool quantizer::canExpose(Value value) {
  return isa<func::FuncOp>(value.getParentBlock()->getParentOp());
}

void Experiment::expose(ArrayRef<Value> originals) {
  auto values = llvm::map_to_vector(originals, [&](Value value) { return copies.lookup(value); });
  function.front().getTerminator()->setOperands(values);
  function.removeResAttrsAttr();
  function.setFunctionType(FunctionType::get(function.getContext(), function.getArgumentTypes(),
                                             ValueRange(values).getTypes()));
}

FailureOr<Workbench::Program> quantizer::probe(func::FuncOp function, ArrayRef<Value> values,
                                               Workbench &workbench) {
  Experiment experiment(function);
  experiment.expose(values);
  return workbench.compile(std::move(experiment.module));
}

SmallVector<size_t> quantizer::takeEvenly(ArrayRef<size_t> samples, size_t count) {
  count = std::min(count, samples.size());
  return llvm::map_to_vector(llvm::seq(count),
                             [&](size_t i) { return samples[i * samples.size() / count]; });
}

size_t quantizer::countAffordable(double budget, double work, size_t least, size_t most) {
  double runs = std::min(budget / std::max(work, 1.0), static_cast<double>(most));
  return std::max(least, static_cast<size_t>(runs));
}

void Distance::add(const Tensor &actual, const Tensor &expected) {
  for (int64_t i = 0; i < std::max(actual.size(), expected.size()); ++i) {
    double wanted = i < expected.size() ? expected.getNumber(i) : 0;
    if (std::fabs(wanted) < kMaskMagnitude)
      add(i < actual.size() ? actual.getNumber(i) : 0, wanted);
  }
}

double Distance::getCentered() const {
  // One value has no spread, and a few may have little by chance.
  constexpr double kLeastShare = 0.01;
  if (!(magnitude > 0))
    return get();
  return get() / std::sqrt(std::max(1 - sum * sum / count / magnitude, kLeastShare));
}

double Distance::get() const {
  if (std::isnan(difference))
    return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference / magnitude);
}
