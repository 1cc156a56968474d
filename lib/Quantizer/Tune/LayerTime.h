// Estimates how long a layer takes, so that the quantizer can weigh error against speed.

#ifndef QUANTC_LIB_QUANTIZER_LAYERTIME_H
#define QUANTC_LIB_QUANTIZER_LAYERTIME_H

#include "Recipe.h"

namespace mlir::qc::quantizer {

/// The unit is a multiply-add in int8. A measured time would make the result depend on the
/// processor, so these are for one with VNNI, where float costs the most.
struct LayerTime {
  double withOneScale = 0;
  /// In int8 too, with a scale for each token if its input has those.
  double asPlanned = 0;
  double inFloat = 0;
};

LayerTime estimateTime(const Layer &layer, const SymbolValues &sizes);

} // namespace mlir::qc::quantizer

#endif
