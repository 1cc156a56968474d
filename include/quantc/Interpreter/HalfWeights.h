// Weights that stay in f16 or bf16, from the model's file to its library.
//
// In the IR they are a *widening*: a cast of a constant to f32, which is never folded or computed.
// The kernels that use it read the halves themselves.
//
//     %halves = qc.constant dense_resource<w> : tensor<512x64xbf16>
//     %w = qc.cast %halves : tensor<512x64xbf16> -> tensor<512x64xf32>
//     %y = qc.dense %x, %w : ...

#ifndef QUANTC_INTERPRETER_HALFWEIGHTS_H
#define QUANTC_INTERPRETER_HALFWEIGHTS_H

#include "mlir/IR/Builders.h"
#include "quantc/Interpreter/Tensor.h"

namespace mlir::qc {

/// Fewer weights stay in the cache even as floats.
inline constexpr int64_t kManyWeights = 4096;

/// Whether the operand's kernel can read halves in place of floats.
bool canReadHalves(OpOperand &use);
/// Whether the op casts a constant of many halves to f32.
bool castsManyHalves(Operation *op);
/// Whether it does, and all its users can read halves. `op` may be null.
bool isWidening(Operation *op);

/// A constant of f32 with these weights, or a widening if they are halves. It stands at the start
/// of `user`'s function, so that no loop or branch takes it for work.
Value createWeights(Operation *user, const Tensor &weights);
/// Like evaluateConstant, but gives the halves of a widening.
std::optional<Tensor> evaluateWeights(Value value);

/// Returns any other tensor as it is.
Tensor widenHalves(const Tensor &tensor);
/// The same values as halves, if there are at least `fewest`, and one of the two types holds each
/// exactly. Otherwise returns the tensor as it is.
Tensor narrowIfExact(const Tensor &tensor, int64_t fewest = kManyWeights);

/// Some positions along the first axis of floats or halves, as floats. The result may point into
/// `weights`, and does not keep them alive.
Tensor readRows(const Tensor &weights, int64_t first, int64_t count);
/// Counts floats or halves, and holds few of them in memory at a time.
int64_t countWeights(const Tensor &weights, function_ref<bool(float)> predicate);
/// Whether both have the same type, shape and bits.
bool areSameWeights(const Tensor &a, const Tensor &b);

} // namespace mlir::qc

#endif
