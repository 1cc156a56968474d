// A map of each channel of an activation that evens out their ranges, and that the weights undo.

#ifndef QUANTC_LIB_QUANTIZER_MIGRATION_H
#define QUANTC_LIB_QUANTIZER_MIGRATION_H

#include "Statistics.h"

namespace mlir::qc::quantizer {

struct Migration {
  bool isIdentity() const { return factors.empty(); }
  float apply(float x, int64_t channel) const {
    return isIdentity() ? x : x * factors[channel] + offsets[channel];
  }

  /// Of the migrated values. It holds zero.
  std::pair<float, float> findRange(ArrayRef<Moments> channels) const;

  std::vector<float> factors, offsets;
};

} // namespace mlir::qc::quantizer

#endif
