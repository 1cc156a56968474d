#include "mlir/IR/DialectResourceBlobManager.h"
#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

LogicalResult ConstantOp::verify() { // C1
  if (!getType().hasStaticShape() || !fitsInMemory(getType().getShape()))
    return emitOpError() << "expects a fixed shape of at most " << kMaxElements << " elements";
  if (isa<DenseIntOrFPElementsAttr>(getValue()))
    return success();
  auto resource = dyn_cast<DenseResourceElementsAttr>(getValue());
  if (!resource)
    return emitOpError("expects a dense or dense_resource value");
  Dim expected = product(getDims(getType())) * getByteWidth(getType().getElementType());
  auto actual = static_cast<int64_t>(resource.getData().size());
  if (expected != actual)
    return emitOpError() << "expects " << expected.str() << " bytes of data, got " << actual;
  return success();
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

Value qc::createScalar(OpBuilder &builder, Location loc, Type element, double value) {
  Attribute scalar;
  if (isa<FloatType>(element))
    scalar = builder.getFloatAttr(element, value);
  else
    scalar = builder.getIntegerAttr(element, static_cast<int64_t>(value));
  return ConstantOp::create(builder, loc,
                            DenseElementsAttr::get(RankedTensorType::get({}, element), scalar));
}

LogicalResult SizesOp::verify() { // C1
  auto count = static_cast<int64_t>(getValues().getElements().size());
  if (getType().getRank() == 0 && count == 1)
    return success();
  return verifyResultDims(*this, Dim(count));
}

OpFoldResult SizesOp::fold(FoldAdaptor) {
  SmallVector<APInt> values;
  for (const Dim &dim : getValues().toDims()) {
    std::optional<int64_t> constant = dim.getConstant();
    if (!constant)
      return {};
    values.push_back(APInt(64, *constant).trunc(getType().getElementTypeBitWidth()));
  }
  return DenseElementsAttr::get(getType(), values);
}

LogicalResult IotaOp::verify() {
  if (getType().getRank() != 1) // C1
    return emitOpError() << "expects a result of rank 1, got rank " << getType().getRank();
  return success();
}

LogicalResult RequireOp::canonicalize(RequireOp op, PatternRewriter &rewriter) {
  if (!op.getMargin().getValue().isKnownNonNegative())
    return rewriter.notifyMatchFailure(op, "may fail");
  rewriter.eraseOp(op);
  return success();
}
