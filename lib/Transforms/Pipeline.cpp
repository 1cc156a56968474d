#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"
#include "quantc/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qc;

namespace {
#define GEN_PASS_REGISTRATION
#include "quantc/Transforms/Passes.h.inc"

/// As the flags of `quantc compile`. Each pipeline reads those that concern it.
struct Options : PassPipelineOptions<Options> {
  Option<bool> unquantizeIndices{*this, "unquantize-indices"};
  Option<bool> quantizeDynamically{*this, "quantize-dynamically"};
  Option<bool> zeroSubnormalWeights{*this, "zero-subnormal-weights"};
  Option<bool> int16{*this, "int16"};
};
} // namespace

void qc::buildCleanupPipeline(OpPassManager &passes) {
  passes.addPass(createFoldConstantsPass());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

void qc::buildRepairPipeline(OpPassManager &modulePasses, bool unquantizeIndices) {
  modulePasses.addNestedPass<func::FuncOp>(createHoistBroadcastsPass());
  modulePasses.addPass(createInlineQParamsPass());
  OpPassManager &passes = modulePasses.nest<func::FuncOp>();
  passes.addPass(createUpgradeGeneratorPass());
  passes.addPass(createFixDenseAxesPass());
  passes.addPass(createRestoreIndicesPass({unquantizeIndices}));
}

void qc::buildPreparePipeline(OpPassManager &modulePasses, bool quantizeDynamically,
                              bool zeroSubnormalWeights) {
  OpPassManager &passes = modulePasses.nest<func::FuncOp>();
  buildCleanupPipeline(passes);
  passes.addPass(createCheckScalesPass());
  passes.addPass(createRecognizeFunctionsPass());
  passes.addPass(createSinkTransposesPass());
  buildCleanupPipeline(passes);
  passes.addPass(createGroupHeadsPass());
  passes.addPass(createCheckSubnormalsPass({zeroSubnormalWeights}));
  if (quantizeDynamically) {
    passes.addPass(createPropagateBoundariesPass());
    buildCleanupPipeline(passes);
    passes.addPass(createQuantizeDynamicallyPass());
  }
}

void qc::buildFusePipeline(OpPassManager &modulePasses, bool usesInt16) {
  OpPassManager &passes = modulePasses.nest<func::FuncOp>();
  passes.addPass(createCutPromptsPass());
  passes.addPass(createSliceWindowsPass());
  passes.addPass(createPropagateBoundariesPass());
  buildCleanupPipeline(passes);
  // Each pass here can enable the other. An exporter may flatten a dense layer's rows, which hides
  // scales that vary along one of the merged axes, so the layer stays in float. The first round
  // restores its shape, and then moves the dequantize down to it. The second makes it an integer
  // product. A layer's shape is restored only once, so there is no third round.
  for (int round = 0; round < 2; ++round) {
    passes.addPass(createFormIntegerOpsPass());
    passes.addPass(createFixDenseAxesPass());
    passes.addPass(createPropagateBoundariesPass());
  }
  buildCleanupPipeline(passes);
  passes.addPass(createSkipPaddedTapsPass());
  passes.addPass(createChooseWinogradPass());
  if (usesInt16)
    passes.addPass(createUseInt16Pass());
}

void qc::registerPasses() {
  registerQCPasses();
  registerCanonicalizerPass();
  registerCSEPass();
  PassPipelineRegistration<Options>("qc-repair", "Makes an imported model executable",
                                    [](OpPassManager &passes, const Options &options) {
                                      buildRepairPipeline(passes, options.unquantizeIndices);
                                    });
  PassPipelineRegistration<Options>("qc-prepare", "Folds and simplifies a repaired model",
                                    [](OpPassManager &passes, const Options &options) {
                                      buildPreparePipeline(passes, options.quantizeDynamically,
                                                           options.zeroSubnormalWeights);
                                    });
  PassPipelineRegistration<Options>("qc-fuse-quantization", "Forms a prepared model's integer ops",
                                    [](OpPassManager &passes, const Options &options) {
                                      buildFusePipeline(passes, options.int16);
                                    });
  PassPipelineRegistration<Options>("qc-optimize", "Repairs and fuses a model's quantization",
                                    [](OpPassManager &passes, const Options &options) {
                                      buildRepairPipeline(passes, options.unquantizeIndices);
                                      buildPreparePipeline(passes, options.quantizeDynamically,
                                                           options.zeroSubnormalWeights);
                                      buildFusePipeline(passes, options.int16);
                                    });
}
