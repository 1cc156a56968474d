#include "Examiner.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Program = Workbench::Program;

/// Beside those that are held out or left out, as many samples are measured as fit this number of
/// multiply-adds. A rare kind of input may be among them alone.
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

FailureOr<Tensors> Examiner::runFloat(ArrayRef<Tensor> inputs) {
  if (!recipe.reference) {
    FailureOr<Program> compiled = workbench.compile(Experiment(recipe.function).module);
    if (failed(compiled))
      return failure();
    recipe.reference = std::move(*compiled);
  }
  return recipe.reference(inputs);
}

LogicalResult Examiner::measure() {
  SmallVector<bool> layers(llvm::map_range(recipe.layers, std::mem_fn(&Layer::isQuantized)));
  if (std::exchange(measuredLayers, layers) == layers)
    return success();
  SmallVector<size_t> checked =
      takeEvenly(samples.calibration, countAffordable(kCheckWork, recipe.countWork(),
                                                      kMinCheckSamples, kMaxCheckSamples));
  checked.append(samples.heldOut);
  checked.append(samples.leftOut);
  FailureOr<Program> program = workbench.compile(buildModel(recipe));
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
  if (failed(program) || failed(workbench.forEachSample("measuring the error", checked, add)))
    return failure();
  if (samples.heldOut.empty())
    measurement.heldOut = measurement.ordinary;
  return success();
}

bool Examiner::isGradual(unsigned output) const {
  Type type = recipe.function.getResultTypes()[output];
  llvm::StringSet<> late = getLateSymbols(recipe.function);
  return isa<FloatType>(getElementTypeOrSelf(type)) &&
         findSymbols(product(getDims(type)), late).empty();
}

SmallVector<unsigned> Examiner::listTellingOutputs() const {
  auto all = llvm::to_vector(llvm::seq(recipe.function.getNumResults()));
  auto gradual = llvm::filter_to_vector(all, [&](unsigned output) { return isGradual(output); });
  return gradual.empty() ? all : gradual;
}

std::vector<Trial> Examiner::listTrials(size_t size) const {
  std::vector<Trial> trials;
  for (auto [index, layer] : llvm::enumerate(recipe.layers)) {
    if (!layer.isQuantized())
      continue;
    if (trials.empty() || trials.back().layers.size() == size)
      trials.emplace_back();
    trials.back().layers.push_back(index);
  }
  return trials;
}

LogicalResult Examiner::compileSwitched() {
  // With every switch off it is the float model, whose weights need not be in memory twice.
  recipe.reference = nullptr;
  FailureOr<Program> program = workbench.compile(buildSwitchedModel(recipe));
  if (failed(program))
    return failure();
  runSwitched = [run = *program, count = recipe.layers.size(),
                 flag = Builder(recipe.function).getI1Type()](ArrayRef<Tensor> inputs,
                                                              ArrayRef<size_t> layers) {
    Tensors arguments = inputs;
    for (size_t layer : llvm::seq(count))
      arguments.emplace_back(flag, ArrayRef<int64_t>())
          .setInt(0, llvm::is_contained(layers, layer));
    return run(arguments);
  };
  recipe.reference = [run = runSwitched](ArrayRef<Tensor> inputs) { return run(inputs, {}); };
  return success();
}

LogicalResult Examiner::run(MutableArrayRef<Trial> trials, ArrayRef<size_t> chosen) {
  if (!runSwitched && failed(compileSwitched()))
    return failure();
  FailureOr<Tensors> inputs, expected;
  auto runOne = [&](size_t run) -> LogicalResult {
    if (run % trials.size() == 0) {
      inputs = workbench.read(chosen[run / trials.size()]);
      expected = failed(inputs) ? inputs : runFloat(*inputs);
    }
    if (failed(expected))
      return failure();
    Trial &trial = trials[run % trials.size()];
    return trial.errors.add(runSwitched(*inputs, trial.layers), expected);
  };
  return workbench.forEachStep("ranking layers", "run", chosen.size() * trials.size(), runOne);
}

void quantizer::sortTrials(MutableArrayRef<Trial> trials,
                           function_ref<double(const Trial &)> getScore) {
  llvm::sort(trials, [&](const Trial &a, const Trial &b) {
    return std::pair(-getScore(a), a.layers.front()) < std::pair(-getScore(b), b.layers.front());
  });
}
