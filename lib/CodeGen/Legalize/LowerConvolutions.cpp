// Windows are views, so none of these rewrites copies the input.

#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Target/Panels.h"

namespace mlir::qc {
#define GEN_PASS_DEF_LOWERCONVOLUTIONSPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// The most taps that a convolution may have to become pointwise ops.
static constexpr int64_t kMaxUnrolledTaps = 81;
/// Planes of floats pay for up to three results with 11 x 11 taps, or for six with 5 x 5.
static constexpr int64_t kFewPlanes = 3, kMaxTapsOfFewPlanes = 121, kMaxPlanes = 6,
                         kMaxTapsOfPlanes = 25;
/// With fewer channels, the lanes do better along the positions.
static constexpr int64_t kMinDepthwiseChannels = 5;
/// With more results for each channel, a product for each group fills enough of its tile.
static constexpr int64_t kMaxDepthwiseMultiplier = 16;
/// Deeper groups are not joined, which bounds how much their weights grow.
static constexpr int64_t kMaxJoinedDepth = 4096;

namespace {

class Lowering {
public:
  explicit Lowering(ConvOp op)
      : op(op), builder(op.getLoc(), op), windows(op.getWindows()),
        spatialRank(static_cast<int64_t>(windows.size())), dims(getDims(op)),
        element(op.getType().getElementType()),
        depth(product(ArrayRef<Dim>(getDims(op.getRhs())).drop_front())) {}

  Value lower() {
    if (op.getWinograd())
      return withConstantWeights();
    if (suitsPlanes())
      return asPlanes();
    if (op.getGroups() == 1)
      return asDense();
    if (op.getInt16())
      return asBatchOfGroups();
    bool isDepthwise = getDims(op.getRhs()).back() == 1;
    int64_t multiplier = evaluateDim(dims.back(), {}) / op.getGroups();
    if (isDepthwise && multiplier <= kMaxDepthwiseMultiplier && fitsDepthwiseKernel())
      return op.rebuild(builder, repeatChannels(multiplier), op.getRhs(), element,
                        op.getLhsZeroPoint(), op.getRhsZeroPoint());
    if (isDepthwise && multiplier == 1 && evaluateDim(depth, {}) <= kMaxUnrolledTaps)
      return asTaps();
    if (element.isF32() && getDims(op.getRhs()).back() == multiplier &&
        llvm::isPowerOf2_64(multiplier) && multiplier < kPanelColumns && fitsDepthwiseKernel())
      return op.rebuild(builder, op.getLhs(), op.getRhs(), element, {}, {});
    joinNarrowGroups(multiplier);
    return op.getGroups() == 1 ? asDense() : asBatchOfGroups();
  }

private:
  template <typename Op, typename... Args>
  Value create(Args &&...args) {
    return Op::create(builder, std::forward<Args>(args)...);
  }

  /// Winograd's kernel needs weights that the compiler can transform.
  Value withConstantWeights() {
    Value rhs = op.getRhs();
    if (!rhs.getDefiningOp<ConstantOp>())
      if (std::optional<Tensor> weights = evaluateConstant(rhs))
        rhs = create<ConstantOp>(weights->toAttr("weights"));
    return op.rebuild(builder, op.getLhs(), rhs, element, {}, {});
  }

  template <typename Op>
  Value createProduct(Value lhs, Value rhs, Value rhsZeroPoint) {
    auto product = Op::create(builder, lhs, rhs, element, op.getLhsZeroPoint(), rhsZeroPoint);
    product.setInt16(op.getInt16());
    return product;
  }

  /// `[batch, positions..., taps..., channels]`
  Value getWindows() {
    Value view = op.getLhs();
    SmallVector<int64_t> positions = {0}, taps;
    for (const Window &window : windows) {
      positions.push_back(2 * llvm::size(positions) - 1);
      taps.push_back(positions.back() + 1);
      view = create<WindowOp>(view, positions.back(), window);
    }
    positions.append(taps);
    positions.push_back(2 * spatialRank + 1);
    return create<TransposeOp>(view, positions);
  }

  Value asDense() {
    Dims rows = dims;
    rows.back() = depth;
    Value lhs = create<ReshapeOp>(getWindows(), rows);
    Value rhs = create<ReshapeOp>(op.getRhs(), Dims{dims.back(), depth});
    return createProduct<DenseOp>(lhs, rhs, op.getRhsZeroPoint());
  }

