// The passes that work within the qc dialect.

#ifndef QUANTC_TRANSFORMS_PASSES_H
#define QUANTC_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "quantc/Dialect/Model.h"

namespace mlir::qc {

#define GEN_PASS_DECL
#include "quantc/Transforms/Passes.h.inc"

/// Folds and simplifies, but moves no quantization unless it is asked to add some.
void buildPreparePipeline(OpPassManager &modulePasses, bool quantizeDynamically = false);
/// What follows, up to code generation. The two together are `qc-optimize` in quant-opt.
void buildFusePipeline(OpPassManager &modulePasses);

/// Registers the passes and the pipeline by name.
void registerPasses();

/// Whether the value is a dequantized tensor, perhaps moved or padded.
bool isQuantized(Value value);

/// Whether a float product lacks only a quantized left operand to run in integers.
bool hasInt8Weights(const Product &product);

/// Why qc-form-integer-ops leaves a float product as it is; nothing if it does not.
std::optional<std::string> explainFloatProduct(const Product &product);

} // namespace mlir::qc

#endif
