#include "quantc/CodeGen/Pipelines.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Transforms/Passes.h"
#include "quantc/CodeGen/Emit/Passes.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qc;

namespace {
#define GEN_PASS_REGISTRATION
#include "quantc/CodeGen/Emit/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "quantc/CodeGen/Legalize/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "quantc/CodeGen/Plan/Passes.h.inc"

struct LegalizeOptions : PassPipelineOptions<LegalizeOptions> {
  ListOption<std::string> targets{*this, "targets", llvm::cl::desc("As for qc-assign-targets")};
};
} // namespace

/// Dequantizing a constant is work that no run should repeat, so from here on it is folded too.
static void addCleanup(OpPassManager &passes) {
  passes.addPass(createFoldConstantsPass({/*dequantize=*/true}));
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createHoistPointwisePass());
  passes.addPass(createCSEPass());
}

static void buildLegalizePipeline(OpPassManager &modulePasses, ArrayRef<std::string> targets) {
  OpPassManager &shared = modulePasses.nest<func::FuncOp>();
  shared.addPass(createStateRequirementsPass());
  shared.addPass(createKeepWeightsNarrowPass());
  addCleanup(shared);
  shared.addPass(createPackStatesPass());
  shared.addPass(createBatchRunsPass());
  shared.addPass(createPackRowsPass());
  shared.addPass(createAvoidCopiesPass());
  shared.addPass(createExpandSaturationPass());
  shared.addPass(createLowerConvolutionsPass());
  shared.addPass(createExpandInt16Pass());
  shared.addPass(createUnrollPoolsPass());
  addCleanup(shared);

  modulePasses.addPass(createAssignTargetsPass({llvm::to_vector(targets)}));
  OpPassManager &eachTarget = modulePasses.nest<func::FuncOp>();
  eachTarget.addPass(createLegalizeProductsPass());
  addCleanup(eachTarget);
  eachTarget.addPass(createReduceStrengthPass());
  eachTarget.addPass(createTabulateBytesPass());
  eachTarget.addPass(createFoldRescalingPass());
  eachTarget.addPass(createFoldConstantsPass({/*dequantize=*/true}));
  eachTarget.addPass(createFuseKernelsPass());
}

static void buildPlanPipeline(OpPassManager &passes) {
  passes.addPass(createBuildPlanPass());
  passes.addNestedPass<plan::VariantOp>(createFuseNestsPass());
  passes.addNestedPass<plan::VariantOp>(createScheduleProductsPass());
  passes.addPass(createPackProductsPass());
  passes.addNestedPass<plan::VariantOp>(createChainNestsPass());
  passes.addNestedPass<plan::VariantOp>(createSplitAttentionPass());
  passes.addNestedPass<plan::VariantOp>(createSkipHiddenKeysPass());
  passes.addNestedPass<plan::VariantOp>(createChainLinesPass());
  passes.addNestedPass<plan::VariantOp>(createSimplifyNestsPass());
  passes.addNestedPass<plan::VariantOp>(createChainNestsPass({/*smallWeights=*/true}));
  passes.addNestedPass<plan::VariantOp>(createLayOutChainsPass());
  passes.addNestedPass<plan::VariantOp>(createSimplifyRoundingPass());
  passes.addPass(createOutlineKernelsPass());
  passes.addNestedPass<plan::VariantOp>(createGroupDispatchesPass());
  passes.addPass(createAssignSlotsPass());
}

void qc::buildPlanPipelines(OpPassManager &passes, ArrayRef<Target> targets) {
  buildLegalizePipeline(passes, llvm::map_to_vector(targets, std::mem_fn(&Target::getSpelling)));
  buildPlanPipeline(passes);
}

/// MLIR's own passes, in their order.
static constexpr std::array<std::unique_ptr<Pass> (*)(), 8> kConversions = {
    createSCFToControlFlowPass,         createConvertVectorToLLVMPass,
    createConvertMathToLLVMPass,        createArithToLLVMConversionPass,
    createUBToLLVMConversionPass,       createConvertFuncToLLVMPass,
    createConvertControlFlowToLLVMPass, createReconcileUnrealizedCastsPass};

void qc::buildLLVMPipeline(OpPassManager &passes) {
  passes.addPass(createEmitKernelsPass());
  for (auto create : kConversions)
    passes.addPass(create());
}

void qc::registerCodeGenPasses() {
  registerEmitPasses();
  registerLegalizePasses();
  registerPlanPasses();
  for (auto create : kConversions)
    registerPass(create);
  PassPipelineRegistration<LegalizeOptions>(
      "qc-legalize", "Prepares an optimized model for each target, and fuses its kernels",
      [](OpPassManager &passes, const LegalizeOptions &options) {
        buildLegalizePipeline(passes, llvm::to_vector(options.targets));
      });
  PassPipelineRegistration<>("qc-plan", "Turns fused kernels into buffers and dispatches",
                             buildPlanPipeline);
  PassPipelineRegistration<>("plan-to-llvm", "Emits a plan's kernels in the LLVM dialect",
                             buildLLVMPipeline);
}

void qc::registerCodeGenDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, cf::ControlFlowDialect, LLVM::LLVMDialect, math::MathDialect,
                  plan::PlanDialect, scf::SCFDialect, ub::UBDialect, vector::VectorDialect>();
}
