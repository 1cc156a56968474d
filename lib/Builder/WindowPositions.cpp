#include "quantc/Builder/WindowPositions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

/// The windows along one position axis, whose taps become the axis after it.
static Expr slide(Composer &c, Value x, int64_t axis, const WindowGeometry &sliding, Value fill) {
  const Window &window = sliding.windows[axis - 2];
  Dims before(getRank(x), 0), after = before;
  before[axis] = sliding.before[axis - 2];
  after[axis] = sliding.after[axis - 2] + (sliding.roundsUp ? window.step - 1 : 0);
  Dim reach = before[axis] + getDims(x)[axis];
  c.requireAtLeast(reach + after[axis], window.getSpan());
  Value windows = c.create<WindowOp>(pad(c, x, before, after, Border::Fill, fill), axis, window);
  if (!sliding.roundsUp)
    return {c, windows};
  // No window starts in the padding at the end.
  Dim count = Dim::min(getDims(windows)[axis], Dim::ceilDiv(reach, window.step));
  return {c, c.create<SliceOp>(windows, axis, Dim(0), count)};
}

Value compose::maxPoolPositions(Composer &c, Value x, const WindowGeometry &sliding) {
  Dims dims = getDims(x);
  ArrayRef<Dim> sizes = ArrayRef(dims).drop_front(2);
  Value positions = broadcast(c, c.reshape(c.iota(product(sizes)), sizes), dims);
  Value lowest = c.create<ConstantOp>(getNeutralValue(Combiner::Max, getElementTypeOrSelf(x)));
  Expr beyond(c, c.sizeScalar(product(sizes)));
  for (int64_t axis : llvm::reverse(llvm::seq<int64_t>(2, getRank(x)))) {
    Expr values = slide(c, x, axis, sliding, lowest),
         largest = reduce(values, Combiner::Max, axis + 1);
    Expr candidates = slide(c, positions, axis, sliding, beyond);
    Expr wins = equal(values, largest) | differ(values, values);
    positions =
        dropAxes(c, reduce(select(wins, candidates, beyond), Combiner::Min, axis + 1), axis + 1);
    x = dropAxes(c, largest, axis + 1);
  }
  return positions;
}

Value compose::sumPool(Composer &c, Value x, const WindowGeometry &sliding) {
  for (int64_t axis : getPositionAxes(x))
    x = dropAxes(c, reduce(slide(c, x, axis, sliding, {}), Combiner::Add, axis + 1), axis + 1);
  return x;
}

Value compose::foldWindows(Composer &c, Value columns, ArrayRef<Dim> sizes,
                           const WindowGeometry &sliding) {
  // The place of each tap of each window in the padded image, as `[taps..., windows...]`.
  int64_t rank = llvm::size(sizes);
  Expr places(c, c.sizeScalar(0));
  Dims padded, cutBefore = {0, 0}, cutAfter = cutBefore;
  Dim taps = 1, windows = 1;
  for (int64_t axis : llvm::seq(rank)) {
    const Window &window = sliding.windows[axis];
    Dim size = padded.emplace_back(sliding.before[axis] + sizes[axis] + sliding.after[axis]);
    c.requireAtLeast(size, window.getSpan());
    auto count = [&](const Dim &length, int64_t step, int64_t at) {
      return Expr(c, alongAxis(c, c.iota(length), at, 2 * rank)) * static_cast<double>(step);
    };
    places = places * places.with(c.sizeScalar(size));
    places = places + count(window.size, window.dilation, axis);
    places = places + count(window.countIn(size), window.step, rank + axis);
    taps = taps * window.size;
    windows = windows * window.countIn(size);
    cutBefore.push_back(0 - sliding.before[axis]);
    cutAfter.push_back(0 - sliding.after[axis]);
  }
  Dims given = getDims(columns), dims = {given[0], Dim::floorDiv(given[1], taps)};
  c.requireEqual(given[2], windows);
  Dim planes = product(dims);
  Value updates = swapAxes(c, c.reshape(columns, {planes, taps * windows}), 0, 1);
  Value zeros = broadcast(c, c.scalarLike(columns, 0), {product(padded), planes});
  Value sums = scatterAt(c, zeros, c.reshape(places, taps * windows), updates, Combiner::Add);
  dims.append(padded);
  return pad(c, c.reshape(swapAxes(c, sums, 0, 1), dims), cutBefore, cutAfter);
}
