// Applies a configuration to a copy of the model, in the form that importers give quantized models.

#ifndef QUANTC_LIB_QUANTIZER_ROUND_REWRITE_H
#define QUANTC_LIB_QUANTIZER_ROUND_REWRITE_H

#include "QuantConfig.h"

namespace mlir::qc::quantizer {

/// Builds the model, with every layer quantized that has no reason to stay in float.
OwningOpRef<ModuleOp> buildModel(const QuantConfig &config);
/// Like buildModel, but with a boolean input for each layer that says whether it is quantized. One
/// compilation then serves every trial of the layers' sensitivity.
OwningOpRef<ModuleOp> buildSwitchableModel(const QuantConfig &config);

} // namespace mlir::qc::quantizer

#endif
