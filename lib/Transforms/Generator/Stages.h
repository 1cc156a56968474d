// The stages of qc-form-generator.

#ifndef QUANTC_LIB_TRANSFORMS_GENERATOR_STAGES_H
#define QUANTC_LIB_TRANSFORMS_GENERATOR_STAGES_H

#include "quantc/Dialect/Generation.h"

namespace mlir::qc::generator {

struct Decoder {
  /// Null if there is none.
  func::FuncOp encoder;
  /// The graphs for a sequence's first run and for its later ones. Both may be the same.
  func::FuncOp first, later;
  /// The output that follows each input of the past, where the exporters' names do not tell.
  std::map<std::string, std::string> presents;
  int64_t contextLength;
  /// Turns tokens into what the decoder takes in their place. Null if there is none.
  func::FuncOp embedding = nullptr;
};

/// Builds a function with a generator's signature and attributes, except that it also takes each
/// past as one of its last arguments, and returns each present after the logits. Null after an
/// error.
OwningOpRef<ModuleOp> wrapDecoder(const Decoder &decoder);

/// Turns the pasts and presents of such a function into caches and states, or reports why one can
/// be neither. The function's constants must have been folded.
LogicalResult formStates(func::FuncOp function);

/// Takes apart the stacks of tensors that have a size for the earlier tokens, so that the way from
/// a past to its present has only views, casts and concats.
void populateUnstackingPatterns(RewritePatternSet &patterns);
/// Removes what is left of the presents, and what stands between a cache and its products.
void populateStateCleanupPatterns(RewritePatternSet &patterns);

/// The value before any casts between `f32` and a half. Adds those casts' halves to `halves`.
Value skipHalfCasts(Value value, SetVector<Type> &halves);

/// If the op multiplies a tensor of floats by one number, this is the operand for that tensor.
OpOperand *findScaledOperand(Operation *op);

} // namespace mlir::qc::generator

#endif
