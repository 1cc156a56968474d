// Multiplying with instructions that take their left operand from one lane of a register.

#ifndef QUANTC_LIB_TARGET_AARCH64_LANEDOT_H
#define QUANTC_LIB_TARGET_AARCH64_LANEDOT_H

#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

struct LaneDot {
  /// Its left operand repeats one lane of a load, so LLVM selects the indexed form.
  DotInstruction accumulate;
  /// The tuples of a row that one load takes, while so many are left.
  int64_t tuplesInLoad;
  /// If set, `accumulate` keeps a sum for each half of a tuple.
  bool hasHalfSums = false;
};

std::shared_ptr<const Multiplier> makeLaneDot(Geometry geometry, LaneDot dot);

} // namespace mlir::qc

#endif
