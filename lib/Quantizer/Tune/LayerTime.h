// Estimates how long a layer takes, so that the quantizer can weigh error against speed.

#ifndef QUANTC_LIB_QUANTIZER_TUNE_LAYERTIME_H
#define QUANTC_LIB_QUANTIZER_TUNE_LAYERTIME_H

#include "QuantConfig.h"

namespace mlir::qc::quantizer {

/// Estimates from the cost model, in its unit. Measured times would make the quantized model depend
/// on the host.
struct LayerTime {
  double withOneScale = 0;
  /// The time in int8, including per-token scaling if the layer's input has it.
  double asPlanned = 0;
  /// The time in int16 if the layer may use that, and else in float.
  double wider = 0;
};

LayerTime estimateTime(const Layer &layer, const SymbolValues &sizes);

} // namespace mlir::qc::quantizer

#endif
