#include "WordSums.h"

#include "quantc/Dialect/Types.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

static constexpr int64_t kStepDepth = 4, kMaxSteps = 8;

WordSums::WordSums(const Tensor &weights, int64_t axis, int64_t runLength) {
  ArrayRef<char> bytes = weights.getBytes();
  int flip = isUnsigned(weights.getElementType()) ? 0x80 : 0;
  int64_t stride = weights.getStrides()[axis], depth = weights.getShape()[axis];
  // Each run is paired anew, so after an odd one any two neighbours may meet.
  int64_t pairStride = runLength % 2 ? 1 : 2;
  std::vector<int> above, below;
  for (int64_t matrix = 0; matrix < weights.size(); matrix += depth * stride) {
    for (int64_t first = matrix; first < matrix + stride; ++first) {
      auto at = [&](int64_t k) {
        return k < depth ? llvm::SignExtend32<8>(bytes[first + k * stride] ^ flip) : 0;
      };
      above.resize(llvm::divideCeilSigned(depth, pairStride));
      below.resize(above.size());
      for (int64_t pair = 0; pair < llvm::size(above); ++pair) {
        int a = at(pair * pairStride), b = at(pair * pairStride + 1);
        above[pair] = std::max(a, 0) + std::max(b, 0);
        below[pair] = std::max(-a, 0) + std::max(-b, 0);
      }
      for (int64_t steps = 1;; steps *= 2) {
        magnitudes[steps] = std::max<int64_t>(
            {magnitudes[steps], *llvm::max_element(above), *llvm::max_element(below)});
        if (steps == kMaxSteps || runLength % (2 * steps * kStepDepth) != 0)
          break;
        for (std::vector<int> *words : {&above, &below}) {
          for (size_t word = 0; word < words->size() / 2; ++word)
            (*words)[word] = (*words)[2 * word - word % 2] + (*words)[2 * word - word % 2 + 2];
          words->resize(words->size() / 2);
        }
      }
    }
  }
}

int64_t WordSums::countSafeSteps(int64_t largest) const {
  int64_t safe = 0;
  for (auto [steps, magnitude] : magnitudes)
    if (magnitude * largest <= INT16_MAX)
      safe = steps;
  return safe;
}
