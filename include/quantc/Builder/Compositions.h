// Operators that several frameworks have, composed of qc ops. An axis is valid and not negative. An
// optional Value may be null.

#ifndef QUANTC_BUILDER_COMPOSITIONS_H
#define QUANTC_BUILDER_COMPOSITIONS_H

#include "quantc/Builder/Composer.h"

namespace mlir::qc::compose {

// Elementwise functions, in Functions.cpp.

/// A cast as the source model means it. A float that does not fit an integer wraps, as in ONNX
/// Runtime and PyTorch on x86-64. For `f16` and `bf16` the result is rounded to that type, and
/// stays `f32`.
Expr convert(Expr x, Type element);
/// The source model's Exp operator. Unlike `qc.exp`, it does not flush subnormal results to zero.
Expr exponential(Expr x);
Expr ceiling(Expr x);
Expr truncate(Expr x);
Expr sign(Expr x);
Expr sigmoid(Expr x);
/// `log(1 + x)`, accurate for a small `x` too.
Expr logOfOnePlus(Expr x);
Expr softplus(Expr x);
Expr geluByTanh(Expr x);
Expr leakyRelu(Expr x, Expr slope);
Expr elu(Expr x, double alpha);
Expr hardSigmoid(Expr x, double slope = 1.0 / 6, double offset = 0.5);
/// The result has the base's element type.
Expr power(Expr base, Expr exponent);
/// Fails a run in which integers are divided by zero.
void checkDivisor(Expr dividend, Expr divisor);
/// The remainder has the sign of the dividend or, if `floors`, of the divisor.
Expr modulo(Expr dividend, Expr divisor, bool floors);

// Moving elements, in Movements.cpp.

/// A reshape in which one size may be -1, and is then inferred from the number of elements.
Value reshapeInferring(Composer &c, Value x, Dims sizes);
/// Replaces the axes `[first, end)` with axes of these sizes.
Value replaceAxes(Composer &c, Value x, int64_t first, int64_t end, ArrayRef<Dim> sizes);
Value mergeAxes(Composer &c, Value x, int64_t first, int64_t end);
/// Splits an axis of size `n` into the axes `[count, n / count]`.
Value splitAxis(Composer &c, Value x, int64_t axis, const Dim &count);
/// Keeps the order of the other axes.
Value moveAxis(Composer &c, Value x, int64_t from, int64_t to);
Value swapAxes(Composer &c, Value x, int64_t first, int64_t second);
Value permute(Composer &c, Value x, ArrayRef<int64_t> order);
/// Reshapes a list, or one value, so that it broadcasts along one axis of a tensor of this rank.
Value alongAxis(Composer &c, Value list, int64_t axis, int64_t rank);
Value broadcast(Composer &c, Value x, ArrayRef<Dim> dims);
Value tile(Composer &c, Value x, ArrayRef<Dim> repeats);
Value concat(Composer &c, ArrayRef<Value> parts, int64_t axis);
SmallVector<Value> split(Composer &c, Value x, int64_t axis, ArrayRef<Dim> lengths);
/// The position in an axis of this size, where a negative index counts from the end.
Dim resolveIndex(Composer &c, const Dim &index, const Dim &size);
/// Python's `x[start:end:step]`.
Value slice(Composer &c, Value x, int64_t axis, const Dim &start, const Dim &end, int64_t step = 1);
Value flip(Composer &c, Value x, int64_t axis);

enum class Border : uint8_t { Fill, Edge, Reflect, Wrap };
/// A negative amount crops. The fill value defaults to zero.
Value pad(Composer &c, Value x, ArrayRef<Dim> before, ArrayRef<Dim> after,
          Border border = Border::Fill, Value fill = {});

// Indexing, in Indexing.cpp. Indices are checked, and negative ones count from the end.

/// Gathers from the leading axes, given indices for each that broadcast together.
Value gatherAt(Composer &c, Value data, ArrayRef<Value> indices);
Value scatterAt(Composer &c, Value data, ArrayRef<Value> indices, Value updates, Combiner combiner);
/// Indices for every axis of `data`, as GatherElements needs them: `indices` along `axis`, and each
/// element's own position along the other axes. Empty after an error.
SmallVector<Value> indicesAlongAxis(Composer &c, Value data, Value indices, int64_t axis);
/// Zeros all but the upper or lower triangle of each matrix.
Value triangle(Composer &c, Value x, Value diagonal, bool keepsUpper);
/// The positions of the largest, or smallest, elements along an axis.
Value topPositions(Composer &c, Value x, int64_t axis, const Dim &count, bool largest);

// Reductions and norms, in Reductions.cpp. A reduced axis stays, with size 1.

Expr reduce(Expr x, Combiner combiner, ArrayRef<int64_t> axes);
/// A sum or a product in which signed integers do not wrap, but end at their type's limits.
Expr reduceSaturating(Expr x, Combiner combiner, ArrayRef<int64_t> axes);
/// The mean of integers is exact, and rounded toward zero. The mean of an empty float tensor is
/// NaN, unless `emptyIsZero`.
Expr mean(Expr x, ArrayRef<int64_t> axes, bool emptyIsZero = false);
Value dropAxes(Composer &c, Value x, ArrayRef<int64_t> axes);
/// These treat the axes `[first, end)` as one.
Expr softmax(Expr x, int64_t first, int64_t end);
Expr logSoftmax(Expr x, int64_t first, int64_t end);
/// These normalize over the axes from `axis` on.
Expr layerNorm(Expr x, int64_t axis, double epsilon);
Expr rmsNorm(Expr x, int64_t axis, double epsilon);
Expr scaleAndShift(Expr x, Value scale, Value shift);
/// These take `[batch, channels, ...]`, and lists with one value for each channel.
Expr scaleAndShiftChannels(Expr x, Value scale, Value shift);
Expr groupNorm(Expr x, const Dim &groups, double epsilon);
Expr batchNorm(Expr x, Value scale, Value shift, Value average, Value variance, double epsilon);

// Products, in Products.cpp.

/// NumPy's matmul.
Value matmul(Composer &c, Value lhs, Value rhs);
/// The same on 8-bit integers, into 32 bits.
Value matmulInteger(Composer &c, Value lhs, Value rhs, Value lhsZeroPoint, Value rhsZeroPoint);
/// `weights` is `[outputs, inputs]`.
Value linear(Composer &c, Value x, Value weights, Value bias);
Value einsum(Composer &c, StringRef equation, ArrayRef<Value> operands);

/// From `[batch, length, heads * width]` to `[batch, heads, length, width]`, and back.
Value splitHeads(Composer &c, Value x, const Dim &heads);
Value joinHeads(Composer &c, Value x);
/// Repeats each head of the keys or values until there are `heads`, for grouped-query attention.
Value shareHeads(Composer &c, Value x, const Dim &heads);
/// Rotary embedding of `[batch, heads, length, width]`. The factors are `[batch, length, pairs]`,
/// and any further elements of a head stay as they are. A pair is two neighbours if
/// `isInterleaved`, and otherwise one element from each half.
Value rotate(Composer &c, Value x, Value cosines, Value sines, bool isInterleaved);
/// `queries @ keys^T * scale`; the scale defaults to one over the root of the width.
Expr attentionScores(Composer &c, Value queries, Value keys, std::optional<double> scale);
/// `[queries, keys]`: how many positions a key comes after a query.
Expr keyOffsets(Composer &c, const Dim &queries, const Dim &keys);
/// Adds a float mask, or minus infinity where a boolean one is false.
Expr applyMask(Expr scores, Expr mask);
/// A softmax along the last axis that gives zeros for a row that is all masked.
Expr maskedSoftmax(Expr scores);

// Sliding windows, in Windows.cpp. Tensors are `[batch, channels, positions...]`.

/// The geometry of a convolution or a pool. Each list has one entry for each spatial axis, and each
/// window is valid.
struct WindowGeometry {
  SmallVector<Window> windows;
  Dims before, after;
  /// For pooling: whether the last window may reach past the padding, as with `ceil_mode`.
  bool roundsUp = false;
};

/// `weights` is `[outputs, inputs / groups, taps...]`. Integers take both zero points.
Value convolve(Composer &c, Value x, Value weights, Value bias, const WindowGeometry &sliding,
               int64_t groups, Value zeroPoint = {}, Value weightZeroPoint = {});
/// `weights` is `[inputs, outputs / groups, taps...]`. The padding is cut from the result.
Value convolveTransposed(Composer &c, Value x, Value weights, Value bias,
                         const WindowGeometry &sliding, int64_t groups);
Value maxPool(Composer &c, Value x, const WindowGeometry &sliding);
Value averagePool(Composer &c, Value x, const WindowGeometry &sliding, bool countsPadding);
/// The axes from 2 on.
SmallVector<int64_t> getPositionAxes(Value x);

} // namespace mlir::qc::compose

#endif
