#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"
#include "quantc/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qc;

namespace {
#define GEN_PASS_REGISTRATION
#include "quantc/Transforms/Passes.h.inc"
} // namespace

static void addCleanup(OpPassManager &passes) {
  passes.addPass(createFoldConstantsPass());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

void qc::buildPreparePipeline(OpPassManager &modulePasses, bool quantizeDynamically) {
  modulePasses.addPass(createInlineQParamsPass());
  OpPassManager &passes = modulePasses.nest<func::FuncOp>();
  addCleanup(passes);
  passes.addPass(createCheckScalesPass());
  passes.addPass(createRecognizeFunctionsPass());
  passes.addPass(createSinkTransposesPass());
  addCleanup(passes);
  if (quantizeDynamically) {
    passes.addPass(createPropagateBoundariesPass());
    addCleanup(passes);
    passes.addPass(createQuantizeDynamicallyPass());
  }
}

void qc::buildFusePipeline(OpPassManager &modulePasses) {
  OpPassManager &passes = modulePasses.nest<func::FuncOp>();
  passes.addPass(createPropagateBoundariesPass());
  addCleanup(passes);
  passes.addPass(createFormIntegerOpsPass());
  passes.addPass(createFixDenseAxesPass());
  passes.addPass(createPropagateBoundariesPass());
  addCleanup(passes);
}

void qc::registerPasses() {
  registerQCPasses();
  PassPipelineRegistration<>("qc-optimize", "Repairs and fuses a model's quantization",
                             [](OpPassManager &passes) {
                               buildPreparePipeline(passes);
                               buildFusePipeline(passes);
                             });
}
