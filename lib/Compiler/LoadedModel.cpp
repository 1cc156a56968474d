#include "quantc/Compiler/LoadedModel.h"

#include "Readers.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Transforms/Passes.h"
#include "quantc/Compiler/DecoderFiles.h"
#include "quantc/Import/Wrappers.h"
#include "quantc/Support/OutputFile.h"
#include "quantc/Transforms/Passes.h"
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

LogicalResult LoadedModel::adoptWrapper(OwningOpRef<ModuleOp> wrapper) {
  if (!wrapper)
    return failure();
  module = std::move(wrapper);
  function = getModelFunction(*module);
  return success(succeeded(runPipeline([](OpPassManager &passes) {
                   OpPassManager &each = passes.nest<func::FuncOp>();
                   each.addPass(createTakeLastRowPass());
                   buildCleanupPipeline(each);
                 })) &&
                 succeeded(verifyModel(function)));
}

LogicalResult LoadedModel::importGenerator(const ModelSource &source,
                                           const GenerationOptions &options) {
  llvm::Expected<DecoderFiles> parts = DecoderFiles::find(source.path);
  if (!parts)
    return emitError() << llvm::toString(parts.takeError());
  auto isState = [&](const auto &pair) {
    return llvm::any_of(getGeneratorStates(function), [&](const GeneratorState &state) {
      return getInputName(function, state.argument.getArgNumber()) == pair.first &&
             getOutputName(function, state.result) == pair.second;
    });
  };
  std::map<std::string, OwningOpRef<ModuleOp>> modules;
  for (const std::string &file : {parts->later, parts->first, parts->encoder}) {
    if (file.empty() || modules.count(file))
      continue;
    // The flags for sizes and inputs are the decoder's.
    if (failed(import(file == parts->encoder ? ModelSource() : source, file)) ||
        failed(advance({}, Stage::Executable)))
      return failure();
    if (function->hasAttr(kContextAttr))
      return options.contextLength || !llvm::all_of(options.presents, isState)
                 ? emitError()
                       << "this is a generator already, whose context and states are settled"
                 : success();
    modules[file] = std::move(module);
  }
  path = source.path;
  auto get = [&](const std::string &file) {
    return file.empty() ? nullptr : getModelFunction(*modules[file]);
  };
  return makeGenerator(*parts, options, get(parts->encoder), get(parts->first), get(parts->later));
}

LogicalResult LoadedModel::makeGenerator(const DecoderFiles &parts,
                                         const GenerationOptions &options, func::FuncOp encoder,
                                         func::FuncOp first, func::FuncOp later) {
  constexpr int64_t kDefaultContext = 4096;
  for (const std::string &file : parts.configuration.paths)
    files.push_back({llvm::sys::path::filename(file).str(), file});
  Decoder decoder = {
      encoder,
      first,
      later,
      options.presents,
      options.contextLength.value_or(parts.configuration.contextLength.value_or(kDefaultContext)),
      parts.configuration.rules};
  if (std::optional<int64_t> window = parts.configuration.lostWindow;
      window && *window < decoder.contextLength && !options.contextLength) {
    // Within the window, full attention gives the same results.
    decoder.contextLength = *window;
    emitWarning(UnknownLoc::get(&context))
        << "genai_config.json gives the model's sliding window to no layer, "
           "so the context is limited to its "
        << *window << " tokens; --context sets another";
  }
  if (encoder && !parts.configuration.decoderStart.empty())
    decoder.rules.start = parts.configuration.decoderStart;
  decoder.presents.insert(parts.configuration.presents.begin(), parts.configuration.presents.end());
  return adoptWrapper(buildGenerator(decoder));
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

LogicalResult LoadedModel::replace(OwningOpRef<ModuleOp> replacement, Stage stage) {
  module = std::move(replacement);
  return success(succeeded(verify(*module)) && succeeded(advance(/*source=*/{}, stage)));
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
  if (stage == Stage::Executable && !source.quantizeDynamically && !source.zeroSubnormalWeights)
    return success();
  auto optimize = [&](OpPassManager &passes) {
    buildPreparePipeline(passes, source.quantizeDynamically, source.zeroSubnormalWeights);
    if (stage == Stage::Optimized)
      buildFusePipeline(passes);
  };
  return success(succeeded(runPipeline(optimize)) && succeeded(verifyModel(function)));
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
