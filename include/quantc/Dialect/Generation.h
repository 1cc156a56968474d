// Generators. A generator is a function from the new tokens, the earlier ones and any inputs of an
// encoder to the last token's logits. It keeps caches and states from one run to the next.

#ifndef QUANTC_DIALECT_GENERATION_H
#define QUANTC_DIALECT_GENERATION_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc {

/// The attribute that makes a function a generator. It is the most tokens in a sequence.
inline constexpr StringLiteral kContextAttr = "qc.context";
/// The context of a decoder whose user and configuration give none.
inline constexpr int64_t kDefaultContext = 4096;

inline bool isGenerator(func::FuncOp function) { return function->hasAttr(kContextAttr); }

/// The positions of a generator's arguments. Those of an encoder come last.
inline constexpr unsigned kNewTokensInput = 0, kEarlierTokensInput = 1, kFirstEncoderInput = 2;

/// The attribute that lists the most tokens in a sequence's first run, and in a later one.
inline constexpr StringLiteral kPiecesAttr = "qc.pieces";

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

/// Checks a generator's signature and attributes, and how it uses its states. Any other function
/// must have no states.
LogicalResult verifyGenerator(func::FuncOp function);

/// The sizes in which a generator counts tokens.
struct TokenCounts {
  static TokenCounts of(func::FuncOp generator);
  /// What the sizes are after `length` tokens, in place of `past`.
  Dims withPast(ArrayRef<Dim> dims, const Dim &length) const;

  /// The symbols for the numbers of earlier and of new tokens.
  Dim past, count;
  /// The most that both add up to.
  int64_t context;
};

/// The number of runs in a batch, and that of all their new tokens. The runtime sets them.
inline constexpr StringLiteral kRunsSymbol = "#runs", kBatchTokensSymbol = "#tokens";
inline Dim getRunCount() { return Dim::symbol(kRunsSymbol); }
inline Dim getBatchTokenCount() { return Dim::symbol(kBatchTokensSymbol); }

/// The loops that `qc-batch-runs` has made, or into which its loop has been split.
SmallVector<RaggedLoopOp> collectBatchLoops(func::FuncOp function);

/// Creates the op that reads a cache, or the one that reads another state.
Value createRead(OpBuilder &builder, Location loc, Value state, Type element);
/// Appends to a cache, or updates another state, and returns the written state. `isFirstRun` tells
/// that a cache is empty here.
Value createWrite(OpBuilder &builder, Location loc, Value state, Value values,
                  bool isFirstRun = false);

/// Makes a plain function of a generator, which computes the first run of a sequence.
void removeStates(func::FuncOp generator);

/// What an input of a decoder is for.
enum class InputRole : uint8_t {
  Unknown,
  TokenIds,
  Mask,
  Positions,
  Past,
  /// The flag by which a merged decoder chooses between its two graphs.
  HasPast,
  EncoderOutput,
  EncoderMask
};
/// The role that exporters give an input of this name.
InputRole getInputRole(StringRef name);
/// The name for a decoder's token ids, which differs where an encoder has ids too.
StringRef getTokenIdsName(bool followsEncoder);
/// The first input that has the role.
std::optional<unsigned> findInput(func::FuncOp function, InputRole role);
/// What exporters call the output that follows an input, if that is a past.
std::optional<std::string> guessPresentName(StringRef past);

} // namespace mlir::qc

#endif
