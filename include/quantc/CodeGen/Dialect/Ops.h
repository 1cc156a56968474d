// The plan dialect, its types and its ops.

#ifndef QUANTC_CODEGEN_DIALECT_OPS_H
#define QUANTC_CODEGEN_DIALECT_OPS_H

#include "quantc/Dialect/BlockFormat.h"
#include "quantc/Dialect/Ops.h"

#include "quantc/CodeGen/Dialect/Dialect.h.inc"
#include "quantc/CodeGen/Dialect/Enums.h.inc"
#include "quantc/CodeGen/Dialect/Interfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "quantc/CodeGen/Dialect/Attributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "quantc/CodeGen/Dialect/Types.h.inc"

namespace mlir::qc::plan {

/// Elements of a buffer. It is what a `plan.view` holds, in a form that is easy to change.
struct Access : Layout {
  Access() = default;
  Access(Value buffer, Type element, Layout layout)
      : Layout(std::move(layout)), buffer(buffer), element(element) {}
  /// `view` is the result of a `plan.view`.
  static Access of(Value view);

  Access with(Layout layout) const { return {buffer, element, std::move(layout)}; }
  Place getPlace() const { return cast<BufferType>(buffer.getType()).getPlace(); }
  bool allowsOverread() const { return cast<BufferType>(buffer.getType()).allowsOverread(); }

  Value buffer;
  Type element;
};

/// Whether an axis of this size would leave most lanes of a vector idle.
inline bool isShort(const Dim &size) { return (4 - size).isKnownNonNegative(); }

/// The attribute in which an op of a nest says why it may fail a run.
inline constexpr StringLiteral kMessageAttr = "message";
/// Marks a quantize or requantize to bytes whose result fits 16 bits before it is clamped.
inline constexpr StringLiteral kFitsWordsAttr = "fits_words";

} // namespace mlir::qc::plan

#define GET_OP_CLASSES
#include "quantc/CodeGen/Dialect/Ops.h.inc"

namespace mlir::qc::plan {

/// The lines of a depthwise window, cut into equal groups of at most `most` lines.
struct LineGroups {
  /// The bytes in one packed weight.
  static constexpr int64_t kMostPacked = 4;

  LineGroups(DepthwiseOp op, int64_t most);

  /// The number of taps in one line, and of lines in the window.
  int64_t taps, lines;
  /// The number of groups, and of lines in each.
  int64_t count, size;
};

/// The symbols for the range of keys that `plan.find_keys` gives a row block.
inline Dim getFirstKey() { return Dim::symbol("#first_key"); }
inline Dim getKeyCount() { return Dim::symbol("#keys"); }
/// `plan.find_keys` tries to leave out the keys whose scores are lower than this. Masks add -10,000
/// or less.
inline constexpr double kHiddenScore = -8000;

/// The `plan.find_keys` of the chain that `op` is or lies in, or null.
FindKeysOp getKeyFinder(Operation *op);
/// What a size in `op` is for a row block that takes all keys.
Dim withAllKeys(Operation *op, const Dim &size);

/// The module's only signature, or null after an error.
SignatureOp getSignature(ModuleOp module);

} // namespace mlir::qc::plan

#endif
