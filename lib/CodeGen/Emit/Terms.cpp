#include "Terms.h"

#include "Pointwise.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

static Value reinterpret(Emitter &e, Value value, Type element) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return e.make<arith::BitcastOp>(vector ? vector.clone(element) : element, value);
}

Terms::Terms(Emitter &e, Combiner combiner, Type element)
    : e(e), combiner(combiner), element(element),
      hasKeys(element.isF32() && (combiner == Combiner::Max || combiner == Combiner::Min)) {}

/// A negative float's bits grow as its value falls. Flipping all but the sign bit reverses that.
Value Terms::flipNegatives(Value bits) const {
  Value sign = e.make<arith::ShRSIOp>(bits, e.constant(bits.getType(), 31));
  return e.make<arith::XOrIOp>(bits,
                               e.make<arith::AndIOp>(sign, e.constant(bits.getType(), INT32_MAX)));
}

/// As keys, the NaNs lie beyond both infinities, but any NaN must win. Adding this amount wraps the
/// NaNs at the losing end around to the winning end.
Value Terms::getShift(Value keys) const {
  constexpr double kNansOfOneSign = 0x7fffff;
  return e.constant(keys.getType(), combiner == Combiner::Max ? -kNansOfOneSign : kNansOfOneSign);
}

Value Terms::encode(Value values) const {
  if (!hasKeys)
    return values;
  Value ordered = flipNegatives(reinterpret(e, values, e.getI32Type()));
  return e.make<arith::AddIOp>(ordered, getShift(ordered));
}

Value Terms::decode(Value keys) const {
  if (!hasKeys)
    return keys;
  return reinterpret(e, flipNegatives(e.make<arith::SubIOp>(keys, getShift(keys))), element);
}

Value Terms::getNeutral() const { return encode(emitNeutral(e, combiner, element)); }

Value Terms::operator()(Value a, Value b) const {
  return emitCombine(e, combiner, hasKeys ? e.getI32Type() : element, a, b);
}
