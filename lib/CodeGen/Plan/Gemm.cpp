#include "Gemm.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using plan::Algorithm;

static bool isConstant(const Dim &dim) { return dim.getConstant().has_value(); }

static SmallVector<int64_t> toConstants(ArrayRef<Dim> dims) {
  return llvm::map_to_vector(dims, [](const Dim &dim) { return evaluateDim(dim, {}); });
}

static std::optional<PackedFormat> getFormat(plan::PackedAttr attr) {
  if (!attr)
    return std::nullopt;
  return attr.getFormat();
}

Segments Segments::cut(int64_t depth) const {
  Segments shorter = {depth, shape, strides};
  shorter.shape.push_back(Dim::floorDiv(length, depth));
  shorter.strides.push_back(depth);
  return shorter;
}

Gemm::Gemm(plan::ProductOp op, const Target &target)
    : target(target),
      multiplier(op.getInt16() ? *target.int16Multiplier
                               : target.getMultiplier(op.getLhs().getType().getElement(),
                                                      op.getPacked().has_value())),
      packed(getFormat(op.getPackedAttr())), shape(op.getParentOp().getDims()),
      depth(product(op.getDepth().toDims())),
      hasInt64Sums(getElementTypeOrSelf(op.getType()).isInteger(64)), lhs(Access::of(op.getLhs())),
      rhs(Access::of(op.getRhs())), op(op), termShape(op.getDepth().toDims()),
      termLayout{0, op.getLhsStrides().toDims()} {
  if (auto state = rhs.buffer.getDefiningOp<plan::StateOp>(); state && state.getPacked())
    cache = state;
  collapseAxes(termShape, termLayout);
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis)
    matrices.push_back(rhs.strides[axis] == 0 ? 1 : shape[axis]);
  Dim columnStride = rhs.strides.back();
  rhs.strides.truncate(matrices.size());
  if (std::optional<int64_t> count = op.getMatrices()) {
    matrices = {*count};
    rhs.strides = {depth * shape.back()};
  }
  matrices.append({depth, shape.back()});
  rhs.strides.append({packed ? 0 : op.getRhsStrideAttr().getValue(), columnStride});
}

LogicalResult Gemm::checkOperands() const {
  Builder builder(op);
  Type f32 = builder.getF32Type();
  Type loaded = cache || (hasConstantWeights() && isHalf(rhs.element)) ? f32 : rhs.element;
  bool typesFit =
      op.getWinograd() ? lhs.element == f32 && rhs.element == f32
      : packed ? lhs.element == f32 && rhs.element.isInteger(8)
               : lhs.element == multiplier.geometry.getLhsType(op.getContext()) &&
                     loaded == (lhs.element.isInteger(8) ? builder.getI8Type() : lhs.element);
  if (!typesFit)
    return op.emitOpError("has types that its target cannot multiply; run qc-legalize-products");
  // Only a multiplier that may ask for a zero point subtracts one.
  if (op.getLhsZeroPoint() && multiplier.getExactSpan(nullptr, 0) == Multiplier::kFullSpan)
    return op.emitOpError("has a zero point that its target cannot take; run qc-legalize-products");
  return success();
}

bool Gemm::hasConstantWeights() const {
  return rhs.buffer.getDefiningOp<plan::WeightsOp>() && isConstant(rhs.offset) &&
         llvm::all_of(matrices, isConstant) && llvm::all_of(rhs.strides, isConstant);
}

bool Gemm::couldSaturate(const Tensor *weights) const {
  return !op.getLhsZeroPoint() &&
         multiplier.getExactSpan(weights, /*axis=*/0) < Multiplier::kFullSpan;
}

/// The microkernel may read past the end of a segment. What it finds there meets the zeros that pad
/// the panels, so that does no harm if the memory exists.
bool Gemm::canRead(const Dim &length, const Dim &stride) const {
  int64_t readLength = multiplier.getReadLength(op.getLhsZeroPoint() != nullptr);
  return (stride == 1 || length == 1) && (lhs.allowsOverread() || length.divideExactly(readLength));
}

std::optional<StringRef> Gemm::findObstacleToSegments() const {
  if (termShape.size() < 2)
    return "a row is in one piece";
  if (hasInt64Sums)
    return "the sums have 64 bits";
  if (!hasConstantWeights())
    return "the weights are not constant";
  if (!canRead(termShape.back(), termLayout.strides.back()))
    return "the segments are not contiguous, or would be read past the end of an input";
  // Legalization proved the weights safe in the tuples of a whole row. Padding each segment to
  // whole tuples puts other weights together.
  if (couldSaturate(nullptr) && !termShape.back().divideExactly(multiplier.geometry.tupleSize)) {
    Panels panels = getPanels(multiplier.geometry.tiles.front(), getSegments(Algorithm::Segments));
    if (Tensor weights = packWeights(panels, /*isKBlocked=*/false); couldSaturate(&weights))
      return "in segments the weights could saturate";
  }
  return std::nullopt;
}

