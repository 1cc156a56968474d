// The operands that a batched product repeats.

#ifndef QUANTC_LIB_CODEGEN_LEGALIZE_REPEATS_H
#define QUANTC_LIB_CODEGEN_LEGALIZE_REPEATS_H

#include "quantc/Dialect/Ops.h"

namespace mlir::qc::codegen {

/// The matrices that a right operand repeats along its batch axes.
inline Value withoutRepeats(Value rhs) {
  auto repeat = rhs.getDefiningOp<BroadcastOp>();
  bool keepsMatrices = repeat && getRank(repeat.getInput()) == getRank(rhs) &&
                       ArrayRef<Dim>(getDims(repeat.getInput())).take_back(2) ==
                           ArrayRef<Dim>(getDims(rhs)).take_back(2);
  // Only a fixed size of 1 broadcasts by itself, in the ops that follow.
  auto isPlain = [](const Dim &from, const Dim &to) { return from == 1 || from == to; };
  return keepsMatrices && llvm::equal(getDims(repeat.getInput()), getDims(rhs), isPlain)
             ? repeat.getInput()
             : rhs;
}

} // namespace mlir::qc::codegen

#endif
