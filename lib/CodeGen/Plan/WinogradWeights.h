// The weights of a float convolution, transformed and packed for Winograd's kernel.

#ifndef QUANTC_LIB_CODEGEN_PLAN_WINOGRADWEIGHTS_H
#define QUANTC_LIB_CODEGEN_PLAN_WINOGRADWEIGHTS_H

#include "NestBuilder.h"
#include "quantc/Target/Panels.h"

namespace mlir::qc::codegen {

/// The operands of `plan.winograd`. `scales` is null unless the panels have 16 bits.
struct WinogradWeights {
  ElementsAttr panels, scales;
};

/// Transforms a layer's weights only once for all targets that pack them alike.
class WinogradWeightsCache {
public:
  /// `weights` points at constant floats `[columns, 3, 3, channels]`, and `panels` describes the
  /// matrix of one term.
  const WinogradWeights &get(const Access &weights, const Panels &panels);

private:
  /// The key is the source, and the numbers that tell its part and the layout.
  DenseMap<std::pair<Attribute, Attribute>, WinogradWeights> known;
};

} // namespace mlir::qc::codegen

#endif
