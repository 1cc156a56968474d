// `qc.block_dense` and its format.

#include "quantc/Dialect/BlockFormat.h"

using namespace mlir;
using namespace mlir::qc;

BlockFormat BlockFormat::of(BlockDenseOp op) {
  return {op.getBits(), op.getBlockSize(), op.getSuperBlockSize().value_or(0)};
}

bool BlockFormat::isValid() const {
  return llvm::is_contained({2, 3, 4, 5, 6, 8}, bits) && blockSize > 0 &&
         std::max(blockSize, superBlockSize) <= kMaxElements &&
         blockSize % std::max<int64_t>(getRunCodes(), 16) == 0 && superBlockSize >= 0 &&
         superBlockSize % blockSize == 0;
}

BlockFormat::Place BlockFormat::locateLowBits(int64_t code) const {
  int64_t inRun = code % getRunCodes(), bit = inRun * getLowBits();
  return {(code - inRun) * bits / 8 + bit / 8, bit % 8};
}

BlockFormat::Place BlockFormat::locateHighBits(int64_t code) const {
  int64_t inRun = code % getRunCodes(), codesInByte = 8 / getLowBits();
  int64_t lowByte = inRun / codesInByte, lowBytes = getRunCodes() / codesInByte;
  int64_t field = lowByte / kCodeTupleBytes * codesInByte + inRun % codesInByte;
  return {(code - inRun) * bits / 8 + lowBytes + lowByte % kCodeTupleBytes, field * getHighBits()};
}

int64_t PackedFormat::getUnpackedBits() const {
  if (table.empty() || !holdsBytes(table))
    return bits;
  int64_t width = 1;
  for (float entry : table)
    width = std::max<int64_t>(
        width, APInt(8, static_cast<int64_t>(entry), /*isSigned=*/true).getSignificantBits());
  return width;
}

bool qc::holdsBytes(ArrayRef<float> table) {
  return llvm::all_of(table, [](float entry) {
    return entry >= INT8_MIN && entry <= INT8_MAX && entry == std::floor(entry) &&
           std::signbit(entry) == (entry < 0);
  });
}

static size_t countMoreOperands(BlockDenseOp op) {
  size_t levels = op.getSuperBlockSize() ? 2 : 1;
  return levels * (op.getWithOffsets() ? 2 : 1) - 1 + (op.getIndexed() ? 1 : 0);
}

Value BlockDenseOp::getSubScales() { return getSuperBlockSize() ? getMore().front() : Value(); }

Value BlockDenseOp::getOffsets() {
  return getWithOffsets() ? getMore()[getSuperBlockSize() ? 1 : 0] : Value();
}

Value BlockDenseOp::getSubOffsets() {
  return getWithOffsets() && getSuperBlockSize() ? getMore()[2] : Value();
}

Value BlockDenseOp::getIndices() { return getIndexed() ? getMore().back() : Value(); }

int64_t BlockDenseOp::getMatrices() {
  int64_t panels = llvm::divideCeilSigned(getType().getShape().back(), kCodePanelColumns);
  return getIndexed() && panels > 0 ? getCodes().getType().getDimSize(0) / panels : 1;
}

bool BlockDenseOp::canBeInteger() {
  return !getZeroPoints().getType().getElementType().isF32() &&
         getBlockSize() <= kMaxIntegerBlock && holdsBytes(getTable().value_or(ArrayRef<float>()));
}

static LogicalResult verifyIndices(BlockDenseOp op) {
  Type element = getElementTypeOrSelf(op.getIndices());
  if (!(element.isSignlessInteger(32) || element.isSignlessInteger(64)) || op.getMatrices() < 1)
    return op.emitOpError("expects i32 or i64 indices, and at least one matrix");
  return verifyRowIndices(op, op.getLhs(), op.getIndices());
}

LogicalResult BlockDenseOp::verify() {
  BlockFormat format = BlockFormat::of(*this);
  if (!format.isValid() || getSuperBlockSize() == 0) // C1
    return emitOpError() << "expects " << BlockFormat::kRequirement;
  if (getRank(getLhs()) == 0 || getRank(*this) == 0 || getRank(getCodes()) == 0 ||
      ShapedType::isDynamic(getLhs().getType().getShape().back()) ||
      ShapedType::isDynamic(getType().getShape().back())) // C2
    return emitOpError("expects a constant depth and number of columns");
  if (getMore().size() != countMoreOperands(*this)) // C5
    return emitOpError() << "expects " << countMoreOperands(*this)
                         << " operands after the zero points";
  if (getIndexed() && failed(verifyIndices(*this))) // C7
    return failure();

  Dims result = getDims(getLhs());
  Dim blocks = Dim::ceilDiv(std::exchange(result.back(), getDims(*this).back()), format.blockSize);
  Dim panels = Dim::ceilDiv(result.back(), kCodePanelColumns) * getMatrices();
  Dims codes = {panels, blocks * format.countTuples(format.blockSize), kCodePanelColumns,
                kCodeTupleBytes};
  Dims ofBlocks = {panels, blocks, kCodePanelColumns};
  Dims scales = {panels, Dim::ceilDiv(blocks, format.getBlocksPerScale()), kCodePanelColumns};
  if (getDims(getCodes()) != codes || getDims(getScales()) != scales) // C2
    return emitOpError() << "expects codes of shape " << formatDims(codes)
                         << " and scales of shape " << formatDims(scales);
  if (getRank(getZeroPoints()) != 0 && getDims(getZeroPoints()) != ofBlocks) // C3
    return emitOpError() << "expects one zero point, or " << formatDims(ofBlocks);
  if (getInteger() && !canBeInteger()) // C4
    return emitOpError() << "expects integer zero points and tables, and blocks of at most "
                         << kMaxIntegerBlock;
  if (Value offsets = getOffsets()) { // C5
    Type element = getElementTypeOrSelf(offsets);
    if (getDims(offsets) != scales || !(element.isF32() || isHalf(element)))
      return emitOpError() << "expects offsets that are floats of shape " << formatDims(scales);
  }
  for (Value factors : {getSubScales(), getSubOffsets()}) // C5
    if (factors &&
        (getDims(factors) != ofBlocks || !getElementTypeOrSelf(factors).isSignlessInteger(8)))
      return emitOpError() << "expects sub-scales and sub-offsets that are i8 of shape "
                           << formatDims(ofBlocks);
  if (getTable() && (format.bits != 4 || llvm::size(*getTable()) != kCodeTableSize)) // C6
    return emitOpError("expects a table to have 16 entries, for codes of 4 bits");
  return verifyResultDims(*this, result);
}
