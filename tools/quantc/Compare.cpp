#include "Commands.h"
#include "quantc/Compiler/DecoderFiles.h"
#include "quantc/Compiler/LoadedModel.h"
#include "quantc/Compiler/Summary.h"
#include "quantc/Quantizer/Native/NativeRunner.h"
#include "quantc/Quantizer/Report.h"
#include "quantc/Support/NameGroups.h"
#include "quantc/Support/OutputFile.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
namespace json = llvm::json;

/// JSON has no infinity.
static json::Value toNumber(double value) {
  return std::isfinite(value) ? json::Value(value) : json::Value(nullptr);
}

static json::Value toJSON(const Comparison::Layer &layer) {
  json::Object object{{"name", toText(layer.name)},
                      {"own_error", toNumber(layer.ownError)},
                      {"error_so_far", toNumber(layer.errorSoFar)},
                      {"clipped_share", layer.clippedShare},
                      {"advice", toText(layer.advice)},
                      {"worst_rounding", nullptr}};
  if (const std::optional<Comparison::Rounding> &rounding = layer.worstRounding)
    object["worst_rounding"] = json::Object{{"name", toText(rounding->name)},
                                            {"error", toNumber(rounding->error)},
                                            {"low", toNumber(rounding->low)},
                                            {"high", toNumber(rounding->high)}};
  return object;
}

static void printJson(const Comparison &comparison, raw_ostream &os) {
  json::Array outputs, layers, ranking;
  for (const Comparison::Output &output : comparison.outputs)
    outputs.push_back(
        json::Object{{"name", toText(output.name)}, {"error", toNumber(output.error)}});
  for (const Comparison::Layer &layer : comparison.layers)
    layers.push_back(toJSON(layer));
  for (const Comparison::Layer *layer : comparison.getWorstLayers(comparison.layers.size()))
    ranking.push_back(layer - comparison.layers.data());
  json::Value all =
      json::Object{{"samples", comparison.samples},
                   {"diverged_samples", comparison.divergedSamples},
                   {"outputs", std::move(outputs)},
                   {"layers", std::move(layers)},
                   {"ranking", std::move(ranking)},
                   {"unmatched", json::Array(llvm::map_range(comparison.unmatched, toText))}};
  os << llvm::formatv("{0:2}\n", all);
}

/// Groups the layers whose names differ only in numbers, and whose errors are alike: a layer joins
/// a worse one if it has at least half of that one's own error, and both clip or neither does.
static std::vector<NameGroup> groupLayers(ArrayRef<Comparison::Layer> layers) {
  // Differences below these sizes tell nothing about where a model loses accuracy.
  constexpr double kNegligibleError = 0.001, kNegligibleClipping = 0.002;
  auto rows = llvm::map_to_vector(
      layers, [](const Comparison::Layer &layer) { return NamedRow{layer.name}; });
  for (NameGroup &family : groupByName(rows)) {
    llvm::sort(family.rows,
               [&](size_t a, size_t b) { return layers[a].ownError > layers[b].ownError; });
    size_t worst = family.rows.front();
    for (size_t row : family.rows) {
      if (2 * std::max(layers[row].ownError, kNegligibleError) < layers[worst].ownError)
        worst = row;
      rows[row].details =
          llvm::formatv("{0} {1}", worst, layers[row].clippedShare > kNegligibleClipping);
    }
  }
  return groupByName(rows);
}

/// A line for a group of layers shows the largest value in each column.
static void printLayers(ArrayRef<Comparison::Layer> layers, raw_ostream &os) {
  os << "     own   so far  clipped  layer\n";
  for (const NameGroup &group : groupLayers(layers)) {
    double own = 0, soFar = 0, clipped = 0;
    for (size_t row : group.rows) {
      own = std::max(own, layers[row].ownError);
      soFar = std::max(soFar, layers[row].errorSoFar);
      clipped = std::max(clipped, layers[row].clippedShare);
    }
    os << llvm::formatv("{0,8:F4} {1,8:F4} {2,8:P2}  {3}\n", own, soFar, clipped,
                        withoutControls(group.describe("layers")));
  }
}

static void printText(const Comparison &comparison, raw_ostream &os) {
  printLayers(comparison.layers, os);
  os << "\n";
  auto unmatched = llvm::map_to_vector(comparison.unmatched,
                                       [](const std::string &name) { return NamedRow{name}; });
  for (const NameGroup &group : groupByName(unmatched))
    printField(os, "skipped", group.describe("products") + ": the reference has no such product");
  if (comparison.divergedSamples != 0)
    printField(
        os, "skipped",
        llvm::formatv("the layers of {0} samples: the models take different branches or sizes",
                      comparison.divergedSamples));
  for (const Comparison::Layer *layer : comparison.getWorstLayers(kWorstLayers)) {
    printField(os, "worst", llvm::formatv("{0} adds {1:F4}", layer->name, layer->ownError));
    printField(os, "", layer->advice);
  }
  for (const Comparison::Output &output : comparison.outputs)
    printField(os, "output",
               llvm::formatv("{0}: {1:F4} from float, over {2} samples", output.name, output.error,
                             comparison.samples));
}

/// Repeats the `--state` flags that a generator was made with.
static GenerationOptions pairStatesAsIn(func::FuncOp generator) {
  GenerationOptions options;
  for (StateOp state : collectOps<StateOp>(generator))
    if (state.getPresent() != state.getPast())
      options.presents[state.getPast().str()] = state.getPresent();
  return options;
}

LogicalResult qc::compareModels(const ModelSource &source, const CompareOptions &options,
                                const CompilerHooks &hooks, raw_ostream &os) {
  LoadedModel model(hooks), reference(hooks);
  ModelSource floatSource = {options.reference, {}};
  floatSource.shapes.inputs = source.shapes.inputs;
  floatSource.unquantizeIndices = source.unquantizeIndices;
  floatSource.shapes.values = source.shapes.values;
  // `quantize` has already removed the inputs that it was told to fix.
  ModelSource quantizedSource = source;
  for (ShapeOptions::Fixed &fixed : quantizedSource.shapes.values)
    fixed.mayBeAbsent = true;
  if (llvm::sys::fs::is_directory(source.path) &&
      !llvm::errorToBool(DecoderFiles::find(source.path).takeError()))
    quantizedSource.generation.emplace();
  if (failed(model.load(quantizedSource, LoadedModel::Stage::Prepared)))
    return failure();
  if (isGenerator(model.getFunction()))
    floatSource.generation = pairStatesAsIn(model.getFunction());
  if (failed(reference.load(floatSource, LoadedModel::Stage::Prepared)) ||
      failed(model.checkOutputPath(options.report)) ||
      failed(reference.checkOutputPath(options.report)) ||
      failed(model.checkWritten(checkReplaceable(options.report, OutputKind::Text))))
    return failure();
  Samples samples(model.getFunction());
  std::vector<std::string> modelFiles = {options.report};
  for (const LoadedModel *each : {&model, &reference})
    for (const SourceFile &file : each->getFiles())
      modelFiles.push_back(file.path);
  if (failed(samples.open(options.sampleFolder, modelFiles)))
    return failure();
  NativeRunner runner(samples, hooks.showProgress);
  FailureOr<Comparison> comparison = compare(model.getFunction(), reference.getFunction(), runner);
  if (failed(comparison))
    return failure();
  (options.asJson ? printJson : printText)(*comparison, os);
  if (options.report.empty())
    return success();
  return model.checkWritten(
      writeStaged(options.report, makeReport(*comparison, source.path, options.reference)));
}
