#include "Readers.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"
#include "quantc/Interpreter/MappedFiles.h"
#include "quantc/Support/Text.h"
#include "quantc/files.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mlir::qc;

namespace {

/// What each reader takes, and where it leaves all that it finds besides the module.
struct Reading {
  std::nullptr_t refuse(const Twine &message) const {
    emitError(UnknownLoc::get(&context), message);
    return nullptr;
  }

  MLIRContext &context;
  const std::string &path;
  const ModelSource &source;
  std::unique_ptr<llvm::MemoryBuffer> file;
  ImportedModel &result;
};

struct Reader {
  qc_file_kind_t kind;
  OwningOpRef<ModuleOp> (*read)(Reading &);
};

} // namespace

static OwningOpRef<ModuleOp> readOnnx(Reading &reading) {
  SideFiles sideFiles = {reading.path};
  OwningOpRef<ModuleOp> module =
      importOnnx(reading.context, std::move(reading.file), reading.source.shapes, sideFiles,
                 reading.result.declarations);
  for (const auto &[name, path] : sideFiles.pathsRead)
    reading.result.files.push_back({name, path, /*pipedContent=*/"", /*isSideFile=*/true});
  return module;
}

static OwningOpRef<ModuleOp> readTorch(Reading &reading) {
  if (!llvm::sys::fs::is_regular_file(reading.path))
    return reading.refuse("a zip archive cannot be read from a pipe; save it as a file");
  reading.file.reset();
  return importTorch(reading.context, reading.path, reading.source.shapes, reading.source.torch);
}

static OwningOpRef<ModuleOp> readQC(Reading &reading) {
  std::unique_ptr<llvm::MemoryBuffer> parsed = llvm::MemoryBuffer::getMemBuffer(
      dropByteOrderMark(reading.file->getBuffer()), reading.path, /*RequiresNullTerminator=*/false);
  if (!isBytecode(*parsed) &&
      failed(checkNesting(UnknownLoc::get(&reading.context), parsed->getBuffer())))
    return nullptr;
  // The weights of bytecode point into the file, and keep it through its source manager.
  std::shared_ptr<llvm::SourceMgr> sources(
      new llvm::SourceMgr,
      [file = shareMappedFile(std::move(reading.file))](llvm::SourceMgr *each) { delete each; });
  sources->AddNewSourceBuffer(std::move(parsed), {});
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &reading.context);
  func::FuncOp main = module ? getModelFunction(*module) : nullptr;
  if (!main || failed(verifyInputs(main)))
    return nullptr;
  FailureOr<FixedInputs> fixed = applyShapeOptions(main, reading.source.shapes);
  if (failed(fixed) || failed(removeFixedInputs(main, *fixed)))
    return nullptr;
  return module;
}

static constexpr Reader kReaders[] = {
    {QC_FILE_ONNX, readOnnx}, {QC_FILE_ZIP, readTorch}, {QC_FILE_QC, readQC}};

static OwningOpRef<ModuleOp> readAnyFormat(Reading reading) {
  if (qc_explanation_t explanation = qc_explain_path(reading.path.c_str()); *explanation.text)
    return reading.refuse(explanation.text);
  // Only the parser of qc text needs a final zero. That may cost a copy of the file, which is too
  // much for a PyTorch archive of many gigabytes.
  bool needsZero = qc_identify_file(reading.path.c_str()) != QC_FILE_ZIP;
  auto file = llvm::MemoryBuffer::getFile(reading.path, /*IsText=*/false, needsZero);
  if (!file)
    return reading.refuse("cannot open: " + file.getError().message());
  reading.file = std::move(*file);
  StringRef content = reading.file->getBuffer();
  if (!llvm::sys::fs::is_regular_file(reading.path))
    reading.result.files.front().pipedContent = content;

  qc_file_kind_t kind = qc_identify(content.data(), content.size());
  const Reader *reader =
      llvm::find_if(kReaders, [&](const Reader &each) { return each.kind == kind; });
  if (reader == std::end(kReaders)) {
    const char *explanation = qc_explain_kind(kind);
    return reading.refuse(
        explanation ? explanation
                    : "not an ONNX model, a PyTorch archive or a qc file (bytecode or UTF-8 text)");
  }
  if (kind != QC_FILE_ZIP && !reading.source.torch.stateDict.empty())
    return reading.refuse("--quantized-state-dict goes with a TorchScript model");
  return reader->read(reading);
}

ImportedModel qc::readModel(MLIRContext &context, const std::string &path,
                            const ModelSource &source) {
  ImportedModel result;
  result.files.push_back({llvm::sys::path::filename(path).str(), path});
  result.module = readAnyFormat({context, path, source, nullptr, result});
  return result;
}
