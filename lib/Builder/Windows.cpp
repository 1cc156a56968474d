// Each of these works with the channels last. qc-sink-transposes cancels the transposes between.

#include "quantc/Builder/Compositions.h"
#include "quantc/Interpreter/Interpreter.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

SmallVector<int64_t> compose::getPositionAxes(Value x) {
  return llvm::to_vector(llvm::seq(std::min<int64_t>(2, getRank(x)), getRank(x)));
}

static Value toChannelsLast(Composer &c, Value x) { return moveAxis(c, x, 1, getRank(x) - 1); }
static Value toChannelsFirst(Composer &c, Value x) { return moveAxis(c, x, getRank(x) - 1, 1); }

/// Pads the position axes of a tensor whose channels are last.
static Value padPositions(Composer &c, Value x, const WindowGeometry &sliding, Border border,
                          Value fill) {
  auto surround = [](Dims amounts) {
    amounts.insert(amounts.begin(), 0);
    amounts.push_back(0);
    return amounts;
  };
  x = pad(c, x, surround(sliding.before), surround(sliding.after), border, fill);
  for (auto [size, window] :
       llvm::zip(ArrayRef<Dim>(getDims(x)).drop_front().vec(), sliding.windows))
    c.requireAtLeast(size, window.getSpan());
  return x;
}

/// A convolution by im2col, for f64, which no product op takes. The channels are last.
static Value convolveByWindows(Composer &c, Value x, Value weights, ArrayRef<Window> windows,
                               int64_t groups) {
  int64_t rank = getRank(x);
  Dims dims = getDims(x);
  for (auto [size, window] : llvm::zip(llvm::drop_begin(dims), windows))
    size = window.countIn(size);
  Dim rows = product(ArrayRef(dims).drop_back()), depth = getDims(weights).back();
  Dim width = Dim::floorDiv(getDims(weights).front(), groups);
  Dim taps = product(ArrayRef<Dim>(getDims(weights)).drop_front().drop_back());
  // The windows of each axis go to the end, and then the channels before them.
  for (auto [axis, window] : llvm::zip(llvm::seq<int64_t>(1, rank), windows))
    x = moveAxis(c, c.create<WindowOp>(x, axis, window), axis + 1, getRank(x));
  Value lhs = swapAxes(c, c.reshape(x, {rows, groups, depth * taps}), 0, 1);
  Value rhs = c.reshape(toChannelsFirst(c, weights), {groups, width, depth * taps});
  dims.back() = getDims(weights).front();
  return c.reshape(swapAxes(c, matmul(c, lhs, swapAxes(c, rhs, 1, 2)), 0, 1), dims);
}

Value compose::convolve(Composer &c, Value x, Value weights, Value bias,
                        const WindowGeometry &sliding, int64_t groups, Value zeroPoint,
                        Value weightZeroPoint) {
  if (!c.checkRank(weights, getRank(x), getRank(x), "weights"))
    return x;
  c.requireEqual(getDims(x)[1], getDims(weights)[1] * groups);
  Value padded = padPositions(c, toChannelsLast(c, x), sliding, Border::Fill, zeroPoint);
  Type element = zeroPoint ? c.getBuilder().getI32Type() : c.getF32Type();
  weights = toChannelsLast(c, weights);
  Value sums =
      getElementTypeOrSelf(x).isF64()
          ? convolveByWindows(c, padded, weights, sliding.windows, groups)
          : c.create<ConvOp>(padded, weights, sliding.windows, element, zeroPoint, weightZeroPoint);
  return toChannelsFirst(c, scaleAndShift({c, sums}, {}, bias));
}

/// Extends the padding to the end of the last window, which must start inside the input.
static WindowGeometry roundUp(Value x, WindowGeometry sliding) {
  for (auto [axis, window, before, after] :
       llvm::zip(getPositionAxes(x), sliding.windows, sliding.before, sliding.after)) {
    if (!sliding.roundsUp)
      break;
    Dim reach = before + getDims(x)[axis];
    Dim count =
        Dim::min(window.countIn(reach + after + window.step - 1), Dim::ceilDiv(reach, window.step));
    after = Dim::max((count - 1) * window.step + window.getSpan() - reach, 0);
  }
  return sliding;
}

