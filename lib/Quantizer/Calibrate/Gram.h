// Second-order statistics of a layer's inputs, which say how errors of its weights add up.

#ifndef QUANTC_LIB_QUANTIZER_CALIBRATE_GRAM_H
#define QUANTC_LIB_QUANTIZER_CALIBRATE_GRAM_H

#include "Calibrate/Lanes.h"
#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"

#include <vector>

namespace mlir::qc::quantizer {

/// How the rounding error of each weight is passed on to those that are rounded after it.
struct ErrorFeedback {
  /// The inputs, in the order in which their weights are rounded.
  std::vector<int64_t> order;
  /// Step `k` adds `shares[k * (k - 1) / 2 + j]` times the error of each earlier step `j`.
  std::vector<float> shares;

  const float *getShares(int64_t step) const { return shares.data() + step * (step - 1) / 2; }
};

/// The Gram matrix `H`, a sum of `x * transpose(x)` over input rows `x`. Weights that are off by
/// `e` give results whose squared errors add up to `transpose(e) * H * e`.
class Gram {
public:
  explicit Gram(int64_t width);

  /// Adds `count` rows, each of which `fill(row, values)` writes.
  void add(int64_t count, function_ref<void(int64_t, MutableArrayRef<float>)> fill);

  int64_t getRows() const { return rows; }
  float get(int64_t i, int64_t j) const {
    return i < j ? get(j, i) : panels[j / kLanes][i - j / kLanes * kLanes][j % kLanes];
  }

  /// Computes the feedback that makes each rounding optimal, given those before it. `damping` is
  /// added to the diagonal, as a share of it. More damping keeps each weight nearer to its value.
  ErrorFeedback factor(double damping) const;

private:
  int64_t width, rows = 0;
  /// The lower triangle. Panel `p` starts at row and column `p * kLanes`.
  std::vector<std::vector<Lanes>> panels;
};

} // namespace mlir::qc::quantizer

#endif
