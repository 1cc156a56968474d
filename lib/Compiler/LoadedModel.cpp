#include "quantc/Compiler/LoadedModel.h"

#include "Readers.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Transforms/Passes.h"
#include "quantc/Compiler/DecoderFiles.h"
#include "quantc/Support/OutputFile.h"
#include "quantc/Transforms/Passes.h"
#include "quantc/Transforms/SeparateEmbedding.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;

LoadedModel::LoadedModel(CompilerHooks given)
    : hooks(std::move(given)), context(MLIRContext::Threading::DISABLED) {
  context.loadDialect<QCDialect, func::FuncDialect>();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler(
      [this](Diagnostic &diagnostic) { hooks.report(Message::of(diagnostic, path)); });
  hooks.configureContext(context);
}

LogicalResult LoadedModel::import(const ModelSource &source, const std::string &file) {
  path = file;
  TimingScope importing = getTiming().nest("Import");
  ImportedModel imported = readModel(context, file, source);
  module = std::move(imported.module);
  llvm::append_range(files, imported.files);
  declarations = std::move(imported.declarations);
  return success(module && succeeded(verify(*module)));
}

static bool takesEmbeddings(func::FuncOp decoder) {
  return llvm::any_of(llvm::seq(decoder.getNumArguments()), [&](unsigned input) {
    return getInputName(decoder, input) == kEmbeddingsInput;
  });
}

LogicalResult LoadedModel::importGenerator(const ModelSource &source,
                                           const GenerationOptions &options) {
  llvm::Expected<DecoderFiles> parts = DecoderFiles::find(source.path);
  if (!parts)
    return emitError() << llvm::toString(parts.takeError());
  OwningOpRef<ModuleOp> decoder = ModuleOp::create(UnknownLoc::get(&context));
  std::string later = parts->later == parts->first ? "" : parts->later;
  for (const auto &[file, name] : {std::pair{later, kDecoderWithPastFunction},
                                   {parts->first, kDecoderFunction},
                                   {parts->embedding, kEmbeddingFunction},
                                   {parts->encoder, kEncoderFunction}}) {
    // `function` is the decoder when the embedding has its turn.
    if (file.empty() || (name == kEmbeddingFunction && !takesEmbeddings(function)))
      continue;
    // The flags for sizes and inputs are the decoder's.
    bool isDecoder = name == kDecoderFunction || name == kDecoderWithPastFunction;
    if (failed(import(isDecoder ? source : ModelSource(), file)) ||
        failed(advance({}, Stage::Executable)))
      return failure();
    if (isGenerator(function))
      return formGenerator(options);
    function->moveBefore(decoder->getBody(), decoder->end());
    function.setName(name);
  }
  path = source.path;
  return makeGenerator(*parts, options, std::move(decoder));
}

LogicalResult LoadedModel::formGenerator(const GenerationOptions &options) {
  FormGeneratorPassOptions given = {options.contextLength.value_or(0), {}};
  for (const auto &[past, present] : options.presents)
    given.states.push_back((Twine(past) + "=" + present).str());
  if (failed(runPipeline(
          [&](OpPassManager &passes) { passes.addPass(createFormGeneratorPass(given)); })))
    return failure();
  function = getModelFunction(*module);
  return success();
}

LogicalResult LoadedModel::makeGenerator(const DecoderFiles &parts, GenerationOptions options,
                                         OwningOpRef<ModuleOp> decoder) {
  const DecoderConfiguration &configuration = parts.configuration;
  for (const std::string &file : configuration.paths)
    files.push_back({llvm::sys::path::filename(file).str(), file});
  if (!options.contextLength) {
    options.contextLength = configuration.contextLength.value_or(kDefaultContext);
    // Within the window, full attention gives the same results.
    if (std::optional<int64_t> window = configuration.lostWindow;
        window && window < options.contextLength) {
      options.contextLength = window;
      emitWarning(UnknownLoc::get(&context))
          << "genai_config.json gives the model's sliding window to no layer, "
             "so the context is limited to its "
          << *window << " tokens; --context sets another";
    }
  }
  // The configuration numbers all layers, but in a hybrid model only some have each kind of past.
  for (func::FuncOp part : decoder->getOps<func::FuncOp>())
    for (unsigned input : llvm::seq(part.getNumArguments()))
      if (auto pair = configuration.presents.find(getInputName(part, input));
          pair != configuration.presents.end())
        options.presents.insert(*pair);
  module = std::move(decoder);
  if (failed(formGenerator(options)))
    return failure();

  TokenRules rules = configuration.rules;
  if (!parts.encoder.empty() && !configuration.decoderStart.empty())
    rules.start = configuration.decoderStart;
  if (DictionaryAttr attribute = rules.toAttr(&context); !attribute.empty())
    function->setAttr(kTokenRulesAttr, attribute);
  return success();
}

