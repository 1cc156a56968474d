// Collects the Gram matrices of the rows that a layer's weights are multiplied with.

#ifndef QUANTC_LIB_QUANTIZER_CALIBRATE_INPUTSTATISTICS_H
#define QUANTC_LIB_QUANTIZER_CALIBRATE_INPUTSTATISTICS_H

#include "Calibrate/Gram.h"
#include "Calibrate/Smoothing.h"
#include "quantc/Interpreter/Interpreter.h"

namespace mlir::qc::quantizer {

class InputStatistics {
public:
  /// A diagonal block of the Gram matrix: some channels of one group, at every tap of the window.
  /// Correlations between parts are ignored, which keeps time and memory linear in the depth.
  struct Part {
    int64_t group;
    /// For each input of `gram`, its position in a row of weights.
    std::vector<int64_t> positions;
    Gram gram;
  };

  /// Bounds the cost: the most inputs in one part, and the most rows that are sampled.
  struct Effort {
    int64_t maxWidth, maxRows;
  };

  /// `isPadded` says that a convolution reads zeros around the tensors that `add` is given.
  InputStatistics(ProductOpInterface product, bool isPadded, const Effort &effort);

  /// Samples rows from `values`, which is one of `tensorCount` tensors that will be added.
  void add(const Tensor &values, const Smoothing &smoothing, int64_t tensorCount);

  ArrayRef<Part> getParts() const { return parts; }
  int64_t getGroups() const { return groups; }

private:
  /// For each tap of a window near `row`, the row that it reads, or -1 for padding.
  SmallVector<int64_t> findTaps(ArrayRef<int64_t> shape, int64_t row) const;

  /// Empty for a dense layer.
  SmallVector<Window> windows;
  bool isPadded;
  int64_t groups = 1, groupChannels, wantedRows;
  std::vector<Part> parts;
  /// Where the next row is taken, as a fraction of 2^32.
  uint32_t phase = 0;
};

} // namespace mlir::qc::quantizer

#endif