  /// Moves one axis, and keeps the order of the others.
  Value moveAxis(Value value, int64_t from, int64_t to) {
    auto order = llvm::to_vector(llvm::seq(getRank(value)));
    order.erase(order.begin() + from);
    order.insert(order.begin() + to, from);
    return create<TransposeOp>(value, order);
  }

  /// A panel costs the same however few of its columns a group fills. So neighbouring groups become
  /// one, with zeros for the weights between them. Floats cannot: zero times infinity is NaN.
  void joinNarrowGroups(int64_t width) {
    int64_t count = kPanelColumns / std::max<int64_t>(width, 1);
    while (count > 1 && op.getGroups() % count != 0)
      --count;
    if (count < 2 || !element.isInteger(32) || evaluateDim(depth, {}) * count > kMaxJoinedDepth)
      return;
    std::optional<Tensor> weights = evaluateConstant(op.getRhs()), zeroPoints;
    if (op.getRhsZeroPoint())
      zeroPoints = evaluateConstant(op.getRhsZeroPoint());
    if (!weights || weights->size() == 0 || (op.getRhsZeroPoint() && !zeroPoints))
      return;
    SmallVector<int64_t> shape(weights->getShape());
    int64_t channels = shape.back();
    shape.back() *= count;
    depth = depth * count;
    Tensor joined(weights->getElementType(), shape);
    int64_t terms = evaluateDim(depth, {});
    for (int64_t index : llvm::seq(joined.size())) {
      int64_t column = index / terms;
      if (index / channels % count == column / width % count)
        joined.setInt(index, weights->getInt(index / shape.back() * channels + index % channels));
      else if (zeroPoints)
        joined.setInt(index, zeroPoints->getInt(column % zeroPoints->size()));
    }
    op.getRhsMutable().assign(create<ConstantOp>(joined.toAttr("joined_groups")));
  }

  Value asBatchOfGroups() {
    int64_t groups = op.getGroups();
    Dim width = Dim::floorDiv(dims.back(), groups);
    Value lhs = getWindows();
    Dims split = getDims(lhs);
    split.back() = groups;
    split.push_back(getDims(op.getRhs()).back());
    lhs = moveAxis(create<ReshapeOp>(lhs, split), 2 * spatialRank + 1, 0);
    Dims rows(ArrayRef(dims).drop_back());
    rows.insert(rows.begin(), groups);
    rows.push_back(depth);
    lhs = create<ReshapeOp>(lhs, rows);

    // Takes `[groups * width, length]` values to `[groups, 1..., length, width]`.
    auto toMatrices = [&](Value values, const Dim &length) {
      Dims matrices(spatialRank + 1, 1);
      matrices.front() = groups;
      matrices.append({width, length});
      return moveAxis(create<ReshapeOp>(values, matrices), spatialRank + 1, spatialRank + 2);
    };
    Dims repeated(ArrayRef(rows).drop_back(2));
    repeated.append({depth, width});
    Value rhs = create<BroadcastOp>(toMatrices(op.getRhs(), depth), repeated);
    Value zeroPoint = op.getRhsZeroPoint();
    if (zeroPoint && product(getDims(zeroPoint)) != 1)
      zeroPoint = toMatrices(zeroPoint, 1);
    Value sums = createProduct<BatchMatmulOp>(lhs, rhs, zeroPoint);
    return create<ReshapeOp>(moveAxis(sums, 0, spatialRank + 1), dims);
  }

  Value center(Value values, Value zeroPoint) {
    values = create<CastOp>(values, element);
    return zeroPoint ? create<SubOp>(values, create<CastOp>(zeroPoint, element)) : values;
  }

  bool fitsDepthwiseKernel() {
    // Idle lanes still beat a copy of all windows, which is what too many taps would otherwise
    // take.
    bool pays = evaluateDim(dims.back(), {}) >= kMinDepthwiseChannels ||
                evaluateDim(depth, {}) > kMaxUnrolledTaps;
    return pays && (element.isF32() || element.isInteger(32)) && !windows.empty() &&
           evaluateConstant(op.getRhs()) &&
           (!op.getRhsZeroPoint() || evaluateConstant(op.getRhsZeroPoint()));
  }

