// Keeps in float the few layers that cause much of the error for little of the work.

#ifndef QUANTC_LIB_QUANTIZER_TUNE_SENSITIVELAYERS_H
#define QUANTC_LIB_QUANTIZER_TUNE_SENSITIVELAYERS_H

#include "Tune/Evaluator.h"

namespace mlir::qc::quantizer {

/// Leaves up to a tenth of the multiply-adds in float, where that removes much of the error. The
/// evaluator's measurement must be up to date, and stays so.
LogicalResult keepSensitiveLayersInFloat(Evaluator &evaluator);

} // namespace mlir::qc::quantizer

#endif
