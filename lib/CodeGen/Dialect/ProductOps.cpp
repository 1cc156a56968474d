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
                                       int64_t blockSize, bool, bool) {
  if (!llvm::is_contained({2, 4, 8}, bits) || blockSize <= 0 || blockSize % 16 != 0) // C1
    return emitError() << "expects 2, 4 or 8 bits, and a block size that is a multiple of 16";
  return success();
}

template <typename Op>
static LogicalResult verifyBlockParameters(Op op) {
  size_t count = op.getBlockParameters().size();
  if (op.getPacked() ? count < 1 || count > 2 : count != 0)
    return op.emitOpError("expects scales and optional zero points, and only for packed weights");
  if (op.getPacked() && (op.getLhsZeroPoint() || !op.getType().getElementType().isF32()))
    return op.emitOpError("expects packed weights to meet floats");
  return success();
}

LogicalResult plan::ProductOp::verify() {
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
