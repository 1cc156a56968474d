// Measures what a `qc.quantize` does to its values, and suggests how to lower its error.

#ifndef QUANTC_LIB_QUANTIZER_COMPARE_ROUNDINGOBSERVER_H
#define QUANTC_LIB_QUANTIZER_COMPARE_ROUNDINGOBSERVER_H

#include "Support/Distance.h"
#include "quantc/Analysis/ValueKinds.h"
#include "quantc/Quantizer/Comparison.h"

namespace mlir::qc::quantizer {

class RoundingObserver {
public:
  /// The op must have a per-tensor scale.
  RoundingObserver(QuantizeOp op, const DenseMap<Value, ValueKind> &kinds);

  /// Adds the op's operands from one run.
  void add(ArrayRef<Tensor> operands);
  Comparison::Rounding finish() const;

private:
  Comparison::Rounding totals;
  double lowest, highest;
  Distance distance;
  double runs = 0, count = 0;
};

/// Suggests how to lower a layer's own error.
std::string advise(const Comparison::Layer &layer);
/// Suggests what to do if the parts of an output share a scale that is too coarse for one of them.
std::string adviseOnSharedScale(const Comparison::Rounding &rounding, double zeroedShare);

} // namespace mlir::qc::quantizer

#endif
