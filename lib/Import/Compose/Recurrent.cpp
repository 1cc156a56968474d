#include "quantc/Import/Recurrent.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

/// `count` neighbouring gates of the last axis.
static Expr takeGates(Expr gates, const Dim &width, int64_t first, int64_t count = 1) {
  return gates.with(
      gates.getComposer().create<SliceOp>(gates, getRank(gates) - 1, width * first, width * count));
}

RecurrentState PlainCell::operator()(Expr fed, RecurrentState state) const {
  return {activate(fed + project(state.hidden))};
}

RecurrentState GruCell::operator()(Expr fed, RecurrentState state) const {
  Dim width = getDims(state.hidden).back();
  Expr hidden = fed.with(state.hidden), recurred = project(hidden);
  auto open = [&](int64_t gate) {
    Expr own = takeGates(fed, width, gate);
    return activateGate(own + takeGates(recurred, width, gate));
  };
  Expr kept = open(update), passed = open(reset);
  Expr recalled = projectAfterReset ? projectAfterReset(passed * hidden)
                                    : passed * takeGates(recurred, width, 2);
  Expr proposed = activateCandidate(takeGates(fed, width, 2) + recalled);
  Expr fresh = (1 - kept) * proposed;
  return {fresh + kept * hidden};
}

RecurrentState LstmCell::operator()(Expr fed, RecurrentState state) const {
  Dim width = getDims(state.memory).back();
  Expr gates = fed + project(state.hidden), memory = fed.with(state.memory);
  auto open = [&](int64_t gate, int64_t peephole) {
    Expr sum = takeGates(gates, width, gate);
    return activateGate(peepholes ? sum + takeGates(fed.with(peepholes), width, peephole) * memory
                                  : sum);
  };
  Expr admitted = open(input, 0);
  Expr kept = (couplesGates ? 1 - admitted : open(forget, 2)) * memory;
  memory = kept + admitted * activateCandidate(takeGates(gates, width, candidate));
  // The output gate sees the new memory.
  Expr shown = open(output, 1);
  return {shown * activateMemory(memory), memory};
}

FailureOr<int64_t> compose::countUnrolledSteps(Composer &c, const Dim &length) {
  std::optional<int64_t> steps = length.getConstant();
  if (!steps)
    return c.emitError() << "the number of steps, " << length.getLabel()
                         << ", is open; fix it with --dim, since each step is compiled";
  if (*steps > kMaxUnrolledSteps)
    return c.emitError() << *steps << " steps are above the limit of " << kMaxUnrolledSteps;
  return *steps;
}

FailureOr<Value> compose::unrollSequence(Composer &c, const Cell &cell, Value fed,
                                         RecurrentState &state, Value lengths, bool runsBackward) {
  FailureOr<int64_t> steps = countUnrolledSteps(c, getDims(fed).front());
  if (failed(steps) || !c.check(*steps > 0, "the sequence is empty"))
    return failure();
  SmallVector<Value> outputs(*steps);
  for (int64_t turn : llvm::seq(*steps)) {
    int64_t step = runsBackward ? *steps - 1 - turn : turn;
    Value row = dropAxes(c, c.create<SliceOp>(fed, 0, Dim(step), Dim(1)), 0);
    RecurrentState next = cell({c, row}, state);
    Value output = next.hidden;
    if (lengths) {
      Expr isLive = Expr(c, alongAxis(c, lengths, 0, 2)) > static_cast<double>(step);
      output = select(isLive, {c, next.hidden}, 0);
      next.hidden = select(isLive, {c, next.hidden}, {c, state.hidden});
      if (next.memory)
        next.memory = select(isLive, {c, next.memory}, {c, state.memory});
    }
    outputs[step] = replaceAxes(c, output, 0, 0, Dim(1));
    state = next;
  }
  return concat(c, outputs, 0);
}
