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

Value qc::emulateVpdpbusd(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  return emulate<arith::ExtUIOp, false>(builder, sums, lhs, rhs);
}

/// Each of two rows meets each of two columns.
static Value emulateSmmla(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  auto spread = [&](Value operand, ArrayRef<int64_t> halves) {
    SmallVector<int64_t> positions;
    for (int64_t half : halves)
      llvm::append_range(positions, llvm::seq(8 * half, 8 * half + 8));
    return vector::ShuffleOp::create(builder, operand, operand, positions);
  };
  Value rows = spread(lhs, {0, 0, 1, 1}), columns = spread(rhs, {0, 1, 0, 1});
  return emulate<arith::ExtSIOp, false>(builder, sums, rows, columns);
}

Dot qc::getEmulation(Dot dot) {
  if (dot.matrixUnit)
    dot.matrixUnit = getAmx(/*emulated=*/true);
  else if (dot.lhs == Dot::Lhs::U8)
    dot.accumulate = dot.saturatesPairs ? emulate<arith::ExtUIOp, true> : emulateVpdpbusd;
  else
    dot.accumulate = dot.rows == 2 ? emulateSmmla : emulate<arith::ExtSIOp, false>;
  return dot;
}
