// Products, convolutions and their schedules.

#include "quantc/CodeGen/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;
using plan::Access;
using plan::Algorithm;

LogicalResult plan::ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError, Algorithm,
                                         int64_t tileRows, int64_t tilePanels, int64_t sweep,
                                         int64_t blockRows, int64_t blockDepth, bool, bool, bool,
                                         bool, bool, bool) {
  if (std::min({tileRows, tilePanels, sweep, blockRows}) <= 0 || blockDepth < 0) // C1
    return emitError() << "expects a schedule of positive sizes";
  return success();
}

LogicalResult plan::PackedAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t bits,
                                       int64_t blockSize, int64_t superBlockSize, bool,
                                       DenseF32ArrayAttr table, bool isInteger, bool isUnsigned,
                                       bool) {
  if (!BlockFormat{bits, blockSize, superBlockSize}.isValid()) // C1
    return emitError() << "expects " << BlockFormat::kRequirement;
  if (table && (bits != 4 || table.size() != kCodeTableSize ||
                (isInteger && !holdsBytes(table.asArrayRef())))) // C1
    return emitError() << "expects a table of 16 entries for 4 bits, and of bytes for integers";
  if (isUnsigned && (bits == 8 || table)) // C2
    return emitError() << "expects unsigned codes to have fewer than 8 bits, and no table";
  return success();
}

PackedFormat plan::PackedAttr::getFormat() const {
  return {{getBits(), getBlockSize(), getSuperBlockSize()},
          getInteger(),
          getOffsets(),
          getIsUnsigned(),
          getTable() ? getTable().asArrayRef() : ArrayRef<float>()};
}

template <typename Op>
static LogicalResult verifyBlockParameters(Op op) {
  size_t count = op.getBlockParameters().size(), least = 0, most = 0;
  if (plan::PackedAttr packed = op.getPackedAttr()) {
    least = size_t{packed.getSuperBlockSize() ? 2U : 1U} * (packed.getOffsets() ? 2 : 1);
    most = packed.getIsUnsigned() || packed.getTable() ? least : least + 1;
  }
  if (count < least || count > most)
    return op.emitOpError("expects the parameters that the format of packed weights calls for");
  if (op.getPacked() && (op.getLhsZeroPoint() || !op.getType().getElementType().isF32()))
    return op.emitOpError("expects packed weights to meet floats");
  return success();
}

template <typename Op>
static LogicalResult verifyIndices(Op op) {
  if (!op.getIndices())
    return op.getMatrices() ? op.emitOpError("expects indices for its matrices") : success();
  Access indices = Access::of(op.getIndices());
  if (op.getMatrices().value_or(0) <= 0 || indices.strides.empty() || indices.strides.back() != 0 ||
      !(indices.element.isSignlessInteger(32) || indices.element.isSignlessInteger(64)))
    return op.emitOpError("expects at least one matrix, and an i32 or i64 index for each row");
  return success();
}

LogicalResult plan::ProductOp::verify() {
  if (failed(verifyIndices(*this))) // C5
    return failure();
  Dims depth = getDepth().toDims();
  if (depth.size() != getLhsStrides().getElements().size()) // C1
    return emitOpError("expects a stride for each axis of the depth");
  if (getPacked() ? getRhsStride() || depth.size() != 1 || !depth.front().getConstant()
                  : !getRhsStride()) // C2
    return emitOpError("expects either a right stride, or packed weights of one constant depth");
  if (getWinograd() ? getPacked() || !getType().getElementType().isF32() : getInt16()) // C4
    return emitOpError(
        "can ask for Winograd's algorithm only on floats, and for int16 only with it");
  return verifyBlockParameters(*this); // C3
}

LogicalResult plan::TiledProductOp::verify() {
  if (failed(verifyIndices(*this))) // C5
    return failure();
  if (getSegments().getElements().size() != getStrides().getElements().size() ||
      !product(getSegments().toDims()).getConstant()) // C1
    return emitOpError("expects a constant grid of segments, with a stride for each axis");
  if (getSchedule().isKBlocked() && !getLhs().getType().getElement().isF32()) // C2
    return emitOpError("can use K blocking only for floats");
  if (getTables().size() != (getTableNames() ? getTableNames()->size() : 0)) // C4
    return emitOpError("expects a name for each table");
  return verifyBlockParameters(*this); // C3
}

LogicalResult plan::DepthwiseOp::verify() {
  for (Value view : getOperands())
    if (Dims strides = Access::of(view).strides; strides.empty() || strides.back() != 1) // C1
      return emitOpError("expects adjacent channels");
  Dims window = getWindow().toDims();
  if (window.empty() || window.size() != getStrides().getElements().size() ||
      product(window).getConstant().value_or(0) <= 0) // C2
    return emitOpError("expects a constant window, with a stride for each axis");
  bool takesBytes =
      getInput().getType().getElement().isInteger(8) && getType().getElementType().isInteger(32);
  if (Type weight = getWeights().getType().getElement();
      !weight.isF32() && !(takesBytes && weight.isInteger(32))) // C3
    return emitOpError("expects weights that are floats, or groups of bytes for bytes");
  if (!llvm::isPowerOf2_64(getGroup()) ||
      (getGroup() != 1 && !getInput().getType().getElement().isF32())) // C4
    return emitOpError("can sum only floats in groups of channels, of a power of two");
  return success();
}

plan::LineGroups::LineGroups(DepthwiseOp op, int64_t most) {
  Dims window = op.getWindow().toDims();
  taps = *window.pop_back_val().getConstant();
  lines = *product(window).getConstant();
  count = llvm::divideCeilSigned(lines, most);
  size = llvm::divideCeilSigned(lines, count);
}

LogicalResult plan::WinogradOp::verify() {
  if (getParentOp().getDims().size() < 3) // C1
    return emitOpError("expects a nest of lines, pixels and columns");
  if (!getType().getElementType().isF32() && getChannels() % 4 != 0) // C2
    return emitOpError("expects a multiple of 4 channels");
  if (getSchedule().getBlockRows() % getSchedule().getTileRows() != 0) // C3
    return emitOpError("expects row blocks of whole tiles");
  if (getPanels().getType().getElement().isInteger(16) != (getScales() != nullptr)) // C4
    return emitOpError("expects scales for weights of 16 bits, and for no others");
  return success();
}

LogicalResult plan::RoundRowsOp::verify() {
  if (getSegments().getElements().size() != getStrides().getElements().size()) // C1
    return emitOpError("expects a stride for each axis of the segments");
  if (std::max({getMaxL1(), getMaxL2(), getMaxPeak()}) <= 0)
    return emitOpError("expects a limit");
  return success();
}
