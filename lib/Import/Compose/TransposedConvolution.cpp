// A transposed convolution as a plain one. Result `i * step + phase` meets only the taps
// `t * step + phase`, of the inputs `i - t`. So each phase is a short convolution of the input as
// it is, and all of them together are one with `step` times the channels.

#include "quantc/Import/Compositions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

/// Adds `count` copies of `zero` at the end of an axis. `zero` has one element, or one for each
/// position of axis 1.
static Value appendZeros(Composer &c, Value x, int64_t axis, int64_t count, Value zero) {
  if (count == 0)
    return x;
  Value zeros = broadcast(c, alongAxis(c, zero, 1, getRank(x)), getDims(withSize(x, axis, count)));
  return concat(c, {x, zeros}, axis);
}

/// From `[inputs, outputs, taps...]` to `[inputs, phases... * outputs, taps of a phase...]`.
static Value sortByPhase(Composer &c, Value weights, ArrayRef<Window> windows, Value zero) {
  for (auto [axis, window] : llvm::zip(getPositionAxes(weights), windows)) {
    Value column = replaceAxes(c, weights, axis + 1, axis + 1, Dim(1));
    weights =
        mergeAxes(c, appendZeros(c, column, axis + 1, window.dilation - 1, zero), axis, axis + 2);
    int64_t span = window.getSpan();
    weights = appendZeros(c, slice(c, weights, axis, 0, span), axis,
                          llvm::divideCeilSigned(span, window.step) * window.step - span, zero);
  }
  for (int64_t index : llvm::reverse(llvm::seq(llvm::size(windows)))) {
    int64_t axis = index + 2,
            taps = llvm::divideCeilSigned(windows[index].getSpan(), windows[index].step);
    Value split = flip(c, splitAxis(c, weights, axis, taps), axis);
    weights = mergeAxes(c, moveAxis(c, split, axis + 1, 1), 1, 3);
  }
  return weights;
}

/// Rearranges a tensor whose `axis` becomes `phases` times as long, with its old positions varying
/// fastest. A dequantized tensor is rearranged as integers, or its scales would be lost. `move`
/// also takes the value that stands for zero.
static Value repeatChannels(Composer &c, Value x, int64_t axis, int64_t phases,
                            function_ref<Value(Value, Value zero)> move) {
  auto source = x.getDefiningOp<DequantizeOp>();
  if (!source || source.getAxis().value_or(axis) != axis)
    return move(x, c.scalarLike(x, 0));
  auto repeat = [&](Value list) { return getRank(list) == 0 ? list : tile(c, list, Dim(phases)); };
  Value moved = move(source.getInput(), source.getZeroPoint());
  Value scale = repeat(source.getScale()), zeroPoint = repeat(source.getZeroPoint());
  return c.create<DequantizeOp>(moved, scale, zeroPoint, source.getAxis());
}

/// From `[inputs, outputs / groups, ...]` to `[outputs, inputs / groups, ...]`.
static Value swapChannels(Composer &c, Value weights, int64_t groups) {
  if (groups == 1)
    return swapAxes(c, weights, 0, 1);
  return mergeAxes(c, swapAxes(c, splitAxis(c, weights, 0, groups), 1, 2), 0, 2);
}

static Value convolveByPhases(Composer &c, Value x, Value weights, Value bias,
                              const Sliding &sliding, int64_t phases, int64_t groups) {
  weights = repeatChannels(c, weights, 1, phases, [&](Value values, Value zero) {
    return sortByPhase(c, values, sliding.windows, zero);
  });
  auto repeatBias = [&](Value values, Value) {
    return mergeAxes(c, tile(c, splitAxis(c, values, 0, groups), Dims{1, phases}), 0, 2);
  };
  if (bias)
    bias = groups == 1 ? repeatChannels(c, bias, 0, phases, repeatBias) : repeatBias(bias, {});

  // The convolution covers whole steps, and the result is cut from them.
  Sliding plain;
  Dims starts, counts;
  for (auto [axis, window, before, after] :
       llvm::zip(getPositionAxes(x), sliding.windows, sliding.before, sliding.after)) {
    Dim size = getDims(x)[axis], end = (size - 1) * window.step + window.getSpan() - after;
    Dim first = Dim::floorDiv(before, window.step);
    int64_t taps = llvm::divideCeilSigned(window.getSpan(), window.step);
    plain.windows.push_back({taps});
    plain.before.push_back(taps - 1 - first);
    plain.after.push_back(Dim::ceilDiv(end, window.step) - size);
    starts.push_back(before - first * window.step);
    c.requireAtLeast(counts.emplace_back(end - before), 1);
  }
  int64_t last = getRank(x) - 1;
  Value y =
      moveAxis(c, convolve(c, x, swapChannels(c, weights, groups), bias, plain, groups), 1, last);
  if (groups > 1) {
    Value parts = splitAxis(c, splitAxis(c, y, last, groups), last + 1, phases);
    y = mergeAxes(c, swapAxes(c, parts, last, last + 1), last, last + 3);
  }
  for (int64_t axis : llvm::seq<int64_t>(1, last)) {
    Value split = splitAxis(c, y, last, sliding.windows[axis - 1].step);
    y = mergeAxes(c, moveAxis(c, split, last, axis + 1), axis, axis + 2);
  }
  for (int64_t axis : llvm::seq<int64_t>(1, last))
    y = c.create<SliceOp>(y, axis, starts[axis - 1], counts[axis - 1]);
  return moveAxis(c, y, last, 1);
}

/// With mirrored weights, and zeros between the input's positions.
static Value convolveWithGaps(Composer &c, Value x, Value weights, Value bias, Sliding plain,
                              int64_t groups) {
  for (auto [axis, window, before, after] :
       llvm::zip(getPositionAxes(x), plain.windows, plain.before, plain.after)) {
    Value column = replaceAxes(c, x, axis + 1, axis + 1, Dim(1));
    Dims none(getRank(column), 0), gap = none;
    gap[axis + 1] = window.step - 1;
    x = mergeAxes(c, pad(c, column, none, gap), axis, axis + 2);
    weights = flip(c, weights, axis);
    before = window.getSpan() - 1 - before;
    after = window.getSpan() - window.step - after;
    window.step = 1;
  }
  return convolve(c, x, swapChannels(c, weights, groups), bias, plain, groups);
}

Value compose::convolveTransposed(Composer &c, Value x, Value weights, Value bias,
                                  const Sliding &sliding, int64_t groups) {
  if (!c.checkRank(weights, getRank(x), getRank(x), "weights") ||
      (bias && !c.checkRank(bias, 1, 1, "a bias")))
    return x;
  int64_t phases = 1;
  bool hasIdlePhases = false;
  for (const Window &window : sliding.windows) {
    phases = llvm::SaturatingMultiply<uint32_t>(phases, window.step);
    hasIdlePhases |= window.step > 2 * window.size || window.dilation > window.step;
  }
  // A depthwise layer would lose its own kernel, which costs more than the zeros do. Weights that
  // would be mostly gaps cost more too.
  bool isDepthwise = groups > 1 && getDims(weights)[0] == groups && getDims(weights)[1] == 1;
  if (phases == 1 || isDepthwise || hasIdlePhases)
    return convolveWithGaps(c, x, weights, bias, sliding, groups);
  return convolveByPhases(c, x, weights, bias, sliding, phases, groups);
}
