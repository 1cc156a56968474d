#include "NestBuilder.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"
#include "llvm/Support/xxhash.h"

namespace mlir::qc {
#define GEN_PASS_DEF_PACKPRODUCTSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

static bool isConstant(const Dim &dim) { return dim.getConstant().has_value(); }

static SmallVector<int64_t> toConstants(ArrayRef<Dim> dims) {
  return llvm::map_to_vector(dims, [](const Dim &dim) { return evaluateDim(dim, {}); });
}

namespace {

/// What several products share.
class SharedOperands {
public:
  /// Targets often pack alike, and a context never frees an attribute. So equal data gets one.
  ElementsAttr intern(const Tensor &data) {
    ArrayRef<char> bytes = data.getBytes();
    uint64_t hash = llvm::xxh3_64bits(StringRef(bytes.data(), bytes.size()));
    ElementsAttr &known = packed[hash];
    if (!known || Tensor::fromAttr(known).getBytes() != bytes)
      known = data.toAttr("packed_" + llvm::utohexstr(hash));
    return known;
  }

  /// The buffer that holds a copy of some elements of `source`. It is null until it is assigned.
  /// `purpose` tells apart copies that are arranged differently. A copy serves only its own block.
  Value &getCopy(Block *block, const Access &source, ArrayRef<Dim> shape, Attribute purpose) {
    Dims description = {source.offset};
    description.append(source.strides);
    llvm::append_range(description, shape);
    return copies[{block, source.buffer,
                   DimsAttr::fromDims(source.buffer.getContext(), description), purpose}];
  }

  void forgetCopies() { copies.clear(); }

private:
  std::map<uint64_t, ElementsAttr> packed;
  DenseMap<std::tuple<Block *, Value, Attribute, Attribute>, Value> copies;
};

class Packer {
public:
  Packer(plan::ProductOp op, const Target &target, SharedOperands &shared)
      : op(op), target(target),
        multiplier(target.getMultiplier(op.getLhs().getType().getElement())),
        geometry(multiplier.geometry), shared(shared),
        outer(op.getParentOp().getLoc(), op.getParentOp()), shape(op.getParentOp().getDims()),
        lhs(Access::of(op.getLhs())), rhs(Access::of(op.getRhs())),
        depth(product(op.getDepth().toDims())),
        panels{&geometry, geometry.chooseTile(shape.back()), depth, 1, shape.back()} {
    // From here on `rhs` has the shape `matrices`. A matrix that is repeated is packed once.
    for (size_t axis = 0; axis + 2 < shape.size(); ++axis)
      matrices.push_back(rhs.strides[axis] == 0 ? 1 : shape[axis]);
    Dim columnStride = rhs.strides.back();
    rhs.strides.truncate(matrices.size());
    matrices.append({depth, shape.back()});
    rhs.strides.append({op.getRhsStride().getValue(), columnStride});
  }

  LogicalResult pack() {
    Type byte = outer.getI8Type();
    if (lhs.element != geometry.getLhsType(op.getContext()) ||
        rhs.element != (lhs.element.isF32() ? lhs.element : byte))
      return op.emitOpError("has types that its target cannot multiply; run qc-legalize-products");

    if (suitsWinograd()) {
      replaceWithWinograd();
      return success();
    }
    Dims segments = op.getDepth().toDims();
    Layout inRow = {0, op.getLhsStrides().toDims()};
    collapseAxes(segments, inRow);
    if (!readInSegments(segments, inRow.strides) &&
        (segments.size() > 1 || !canRead(depth, segments.empty() ? 1 : inRow.strides.back())))
      copyLhs();
    if (!packed) {
      if (panels.suitsColumnTile())
        panels.tile = geometry.getColumnTile();
      else
        blockDepth();
      if (isKnownNow())
        packed = packNow(panels);
      if (canSaturate(packed))
        return op.emitOpError("could saturate, but has no band; run qc-legalize-products");
    }
    replaceWithTiles();
    return success();
  }

private:
  bool isWide() { return getElementTypeOrSelf(op.getType()).isInteger(64); }