std::optional<StringRef> Gemm::findObstacleToWinograd() const {
  // The kernel computes four times each sum, which must fit 32 bits.
  constexpr int64_t kMostChannels = INT32_MAX / (4 * 9 * UINT8_MAX * -INT8_MIN);
  Dims window = op.getDepth().toDims();
  size_t rank = shape.size();
  int64_t channels = window.empty() ? 0 : window.back().getConstant().value_or(0);
  if (rank < 3 || window != Dims{3, 3, channels} || matrices[rank - 3] != 1 ||
      op.getLhsStrides().toDims() != Dims{lhs.strides[rank - 3], lhs.strides[rank - 2], 1})
    return "the rows are not windows of 3 x 3 that move by one pixel";
  if (!hasConstantWeights())
    return "the weights are not constant";
  if (op.getWinograd()) {
    if (countMatrices() != 1 || rhs.strides.end()[-2] != 1 || rhs.strides.back() != depth)
      return "the weights are not one matrix with contiguous columns";
    if (channels == 0 || (!lhs.allowsOverread() && channels % kLanes != 0))
      return "it would read past the end of an input";
    return std::nullopt;
  }
  if (isFloat())
    return "it would change the order of a float sum";
  if (!target.prefersWinogradForBytes || !lhs.element.isInteger(8))
    return "the target multiplies bytes faster";
  if (!lhs.allowsOverread())
    return "it would read past the end of an input";
  if (hasInt64Sums || channels > kMostChannels)
    return "its sums would overflow";
  if (channels == 0 || channels % multiplier.geometry.tupleSize != 0)
    return "the channels do not fill whole tuples";
  return std::nullopt;
}

std::optional<StringRef> Gemm::findObstacle(Algorithm algorithm) const {
  if (packed.has_value() != (algorithm == Algorithm::Packed))
    return packed ? "the weights are packed" : "the weights are not packed";
  if (op.getIndices() && (algorithm == Algorithm::Segments || algorithm == Algorithm::Winograd))
    return "its rows are sorted by their indices";
  if (op.getWinograd() && algorithm != Algorithm::Winograd)
    return "the op asks for Winograd's algorithm";
  switch (algorithm) {
  case Algorithm::Direct:
    if (termShape.size() > 1)
      return "a row is in several pieces";
    if (!canRead(depth, termShape.empty() ? 1 : termLayout.strides.back()))
      return "a row is not contiguous, or would be read past the end of an input";
    return std::nullopt;
  case Algorithm::Segments:
    return findObstacleToSegments();
  case Algorithm::Winograd:
    return findObstacleToWinograd();
  case Algorithm::Im2col:
  case Algorithm::Packed:
    return std::nullopt;
  case Algorithm::Depthwise:
  case Algorithm::DepthwiseDot:
    return "it is not a depthwise convolution";
  }
  llvm_unreachable("unknown algorithm");
}

Segments Gemm::getSegments(Algorithm algorithm) const {
  if (packed)
    return {Dim::ceilDiv(depth, packed->blockSize) * packed->blockSize};
  if (algorithm != Algorithm::Segments)
    return {depth};
  return {termShape.back(), Dims(ArrayRef(termShape).drop_back()),
          Dims(ArrayRef(termLayout.strides).drop_back())};
}

Panels Gemm::getPanels(Tile tile, const Segments &segments) const {
  Panels panels = {&multiplier.geometry, tile, segments.length,
                   evaluateDim(product(segments.shape), {}), shape.back()};
  panels.packed = packed;
  return panels;
}

Tensor Gemm::packWeights(Panels panels, bool isKBlocked) const {
  Tensor source = Tensor::fromAttr(rhs.buffer.getDefiningOp<plan::WeightsOp>().getValue());
  SmallVector<int64_t> batch = toConstants(ArrayRef(matrices).drop_back(2));
  SmallVector<int64_t> strides = toConstants(rhs.strides);
  int64_t columnStride = strides.pop_back_val(), depthStride = strides.pop_back_val();
  if (isKBlocked) {
    batch.push_back(std::exchange(panels.segments, 1));
    strides.push_back(depthStride * evaluateDim(panels.segmentLength, {}));
  }
  int64_t count = ShapedType::getNumElements(batch);
  int64_t elements = evaluateDim(panels.getMatrixElements(), {});
  Tensor result(rhs.element, {count * elements});
  for (int64_t matrix = 0; matrix < count; ++matrix) {
    int64_t start = linearize(delinearize(matrix, computeSuffixProduct(batch)), strides);
    panels.pack(source, start + evaluateDim(rhs.offset, {}), depthStride, columnStride, result,
                matrix * elements);
  }
  return result;
}

std::optional<Tensor> codegen::findDotWeights(plan::DepthwiseOp op, const Target &target) {
  Access place = Access::of(op.getWeights());
  auto source = place.buffer.getDefiningOp<plan::WeightsOp>();
  if (!target.byteDot || !source || place.offset != 0 || !place.element.isF32() ||
      plan::LineGroups(op, plan::LineGroups::kMostPacked).size == 1 ||
      op.getInput().getType().getElement() !=
          target.int8Multiplier->geometry.getLhsType(op.getContext()))
    return std::nullopt;
  // Their zero points have been subtracted, so the weights may need nine bits.
  Tensor weights = Tensor::fromAttr(source.getValue());
  if (!weights.allOf([](double weight) { return weight >= INT8_MIN && weight <= INT8_MAX; }))
    return std::nullopt;
  return weights;
}
