// Computes only the part of a result that is needed.

#ifndef QUANTC_LIB_IMPORT_WRAPPERS_LASTROW_H
#define QUANTC_LIB_IMPORT_WRAPPERS_LASTROW_H

#include "quantc/Builder/Composer.h"

namespace mlir::qc {

/// The last position of an axis. If the value comes from a product, through pointwise ops and
/// reshapes, those are repeated on that position alone.
Value takeLastRow(Composer &c, Value value, int64_t axis);

} // namespace mlir::qc

#endif