LogicalResult LoadedModel::load(const ModelSource &source, Stage stage) {
  path = source.path;
  if (failed(source.generation ? importGenerator(source, *source.generation)
                               : import(source, source.path)))
    return failure();
  if (source.generation)
    declarations = nullptr;
  // These follow the model's own file, and precede its side files.
  std::vector<SourceFile> others = listFilesOfFlags(source);
  files.insert(files.begin() + 1, others.begin(), others.end());
  return advance(source, stage);
}

LogicalResult LoadedModel::skipPadding(const ModelSource &source) {
  if (source.paddedBy.empty())
    return success();
  FlagScope scope(&context, "--padded-by");
  return runPipeline(
      [&](OpPassManager &passes) { passes.addPass(createSkipPaddingPass({source.paddedBy})); });
}

LogicalResult LoadedModel::replace(OwningOpRef<ModuleOp> replacement, Stage stage,
                                   Precision precision) {
  module = std::move(replacement);
  ModelSource source;
  source.precision = precision;
  return success(succeeded(verify(*module)) && succeeded(advance(source, stage)));
}

LogicalResult LoadedModel::advance(const ModelSource &source, Stage stage) {
  function = getModelFunction(*module);
  if (stage == Stage::Imported)
    return success();

  auto repair = [&](OpPassManager &passes) {
    buildRepairPipeline(passes, source.unquantizeIndices);
  };
  if (failed(runPipeline(repair)) || failed(verifyModel(function)))
    return failure();
  // Only the last pipeline knows which products are float.
  bool usesInt16 = source.precision == Precision::Int16;
  if (usesInt16 && stage == Stage::Executable)
    stage = Stage::Optimized;
  if (stage == Stage::Executable && !source.quantizeDynamically && !source.zeroSubnormalWeights &&
      source.kvCache == KVCache::AsInModel)
    return success();
  auto prepare = [&](OpPassManager &passes) {
    buildPreparePipeline(passes, source.quantizeDynamically, source.zeroSubnormalWeights);
  };
  auto fuse = [&](OpPassManager &passes) { buildFusePipeline(passes, usesInt16); };
  return success(succeeded(runPipeline(prepare)) && succeeded(convertCaches(source.kvCache)) &&
                 (stage != Stage::Optimized || succeeded(runPipeline(fuse))) &&
                 succeeded(verifyModel(function)));
}

LogicalResult LoadedModel::convertCaches(KVCache type) {
  if (type == KVCache::AsInModel)
    return success();
  FlagScope scope(&context, "--kv-cache");
  return runPipeline([&](OpPassManager &passes) {
    OpPassManager &each = passes.nest<func::FuncOp>();
    each.addPass(createConvertCachesPass({getName(type).str()}));
    buildCleanupPipeline(each);
  });
}

LogicalResult LoadedModel::runPipeline(function_ref<void(OpPassManager &)> build) {
  PassManager passes(&context, ModuleOp::getOperationName());
  build(passes);
  if (failed(hooks.configurePasses(passes)))
    return failure();
  passes.enableTiming(getTiming());
  return passes.run(*module);
}

void LoadedModel::discard() {
  module = nullptr;
  DialectResourceBlobManager &blobs =
      DenseResourceElementsHandle::getManagerInterface(&context).getBlobManager();
  SmallVector<StringRef> names;
  blobs.getBlobMap([&](const auto &entries) { llvm::append_range(names, entries.keys()); });
  for (StringRef name : names)
    blobs.update(name, AsmResourceBlob());
}

LogicalResult LoadedModel::check(llvm::Error error) {
  if (error)
    return emitSystemError(&context) << llvm::toString(std::move(error));
  return success();
}

LogicalResult LoadedModel::checkWritten(llvm::Error error) {
  if (error)
    return emitSystemError(&context) << "cannot write " << llvm::toString(std::move(error));
  return success();
}

llvm::Error qc::writeQC(ModuleOp module, StringRef path) {
  module->setAttr("qc.format", FormatAttr::get(module.getContext(), FormatAttr::kCurrent));
  return writeStaged(path, [&](raw_ostream &os) -> llvm::Error {
    if (!path.ends_with(".mlirbc"))
      module.print(os, OpPrintingFlags().enableDebugInfo());
    else if (failed(writeBytecodeToFile(module, os)))
      return llvm::createStringError("the model has no bytecode form");
    return llvm::Error::success();
  });
}
