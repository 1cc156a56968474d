// Second-order statistics of a layer's inputs, which say how errors of its weights add up.

#ifndef QUANTC_LIB_QUANTIZER_GRAM_H
#define QUANTC_LIB_QUANTIZER_GRAM_H

#include "Lanes.h"
#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"

#include <vector>

namespace mlir::qc::quantizer {

/// How the rounding error of each weight is passed on to those that are rounded after it.
struct Feedback {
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

  /// Takes `count` rows, each of which `fill(row, values)` writes.
  void add(int64_t count, function_ref<void(int64_t, MutableArrayRef<float>)> fill);

  int64_t getRows() const { return rows; }
  float get(int64_t i, int64_t j) const {
    return i < j ? get(j, i) : panels[j / kLanes][i - j / kLanes * kLanes][j % kLanes];
  }

  /// The feedback that makes each step the best one, given those before it. `damping` is added to
  /// the diagonal, as a share of it: the more, the nearer each weight stays to its own value.
  Feedback factor(double damping) const;

private:
  int64_t width, rows = 0;
  /// The lower triangle. Panel `p` starts at row and column `p * kLanes`.
  std::vector<std::vector<Lanes>> panels;
};

} // namespace mlir::qc::quantizer

#endif
