#include "Tune/Evaluator.h"

#include "Round/Rewrite.h"
#include "Support/ModelCopy.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Program = ModelRunner::Program;

/// Besides the held-out samples and the outliers, as many calibration samples are measured as fit
/// this number of multiply-adds. A rare kind of input may occur only among those.
static constexpr double kCheckWork = 5e10;
static constexpr size_t kMinCheckSamples = 4, kMaxCheckSamples = 256;

LogicalResult OutputErrors::add(const FailureOr<Tensors> &actual,
                                const FailureOr<Tensors> &expected) {
  if (failed(actual) || failed(expected))
    return failure();
  outputs.resize(expected->size());
  for (auto [distance, got, wanted] : llvm::zip(outputs, *actual, *expected))
    distance.add(got, wanted);
  return success();
}

void OutputErrors::add(const OutputErrors &other) {
  outputs.resize(other.outputs.size());
  for (auto [distance, more] : llvm::zip(outputs, other.outputs))
    distance.add(more);
}

double OutputErrors::getWorst() const {
  double worst = 0;
  for (const Distance &distance : outputs)
    worst = std::max(worst, distance.get());
  return worst;
}

FailureOr<Tensors> Evaluator::runFloat(ArrayRef<Tensor> inputs) {
  if (!config.reference) {
    FailureOr<Program> compiled = runner.compile(ModelCopy(config.function).module);
    if (failed(compiled))
      return failure();
    config.reference = std::move(*compiled);
  }
  return config.reference(inputs);
}

LogicalResult Evaluator::measure() {
  SmallVector<bool> layers;
  for (const Layer &layer : config.layers)
    layers.append({layer.isQuantized(), layer.isInt16()});
  if (std::exchange(measuredLayers, layers) == layers)
    return success();
  SmallVector<size_t> checked =
      takeEvenly(samples.calibration, countRunsInBudget(kCheckWork, config.countWork(),
                                                        kMinCheckSamples, kMaxCheckSamples));
  checked.append(samples.heldOut);
  checked.append(samples.leftOut);
  FailureOr<Program> program = runner.compile(buildModel(config));
  measurement = {};
  const size_t *next = checked.begin();
  auto add = [&](ArrayRef<Tensor> inputs) {
    size_t sample = *next++;
    OutputErrors &errors = measurement.bySample[sample];
    FailureOr<Tensors> expected = runFloat(inputs);
    if (failed(expected) || failed(errors.add((*program)(inputs), expected)))
      return failure();
    if (!llvm::is_contained(samples.leftOut, sample))
      measurement.ordinary.add(errors);
    if (llvm::is_contained(samples.heldOut, sample))
      measurement.heldOut.add(errors);
    return success();
  };
  if (failed(program) || failed(runner.forEachSample("measuring the error", checked, add)))
    return failure();
  if (samples.heldOut.empty())
    measurement.heldOut = measurement.ordinary;
  return success();
}

bool Evaluator::isContinuous(unsigned output) const {
  Type type = config.function.getResultTypes()[output];
  llvm::StringSet<> late = getLateSymbols(config.function);
  return isa<FloatType>(getElementTypeOrSelf(type)) &&
         findSymbols(product(getDims(type)), late).empty();
}

SmallVector<unsigned> Evaluator::listOutputsToCheck() const {
  auto all = llvm::to_vector(llvm::seq(config.function.getNumResults()));
  auto continuous =
      llvm::filter_to_vector(all, [&](unsigned output) { return isContinuous(output); });
  return continuous.empty() ? all : continuous;
}

std::vector<Trial> Evaluator::listTrials(size_t size) const {
  std::vector<Trial> trials;
  for (auto [index, layer] : llvm::enumerate(config.layers)) {
    if (!layer.isQuantized())
      continue;
    if (trials.empty() || trials.back().layers.size() == size)
      trials.emplace_back();
    trials.back().layers.push_back(index);
  }
  return trials;
}

LogicalResult Evaluator::compileSwitchable() {
  // With every switch off this is the float model, so drop the other copy of its weights.
  config.reference = nullptr;
  FailureOr<Program> program = runner.compile(buildSwitchableModel(config));
  if (failed(program))
    return failure();
  runSwitchable = [run = *program, count = config.layers.size(),
                   flag = Builder(config.function).getI1Type()](ArrayRef<Tensor> inputs,
                                                                ArrayRef<size_t> layers) {
    Tensors arguments = inputs;
    for (size_t layer : llvm::seq(count))
      arguments.emplace_back(flag, ArrayRef<int64_t>())
          .setInt(0, llvm::is_contained(layers, layer));
    return run(arguments);
  };
  config.reference = [run = runSwitchable](ArrayRef<Tensor> inputs) { return run(inputs, {}); };
  return success();
}

LogicalResult Evaluator::run(MutableArrayRef<Trial> trials, ArrayRef<size_t> chosen) {
  if (!runSwitchable && failed(compileSwitchable()))
    return failure();
  FailureOr<Tensors> inputs, expected;
  auto runOne = [&](size_t run) -> LogicalResult {
    if (run % trials.size() == 0) {
      inputs = runner.read(chosen[run / trials.size()]);
      expected = failed(inputs) ? inputs : runFloat(*inputs);
    }
    if (failed(expected))
      return failure();
    Trial &trial = trials[run % trials.size()];
    return trial.errors.add(runSwitchable(*inputs, trial.layers), expected);
  };
  return runner.forEachStep("ranking layers", "run", chosen.size() * trials.size(), runOne);
}

void quantizer::sortTrials(MutableArrayRef<Trial> trials,
                           function_ref<double(const Trial &)> getScore) {
  llvm::sort(trials, [&](const Trial &a, const Trial &b) {
    return std::pair(-getScore(a), a.layers.front()) < std::pair(-getScore(b), b.layers.front());
  });
}
