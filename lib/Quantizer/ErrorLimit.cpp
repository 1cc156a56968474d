// Finds the layers that must stay in float for a limit on the error to hold.

#include "Recipe.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Program = Workbench::Program;

/// Ranking runs the model once for each layer and each of this many samples.
static constexpr size_t kRankingSamples = 4;

namespace {

/// The distance of the worst output.
class OutputError {
public:
  LogicalResult add(const FailureOr<Tensors> &actual, const FailureOr<Tensors> &expected) {
    if (failed(actual) || failed(expected))
      return failure();
    distances.resize(expected->size());
    for (auto [distance, got, wanted] : llvm::zip(distances, *actual, *expected))
      distance.add(got, wanted);
    return success();
  }

  double get() const {
    double worst = 0;
    for (const Distance &distance : distances)
      worst = std::max(worst, distance.get());
    return worst;
  }

private:
  std::vector<Distance> distances;
};

} // namespace

/// The int8 layers, by the error of the outputs when each alone is quantized, largest first.
static FailureOr<SmallVector<Layer *>> rankLayers(Recipe &recipe, const Program &reference,
                                                  ArrayRef<size_t> samples, Workbench &workbench) {
  FailureOr<Program> switched = workbench.compile(buildSwitchedModel(recipe));
  DenseMap<const Layer *, OutputError> errors;
  auto tryEachLayer = [&](ArrayRef<Tensor> inputs) {
    FailureOr<Tensors> expected = reference(inputs);
    for (auto [index, layer] : llvm::enumerate(recipe.layers)) {
      Tensors arguments = inputs;
      arguments.emplace_back(Builder(layer.op).getI1Type(), llvm::size(recipe.layers))
          .setInt(static_cast<int64_t>(index), 1);
      if (failed(expected) ||
          (layer.isInt8() && failed(errors[&layer].add((*switched)(arguments), expected))))
        return failure();
    }
    return success();
  };
  if (failed(switched) || failed(workbench.forEachSample(
                              "ranking layers", samples.take_front(kRankingSamples), tryEachLayer)))
    return failure();
  auto ranking = llvm::filter_to_vector(llvm::make_pointer_range(recipe.layers),
                                        [](const Layer *layer) { return layer->isInt8(); });
  llvm::sort(ranking, [&](const Layer *a, const Layer *b) {
    double excess = errors.at(a).get() - errors.at(b).get();
    return excess > 0 || (!(excess < 0) && a->op->isBeforeInBlock(b->op));
  });
  return ranking;
}

FailureOr<double> quantizer::limitError(Recipe &recipe, double maxError, ArrayRef<size_t> samples,
                                        ArrayRef<size_t> heldOut, Workbench &workbench) {
  FailureOr<Program> reference = workbench.compile(Experiment(recipe.function).module);
  if (failed(reference))
    return failure();
  auto measure = [&]() -> FailureOr<double> {
    FailureOr<Program> program = workbench.compile(buildModel(recipe));
    OutputError error;
    auto add = [&](ArrayRef<Tensor> inputs) {
      FailureOr<Tensors> expected = (*reference)(inputs);
      return failed(expected) ? failure() : error.add((*program)(inputs), expected);
    };
    if (failed(program) || failed(workbench.forEachSample("measuring the error", heldOut, add)))
      return failure();
    return error.get();
  };
  FailureOr<double> error = measure();
  if (failed(error) || *error <= maxError)
    return error;

  FailureOr<SmallVector<Layer *>> ranking = rankLayers(recipe, *reference, samples, workbench);
  if (failed(ranking))
    return failure();
  auto keepFirst = [&](size_t count) {
    for (auto [rank, layer] : llvm::enumerate(*ranking))
      layer->reasonForFloat = rank < count ? "--max-error" : "";
  };
  // With every layer in float, the model is its own reference.
  size_t tooFew = 0, enough = ranking->size();
  double errorWithEnough = 0;
  while (enough - tooFew > 1) {
    size_t count = (tooFew + enough) / 2;
    keepFirst(count);
    error = measure();
    if (failed(error))
      return failure();
    if (*error <= maxError)
      std::tie(enough, errorWithEnough) = std::pair(count, *error);
    else
      tooFew = count;
  }
  keepFirst(enough);
  return errorWithEnough;
}
