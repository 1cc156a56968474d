#include "quantc/Dialect/Generation.h"

using namespace mlir;
using namespace mlir::qc;

LogicalResult StateType::verify(function_ref<InFlightDiagnostic()> emitError,
                                RankedTensorType contents) {
  if (!namesDynamicSizes(contents))
    return emitError() << "expects contents that name their dynamic sizes";
  return success();
}

LogicalResult CacheType::verify(function_ref<InFlightDiagnostic()> emitError,
                                RankedTensorType contents, int64_t axis, int64_t capacity) {
  if (axis < 0 || axis >= contents.getRank()) // C1
    return emitError() << "expects an axis in [0, " << contents.getRank() << "), got " << axis;
  if (capacity <= 0) // C2
    return emitError() << "expects a positive capacity";
  return StateType::verify(emitError, contents);
}

CacheType CacheType::withLength(const Dim &length) const {
  Dims dims = getDims(getContents());
  dims[getAxis()] = length;
  return get(getContext(), getTensorType(dims, getContents().getElementType()), getAxis(),
             getCapacity());
}

LogicalResult StateOp::verify() {
  auto cache = dyn_cast<CacheType>(getType());
  if (cache && getConstant()) // C1
    return emitOpError("cannot make a cache constant");
  int64_t rank = getRank(getResult());
  if (getPacked() && (rank < 2 || (cache ? cache.getAxis() < rank - 2 : !getConstant()))) // C2
    return emitOpError("can pack only matrices that are constant or gain rows or columns");
  return success();
}

LogicalResult CacheAppendOp::verify() {
  CacheType cache = getCache().getType();
  if (getRank(getValues()) != getRank(getCache()) ||
      withSize(getValues(), cache.getAxis(), 0) != cache.withLength(0).getContents()) // C1
    return emitOpError() << "cannot append " << getValues().getType() << " to " << cache;
  Dim count = getDims(getValues())[cache.getAxis()];
  if (getType() != cache.withLength(cache.getLength() + count) &&
      getType() != cache.withLength(count)) // C2
    return emitOpError() << "expects the same cache with " << (cache.getLength() + count).str()
                         << " positions";
  return success();
}

void CacheAppendOp::listRequirements(RequireFn require) {
  require(getType().getCapacity() - getType().getLength(), [&] {
    return "the cache holds at most " + std::to_string(getType().getCapacity()) + " positions";
  });
  if (getStart() == 0)
    require(0 - getCache().getType().getLength(),
            [] { return "a branch drops the earlier positions of the cache"; });
}

LogicalResult StateUpdateOp::verify() {
  if (getType().getContents() != getValues().getType()) // C1
    return emitOpError("expects a result that holds the values");
  if (getElementTypeOrSelf(getValues()) != getState().getType().getContents().getElementType() ||
      getRank(getValues()) != getRank(getState())) // C2
    return emitOpError("expects values of the state's element type and rank");
  return success();
}

static LogicalResult verifyRead(Operation *op) { // C1
  RankedTensorType contents = getContents(op->getOperand(0).getType());
  Type stored = contents.getElementType(), element = getElementTypeOrSelf(op->getResult(0));
  if (element != stored && !((isHalf(stored) || stored.isSignlessInteger(8)) && element.isF32()))
    return op->emitOpError() << "cannot read " << getElementName(stored) << " as "
                             << getElementName(element);
  return verifyResultDims(op, getDims(contents));
}

LogicalResult CacheReadOp::verify() { return verifyRead(*this); }
LogicalResult StateReadOp::verify() { return verifyRead(*this); }

Value qc::createRead(OpBuilder &builder, Location loc, Value state, Type element) {
  Type type = getTensorType(getDims(state), element);
  if (isa<CacheType>(state.getType()))
    return CacheReadOp::create(builder, loc, type, state);
  return StateReadOp::create(builder, loc, type, state);
}

Value qc::createWrite(OpBuilder &builder, Location loc, Value state, Value values,
                      bool isFirstRun) {
  auto cache = dyn_cast<CacheType>(state.getType());
  if (!cache) {
    auto type = StateType::get(loc.getContext(), cast<RankedTensorType>(values.getType()));
    return StateUpdateOp::create(builder, loc, type, state, values);
  }
  Dim length = (isFirstRun ? 0 : cache.getLength()) + getDims(values)[cache.getAxis()];
  return CacheAppendOp::create(builder, loc, cache.withLength(length), state, values);
}