  bool isKnownNow() const {
    return rhs.buffer.getDefiningOp<plan::WeightsOp>() && isConstant(rhs.offset) &&
           llvm::all_of(matrices, isConstant) && llvm::all_of(rhs.strides, isConstant);
  }

  bool canSaturate(const std::optional<Tensor> &weights) {
    return !op.getBand() && multiplier.canSaturate(weights ? &*weights : nullptr, /*axis=*/0);
  }

  /// Whether the microkernel can read pieces of this length where they lie. It reads whole
  /// iterations, and a band whole registers. The excess meets the zeros that pad the panels.
  bool canRead(const Dim &length, const Dim &stride) {
    int64_t readSize = geometry.tupleSize * (op.getBand() ? geometry.lanes : geometry.unroll);
    return (stride == 1 || length == 1) && (lhs.allowsOverread() || length.divideExactly(readSize));
  }

  /// Tries to read a row in several segments, as the windows of a convolution lie.
  bool readInSegments(ArrayRef<Dim> grid, ArrayRef<Dim> strides) {
    // Short segments would be mostly padding.
    if (grid.size() < 2 || isWide() || !isKnownNow() || !canRead(grid.back(), strides.back()) ||
        evaluateDim(grid.back(), {}) < 2 * panels.getIterationDepth())
      return false;
    Panels segmented = panels;
    segmented.segmentLength = grid.back();
    segmented.segments = evaluateDim(product(grid.drop_back()), {});
    // Legalization proved the weights safe in the pairs of a whole row. After a segment of odd
    // length they form other pairs.
    if (!lhs.element.isF32()) {
      std::optional<Tensor> weights = packNow(segmented);
      if (canSaturate(weights))
        return false;
      packed = weights;
    }
    panels = segmented;
    segmentShape.assign(grid.drop_back());
    segmentStrides.assign(strides.drop_back());
    return true;
  }

  /// A strip of a deep matrix of floats would not stay in the second-level cache, and nor would
  /// enough rows. So the segments are cut into equal ones that are short, and taken one by one.
  void blockDepth() {
    constexpr int64_t kShallow = 1024, kLongest = 384, kShortest = 96;
    if (!lhs.element.isF32() || !isKnownNow() || evaluateDim(depth, {}) <= kShallow ||
        (panels.tile.rows - product(ArrayRef(shape).drop_back())).isKnownNonNegative())
      return;
    int64_t whole = evaluateDim(panels.segmentLength, {}), length = std::min(whole, kLongest);
    while (whole % length != 0)
      --length;
    if (length < kShortest)
      return;
    isBlocked = true;
    panels.segmentLength = length;
    panels.segments *= whole / length;
    segmentShape.push_back(whole / length);
    segmentStrides.push_back(length);
  }

  /// Whether the rows are windows of 3 x 3 that move by one pixel, and are many and wide enough to
  /// outweigh the transforms.
  bool suitsWinograd() {
    constexpr int64_t kFewestChannels = 16, kFewestColumns = 16, kShortestSide = 8;
    // Four times a sum must fit 32 bits.
    constexpr int64_t kMostChannels = INT32_MAX / (4 * 9 * UINT8_MAX * -INT8_MIN);
    Dims window = op.getDepth().toDims();
    size_t rank = shape.size();
    if (!target.wordMultiplier || lhs.element.isF32() || isWide() || !isKnownNow() || rank < 3 ||
        window.size() != 3 || !lhs.allowsOverread() || matrices[rank - 3] != 1)
      return false;
    int64_t channels = window.back().getConstant().value_or(0);
    auto mayReach = [](const Dim &size, int64_t least) {
      return !(size - least).isKnownNegative();
    };
    return window == Dims{3, 3, channels} &&
           op.getLhsStrides().toDims() == Dims{lhs.strides[rank - 3], lhs.strides[rank - 2], 1} &&
           channels % geometry.tupleSize == 0 && channels >= kFewestChannels &&
           channels <= kMostChannels && mayReach(shape.back(), kFewestColumns) &&
           mayReach(shape[rank - 2], kShortestSide) && mayReach(shape[rank - 3], kShortestSide);
  }

