// Runs passes on qc files, as mlir-opt does for MLIR's own dialects.

#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "quantc/CodeGen/Pipelines.h"
#include "quantc/Support/OutputFile.h"
#include "quantc/Transforms/Passes.h"
#include "quantc/files.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;

static constexpr StringLiteral kHelp = R"(Runs passes on a qc file, as mlir-opt does.

usage: quant-opt [FILE] [--PASS[=OPTIONS]]... [flags]

The passes run in the order given. Without FILE, it reads the standard input.

Flags:
  -o FILE                   - Write there, and not to the standard output
  --emit-bytecode           - Write bytecode
  --list-passes             - Print the names of the passes
  --mlir-print-ir-after-all - Print the IR after each pass
  --mlir-timing             - Print the time of each pass
  --split-input-file        - Treat each part between lines of // ----- as a file
  --verify-diagnostics      - Check the errors against expected-error comments
  --help-hidden             - Print the options of each pass, and all of MLIR's flags

Example:
  quant-opt model.mlirbc --qc-fold-constants
)";

/// MLIR's own driver empties the output before it starts, and deletes it if a pass fails.
static llvm::Error optimizeToFile(StringRef input, StringRef output, DialectRegistry &registry) {
  if (llvm::sys::fs::is_regular_file(output) &&
      llvm::sys::fs::equivalent(input == "-" ? "/dev/stdin" : input, output))
    return llvm::createStringError("the output would replace the input");
  if (llvm::Error error = qc::checkReplaceable(output, qc::OutputKind::QC))
    return error;
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(input, &problem);
  if (!file)
    return llvm::createStringError(problem);
  return qc::writeStaged(output, [&](raw_ostream &os) -> llvm::Error {
    if (failed(
            MlirOptMain(os, std::move(file), registry, MlirOptMainConfig::createFromCLOptions())))
      return llvm::createStringError("nothing was written");
    return llvm::Error::success();
  });
}

int main(int argc, char **argv) {
  if (argc == 2 && llvm::is_contained({"--help", "-help", "-h"}, StringRef(argv[1]))) {
    llvm::outs() << kHelp;
    return EXIT_SUCCESS;
  }
  DialectRegistry registry;
  registry.insert<qc::QCDialect, func::FuncDialect>();
  qc::registerCodeGenDialects(registry);
  registerLoopInvariantCodeMotionPass();
  qc::registerPasses();
  qc::registerCodeGenPasses();
  auto [input, output] = registerAndParseCLIOptions(argc, argv, "quantc optimizer\n", registry);
  if (llvm::is_contained({QC_FILE_ONNX, QC_FILE_ZIP, QC_FILE_SHARED_LIBRARY},
                         qc_identify_file(input.c_str()))) {
    llvm::errs() << input << ": error: quant-opt reads qc files; write one from the model with "
                 << "quantc compile --emit imported\n";
    return EXIT_FAILURE;
  }
  if (output == "-")
    return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));
  llvm::InitLLVM init(argc, argv);
  llvm::ExitOnError("quant-opt: error: ")(optimizeToFile(input, output, registry));
  return EXIT_SUCCESS;
}
