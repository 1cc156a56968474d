// Copies one model into another, at other sizes.

#ifndef QUANTC_BUILDER_INLINE_H
#define QUANTC_BUILDER_INLINE_H

#include "quantc/Builder/Composer.h"

namespace mlir::qc {

/// Copies the ops of an executable model to the insertion point, and returns its results. The
/// symbols of its inputs take the sizes of these arguments. A branch whose condition has thus
/// become constant is replaced by the side that it takes.
FailureOr<SmallVector<Value>> inlineModel(Composer &c, func::FuncOp model,
                                          ArrayRef<Value> arguments);

} // namespace mlir::qc

#endif
