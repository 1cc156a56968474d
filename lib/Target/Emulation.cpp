#include "Families.h"

using namespace mlir;
using namespace mlir::qc;

static Value addAdjacent(ImplicitLocOpBuilder &builder, Value terms) {
  auto halves = vector::DeinterleaveOp::create(builder, terms);
  return arith::AddIOp::create(builder, halves.getRes1(), halves.getRes2());
}

static Value clampToWord(ImplicitLocOpBuilder &builder, Value sums) {
  auto bound = [&](int32_t value) {
    return arith::ConstantOp::create(
        builder, DenseElementsAttr::get(cast<ShapedType>(sums.getType()), value));
  };
  return arith::MaxSIOp::create(builder, arith::MinSIOp::create(builder, sums, bound(INT16_MAX)),
                                bound(INT16_MIN));
}

template <typename ExtendLhsOp, bool SaturatesPairs>
static Value emulate(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  Type wide = cast<VectorType>(lhs.getType()).clone(builder.getI32Type());
  Value left = ExtendLhsOp::create(builder, wide, lhs);
  Value right = arith::ExtSIOp::create(builder, wide, rhs);
  Value terms = addAdjacent(builder, arith::MulIOp::create(builder, left, right));
  if (SaturatesPairs)
    terms = clampToWord(builder, terms);
  while (terms.getType() != sums.getType())
    terms = addAdjacent(builder, terms);
  return arith::AddIOp::create(builder, sums, terms);
}

Dot::Accumulate qc::getEmulation(const Dot &dot) {
  if (dot.lhs != Dot::Lhs::U8)
    return emulate<arith::ExtSIOp, false>;
  return dot.saturatesPairs ? emulate<arith::ExtUIOp, true> : emulate<arith::ExtUIOp, false>;
}
