// The passes that work within the qc dialect.

#ifndef QUANTC_TRANSFORMS_PASSES_H
#define QUANTC_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "quantc/Dialect/Model.h"

namespace mlir::qc {

#define GEN_PASS_DECL
#include "quantc/Transforms/Passes.h.inc"

/// The names by which `qc-form-generator` knows the parts of a model of several functions. The last
/// is for all runs of a sequence but the first.
inline constexpr StringLiteral kEncoderFunction = "encoder", kDecoderFunction = "decoder",
                               kDecoderWithPastFunction = "decoder_with_past";

/// Folds constants, canonicalizes, and merges equal ops.
void buildCleanupPipeline(OpPassManager &functionPasses);
/// `qc-repair`: what any execution needs, the interpreter's too.
void buildRepairPipeline(OpPassManager &modulePasses, bool unquantizeIndices = false);
/// `qc-prepare`: folds and simplifies, but moves no quantization unless it is asked to add some.
void buildPreparePipeline(OpPassManager &modulePasses, bool quantizeDynamically = false,
                          bool zeroSubnormalWeights = false);
/// `qc-fuse-quantization`: forms the integer ops. The three in a row are `qc-optimize`.
void buildFusePipeline(OpPassManager &modulePasses, bool usesInt16 = false);

/// Registers the passes and the pipelines by name.
void registerPasses();

/// Whether the value is a dequantized tensor, perhaps moved or padded.
bool isQuantized(Value value);

/// Whether a float product lacks only a quantized left operand to run in integers.
bool hasInt8Weights(ProductOpInterface product);

/// Why qc-form-integer-ops leaves a float product as it is; nothing if it does not. If `left` is
/// given, the answer is for the product with that as its left operand.
std::optional<std::string> explainFloatProduct(ProductOpInterface product, Value left = {});

} // namespace mlir::qc

#endif
