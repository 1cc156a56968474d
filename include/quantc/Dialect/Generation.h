// What a generator's runtime must know besides the function itself; see kContextAttr.

#ifndef QUANTC_DIALECT_GENERATION_H
#define QUANTC_DIALECT_GENERATION_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc {

/// The attribute that lists, in rising order, the lengths beyond which a generator computes every
/// position in another way. A sequence that crosses one needs its whole cache computed again.
inline constexpr StringLiteral kSwitchesAttr = "qc.switches";

/// The unit attribute of a generator that is proven to give each token the same result, whichever
/// other tokens share its run.
inline constexpr StringLiteral kCausalAttr = "qc.causal";

/// The attribute that holds a generator's TokenRules.
inline constexpr StringLiteral kTokenRulesAttr = "qc.token_rules";

/// What a model's configuration says about the choice of tokens.
struct TokenRules {
  using Tokens = SmallVector<int64_t, 2>;

  /// The rules in the op's kTokenRulesAttr. It has none if that is absent or malformed.
  static TokenRules of(Operation *op);
  DictionaryAttr toAttr(MLIRContext *context) const;

  /// The token that begins a sequence, and the one that must follow it. Each may be empty.
  Tokens start, forcedSecond;
  /// Any of these ends a reply.
  Tokens ends;
  /// A reply does not begin with one of these.
  Tokens suppressedFirst;
  /// No token is chosen that would complete one of these sequences.
  SmallVector<Tokens> forbidden;
};

} // namespace mlir::qc

#endif
