// In general, an axis is resampled by a gather of each position's neighbours and their weighted
// sum. Whole factors take only views and pointwise ops.

#include "quantc/Builder/Resampling.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/Interpreter/Transposes.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

static Expr toPositions(Expr like, Value integers) {
  return like.with(integers).cast(like.getElement());
}

static Value lookUp(Composer &c, Value x, int64_t axis, Expr positions) {
  Expr inside = max(min(positions, toPositions(positions, c.sizeScalar(getDims(x)[axis] - 1))), 0);
  return c.create<GatherOp>(x, inside.cast(c.getI64Type()), axis);
}

/// The distance beyond which the filter is zero.
static int64_t getRadius(Filter filter) {
  return filter == Filter::Linear ? 1 : filter == Filter::Cubic ? 2 : 3;
}

static Expr getWeights(Expr distance, const Interpolation &how) {
  if (how.filter == Filter::Linear)
    return max(1 - distance, 0);
  if (how.filter == Filter::Lanczos) {
    auto sinc = [](Expr angle) { return select(equal(angle, 0), 1, angle.apply<SinOp>() / angle); };
    Expr angle = distance * llvm::numbers::pi, main = sinc(angle), window = sinc(angle / 3);
    return select(distance < 3, main * window, 0);
  }
  double slope = how.cubicSlope;
  Expr near = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1;
  Expr far = (((distance - 5) * distance + 8) * distance - 4) * slope;
  return select(distance <= 1, near, select(distance < 2, far, 0));
}

/// Adds the two weighted neighbours right after their gathers, so that they are never stored side
/// by side. The sum starts from zero, as that of a reduction does.
static Value blendPairs(Composer &c, Value x, int64_t axis, Expr positions, Expr weights) {
  Expr total = positions.with(c.scalarLike(x, 0));
  for (int64_t tap : {0, 1}) {
    auto takeTap = [&](Value table) {
      return dropAxes(c, c.create<SliceOp>(table, 1, Dim(tap), Dim(1)), 1);
    };
    Expr factors(c, alongAxis(c, takeTap(weights), axis, getRank(x)));
    total = total + factors * factors.with(lookUp(c, x, axis, {c, takeTap(positions)}));
  }
  return total;
}

static Value blend(Composer &c, Value x, const ResampledAxis &along, const Interpolation &how) {
  Dim reach = along.stepBound * getRadius(how.filter);
  Expr centers(c, alongAxis(c, along.sources, 0, 2));
  Expr taps = toPositions(centers, c.iota(2 * reach));
  taps = taps - toPositions(centers, c.sizeScalar(reach - 1));
  Expr positions = floor(centers) + taps, distances = abs(positions - centers);
  if (along.step)
    distances = distances / max(Expr(c, along.step), 1);
  Expr weights = getWeights(distances.cast(getElementTypeOrSelf(x)), how);
  if (how.excludesOutside) {
    Expr isBeforeEnd = positions < toPositions(centers, c.sizeScalar(getDims(x)[along.axis]));
    weights = select((positions >= 0) & isBeforeEnd, weights, 0);
  }
  if (how.excludesOutside || along.step)
    weights = weights / reduce(weights, Combiner::Add, 1);
  if (reach == 1)
    return blendPairs(c, x, along.axis, positions, weights);
  weights = weights.with(replaceAxes(c, weights, 2, 2, Dims(getRank(x) - along.axis - 1, 1)));
  Expr terms = weights * weights.with(lookUp(c, x, along.axis, positions));
  return dropAxes(c, reduce(terms, Combiner::Add, along.axis + 1), along.axis + 1);
}

