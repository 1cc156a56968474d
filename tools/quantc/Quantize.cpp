#include "Commands.h"
#include "mlir/IR/Verifier.h"
#include "quantc/Compiler/DecoderFiles.h"
#include "quantc/Compiler/LoadedModel.h"
#include "quantc/Compiler/Summary.h"
#include "quantc/Quantizer/Native/NativeRunner.h"
#include "quantc/Quantizer/Samples/DecoderInputs.h"
#include "quantc/Support/NameGroups.h"
#include "quantc/Support/OutputFile.h"
#include "quantc/Transforms/Passes.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;

/// The share of multiply-adds that would run in int8. Changes the model.
static FailureOr<double> measureInt8Share(ModuleOp model) {
  PassManager passes(model.getContext());
  buildFusePipeline(passes);
  if (failed(passes.run(model)))
    return failure();
  return Summary::of(getModelFunction(model), {}).getInt8Share();
}

/// One line for each reason. A node may have become several layers, and is named once.
static void describeFloatLayers(const QuantizedModel &model, raw_ostream &os) {
  llvm::MapVector<std::pair<StringRef, StringRef>, llvm::SetVector<StringRef>> groups;
  for (const QuantizedModel::FloatLayer &layer : model.floatLayers)
    groups[{layer.isInt16 ? "int16" : "float", layer.reason}].insert(layer.name);
  for (const auto &[kind, names] : groups) {
    auto [precision, reason] = kind;
    auto rows = llvm::map_to_vector(names, [](StringRef name) { return NamedRow{name.str()}; });
    auto items = llvm::map_to_vector(
        groupByName(rows), [](const NameGroup &group) { return group.describe("layers"); });
    printField(os, precision, llvm::join(items, ", ") + ": " + reason.str());
  }
}

static std::string describeCheck(const QuantizedModel &model) {
  if (model.heldOutSamples == 0)
    return "on the only sample";
  return llvm::formatv("on {0} held-out sample{1}", model.heldOutSamples,
                       model.heldOutSamples == 1 ? "" : "s");
}

static LogicalResult describe(QuantizedModel &model, const QuantizerOptions &method,
                              raw_ostream &os) {
  FailureOr<double> share = measureInt8Share(*model.module);
  if (failed(share))
    return failure();
  printField(os, method.blockBits == 4 ? "int4" : "int8",
             llvm::formatv("{0} of {1} layers, with {2:P1} of the multiply-adds",
                           model.quantizedLayers, model.quantizedLayers + model.floatLayers.size(),
                           *share));
  if (model.perTokenLayers != 0)
    printField(os, "",
               llvm::formatv("{0} of them scale their input as they run", model.perTokenLayers));
  describeFloatLayers(model, os);
  if (!model.unusualSamples.empty())
    printField(os, "left out",
               llvm::join(model.unusualSamples, "; ") + ": values beyond those of the others");
  if (model.outputs.empty())
    printField(os, "output", "not compared with float; that takes --calibration, with real inputs");
  double worst = 0;
  for (const auto &[name, distance] : model.outputs) {
    printField(os, "output",
               llvm::formatv("{0}: {1:F4} from float, {2}", name, distance, describeCheck(model)));
    worst = std::max(worst, distance);
  }
  if (!model.withoutErrorLimit)
    return success();
  FailureOr<double> unlimited = measureInt8Share(*model.withoutErrorLimit);
  if (succeeded(unlimited))
    printField(os, "error",
               llvm::formatv("{0:F4} on held-out samples, at a cost of {1:P1} of the multiply-adds",
                             worst, *unlimited - *share));
  return unlimited;
}

/// A generator shows its output layer only the last token, which is too little to calibrate on. So
/// a decoder in one file is loaded as it is, and its parts are returned to make a generator later.
static std::optional<DecoderFiles> postponeGeneration(ModelSource &source) {
  if (!source.generation)
    return std::nullopt;
  // Loading reports what is wrong with the folder.
  std::optional<DecoderFiles> parts = llvm::expectedToOptional(DecoderFiles::find(source.path));
  if (!parts || !parts->encoder.empty() || !parts->embedding.empty() ||
      parts->first != parts->later)
    return std::nullopt;
  source.path = parts->first;
  source.generation.reset();
  return parts;
}

LogicalResult qc::quantizeModel(const ModelSource &given, const QuantizeOptions &options,
                                const CompilerHooks &hooks, raw_ostream &os) {
  const auto &[method, sampleFolder, output] = options;
  ModelSource source = given;
  // Any other folder is refused as by every command, with a list of the models in it.
  if (!source.generation && llvm::sys::fs::is_directory(source.path) &&
      !llvm::errorToBool(DecoderFiles::find(source.path).takeError()))
    source.generation.emplace();
  GenerationOptions generation = source.generation.value_or(GenerationOptions());
  std::optional<DecoderFiles> decoder = postponeGeneration(source);
  LoadedModel model(hooks);
  if (failed(model.load(source, LoadedModel::Stage::Prepared)) ||
      failed(model.checkOutputPath(output)) ||
      failed(model.checkWritten(checkReplaceable(output, OutputKind::QC))) ||
      failed(verifyFloatModel(model.getFunction())))
    return failure();
  // The folder may hold an encoder alone.
  if (decoder && !given.generation && decoder->configuration.presents.empty() &&
      !takesPast(model.getFunction()))
    decoder.reset();
  Samples samples(model.getFunction());
  auto modelFiles = llvm::map_to_vector(model.getFiles(), std::mem_fn(&SourceFile::path));
  modelFiles.push_back(output);
  if (!sampleFolder.empty() &&
      (failed(samples.open(sampleFolder, modelFiles)) || failed(samples.splitBatches())))
    return failure();
  NativeRunner runner(samples, hooks.showProgress);
  FailureOr<QuantizedModel> quantized = quantize(model.getFunction(), method, runner);
  if (failed(quantized) || failed(verify(*quantized->module)))
    return failure();

  ModuleOp result = *quantized->module;
  if (decoder && !isGenerator(getModelFunction(result))) {
    if (failed(model.makeGenerator(*decoder, generation, result.clone())) ||
        failed(model.checkOutputPath(output)))
      return failure();
    result = model.getModule();
  }
  if (failed(model.checkWritten(writeQC(result, output))))
    return failure();
  return describe(*quantized, method, output == "-" ? llvm::errs() : os);
}