static Value reduceWindows(Composer &c, Value x, int64_t axis, const Window &window,
                           Combiner combiner) {
  Expr windows(c, c.create<WindowOp>(x, axis, window));
  return dropAxes(c, reduce(windows, combiner, axis + 1), axis + 1);
}

/// Where an axis has only one window, that need not be larger than what it covers.
static void trimLoneWindows(Composer &c, Value &x, WindowGeometry &sliding) {
  for (auto [axis, window, before, after] :
       llvm::zip(getPositionAxes(x), sliding.windows, sliding.before, sliding.after)) {
    Dim size = getDims(x)[axis];
    std::optional<int64_t> covered = Dim::min(size, window.size - before).getConstant();
    if (window.dilation != 1 || window.countIn(before + size + after) != 1 ||
        !before.isKnownNonNegative() || !after.isKnownNonNegative() || covered.value_or(0) <= 0)
      continue;
    x = c.create<SliceOp>(x, axis, Dim(0), Dim(*covered));
    window = {*covered};
    before = after = 0;
  }
}

static Value pool(Composer &c, Value x, const WindowGeometry &given, Combiner combiner,
                  Border border, Value neutral = {}) {
  if (!neutral)
    neutral = c.create<ConstantOp>(getNeutralValue(combiner, getElementTypeOrSelf(x)));
  WindowGeometry sliding = roundUp(x, given);
  trimLoneWindows(c, x, sliding);
  Value result = padPositions(c, toChannelsLast(c, x), sliding, border, neutral);
  for (auto [axis, window] : llvm::zip(llvm::seq<int64_t>(1, kMaxRank), sliding.windows))
    result = reduceWindows(c, result, axis, window, combiner);
  return toChannelsFirst(c, result);
}

static bool isRelu(Value x) {
  auto op = x.getDefiningOp<MaxOp>();
  std::optional<double> bound =
      op && getRank(op.getRhs()) == 0 ? evaluateScalar(op.getRhs()) : std::nullopt;
  return bound == 0 && !std::signbit(*bound);
}

Value compose::maxPool(Composer &c, Value x, const WindowGeometry &sliding) {
  // Padding with copies of the edge does not change the maximum of a window that contains the edge.
  // Unlike minus infinity, such padding can stay quantized.
  bool touchesEdges = true;
  for (auto [window, before, after] : llvm::zip(sliding.windows, sliding.before, sliding.after))
    touchesEdges &= window.dilation == 1 && (window.size - 1 - before).isKnownNonNegative() &&
                    (window.size - 1 - after).isKnownNonNegative();
  // After a ReLU zeros do as well, and a convolution of the same tensor can share those.
  if (touchesEdges && isRelu(x))
    return pool(c, x, sliding, Combiner::Max, Border::Fill, c.scalarLike(x, 0));
  return pool(c, x, sliding, Combiner::Max, touchesEdges ? Border::Edge : Border::Fill);
}

Value compose::averagePool(Composer &c, Value x, const WindowGeometry &sliding,
                           bool countsPadding) {
  Expr counts(c, c.scalarLike(x, 1));
  for (auto [axis, window, before, after, reach] :
       llvm::zip(getPositionAxes(x), sliding.windows, sliding.before, sliding.after,
                 roundUp(x, sliding).after)) {
    Dim first = countsPadding ? before : 0, last = countsPadding ? Dim::min(after, reach) : 0;
    Value ones = broadcast(c, c.scalarLike(x, 1), first + getDims(x)[axis] + last);
    Value counted =
        reduceWindows(c, pad(c, ones, before - first, reach - last), 0, window, Combiner::Add);
    counts = counts * counts.with(alongAxis(c, counted, axis, getRank(x)));
  }
  return Expr(c, pool(c, x, sliding, Combiner::Add, Border::Fill)) / counts;
}
