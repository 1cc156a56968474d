// The order of the stages.

#include "Backend.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"
#include "quantc/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

void qc::registerCodeGen(DialectRegistry &registry) {
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
}

/// Dequantizing a constant is work that no run should repeat, so from here on it is folded too.
static LogicalResult simplify(func::FuncOp function) {
  PassManager passes(function.getContext(), func::FuncOp::getOperationName());
  passes.addPass(createFoldConstantsPass({/*dequantize=*/true}));
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createHoistPointwisePass());
  passes.addPass(createCSEPass());
  return passes.run(function);
}

LogicalResult qc::generateCode(func::FuncOp function, const CodeGenOptions &options,
                               llvm::raw_pwrite_stream &os, raw_ostream &weights) {
  MLIRContext *context = function.getContext();
  context->loadDialect<arith::ArithDialect, LLVM::LLVMDialect, math::MathDialect, scf::SCFDialect,
                       vector::VectorDialect>();
  OwningOpRef<func::FuncOp> simplified = function.clone();
  if (failed(simplify(*simplified)))
    return failure();
  lowerConvolutions(*simplified);
  if (failed(simplify(*simplified)))
    return failure();

  SymbolValues likelySizes = guessSizes(function);
  SizeTable sizes(function);
  ImageBuilder image(function, sizes, likelySizes);
  OwningOpRef<ModuleOp> kernels = ModuleOp::create(UnknownLoc::get(context));
  llvm::StringMap<Machine> machines;
  for (const Target &target : options.targets) {
    OwningOpRef<func::FuncOp> legal = simplified->clone();
    legalizeProducts(*legal, target);
    if (failed(simplify(*legal)))
      return failure();
    Plan plan = planKernels(*legal, target);
    FunctionLibrary library(*kernels, target);
    auto steps = llvm::map_to_vector<0>(plan.kernels, [&](const Kernel &kernel) {
      return emitKernel(context, kernel, sizes, library);
    });
    SmallVector<Step, 2> bareLoops;
    if (llvm::any_of(steps, [](const Step &step) { return step.work.int8Macs != 0; }))
      bareLoops.push_back(emitBareLoop(context, target.integerDot, sizes, library));
    if (llvm::any_of(steps, [](const Step &step) { return step.work.floatMacs != 0; }))
      bareLoops.push_back(emitBareLoop(context, target.floatDot, sizes, library));
    image.addVariant(target, steps, bareLoops);
    for (func::FuncOp kernel : library.getFunctions())
      machines.try_emplace(kernel.getName(), target.machine);
  }
  Architecture architecture = options.targets.front().machine.architecture;
  Image data = image.finish(architecture);
  data.weights.writeObject(getWeightsSymbol(options.entry), architecture, weights);
  return runBackend(*kernels, machines, data, options, os);
}
