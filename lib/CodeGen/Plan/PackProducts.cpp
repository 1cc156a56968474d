#include "Gemm.h"
#include "LoopInvariance.h"
#include "WinogradWeights.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Interpreter/HalfWeights.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Interpreter/MappedFiles.h"
#include "llvm/Support/xxhash.h"

namespace mlir::qc {
#define GEN_PASS_DEF_PACKPRODUCTSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using plan::Algorithm;

namespace {

/// The packed weights and the copies of operands that several products can share.
class SharedOperands {
public:
  /// Returns one attribute for equal data. Targets often pack alike, and a context never frees one.
  ElementsAttr intern(const Tensor &data) {
    ArrayRef<char> bytes = data.getBytes();
    for (ElementsAttr table : tables)
      if (table.getElementType() == data.getElementType() &&
          Tensor::fromAttr(table).getBytes().take_front(bytes.size()) == bytes)
        return table;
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

  WinogradWeightsCache winograd;
  /// The lists that the model looks up. One that is tied to a layer starts with the layer's panels.
  SetVector<ElementsAttr> tables;

private:
  std::map<uint64_t, ElementsAttr> packed;
  DenseMap<std::tuple<Block *, Value, Attribute, Attribute>, Value> copies;
};

class Packer {
public:
  Packer(plan::ProductOp op, const Target &target, SharedOperands &shared)
      : op(op), schedule(op.getScheduleAttr()), gemm(op, target), shared(shared),
        outer(op.getParentOp().getLoc(), op.getParentOp()), inner(op.getLoc(), op) {}

  LogicalResult pack() {
    if (failed(gemm.checkOperands()))
      return failure();
    Algorithm algorithm = schedule.getAlgorithm();
    if (std::optional<StringRef> obstacle = gemm.findObstacle(algorithm))
      return op.emitOpError() << "cannot take the algorithm '" << stringifyEnum(algorithm)
                              << "', as " << *obstacle;
    if (op.getWinograd()) {
      replaceWith(createWinogradOfFloats());
      return success();
    }
    Segments segments = gemm.getSegments(algorithm);
    if (schedule.isKBlocked()) {
      if (!gemm.isFloat() || !gemm.hasConstantWeights() ||
          !segments.length.divideExactly(schedule.getBlockDepth()))
        return op.emitOpError("can use K blocking only for constant floats, and in equal blocks");
      segments = segments.cut(schedule.getBlockDepth());
    }
    panels = gemm.getPanels({schedule.getTileRows(), schedule.getTilePanels()}, segments);
    if (!gemm.packed && gemm.hasConstantWeights()) {
      weights = narrowIfExact(gemm.packWeights(panels, schedule.isKBlocked()));
      releaseMappedPages();
    }

    if (algorithm == Algorithm::Winograd) {
      replaceWith(createWinograd(viewPanels(), /*scales=*/nullptr));
      return success();
    }
    if (gemm.couldSaturate(weights ? &*weights : nullptr))
      return op.emitOpError("could saturate, but has no zero point; run qc-legalize-products");
    replaceWith(createTiledProduct(segments));
    return success();
  }

private:
  Value createWinograd(Value right, Value scales) {
    Value left = plan::ViewOp::create(inner, gemm.lhs);
    return plan::WinogradOp::create(inner, op.getType(), left, right, op.getLhsZeroPoint(), scales,
                                    evaluateDim(op.getDepth().toDims().back(), {}), schedule);
  }

  Value createWinogradOfFloats() {
    panels = gemm.getPanels({schedule.getTileRows(), schedule.getTilePanels()},
                            {op.getDepth().toDims().back()});
    const WinogradWeights &terms = shared.winograd.get(gemm.rhs, panels);
    return createWinograd(viewConstant(terms.panels),
                          terms.scales ? viewConstant(terms.scales) : Value());
  }

  /// A view in which each point has the first element.
  Value viewConstant(ElementsAttr data) {
    return plan::ViewOp::create(inner,
                                placeInWeights(outer, data).with({0, Dims(gemm.shape.size(), 0)}));
  }

