// A transposed convolution as a plain one. Result `i * step + phase` meets only the taps
// `t * step + phase`, of the inputs `i - t`. So each phase is a short convolution of the input as
// it is, and all of them together are one with `step` times the channels.
//
// With 3 taps and a step of 2, phase 0 has two taps and phase 1 only one. Such phases get
// convolutions of their own, so that none multiplies zeros.

#include "quantc/Builder/Compositions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

/// Phases with more taps are not split, since one more tap of zeros then costs little.
static constexpr int64_t kMaxTapsToSplit = 4;
/// Layers with fewer outputs are not split, since one phase alone would not fill a vector.
static constexpr int64_t kMinOutputsToSplit = 16;

namespace {

/// The phases of one axis that a convolution computes, and the taps of each.
struct Phases {
  int64_t first, count, taps;
};

} // namespace

static int64_t countTaps(const Window &window) {
  return llvm::divideCeilSigned(window.getSpan(), window.step);
}

/// Where the result of an axis ends, counted from before its padding is cut off.
static Dim findEnd(const Dim &size, const Window &window, const Dim &after) {
  return (size - 1) * window.step + window.getSpan() - after;
}

static SmallVector<Phases> groupPhases(const Window &window, bool maySplit) {
  int64_t taps = countTaps(window), longer = window.getSpan() - (taps - 1) * window.step;
  if (!maySplit || longer == window.step || taps == 1 || taps > kMaxTapsToSplit)
    return {{0, window.step, taps}};
  return {{0, longer, taps}, {longer, window.step - longer, taps - 1}};
}

/// Adds `count` copies of `zero` at the end of an axis. `zero` has one element, or one for each
/// position of axis 1.
static Value appendZeros(Composer &c, Value x, int64_t axis, int64_t count, Value zero) {
  if (count == 0)
    return x;
  Value zeros = broadcast(c, alongAxis(c, zero, 1, getRank(x)), getDims(withSize(x, axis, count)));
  return concat(c, {x, zeros}, axis);
}

/// From `[inputs, outputs, taps...]` to `[inputs, phases... * outputs, taps of a phase...]`.
static Value sortByPhase(Composer &c, Value weights, ArrayRef<Window> windows,
                         ArrayRef<Phases> chosen, Value zero) {
  for (auto [axis, window] : llvm::zip(getPositionAxes(weights), windows)) {
    Value column = replaceAxes(c, weights, axis + 1, axis + 1, Dim(1));
    weights =
        mergeAxes(c, appendZeros(c, column, axis + 1, window.dilation - 1, zero), axis, axis + 2);
    int64_t span = window.getSpan();
    weights = appendZeros(c, slice(c, weights, axis, 0, span), axis,
                          countTaps(window) * window.step - span, zero);
  }
  for (int64_t index : llvm::reverse(llvm::seq(llvm::size(windows)))) {
    int64_t axis = index + 2;
    auto [first, count, taps] = chosen[index];
    Value split = splitAxis(c, weights, axis, countTaps(windows[index]));
    split = flip(c, slice(c, slice(c, split, axis + 1, first, first + count), axis, 0, taps), axis);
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

/// Computes some phases, for each step of the window that reaches the result. Returns `[batch,
/// steps..., phases... * outputs]`.
static Value convolvePhases(Composer &c, Value x, Value weights, Value bias,
                            const WindowGeometry &sliding, ArrayRef<Phases> chosen,
                            int64_t groups) {
  int64_t phases = 1;
  WindowGeometry plain;
  for (auto [axis, window, before, after, each] :
       llvm::zip(getPositionAxes(x), sliding.windows, sliding.before, sliding.after, chosen)) {
    Dim size = getDims(x)[axis], end = findEnd(size, window, after);
    phases = llvm::SaturatingMultiply<uint32_t>(phases, each.count);
    plain.windows.push_back({each.taps});
    plain.before.push_back(each.taps - 1 - Dim::floorDiv(before, window.step));
    plain.after.push_back(Dim::ceilDiv(end, window.step) - size);
  }
  weights = repeatChannels(c, weights, 1, phases, [&](Value values, Value zero) {
    return sortByPhase(c, values, sliding.windows, chosen, zero);
  });
  auto repeatBias = [&](Value values, Value) {
    return mergeAxes(c, tile(c, splitAxis(c, values, 0, groups), Dims{1, phases}), 0, 2);
  };
  if (bias)
    bias = groups == 1 ? repeatChannels(c, bias, 0, phases, repeatBias) : repeatBias(bias, {});

  int64_t last = getRank(x) - 1;
  Value y =
      moveAxis(c, convolve(c, x, swapChannels(c, weights, groups), bias, plain, groups), 1, last);
  if (groups == 1)
    return y;
  Value parts = splitAxis(c, splitAxis(c, y, last, groups), last + 1, phases);
  return mergeAxes(c, swapAxes(c, parts, last, last + 1), last, last + 3);
}

static Value convolveByPhases(Composer &c, Value x, Value weights, Value bias,
                              const WindowGeometry &sliding, int64_t groups) {
  int64_t last = getRank(x) - 1;
  bool maySplit = (getDims(weights)[1] - kMinOutputsToSplit).isKnownNonNegative();
  SmallVector<Phases> chosen(sliding.windows.size());
  // Moves the phases of the axes up to this one out of the channels, and interleaves them.
  std::function<Value(int64_t)> interleave = [&](int64_t axis) {
    if (axis == 0)
      return convolvePhases(c, x, weights, bias, sliding, chosen, groups);
    SmallVector<Value> parts;
    for (const Phases &phases : groupPhases(sliding.windows[axis - 1], maySplit)) {
      chosen[axis - 1] = phases;
      Value split = splitAxis(c, interleave(axis - 1), last, phases.count);
      parts.push_back(moveAxis(c, split, last, axis + 1));
    }
    return mergeAxes(c, parts.size() == 1 ? parts.front() : concat(c, parts, axis + 1), axis,
                     axis + 2);
  };

  Value y = interleave(last - 1);
  for (auto [axis, window, before, after] :
       llvm::zip(getPositionAxes(x), sliding.windows, sliding.before, sliding.after)) {
    Dim count = findEnd(getDims(x)[axis], window, after) - before;
    c.requireAtLeast(count, 1);
    y = c.create<SliceOp>(y, axis - 1, before - Dim::floorDiv(before, window.step) * window.step,
                          count);
  }
  return moveAxis(c, y, last, 1);
}

/// The textbook form: a convolution with flipped weights, of the input with zeros inserted.
static Value convolveWithGaps(Composer &c, Value x, Value weights, Value bias, WindowGeometry plain,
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
                                  const WindowGeometry &sliding, int64_t groups) {
  if (!c.checkRank(weights, getRank(x), getRank(x), "weights") ||
      (bias && !c.checkRank(bias, 1, 1, "a bias")))
    return x;
  bool hasPhases = false, hasIdlePhases = false;
  for (const Window &window : sliding.windows) {
    hasPhases |= window.step > 1;
    hasIdlePhases |= window.step > 2 * window.size || window.dilation > window.step;
  }
  // Split into phases, a depthwise layer could not use the depthwise kernel, which costs more than
  // multiplying the zeros. So do phases whose weights would be mostly zeros.
  bool isDepthwise = groups > 1 && getDims(weights)[0] == groups && getDims(weights)[1] == 1;
  if (!hasPhases || isDepthwise || hasIdlePhases)
    return convolveWithGaps(c, x, weights, bias, sliding, groups);
  return convolveByPhases(c, x, weights, bias, sliding, groups);
}