/// Each element gives `factor` results, which lie between it and one of its two neighbours.
static Value blendNeighbours(Composer &c, Value x, int64_t axis, const WholeFactor &whole) {
  int64_t rank = getRank(x);
  Dim size = getDims(x)[axis];
  Dims border(rank, 0);
  border[axis] = 1;
  Value padded = pad(c, x, border, border);
  auto shifted = [&](int64_t start) {
    Value run = c.create<SliceOp>(padded, axis, Dim(start), size);
    return Expr(c, replaceAxes(c, run, axis + 1, axis + 1, Dim(1)));
  };
  Expr own = shifted(1), index(c, alongAxis(c, c.iota(size), axis, rank + 1));
  Expr phases =
      own.with(alongAxis(c, c.iota(whole.factor), axis + 1, rank + 1)).cast(own.getElement());
  Expr offsets = phases / static_cast<double>(whole.factor) + whole.first, share = abs(offsets);
  // Each condition varies with the phase, so all these ops have one shape, and make one kernel.
  Expr takesPrevious = (offsets < 0) & (index > 0);
  Expr takesNext = (offsets >= 0) & (index < index.with(c.sizeScalar(size - 1)));
  Expr inward = select(takesNext, shifted(2), own);
  Expr neighbour = select(takesPrevious, shifted(0), inward), kept = own * (1 - share);
  return mergeAxes(c, kept + neighbour * share, axis, axis + 2);
}

/// Repeats each element, by a factor for each axis.
static Value repeatElements(Composer &c, Value x, ArrayRef<int64_t> factors) {
  Dims split, repeated, merged;
  for (auto [size, factor] : llvm::zip(getDims(x), factors)) {
    split.push_back(size);
    repeated.push_back(size);
    merged.push_back(size * factor);
    if (factor != 1) {
      split.push_back(1);
      repeated.push_back(factor);
    }
  }
  if (split == repeated)
    return x;
  return c.reshape(c.create<BroadcastOp>(c.reshape(x, split), repeated), merged);
}

/// The transpose that qc-sink-transposes will bring down to this value, as after a convolution.
/// That pass cannot move it past a resampling, so the resampling is built in the untransposed
/// layout.
static SmallVector<int64_t> findPendingTranspose(Value x) {
  constexpr int kMaxSteps = 32;
  int64_t rank = getRank(x);
  Operation *op = x.getDefiningOp();
  for (int step = 0; op && step < kMaxSteps; ++step) {
    if (auto transpose = dyn_cast<TransposeOp>(op))
      return llvm::to_vector(transpose.getPerm());
    if (auto reshape = dyn_cast<ReshapeOp>(op))
      if (SmallVector<int64_t> order = findTransposeAfterSplit(reshape); !order.empty())
        return order;
    auto operand = llvm::find_if(op->getOperands(), [&](Value v) { return getRank(v) == rank; });
    if (operand == op->operand_end() ||
        !(op->hasTrait<Pointwise>() || isa<ConcatOp, PadOp, SliceOp>(op)))
      break;
    op = (*operand).getDefiningOp();
  }
  return llvm::to_vector(llvm::seq(rank));
}

Value compose::resample(Composer &c, Value x, ArrayRef<ResampledAxis> axes,
                        const Interpolation &how) {
  if (axes.empty() || !c.check(how.filter == Filter::Nearest || isReal(getElementTypeOrSelf(x)),
                               "only floats can be interpolated"))
    return x;
  SmallVector<int64_t> order = findPendingTranspose(x), repeats(order.size(), 1);
  x = permute(c, x, invertPermutationVector(order));
  SmallVector<ResampledAxis> moved(axes);
  for (ResampledAxis &along : moved)
    along.axis = order[along.axis];
  // Later axes are slower to resample, so they go first, while the tensor is still small.
  if (llvm::all_of(moved, [](const ResampledAxis &along) { return along.whole; }))
    llvm::sort(moved, [](const auto &a, const auto &b) { return a.axis > b.axis; });
  bool hasRoom = getRank(x) + llvm::size(axes) <= kMaxRank;
  for (const ResampledAxis &along : moved) {
    if (how.filter == Filter::Nearest && along.whole && hasRoom)
      repeats[along.axis] = along.whole->factor;
    else if (how.filter == Filter::Nearest)
      x = lookUp(c, x, along.axis, {c, along.sources});
    else if (how.filter == Filter::Linear && along.whole)
      x = blendNeighbours(c, x, along.axis, *along.whole);
    else
      x = blend(c, x, along, how);
  }
  return permute(c, repeatElements(c, x, repeats), order);
}
