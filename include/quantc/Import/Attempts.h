// The second import of a model that cannot be imported for all sizes.

#ifndef QUANTC_IMPORT_ATTEMPTS_H
#define QUANTC_IMPORT_ATTEMPTS_H

#include "mlir/IR/OwningOpRef.h"
#include "quantc/Builder/ModelBuilder.h"

namespace mlir::qc {

/// Imports a model for all sizes at which it is valid. That fails for some, such as one in which a
/// rank depends on whether two sizes are equal. Those are imported again, for the usual sizes.
///
/// The assumptions cannot wait for the node that fails. By then, earlier nodes have become joins,
/// formulas for both signs of an index, and branches that the assumptions would have decided. No
/// substitution takes those back, and the failing node does not know which of them it suffers from.
OwningOpRef<ModuleOp> importInAttempts(MLIRContext &context,
                                       function_ref<OwningOpRef<ModuleOp>(Attempt &)> import);

} // namespace mlir::qc

#endif
