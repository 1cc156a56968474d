// Watches what a `qc.quantize` does to its values, and says what to try about it.

#ifndef QUANTC_LIB_QUANTIZER_ROUNDINGS_H
#define QUANTC_LIB_QUANTIZER_ROUNDINGS_H

#include "Experiment.h"
#include "Origins.h"
#include "quantc/Quantizer/Comparison.h"

namespace mlir::qc::quantizer {

class RoundingObserver {
public:
  /// The op has one scale.
  RoundingObserver(QuantizeOp op, const DenseMap<Value, Origin> &origins);

  /// Takes the op's operands in one run.
  void add(ArrayRef<Tensor> operands);
  Comparison::Rounding finish() const;

private:
  Comparison::Rounding totals;
  double lowest, highest;
  Distance distance;
  double runs = 0, count = 0;
};

/// What to try about a layer's own error.
std::string advise(const Comparison::Layer &layer);
/// What to try where one rounding serves the parts of an output, and is too coarse for one.
std::string adviseOnSharedScale(const Comparison::Rounding &rounding, double zeroedShare);

} // namespace mlir::qc::quantizer

#endif
