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

void Distance::add(const Tensor &actual, const Tensor &expected) {
  for (int64_t i = 0; i < expected.size(); ++i)
    if (std::fabs(expected.getNumber(i)) < kMaskMagnitude)
      add(actual.getNumber(i), expected.getNumber(i));
}

double Distance::get() const {
  if (std::isnan(difference))
    return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference / magnitude);
}
