// `qc.linear_attention`, for operands as the frameworks have them.

#ifndef QUANTC_BUILDER_LINEARATTENTION_H
#define QUANTC_BUILDER_LINEARATTENTION_H

#include "quantc/Builder/Compositions.h"

namespace mlir::qc::compose {

/// Each operand is `[batch, heads, tokens, width]`, but `state` has the keys' width in place of the
/// tokens. The values and the state have the same heads. Any other operand may have fewer, each of
/// which then serves a group, and the queries may have more.
struct LinearAttention {
  /// Returns the outputs, with a head for each query or value, and the state after the last token.
  FailureOr<std::pair<Value, Value>> create(Composer &c) const;

  Value queries, keys, values;
  /// These may be null. `decays` has a width of 1 or the keys', and `rates` one of 1.
  Value decays = {}, rates = {}, state = {};
};

} // namespace mlir::qc::compose

#endif