  Value repeatChannels(int64_t times) {
    if (times == 1)
      return op.getLhs();
    Dims shape = getDims(op.getLhs());
    shape.push_back(1);
    Value column = create<ReshapeOp>(op.getLhs(), shape);
    shape.back() = times;
    Value repeated = create<BroadcastOp>(column, shape);
    shape.pop_back();
    shape.back() = dims.back();
    return create<ReshapeOp>(repeated, shape);
  }

  /// The spatial axes of `input` start at `firstAxis`. `weights` has the taps along its first axis.
  Value sumTaps(Value input, int64_t firstAxis, Value weights) {
    Value sums = createScalar(builder, op.getLoc(), element, 0);
    for (int64_t tap : llvm::seq(evaluateDim(depth, {}))) {
      Value view = input;
      for (int64_t axis = spatialRank - 1, rest = tap; axis >= 0; --axis) {
        const Window &window = windows[axis];
        view = create<SliceOp>(view, firstAxis + axis, Dim(rest % window.size * window.dilation),
                               dims[axis + 1], window.step);
        rest /= window.size;
      }
      Value factors = create<SliceOp>(weights, 0, Dim(tap), Dim(1));
      sums = create<MulAddOp>(center(view, op.getLhsZeroPoint()), factors, sums);
    }
    return sums;
  }

  Value getWeightsByTaps() {
    Value byTaps = moveAxis(create<ReshapeOp>(op.getRhs(), Dims{dims.back(), depth}), 0, 1);
    return center(byTaps, op.getRhsZeroPoint());
  }

  Value asTaps() { return sumTaps(op.getLhs(), 1, getWeightsByTaps()); }

  /// Whether each of a few results reads one channel, and the lines fill vectors.
  bool suitsPlanes() {
    if (!element.isF32() || op.getInt16() || windows.empty() || getDims(op.getRhs()).back() != 1 ||
        (dims.end()[-2] - kPanelColumns).isKnownNegative())
      return false;
    int64_t results = evaluateDim(dims.back(), {}), taps = evaluateDim(depth, {});
    // A step along the line makes each vector of results load that many vectors.
    int64_t planes = results * std::min(windows.back().step, kMaxPlanes + 1);
    if (planes <= kFewPlanes)
      return taps <= kMaxTapsOfFewPlanes;
    return planes <= kMaxPlanes && taps <= kMaxTapsOfPlanes &&
           (op.getGroups() > 1 || results < kMinDepthwiseChannels);
  }

  /// Computes with the channels first, so that all lanes lie along a line.
  Value asPlanes() {
    // A pad copies its input anyway, so it is the one that separates the channels.
    auto pad = op.getLhs().getDefiningOp<PadOp>();
    Value planes = moveAxis(pad ? pad.getInput() : op.getLhs(), spatialRank + 1, 1);
    if (pad) {
      auto reorder = [](Dims amounts) {
        std::rotate(amounts.begin() + 1, amounts.end() - 1, amounts.end());
        return amounts;
      };
      planes = create<PadOp>(planes, pad.getFill(), reorder(pad.getBefore().toDims()),
                             reorder(pad.getAfter()));
    }
    // A channel's results get an axis of their own, along which the input broadcasts.
    Dims split = getDims(planes);
    split.insert(split.begin() + 2, 1);
    Dims byPlanes = {depth, op.getGroups(), Dim::floorDiv(dims.back(), op.getGroups())};
    byPlanes.append(spatialRank, 1);
    Value sums = sumTaps(create<ReshapeOp>(planes, split), 3,
                         create<ReshapeOp>(getWeightsByTaps(), byPlanes));
    Dims merged = dims;
    std::rotate(merged.begin() + 1, merged.end() - 1, merged.end());
    return moveAxis(create<ReshapeOp>(sums, merged), 1, spatialRank + 1);
  }

  ConvOp op;
  ImplicitLocOpBuilder builder;
  SmallVector<Window> windows;
  int64_t spatialRank;
  Dims dims;
  Type element;
  Dim depth;
};

struct LowerConvolutions final : qc::impl::LowerConvolutionsPassBase<LowerConvolutions> {
  void runOnOperation() override {
    getOperation().walk([](ConvOp op) {
      op.replaceAllUsesWith(Lowering(op).lower());
      op.erase();
    });
  }
};

} // namespace
