#include "Help.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "quantc/CodeGen/Pipelines.h"
#include "quantc/Target/Target.h"
#include "quantc/Transforms/Passes.h"
#include "quantc/Version.h"

using namespace mlir;
using namespace mlir::qc;
namespace cl = llvm::cl;

static constexpr StringLiteral kExamples[] = {
    "compile model_quantized.onnx -o model.so",
    "compile model_quantized.onnx -o model.a --emit static --target aarch64 --dim batch=1",
    "compile model_quantized.onnx -o plan.mlir --emit kernels --mlir-timing",
    "inspect model.so",
    "inspect model_quantized.onnx --json",
    "eval model.onnx --input ids.npy --input attention_mask=mask.npy --output-dir out",
    "quantize model.onnx --calibration samples -o model.mlirbc",
    "quantize model.onnx --dynamic -o model.mlirbc",
    "compare model.mlirbc --reference model.onnx --data samples --report report.html",
    "operators",
};

void qc::keepOnlyOptionsOf(cl::OptionCategory &category) {
  auto registered = llvm::to_vector(llvm::make_second_range(cl::getRegisteredOptions()));
  for (cl::Option *option : llvm::SetVector<cl::Option *>(llvm::from_range, registered)) {
    if (option->ArgStr == "help")
      option->setDescription("Print this text");
    if (option->ArgStr == "help" || option->ArgStr == "version")
      option->Categories = {&category};
    if (!llvm::is_contained(option->Categories, &category))
      option->removeArgument();
  }
}

void qc::addPassManagerOptions(cl::OptionCategory &category) {
  // Some of the flags take the names of passes.
  registerPasses();
  registerCodeGenPasses();
  registerAsmPrinterCLOptions();
  registerDefaultTimingManagerCLOptions();
  registerPassManagerCLOptions();
  for (cl::Option *option : llvm::make_second_range(cl::getRegisteredOptions()))
    if (!llvm::is_contained(option->Categories, &category))
      option->setHiddenFlag(cl::Hidden);
}

std::string qc::describeExamples(StringRef command) {
  auto getCommand = [](StringRef example) { return example.split(' ').first; };
  bool isKnown = llvm::is_contained(llvm::map_range(kExamples, getCommand), command);
  std::string text = "\nEXAMPLES:\n\n";
  StringRef last;
  for (StringRef example : kExamples) {
    if (isKnown ? getCommand(example) == command : getCommand(example) != last)
      text += ("  quantc " + example + "\n").str();
    last = getCommand(example);
  }
  return text;
}

void qc::printVersion(raw_ostream &os) {
  const Target *native = findNativeTarget();
  os << "quantc " QUANTC_VERSION "\nnative target: " << (native ? native->name : "none") << "\n";
}
