// Cuts straight-line code into stages with short chains of dependent instructions.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_STAGES_H
#define QUANTC_LIB_TARGET_MICROKERNELS_STAGES_H

#include "quantc/Emitter/Emitter.h"

namespace mlir::qc {

using Stage = SmallVector<Operation *>;

/// Sorts the ops into at most `most` stages, each as late as its users and the order of memory
/// accesses allow. Running the stages in turn does what the ops did.
///
/// An instruction that waits for its operands holds an entry of the processor's scheduler. A whole
/// polynomial fills that, and the multiplications behind it stall. So those go between its stages.
SmallVector<Stage> cutIntoStages(llvm::iterator_range<Block::iterator> ops, int64_t most);

/// Moves a stage to the end of the emitter's block, and keeps LLVM from moving its ops on to the
/// stages that use their results.
void placeStage(Emitter &e, const Stage &stage);

} // namespace mlir::qc

#endif
