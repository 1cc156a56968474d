// Multiplying with `smmla`, which takes 8 bytes from each of two rows and of two columns.

#ifndef QUANTC_LIB_TARGET_AARCH64_SMMLA_H
#define QUANTC_LIB_TARGET_AARCH64_SMMLA_H

#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// These take over the row blocks of `sdot` that are high enough. Its tile must be 4 x 16.
std::shared_ptr<const Multiplier> addSmmlaForBytes(std::shared_ptr<const Multiplier> sdot,
                                                   DotInstruction smmla);
std::shared_ptr<const Multiplier> addSmmlaForPacked(std::shared_ptr<const Multiplier> sdot,
                                                    DotInstruction smmla);

} // namespace mlir::qc

#endif
