#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_SKIPPADDEDTAPSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Each tap becomes a kernel, and its sums are stored and added. That needs few taps and long sums.
static constexpr int64_t kMostTaps = 27, kFewestChannels = 64;

namespace {

/// The results for which one tap lies on the input, and not on its padding.
struct Tap {
  int64_t countResults() const { return computeProduct(sizes); }

  int64_t number;
  /// For each spatial axis: the first such result, its input, and how many there are.
  SmallVector<int64_t> firstResults = {}, firstInputs = {}, sizes = {};
};

} // namespace

/// Whether the padding lies only around the positions, by fixed amounts, and adds nothing to a sum.
static bool hasNeutralBorder(ConvOp op, PadOp pad) {
  Dims inner = getDims(pad.getInput()), outer = getDims(pad), before = pad.getBefore().toDims();
  auto isFixed = [](ArrayRef<Dim> dims) { return product(dims.drop_front()).getConstant() > 0; };
  Value zeroPoint = op.getLhsZeroPoint();
  return inner.front() == outer.front() && inner.back() == outer.back() && isFixed(inner) &&
         isFixed(outer) && isFixed(getDims(op)) &&
         llvm::all_of(before, [](const Dim &size) { return size.getConstant().has_value(); }) &&
         (zeroPoint ? areIdentical(pad.getFill(), zeroPoint) : isZero(pad.getFill()));
}

/// Leaves out the taps that meet nothing but padding.
static SmallVector<Tap> listTaps(ConvOp op, PadOp pad) {
  ArrayRef<int64_t> window = op.getRhs().getType().getShape().drop_front().drop_back();
  Dims before = pad.getBefore().toDims();
  SmallVector<Tap> taps;
  for (int64_t number : llvm::seq(computeProduct(window))) {
    Tap tap = {number};
    for (auto [axis, position] :
         llvm::enumerate(delinearize(number, computeSuffixProduct(window)))) {
      // Result `i` reads input `i + shift`.
      int64_t shift = position * op.getDilations()[axis] - *before[axis + 1].getConstant();
      int64_t first = std::max<int64_t>(-shift, 0);
      int64_t end = std::min(op.getType().getDimSize(axis + 1),
                             pad.getInput().getType().getDimSize(axis + 1) - shift);
      tap.firstResults.push_back(first);
      tap.firstInputs.push_back(first + shift);
      tap.sizes.push_back(std::max<int64_t>(end - first, 0));
    }
    if (tap.countResults() > 0)
      taps.push_back(tap);
  }
  return taps;
}

/// The tap's share of each result, which is zero where the tap lies on padding.
static Value multiply(ImplicitLocOpBuilder &b, ConvOp op, Value input, const Tap &tap) {
  Dims results = getDims(op), before(results.size(), 0), after = before;
  for (int64_t axis : llvm::seq<int64_t>(1, llvm::size(tap.sizes) + 1)) {
    input =
        SliceOp::create(b, input, axis, Dim(tap.firstInputs[axis - 1]), Dim(tap.sizes[axis - 1]));
    before[axis] = tap.firstResults[axis - 1];
    after[axis] = results[axis] - before[axis] - tap.sizes[axis - 1];
  }
  Dim channels = getDims(input).back();
  Value weights = ReshapeOp::create(b, op.getRhs(), Dims{results.back(), op.getDepth()});
  weights = SliceOp::create(b, weights, 1, channels * tap.number, channels);
  Type element = op.getType().getElementType();
  auto sums =
      DenseOp::create(b, input, weights, element, op.getLhsZeroPoint(), op.getRhsZeroPoint());
  sums.setInt16(op.getInt16());
  if (sums.getType() == op.getType())
    return sums;
  return PadOp::create(b, sums, createScalar(b, b.getLoc(), element, 0), before, after);
}

static void skipPaddedTaps(ConvOp op) {
  auto pad = op.getLhs().getDefiningOp<PadOp>();
  ArrayRef<int64_t> weights = op.getRhs().getType().getShape();
  int64_t allTaps = ShapedType::getNumElements(weights.drop_front().drop_back());
  if (!pad || op.getGroups() != 1 || op.getSteps().empty() || allTaps > kMostTaps ||
      weights.back() < kFewestChannels || computeProduct(op.getSteps()) != 1 ||
      !hasNeutralBorder(op, pad))
    return;
  SmallVector<Tap> taps = listTaps(op, pad);
  int64_t left = llvm::sum_of(llvm::map_range(taps, std::mem_fn(&Tap::countResults)));
  int64_t all =
      allTaps * ShapedType::getNumElements(op.getType().getShape().drop_front().drop_back());
  // Zero times an infinite weight is NaN, so then the padding counts.
  if (taps.empty() || 3 * left > 2 * all ||
      !isConstantWhere(op.getRhs(), [](double weight) { return std::isfinite(weight); }))
    return;

  // The widest tap comes last, so that its kernel can add the others and do what follows.
  llvm::sort(taps, [](const Tap &a, const Tap &b) {
    return std::pair(a.countResults(), a.number) < std::pair(b.countResults(), b.number);
  });
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value total;
  for (const Tap &tap : taps) {
    Value share = multiply(b, op, pad.getInput(), tap);
    total = total ? AddOp::create(b, total, share) : share;
  }
  op.replaceAllUsesWith(total);
  op.erase();
  if (pad.use_empty())
    pad.erase();
}

namespace {

struct SkipPaddedTaps final : qc::impl::SkipPaddedTapsPassBase<SkipPaddedTaps> {
  void runOnOperation() override {
    llvm::for_each(collectOps<ConvOp>(getOperation()), skipPaddedTaps);
  }
};

} // namespace
