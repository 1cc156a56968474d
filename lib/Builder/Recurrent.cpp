#include "quantc/Builder/Recurrent.h"
#include "quantc/Builder/Control.h"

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

FailureOr<Value> compose::runSequence(Composer &c, const Cell &cell, Value fed,
                                      RecurrentState &state, Value lengths, bool runsBackward) {
  SmallVector<Value> firsts = {state.hidden};
  if (state.memory)
    firsts.push_back(state.memory);
  for (Value &first : firsts)
    first = c.conform(first, {getDims(fed)[1], getDims(first).back()});
  Dim steps = getDims(fed).front();
  auto advance = [&](const Dim &turn, SmallVector<Value> states) -> Results {
    Dim step = runsBackward ? steps - 1 - turn : turn;
    RecurrentState next =
        cell({c, takeRow(c, fed, step)}, {states.front(), state.memory ? states.back() : Value()});
    auto ifLive = [&](Value value, Expr otherwise) -> Value {
      if (!lengths)
        return value;
      Expr ends(c, alongAxis(c, lengths, 0, 2));
      return select(ends > ends.with(c.sizeScalar(step)), {c, value}, otherwise);
    };
    for (auto [old, value] : llvm::zip(states, std::array{next.hidden, next.memory}))
      old = ifLive(value, {c, old});
    states.push_back(ifLive(next.hidden, 0));
    return states;
  };
  Results results = loop(c, steps, /*isConditional=*/false, firsts, advance);
  if (failed(results))
    return failure();
  state = {results->front(), state.memory ? (*results)[1] : Value()};
  return runsBackward ? flip(c, results->back(), 0) : results->back();
}
