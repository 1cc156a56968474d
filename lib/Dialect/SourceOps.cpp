#include "mlir/IR/DialectResourceBlobManager.h"
#include "quantc/Dialect/Model.h"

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

LogicalResult JoinSizesOp::verify() {
  func::FuncOp function = getParentOp();
  if (failed(verifyInputs(function)))
    return failure();
  std::map<std::string, SymbolSource> sources = getSymbolSources(function);
  auto definesIt = [&](JoinSizesOp join) { return join.getSymbol() == getSymbol(); };
  if (sources.count(getSymbol().str()) ||
      llvm::count_if(function.getOps<JoinSizesOp>(), definesIt) > 1) // C1
    return emitOpError() << "defines '" << getSymbol() << "' a second time";
  for (const Dim &member : getMembers().toDims()) {
    std::optional<StringRef> name = member.getSymbol();
    if (name ? !sources.count(name->str()) : !(member.getConstant() >= 0)) // C2
      return emitOpError() << "expects a number or the size of an input, got " << member.str();
  }
  return success();
}

LogicalResult RequireBroadcastOp::verify() { // C1
  if (failed(verifyInputs(getParentOp())))
    return failure();
  llvm::StringSet<> known;
  known.insert_range(llvm::make_first_range(getSymbolSources(getParentOp())));
  known.insert_range(llvm::make_first_range(getBroadcastSymbols(getParentOp())));
  for (DimAttr size : {getFrom(), getTo()})
    for (const Dim &symbol : collectSymbols(size.getValue()))
      if (!known.contains(getAtom(symbol).name))
        return emitOpError() << "expects sizes of inputs or joins, got " << symbol.str();
  return success();
}

void qc::requireOneOrEqual(const Dim &from, const Dim &to, RequireFn require) {
  Dim misfit = (from - 1) * (from - to);
  require({misfit, 0 - misfit}, [&] {
    return "size " + from.getLabel() + " must be 1, or equal the size that it broadcasts to";
  });
}

void RequireBroadcastOp::listRequirements(RequireFn require) {
  requireOneOrEqual(getFrom().getValue(), getTo().getValue(), require);
}
