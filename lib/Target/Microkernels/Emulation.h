// The targets' instructions in plain arithmetic, which every processor has.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_EMULATION_H
#define QUANTC_LIB_TARGET_MICROKERNELS_EMULATION_H

#include "mlir/IR/Builders.h"

namespace mlir::qc {

Value emulateVpmaddubsw(ImplicitLocOpBuilder &builder, Value lhs, Value rhs);
/// Adds neighbouring words to each lane of `sums`. For pairs, that is vpmaddwd with factors of one.
Value emulateVpmaddwd(ImplicitLocOpBuilder &builder, Value sums, Value words);
Value emulateVpdpbusd(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs);
/// Like vpdpbusd, but with a signed left operand. The length of a tuple follows from the types.
Value emulateSdot(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs);
Value emulateSmmla(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs);

} // namespace mlir::qc

#endif
