#include "quantc/Builder/LinearAttention.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

FailureOr<std::pair<Value, Value>> LinearAttention::create(Composer &c) const {
  for (Value operand : {queries, keys, values, decays, rates, state})
    if (operand && !c.checkRank(operand, 4, 4, "each operand of linear attention"))
      return failure();
  auto countHeads = [](Value x) { return x ? getDims(x)[1].getConstant().value_or(0) : 1; };
  int64_t stateHeads = countHeads(values), heads = std::max(countHeads(queries), stateHeads);
  auto divides = [&](Value x, int64_t all) {
    return countHeads(x) > 0 && all % countHeads(x) == 0;
  };
  if (!c.check(divides(queries, heads) && divides(values, heads) && divides(keys, stateHeads) &&
                   divides(decays, stateHeads) && divides(rates, stateHeads),
               "the heads must be of constant numbers, and form equal groups"))
    return failure();

  // Conforming one operand may change the expressions for all sizes, so these are read anew.
  auto size = [](Value x, int64_t axis) { return getDims(x)[axis]; };
  auto conform = [&](Value x, const Dim &width) {
    return x ? c.conform(x, {size(values, 0), size(x, 1), size(values, 2), width}) : x;
  };
  auto getStateShape = [&](int64_t count) {
    return Dims{size(values, 0), count, size(queries, 3), size(values, 3)};
  };
  std::array<Value, 6> operands = {
      conform(queries, size(queries, 3)),
      conform(keys, size(queries, 3)),
      values,
      decays ? conform(decays, size(decays, 3) == 1 ? 1 : size(queries, 3)) : decays,
      state ? c.conform(state, getStateShape(stateHeads)) : state,
      conform(rates, 1)};
  for (Value &operand : operands)
    operand = operand ? shareHeads(c, operand, heads) : operand;
  auto &[q, k, v, factors, first, beta] = operands;
  factors = broadcast(c, factors ? factors : c.scalarLike(v, 1), getDims(q));
  first = first ? first : broadcast(c, c.scalarLike(v, 0), getStateShape(heads));
  auto op = LinearAttentionOp::create(c.getBuilder(), c.getLoc(), v.getType(), first.getType(), q,
                                      k, v, factors, first, beta);
  // The queries of a group have each computed the same state.
  Value last = op.getFinalState();
  if (heads != stateHeads)
    last = c.create<SliceOp>(last, 1, Dim(0), Dim(stateHeads), heads / stateHeads);
  return std::pair<Value, Value>(op.getOutputs(), last);
}