  void replaceWithWinograd() {
    panels.tile = target.wordMultiplier->geometry.chooseTile(shape.back());
    Value buffer = placeInWeights(outer, shared.intern(packNow(panels))).buffer;
    ImplicitLocOpBuilder inner(op.getLoc(), op);
    Value left = plan::ViewOp::create(inner, lhs);
    Value right = plan::ViewOp::create(inner, getPanels(buffer, shape.size()));
    replaceWith(plan::WinogradOp::create(inner, op.getType(), left, right, op.getBand(),
                                         getTileAttr().asArrayRef(),
                                         evaluateDim(op.getDepth().toDims().back(), {})));
  }

  /// Makes each row contiguous. For a convolution this is im2col.
  void copyLhs() {
    Dims dims(ArrayRef(shape).drop_back());
    dims.append(op.getDepth().toDims());
    lhs.strides.pop_back();
    lhs.strides.append(op.getLhsStrides().toDims());
    Value &buffer = shared.getCopy(outer.getBlock(), lhs, dims, /*purpose=*/{});
    if (!buffer) {
      Access rows = allocate(outer, lhs.element, dims);
      copy(outer, dims, lhs, rows);
      buffer = rows.buffer;
    }
    lhs = {buffer, lhs.element, Layout::contiguous(dims)};
    lhs.strides.truncate(shape.size() - 1);
    lhs.strides.push_back(0);
  }

  Tensor packNow(Panels layout) const {
    Tensor source = Tensor::fromAttr(rhs.buffer.getDefiningOp<plan::WeightsOp>().getValue());
    SmallVector<int64_t> batch = toConstants(ArrayRef(matrices).drop_back(2));
    SmallVector<int64_t> strides = toConstants(rhs.strides);
    int64_t columnStride = strides.pop_back_val(), depthStride = strides.pop_back_val();
    if (isBlocked) {
      batch.push_back(std::exchange(layout.segments, 1));
      strides.push_back(depthStride * evaluateDim(layout.segmentLength, {}));
    }
    int64_t count = ShapedType::getNumElements(batch);
    int64_t elements = evaluateDim(layout.getMatrixElements(), {});
    Tensor result(rhs.element, {count * elements});
    for (int64_t matrix = 0; matrix < count; ++matrix) {
      int64_t start = linearize(delinearize(matrix, computeSuffixProduct(batch)), strides);
      layout.pack(source, start + evaluateDim(rhs.offset, {}), depthStride, columnStride, result,
                  matrix * elements);
    }
    return result;
  }

  DenseI64ArrayAttr getTileAttr() {
    return outer.getDenseI64ArrayAttr({panels.tile.rows, panels.tile.panels});
  }

  /// The start of each packed matrix, in a nest of this rank.
  Access getPanels(Value buffer, size_t rank) const {
    Dims dims(ArrayRef(matrices).drop_back(2));
    dims.push_back(panels.getMatrixElements());
    return {
        buffer, rhs.element,
        Layout::contiguous(dims).spread(ArrayRef(dims).drop_back(), static_cast<int64_t>(rank), 0)};
  }

  Value packInEachRun() {
    Value &buffer = shared.getCopy(outer.getBlock(), rhs, matrices, getTileAttr());
    if (buffer)
      return buffer;
    Dim count = product(ArrayRef(matrices).drop_back(2));
    buffer = allocate(outer, rhs.element, count * panels.getMatrixElements()).buffer;
    NestBuilder nest(outer.getLoc(), matrices);
    Value source = nest.view(rhs);
    plan::PackOp::create(nest, source, nest.view(getPanels(buffer, matrices.size())), getTileAttr(),
                         /*room=*/nullptr, /*after=*/nullptr);
    nest.finish(outer);
    return buffer;
  }

