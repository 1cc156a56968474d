#include "quantc/Compiler/LoadedModel.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Transforms/Passes.h"
#include "quantc/Compiler/DecoderFiles.h"
#include "quantc/Import/Wrappers.h"
#include "quantc/Support/StagedFile.h"
#include "quantc/Transforms/Passes.h"
#include "quantc/files.h"
#include "llvm/BinaryFormat/Magic.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::qc;

static void printDiagnostic(StringRef path, Diagnostic &diagnostic) {
  std::string text = path.str();
  Location loc = diagnostic.getLocation();
  if (auto position = loc->findInstanceOf<FileLineColLoc>(); position && position.getLine() > 0)
    text += ":" + std::to_string(position.getLine()) + ":" + std::to_string(position.getColumn());
  DiagnosticSeverity severity = diagnostic.getSeverity();
  text += severity == DiagnosticSeverity::Error     ? ": error: "
          : severity == DiagnosticSeverity::Warning ? ": warning: "
                                                    : ": note: ";
  if (std::string node = getNodeName(loc); !node.empty())
    text += node + ": ";
  llvm::errs() << withoutControls(text + diagnostic.str()) << "\n";
  for (Diagnostic &note : diagnostic.getNotes())
    printDiagnostic(path, note);
}

LoadedModel::LoadedModel() : context(MLIRContext::Threading::DISABLED) {
  applyDefaultTimingManagerCLOptions(timer);
  timing = timer.getRootScope();
  context.loadDialect<QCDialect, func::FuncDialect>();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler(
      [this](Diagnostic &diagnostic) { printDiagnostic(path, diagnostic); });
}

/// Reads only the start of a file, and nothing of a pipe.
static bool isZipFile(const std::string &path) {
  if (!llvm::sys::fs::is_regular_file(path))
    return false;
  auto start = llvm::MemoryBuffer::getFileSlice(path, /*MapSize=*/4, /*Offset=*/0);
  return start && (*start)->getBuffer() == "PK\x03\x04";
}

/// Writers put the fields of a ModelProto in order, and the first is the varint `ir_version`.
static bool isOnnx(StringRef content) { return content.starts_with("\x08"); }

static bool isQC(const llvm::MemoryBuffer &file) {
  StringRef start = file.getBuffer().take_front(1 << 16);
  return isBytecode(file.getMemBufferRef()) ||
         (!start.contains('\0') && file.getBuffer().contains("func.func"));
}

static StringRef describeOtherFile(StringRef content) {
  if (llvm::identify_magic(content) == llvm::file_magic::elf_shared_object)
    return "this is a compiled library; run it with quantc-run";
  if (content.contains("plan.signature"))
    return "this is a plan, which only quant-opt reads; pass the model that it was made from";
  if (content.starts_with("PK\x03\x04"))
    return "a zip archive cannot be read from a pipe; save it as a file";
  return "not an ONNX model, a PyTorch archive or a qc file";
}

/// Some editors put one before UTF-8 text, and MLIR's parser refuses it.
static std::unique_ptr<llvm::MemoryBuffer>
dropByteOrderMark(std::unique_ptr<llvm::MemoryBuffer> file) {
  StringRef text = file->getBuffer();
  if (!text.consume_front("\xef\xbb\xbf"))
    return file;
  return llvm::MemoryBuffer::getMemBufferCopy(text, file->getBufferIdentifier());
}

OwningOpRef<ModuleOp> LoadedModel::read(const ModelSource &source) {
  if (qc_explanation_t explanation = qc_explain_path(path.c_str()); *explanation.text) {
    emitError() << std::string(explanation.text);
    return nullptr;
  }
  if (isZipFile(path) && !qc_explain_file(path.c_str()))
    return importTorch(context, path, source.shapes, source.torch);
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file) {
    emitError() << "cannot open: " << file.getError().message();
    return nullptr;
  }
  if (!llvm::sys::fs::is_regular_file(path))
    files.back().pipedContent = (*file)->getBuffer();
  // This comes first, since a safetensors file may start with the same byte as an ONNX file.
  if (const char *other = qc_explain_content((*file)->getBufferStart(), (*file)->getBufferSize())) {
    emitError() << other;
    return nullptr;
  }
  if (!source.torch.stateDict.empty()) {
    emitError() << "--quantized-state-dict goes with a TorchScript model";
    return nullptr;
  }
  if (isOnnx((*file)->getBuffer())) {
    SideFiles sideFiles = {path};
    OwningOpRef<ModuleOp> imported =
        importOnnx(context, std::move(*file), source.shapes, sideFiles);
    for (const auto &[name, sidePath] : sideFiles.pathsRead)
      files.push_back({name, sidePath});
    return imported;
  }
  if (!isQC(**file)) {
    emitError() << describeOtherFile((*file)->getBuffer());
    return nullptr;
  }
  if (!isBytecode(**file) && failed(checkNesting(UnknownLoc::get(&context), (*file)->getBuffer())))
    return nullptr;
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(dropByteOrderMark(std::move(*file)), {});
  OwningOpRef<ModuleOp> parsed = parseSourceFile<ModuleOp>(sources, &context);
  func::FuncOp main = parsed ? getModelFunction(*parsed) : nullptr;
  if (!main || failed(verifyInputs(main)))
    return nullptr;
  FailureOr<FixedInputs> fixed = applyShapeOptions(main, source.shapes);
  if (failed(fixed) || failed(removeFixedInputs(main, *fixed)))
    return nullptr;
  return parsed;
}

LogicalResult LoadedModel::import(const ModelSource &source, const std::string &file) {
  path = file;
  files.push_back({llvm::sys::path::filename(file).str(), file});
  TimingScope importing = timing.nest("Import");
  module = read(source);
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
  // These follow the model's own file, and precede its side files.
  std::vector<File> others;
  if (const std::string &given = source.torch.stateDict; !given.empty())
    others.push_back({llvm::sys::path::filename(given).str(), given});
  for (const ShapeOptions::Fixed &fixed : source.shapes.values)
    if (fixed.isFile)
      others.push_back({llvm::sys::path::filename(fixed.text).str(), fixed.text,
                        llvm::sys::fs::is_regular_file(fixed.text) ? "" : fixed.bytes});
  files.insert(files.begin() + 1, others.begin(), others.end());
  return advance(source, stage);
}

LogicalResult LoadedModel::skipPadding(const ModelSource &source) {
  if (source.paddedBy.empty())
    return success();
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
  if (failed(applyPassManagerCLOptions(passes)))
    return failure();
  passes.enableTiming(timing);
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

LogicalResult LoadedModel::checkOutputPath(StringRef output) {
  for (const File &file : files)
    if (llvm::sys::fs::equivalent(file.path, output))
      return emitError() << "the output would replace the model's file '" << file.name << "'";
  return success();
}

LogicalResult LoadedModel::checkWritten(llvm::Error error) {
  if (error)
    return emitError() << "cannot write " << llvm::toString(std::move(error));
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
