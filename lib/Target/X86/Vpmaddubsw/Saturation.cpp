#include "Saturation.h"

#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

/// What one iteration takes from one panel.
static constexpr int64_t kWords = 2 * kPanelColumns, kBytes = 2 * kWords;

bool qc::canWordSaturate(const Tensor &weights, int64_t axis) {
  ArrayRef<char> bytes = weights.getBytes();
  int flip = isUnsigned(weights.getElementType()) ? 0x80 : 0;
  int64_t stride = weights.getStrides()[axis], depth = weights.getShape()[axis];
  auto at = [&](int64_t index) { return llvm::SignExtend32<8>(bytes[index] ^ flip); };
  for (int64_t matrix = 0; matrix < weights.size(); matrix += depth * stride)
    for (int64_t k = 0; k + 1 < depth; k += 2)
      for (int64_t first = matrix + k * stride; first < matrix + (k + 1) * stride; ++first)
        if (canWordSaturate(at(first), at(first + stride)))
          return true;
  return false;
}

/// The most that the weights of one sign add up to in a word, over two iterations of a panel.
static int getLargestSum(const int8_t *weights) {
  int largest = 0;
  for (int64_t word = 0; word < kWords; ++word) {
    int total = 0, magnitude = 0;
    for (int64_t at : {2 * word, 2 * word + 1, kBytes + 2 * word, kBytes + 2 * word + 1}) {
      total += weights[at];
      magnitude += std::abs(weights[at]);
    }
    largest = std::max(largest, (magnitude + std::abs(total)) / 2);
  }
  return largest;
}

std::optional<Tensor> qc::findIterationPairs(const Tensor &packed, const Panels &panels,
                                             bool spansSegments, int64_t largest) {
  // The end of a streak may be a mispredicted branch, which costs what this many pairs save.
  constexpr int64_t kPairsPerStreak = 4;
  int64_t iterations = evaluateDim(panels.getIterations(), {}) * panels.segments;
  int64_t longest = spansSegments ? iterations : iterations / panels.segments;
  int64_t strips = evaluateDim(panels.getStrips(), {}), width = panels.tile.panels;
  const auto *weights = reinterpret_cast<const int8_t *>(packed.getBytes().data());
  auto canPair = [&](int64_t strip, int64_t at) {
    return llvm::all_of(llvm::seq(strip * width, (strip + 1) * width), [&](int64_t panel) {
      return getLargestSum(weights + (panel * iterations + at) * kBytes) * largest <= INT16_MAX;
    });
  };

  Tensor streaks(packed.getElementType(), {strips, iterations});
  int64_t gain = 0;
  for (int64_t strip : llvm::seq(strips)) {
    for (int64_t at = 0; at < iterations;) {
      int64_t start = at, end = (at / longest + 1) * longest, pairs = 0;
      for (; pairs < UINT8_MAX && at + 1 < end && canPair(strip, at); at += 2)
        ++pairs;
      streaks.setInt(strip * iterations + start, pairs);
      gain += pairs - (at + 1 < end ? kPairsPerStreak : 0);
      at = std::min(at + 1, end);
    }
  }
  return gain > 0 ? std::optional(streaks) : std::nullopt;
}