  /// With a short depth, most of the time goes to the epilogue and to memory. Both do better on
  /// long rows of results, so a tile takes as many strips as stay in the first-level cache.
  int64_t chooseSweep() {
    constexpr int64_t kWeightBytes = 16384, kSums = 2048, kColumns = 256, kBlockedColumns = 128;
    std::optional<int64_t> elements = panels.getStripElements().getConstant();
    if (isWide() || elements.value_or(0) == 0)
      return 1;
    // The strips of a blocked sweep share each segment of the rows while it is in the cache.
    if (isBlocked)
      return std::max<int64_t>(kBlockedColumns / panels.tile.getColumns(), 1);
    int64_t most =
        std::min(kWeightBytes / (*elements * geometry.getElementBytes()),
                 std::min(kSums / panels.tile.rows, kColumns) / panels.tile.getColumns());
    int64_t strips = panels.getStrips().getConstant().value_or(INT64_MAX);
    auto power = static_cast<int64_t>(llvm::bit_floor<uint64_t>(most));
    return std::max<int64_t>(strips <= most ? strips : power, 1);
  }

  void replaceWithTiles() {
    Value buffer = packed ? placeInWeights(outer, shared.intern(*packed)).buffer : packInEachRun();
    ImplicitLocOpBuilder inner(op.getLoc(), op);
    Value left = plan::ViewOp::create(inner, lhs);
    Value right = plan::ViewOp::create(inner, getPanels(buffer, shape.size())), schedule, repairs;
    auto view = [&](const std::optional<Tensor> &table) -> Value {
      if (!table)
        return {};
      Access access = placeInWeights(outer, shared.intern(*table));
      return plan::ViewOp::create(inner, access.with({0, Dims(shape.size(), 0)}));
    };
    if (packed && !isWide() && product(ArrayRef(matrices).drop_back(2)) == 1) {
      schedule =
          view(multiplier.findSchedule(*packed, panels, /*hasBand=*/op.getBand() != nullptr));
      if (op.getBand())
        repairs = view(multiplier.findRepairs(*packed, panels));
    }
    MLIRContext *context = op.getContext();
    // Weights come from main memory, but what a run has just packed is in the cache.
    int64_t sweep = chooseSweep();
    bool prefetches = packed && multiplier.prefetches() &&
                      (isBlocked || evaluateDim(panels.getStrips(), {}) > sweep);
    replaceWith(plan::TiledProductOp::create(
        inner, op.getType(), left, right, op.getBand(), schedule, repairs, getTileAttr(),
        outer.getIntegerAttr(outer.getIntegerType(64, /*isSigned=*/true), sweep),
        DimAttr::get(context, panels.segmentLength), DimsAttr::fromDims(context, segmentShape),
        DimsAttr::fromDims(context, segmentStrides), prefetches ? inner.getUnitAttr() : nullptr,
        isBlocked ? inner.getUnitAttr() : nullptr, /*room=*/nullptr));
  }

  void replaceWith(Value sums) {
    op.replaceAllUsesWith(sums);
    SetVector<Operation *> views(
        llvm::from_range, std::array{op.getLhs().getDefiningOp(), op.getRhs().getDefiningOp()});
    op.erase();
    for (Operation *view : views)
      if (view->use_empty())
        view->erase();
  }

  plan::ProductOp op;
  const Target &target;
  const Multiplier &multiplier;
  const Geometry &geometry;
  SharedOperands &shared;
  /// Inserts before the product's nest.
  ImplicitLocOpBuilder outer;
  Dims shape, matrices;
  Access lhs, rhs;
  Dim depth;
  Panels panels;
  Dims segmentShape, segmentStrides;
  bool isBlocked = false;
  /// All the matrices in one list, if they are constant.
  std::optional<Tensor> packed;
};

struct PackProducts final : qc::impl::PackProductsPassBase<PackProducts> {
  void runOnOperation() override {
    SharedOperands shared;
    for (plan::VariantOp variant : getOperation().getOps<plan::VariantOp>()) {
      const Target *target = getTargetOf(variant);
      if (!target)
        return signalPassFailure();
      SmallVector<plan::ProductOp> products;
      variant.walk([&](plan::ProductOp op) { products.push_back(op); });
      for (plan::ProductOp op : products) {
        if (failed(Packer(op, *target, shared).pack()))
          return signalPassFailure();
      }
      shared.forgetCopies();
      eraseUnusedBuffers(variant);
    }
  }
};

} // namespace
