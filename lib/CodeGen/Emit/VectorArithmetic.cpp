#include "VectorArithmetic.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "quantc/Target/Target.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

static int getFractionBits(Type element) {
  return element.isF64() ? kFractionBitsOf<double> : kFractionBitsOf<float>;
}

/// On x86 a comparison and its select become one instruction. AArch64 has `fminnm` and `fmaxnm`.
static bool hasMinNum(Emitter &e) {
  return e.getLibrary().getMachine().architecture == Architecture::AArch64;
}

/// Whether the value is the result of arithmetic, and so no signalling NaN. `fminnm` ignores only
/// quiet ones.
static bool isQuiet(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<vector::ShuffleOp, arith::SelectOp>(op))
    return llvm::all_of(op->getOperands().take_back(2), isQuiet);
  return isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, math::FmaOp,
                         arith::MinimumFOp, arith::MaximumFOp, arith::MinNumFOp, arith::MaxNumFOp,
                         arith::SIToFPOp>(op) ||
         matchPattern(value, m_Constant());
}

Value VectorArithmetic::lower(Value current, Value next) const {
  return hasMinNum(e) && isQuiet(next) ? e.make<arith::MinNumFOp>(current, next)
                                       : ifLess(next, current, next, current);
}

Value VectorArithmetic::higher(Value current, Value next) const {
  return hasMinNum(e) && isQuiet(next) ? e.make<arith::MaxNumFOp>(current, next)
                                       : ifLess(current, next, next, current);
}

Value VectorArithmetic::clamp(Value x, Value lowest, Value highest) const {
  // `fmin` comes first, since it makes any NaN quiet.
  return hasMinNum(e) ? higher(lowest, e.make<arith::MinimumFOp>(x, highest))
                      : lower(highest, higher(lowest, x));
}

Value VectorArithmetic::toBits(Value x) const {
  return e.make<arith::BitcastOp>(
      e.getVectorType(e.getIntegerType(element.getIntOrFloatBitWidth())), x);
}

Value VectorArithmetic::nearestExponent(Value x) const {
  Value offset = e.make<arith::SubIOp>(toBits(x), toBits(constant(llvm::numbers::inv_sqrt2)));
  Value exponent =
      e.make<arith::ShRSIOp>(offset, e.constant(offset.getType(), getFractionBits(element)));
  return e.make<arith::SIToFPOp>(x.getType(), exponent);
}

Value VectorArithmetic::addToExponent(Value x, Value shifted) const {
  Value bits = toBits(shifted);
  Value exponent =
      e.make<arith::ShLIOp>(bits, e.constant(bits.getType(), getFractionBits(element)));
  return e.make<arith::BitcastOp>(x.getType(), e.make<arith::AddIOp>(toBits(x), exponent));
}

VectorArithmetic::Pair VectorArithmetic::ifRarelyLess(Value a, Value b,
                                                      function_ref<Pair()> compute,
                                                      Pair otherwise) const {
  Value isLess = e.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, a, b);
  Value isNeeded = e.make<vector::ReductionOp>(vector::CombiningKind::OR, isLess);
  // Marking the branch as unlikely makes LLVM allocate registers for the usual path.
  isNeeded = e.make<LLVM::ExpectOp>(isNeeded, e.constant(e.getI1Type(), 0));
  auto op =
      scf::IfOp::create(e, ValueRange(otherwise).getTypes(), isNeeded, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToEnd(op.elseBlock());
  scf::YieldOp::create(e, otherwise);
  e.setInsertionPointToEnd(op.thenBlock());
  Pair chosen = compute();
  for (auto [value, other] : llvm::zip_equal(chosen, otherwise))
    value = e.select(isLess, value, other);
  scf::YieldOp::create(e, chosen);
  return {op.getResult(0), op.getResult(1)};
}

VectorArithmetic::Pair VectorArithmetic::fold(ArrayRef<double> constants, Pair state,
                                              function_ref<Pair(Pair, Value)> next) const {
  int64_t count = llvm::size(constants);
  auto numbers = llvm::map_to_vector(
      constants, [&](double each) -> Attribute { return e.getFloatAttr(element, each); });
  Value table = e.allocate(element, count);
  e.store(
      e.make<arith::ConstantOp>(DenseElementsAttr::get(VectorType::get(count, element), numbers)),
      table);
  Emitter::Values last =
      e.loop(e.size(0), e.size(count), 1, state, [&](const Index &at, ValueRange old) {
        Value each = e.splat(e.load(element, e.advance(table, element, at)));
        return llvm::to_vector(next({old[0], old[1]}, each));
      });
  return {last[0], last[1]};
}