  Value createTiledProduct(const Segments &segments) {
    Algorithm algorithm = schedule.getAlgorithm();
    Value left = plan::ViewOp::create(inner, algorithm == Algorithm::Im2col   ? im2col()
                                             : algorithm == Algorithm::Packed ? packRows()
                                                                              : gemm.lhs);
    Value right = gemm.packed || gemm.cache ? op.getRhs() : viewPanels();
    SmallVector<Value> tables;
    SmallVector<StringRef> names;
    // A table describes one matrix, and a microkernel that takes all of K in one call.
    if (weights && !gemm.hasInt64Sums && gemm.countMatrices() == 1) {
      for (const Multiplier::Table &table :
           gemm.multiplier.makeTables(*weights, panels, op.getLhsZeroPoint() != nullptr)) {
        tables.push_back(viewConstant(shared.intern(table.data)));
        names.push_back(table.name);
      }
    }
    MLIRContext *context = op.getContext();
    std::optional<int64_t> capacity = gemm.cache ? gemm.cache.getDepthCapacity() : std::nullopt;
    return plan::TiledProductOp::create(
        inner, op.getType(), left, right, op.getLhsZeroPoint(), op.getBlockParameters(), tables,
        DimAttr::get(context, segments.length), DimsAttr::fromDims(context, segments.shape),
        DimsAttr::fromDims(context, segments.strides), op.getPackedAttr(),
        names.empty() ? nullptr : inner.getStrArrayAttr(names), schedule,
        capacity ? DimAttr::get(context, *capacity) : nullptr, op.getIndices(),
        op.getMatricesAttr());
  }

  /// The left operand as a tensor of its own, and that tensor's shape `[rows..., depth...]`.
  std::pair<Access, Dims> getLhsTensor() {
    Dims dims(ArrayRef(gemm.shape).drop_back());
    dims.append(op.getDepth().toDims());
    Access tensor = gemm.lhs;
    tensor.strides.pop_back();
    tensor.strides.append(op.getLhsStrides().toDims());
    return {tensor, dims};
  }

  /// The start of each row, in a buffer whose rows have `length` elements and follow each other.
  Access getRows(Value buffer, Type element, const Dim &length) const {
    Dims dims = gemm.shape;
    dims.back() = length;
    Access rows = {buffer, element, Layout::contiguous(dims)};
    rows.strides.back() = 0;
    return rows;
  }

  /// Copies the left operand so that each row is contiguous.
  Access im2col() {
    auto [source, dims] = getLhsTensor();
    Value &buffer = shared.getCopy(outer.getBlock(), source, dims, /*purpose=*/{});
    if (!buffer) {
      Access rows = allocate(outer, source.element, dims);
      copy(outer, dims, source, rows);
      buffer = rows.buffer;
    }
    return getRows(buffer, source.element, gemm.depth);
  }

  /// Copies the left operand into the blocks that packed weights meet.
  Access packRows() {
    auto [source, dims] = getLhsTensor();
    const PackedFormat &format = *gemm.packed;
    Type byte = outer.getI8Type();
    Dim rowBytes = panels.getIterations() * format.getRowBlockBytes();
    // Weights of different formats can share the rows, if those depend on nothing that differs.
    SmallVector<int64_t> layout = {format.blockSize};
    if (format.isInteger)
      layout.append({format.getLowBits(), format.getCenter(), format.getRowBlockBytes()});
    Attribute purpose = outer.getI64ArrayAttr(layout);
    Value &buffer = shared.getCopy(outer.getBlock(), source, dims, purpose);
    if (!buffer) {
      buffer = allocate(outer, byte, gemm.countRows() * rowBytes).buffer;
      NestBuilder nest(outer.getLoc(), dims);
      Value element = nest.load(source);
      plan::PackRowsOp::create(nest, element, nest.view(getRows(buffer, byte, rowBytes)),
                               op.getPackedAttr());
      nest.finish(outer);
    }
    return getRows(buffer, byte, rowBytes);
  }

  /// The start of each packed matrix, in a nest of this rank.
  Access getMatrices(Value buffer, size_t rank) const {
    Dims dims(ArrayRef(gemm.matrices).drop_back(2));
    dims.push_back(panels.getMatrixElements());
    return {
        buffer, weights ? weights->getElementType() : gemm.rhs.element,
        Layout::contiguous(dims).spread(ArrayRef(dims).drop_back(), static_cast<int64_t>(rank), 0)};
  }

  Value viewPanels() {
    Value buffer =
        weights ? placeInWeights(outer, shared.intern(*weights)).buffer : packInEachRun();
    Access matrices = getMatrices(buffer, gemm.shape.size());
    // With indices, the kernel finds each matrix from the first.
    if (op.getIndices())
      llvm::fill(matrices.strides, 0);
    return plan::ViewOp::create(inner, matrices);
  }

