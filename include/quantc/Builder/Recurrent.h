// Recurrent layers, composed of qc ops: one step of each kind of cell, and a sequence of steps.

#ifndef QUANTC_BUILDER_RECURRENT_H
#define QUANTC_BUILDER_RECURRENT_H

#include "quantc/Builder/Compositions.h"

namespace mlir::qc::compose {

/// Each is `[batch, width]`. Only an LSTM has `memory`, its cell state.
struct RecurrentState {
  Value hidden, memory = {};
};

using Activation = std::function<Expr(Expr)>;
/// Multiplies rows by weights, in float or in integers, and adds any bias.
using Projection = std::function<Expr(Value)>;

// A cell takes `fed`, which is one step's input times the input weights, as `[batch, gates *
// width]`. That does not depend on the state, so one product serves the whole sequence.

struct PlainCell {
  RecurrentState operator()(Expr fed, RecurrentState state) const;

  Projection project;
  Activation activate;
};

struct GruCell {
  RecurrentState operator()(Expr fed, RecurrentState state) const;

  /// Gives all three gates, or only the first two if there is a `projectAfterReset`.
  Projection project;
  /// If set, the candidate projects the state after the reset gate has scaled it.
  Projection projectAfterReset;
  Activation activateGate, activateCandidate;
  /// The positions of the gates. The candidate is last.
  int64_t update = 0, reset = 1;
};

struct LstmCell {
  RecurrentState operator()(Expr fed, RecurrentState state) const;

  Projection project;
  Activation activateGate, activateCandidate, activateMemory;
  /// The positions of the gates.
  int64_t input = 0, output = 1, forget = 2, candidate = 3;
  /// Optional: `[3 * width]`, for the input, output and forget gates in this order.
  Value peepholes = {};
  /// Whether the forget gate is one minus the input gate.
  bool couplesGates = false;
};

using Cell = std::function<RecurrentState(Expr fed, RecurrentState)>;

/// Runs a cell over `fed`, which is `[steps, batch, gates * width]`, and leaves the last state in
/// `state`. Returns each step's hidden state, as `[steps, batch, width]`. With the optional
/// `lengths`, a row's steps past its length give zeros and keep its state.
FailureOr<Value> runSequence(Composer &c, const Cell &cell, Value fed, RecurrentState &state,
                             Value lengths, bool runsBackward);

} // namespace mlir::qc::compose

#endif
