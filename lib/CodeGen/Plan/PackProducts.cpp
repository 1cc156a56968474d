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
  Packer(plan::ProductOp op, const Multiplier &multiplier, SharedOperands &shared)
      : op(op), multiplier(multiplier), geometry(multiplier.geometry), shared(shared),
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

    Dims segments = op.getDepth().toDims();
    Layout inRow = {0, op.getLhsStrides().toDims()};
    collapseAxes(segments, inRow);
    if (!packForSegments(segments, inRow.strides)) {
      if (segments.size() > 1 || !canRead(depth, segments.empty() ? 1 : inRow.strides.back()))
        copyLhs();
      if (isKnownNow())
        packed = packNow(panels);
      if (canSaturate(packed))
        return op.emitOpError("could saturate, but has no band; run qc-legalize-products");
    }
    replace();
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
  bool packForSegments(ArrayRef<Dim> grid, ArrayRef<Dim> strides) {
    // Short segments would be mostly padding.
    if (grid.size() < 2 || isWide() || !isKnownNow() || !canRead(grid.back(), strides.back()) ||
        evaluateDim(grid.back(), {}) < 2 * panels.getIterationDepth())
      return false;
    Panels segmented = panels;
    segmented.segmentLength = grid.back();
    segmented.segments = evaluateDim(product(grid.drop_back()), {});
    // Legalization proved the weights safe in the pairs of a whole row. After a segment of odd
    // length they form other pairs.
    std::optional<Tensor> weights = packNow(segmented);
    if (canSaturate(weights))
      return false;
    panels = segmented;
    packed = weights;
    segmentShape.assign(grid.drop_back());
    segmentStrides.assign(strides.drop_back());
    return true;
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

  Tensor packNow(const Panels &layout) const {
    Tensor source = Tensor::fromAttr(rhs.buffer.getDefiningOp<plan::WeightsOp>().getValue());
    SmallVector<int64_t> batch = toConstants(ArrayRef(matrices).drop_back(2));
    SmallVector<int64_t> strides = toConstants(rhs.strides);
    int64_t count = ShapedType::getNumElements(batch);
    int64_t elements = evaluateDim(layout.getMatrixElements(), {});
    Tensor result(rhs.element, {count * elements});
    for (int64_t matrix = 0; matrix < count; ++matrix) {
      int64_t start = linearize(delinearize(matrix, computeSuffixProduct(batch)),
                                ArrayRef(strides).drop_back(2));
      layout.pack(source, start + evaluateDim(rhs.offset, {}), strides[batch.size()],
                  strides.back(), result, matrix * elements);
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
    constexpr int64_t kWeightBytes = 16384, kSums = 2048, kColumns = 256;
    std::optional<int64_t> elements = panels.getStripElements().getConstant();
    if (isWide() || elements.value_or(0) == 0)
      return 1;
    int64_t most =
        std::min(kWeightBytes / (*elements * geometry.getElementBytes()),
                 std::min(kSums / panels.tile.rows, kColumns) / panels.tile.getColumns());
    int64_t strips = panels.getStrips().getConstant().value_or(INT64_MAX);
    auto power = static_cast<int64_t>(llvm::bit_floor<uint64_t>(most));
    return std::max<int64_t>(strips <= most ? strips : power, 1);
  }

  void replace() {
    Value buffer = packed ? placeInWeights(outer, shared.intern(*packed)).buffer : packInEachRun();
    ImplicitLocOpBuilder inner(op.getLoc(), op);
    Value left = plan::ViewOp::create(inner, lhs);
    Value right = plan::ViewOp::create(inner, getPanels(buffer, shape.size())), schedule;
    if (packed && !isWide() && product(ArrayRef(matrices).drop_back(2)) == 1) {
      if (std::optional<Tensor> table =
              multiplier.findSchedule(*packed, panels, /*hasBand=*/op.getBand() != nullptr)) {
        Access access = placeInWeights(outer, shared.intern(*table));
        schedule = plan::ViewOp::create(inner, access.with({0, Dims(shape.size(), 0)}));
      }
    }
    MLIRContext *context = op.getContext();
    // Weights come from main memory, but what a run has just packed is in the cache.
    int64_t sweep = chooseSweep();
    bool prefetches =
        packed && multiplier.prefetches() && evaluateDim(panels.getStrips(), {}) > sweep;
    op.replaceAllUsesWith(
        plan::TiledProductOp::create(
            inner, op.getType(), left, right, op.getBand(), schedule, getTileAttr(),
            outer.getIntegerAttr(outer.getIntegerType(64, /*isSigned=*/true), sweep),
            DimAttr::get(context, panels.segmentLength), DimsAttr::fromDims(context, segmentShape),
            DimsAttr::fromDims(context, segmentStrides), prefetches ? inner.getUnitAttr() : nullptr,
            /*room=*/nullptr)
            .getResult());
    SetVector<Operation *> views(
        llvm::from_range, std::array{op.getLhs().getDefiningOp(), op.getRhs().getDefiningOp()});
    op.erase();
    for (Operation *view : views)
      if (view->use_empty())
        view->erase();
  }

  plan::ProductOp op;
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
        const Multiplier &multiplier = target->getMultiplier(op.getLhs().getType().getElement());
        if (failed(Packer(op, multiplier, shared).pack()))
          return signalPassFailure();
      }
      shared.forgetCopies();
      eraseUnusedBuffers(variant);
    }
  }
};

} // namespace