  Value packInEachRun() {
    DenseI64ArrayAttr tile = outer.getDenseI64ArrayAttr({panels.tile.rows, panels.tile.panels});
    ImplicitLocOpBuilder early(outer.getLoc(),
                               findEarliestCopyPoint(op.getParentOp(), gemm.rhs, gemm.matrices));
    Value &buffer = shared.getCopy(early.getBlock(), gemm.rhs, gemm.matrices, tile);
    if (buffer)
      return buffer;
    buffer =
        allocate(early, gemm.rhs.element, gemm.countMatrices() * panels.getMatrixElements()).buffer;
    NestBuilder nest(outer.getLoc(), gemm.matrices);
    Value source = nest.view(gemm.rhs);
    plan::PackOp::create(nest, source, nest.view(getMatrices(buffer, gemm.matrices.size())), tile,
                         /*depth_capacity=*/nullptr, /*first_column=*/nullptr);
    nest.finish(early);
    return buffer;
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
  plan::ScheduleAttr schedule;
  Gemm gemm;
  SharedOperands &shared;
  /// These insert before the product's nest, and before the product.
  ImplicitLocOpBuilder outer, inner;
  Panels panels = {};
  /// All matrices in panels, if they are constant and this pass packs them.
  std::optional<Tensor> weights;
};

} // namespace

/// From floats `[line][tap][channel]` to bytes `[group][tap][channel][line in group]`.
static Tensor groupLines(const Tensor &weights, const plan::LineGroups &groups, Type word) {
  int64_t lineElements = weights.size() / groups.lines;
  Tensor packed(word, {groups.count * lineElements});
  MutableArrayRef<char> bytes = packed.getMutableBytes();
  for (int64_t index : llvm::seq(weights.size())) {
    int64_t line = index / lineElements;
    int64_t position = line / groups.size * lineElements + index % lineElements;
    bytes[position * plan::LineGroups::kMostPacked + line % groups.size] =
        static_cast<char>(static_cast<int>(weights.getFloat(index)));
  }
  return packed;
}

static LogicalResult packDepthwise(plan::DepthwiseOp op, const Target &target) {
  if (op.getSchedule()->getAlgorithm() != Algorithm::DepthwiseDot ||
      !op.getWeights().getType().getElement().isF32())
    return success();
  std::optional<Tensor> weights = findDotWeights(op, target);
  if (!weights)
    return op.emitOpError() << "has operands that no dot instruction of " << target.name
                            << " takes";
  ImplicitLocOpBuilder outer(op.getLoc(), op.getParentOp()), inner(op.getLoc(), op);
  plan::LineGroups groups(op, plan::LineGroups::kMostPacked);
  Access packed =
      placeInWeights(outer, groupLines(*weights, groups, outer.getI32Type()).toAttr("taps"));
  Operation *old = op.getWeights().getDefiningOp();
  op.getWeightsMutable().assign(
      plan::ViewOp::create(inner, packed.with(Access::of(op.getWeights()))));
  if (old->use_empty())
    old->erase();
  return success();
}

static LogicalResult packVariant(plan::VariantOp variant, SharedOperands &shared) {
  const Target *target = getTargetOf(variant);
  if (!target)
    return failure();
  auto refuse = [](Operation *op) {
    return op->emitOpError("has no schedule; run plan-schedule-products");
  };
  for (plan::LookUpOp op : collectOps<plan::LookUpOp>(variant))
    if (auto table = Access::of(op.getTable()).buffer.getDefiningOp<plan::WeightsOp>();
        table && table.getValue().getShapedType().getRank() == 1 &&
        table.getValue().getNumElements() >= kManyWeights)
      shared.tables.insert(table.getValue());
  for (plan::ProductOp op : collectOps<plan::ProductOp>(variant))
    if (failed(op.getSchedule() ? Packer(op, *target, shared).pack() : refuse(op)))
      return failure();
  for (plan::DepthwiseOp op : collectOps<plan::DepthwiseOp>(variant))
    if (failed(op.getSchedule() ? packDepthwise(op, *target) : refuse(op)))
      return failure();
  shared.forgetCopies();
  eraseUnusedBuffers(variant);
  return success();
}

namespace {

struct PackProducts final : qc::impl::PackProductsPassBase<PackProducts> {
  void runOnOperation() override {
    SharedOperands shared;
    for (plan::VariantOp variant : getOperation().getOps<plan::VariantOp>())
      if (failed(packVariant(variant, shared)))
        return signalPassFailure();
  }
};

} // namespace
