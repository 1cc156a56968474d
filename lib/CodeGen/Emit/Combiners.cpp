#include "Combiners.h"

using namespace mlir;
using namespace mlir::qc;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

Value codegen::emitCompare(Emitter &e, Predicate predicate, Type element, Value a, Value b) {
  auto index = static_cast<size_t>(predicate);
  if (isReal(element)) {
    constexpr std::array kFloat = {CmpFPredicate::OEQ, CmpFPredicate::UNE, CmpFPredicate::OLT,
                                   CmpFPredicate::OLE};
    return e.make<arith::CmpFOp>(kFloat[index], a, b);
  }
  constexpr std::array kSigned = {CmpIPredicate::eq, CmpIPredicate::ne, CmpIPredicate::slt,
                                  CmpIPredicate::sle};
  constexpr std::array kUnsigned = {CmpIPredicate::eq, CmpIPredicate::ne, CmpIPredicate::ult,
                                    CmpIPredicate::ule};
  return e.make<arith::CmpIOp>((isUnsigned(element) ? kUnsigned : kSigned)[index], a, b);
}

template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
static Value emitByType(Emitter &e, Type element, ArrayRef<Value> x) {
  if (isReal(element))
    return e.make<FloatOp>(x[0], x[1]);
  return isUnsigned(element) ? e.make<UnsignedOp>(x[0], x[1]) : e.make<SignedOp>(x[0], x[1]);
}

Value codegen::emitCombine(Emitter &e, Combiner combiner, Type element, Value a, Value b) {
  switch (combiner) {
  case Combiner::Replace:
    return b;
  case Combiner::Add:
    return emitByType<arith::AddFOp, arith::AddIOp>(e, element, {a, b});
  case Combiner::Mul:
    return emitByType<arith::MulFOp, arith::MulIOp>(e, element, {a, b});
  case Combiner::Min:
    return emitByType<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(e, element, {a, b});
  case Combiner::Max:
    return emitByType<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(e, element, {a, b});
  }
  llvm_unreachable("unknown combiner");
}

Value codegen::emitNeutral(Emitter &e, Combiner combiner, Type element) {
  DenseElementsAttr neutral = getNeutralValue(combiner, element).bitcast(getRegisterType(element));
  return e.make<arith::ConstantOp>(neutral.resizeSplat(e.getVectorType(element)));
}
