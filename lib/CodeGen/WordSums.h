// What constant weights prove about sums in 16 bits.

#ifndef QUANTC_LIB_CODEGEN_WORDSUMS_H
#define QUANTC_LIB_CODEGEN_WORDSUMS_H

#include "quantc/Interpreter/Tensor.h"

#include <map>

namespace mlir::qc::codegen {

/// A step gives each column two words: the sums of its first two products and of its last two.
class WordSums {
public:
  /// `weights` are bytes, summed along `axis` from the start of each run of `runLength`.
  WordSums(const Tensor &weights, int64_t axis, int64_t runLength);

  /// The most steps whose words can be added up, whatever the activations from zero to `largest`.
  /// Zero if even one could saturate.
  int64_t countSafeSteps(int64_t largest) const;

private:
  /// By number of steps: the most that the weights of one sign add up to in any word.
  std::map<int64_t, int64_t> magnitudes;
};

} // namespace mlir::qc::codegen

#endif
