#include "WordSums.h"

#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

static constexpr int64_t kWordsInStep = 2 * kPanelColumns, kStepBytes = 2 * kWordsInStep;

bool codegen::canSaturate(const Tensor &weights, int64_t axis, int64_t runLength) {
  ArrayRef<char> bytes = weights.getBytes();
  int flip = isUnsigned(weights.getElementType()) ? 0x80 : 0;
  int64_t stride = weights.getStrides()[axis], depth = weights.getShape()[axis];
  auto at = [&](int64_t index) { return llvm::SignExtend32<8>(bytes[index] ^ flip); };
  // Each run is paired anew, so after an odd one any two neighbours may meet.
  int64_t pairStride = runLength % 2 ? 1 : 2;
  for (int64_t matrix = 0; matrix < weights.size(); matrix += depth * stride)
    for (int64_t k = 0; k + 1 < depth; k += pairStride)
      for (int64_t first = matrix + k * stride; first < matrix + (k + 1) * stride; ++first)
        if (std::abs(at(first) + at(first + stride)) * UINT8_MAX > INT16_MAX)
          return true;
  return false;
}

/// The most that the weights of one sign add up to in a word, over two steps of a panel.
static int getLargestSum(const int8_t *steps) {
  int largest = 0;
  for (int64_t word = 0; word < kWordsInStep; ++word) {
    int total = 0, magnitude = 0;
    for (int64_t at : {2 * word, 2 * word + 1, kStepBytes + 2 * word, kStepBytes + 2 * word + 1}) {
      total += steps[at];
      magnitude += std::abs(steps[at]);
    }
    largest = std::max(largest, (magnitude + std::abs(total)) / 2);
  }
  return largest;
}

std::optional<Tensor> codegen::findStepPairs(const Tensor &packed, const Panels &panels,
                                             int64_t runSteps, int64_t largest) {
  // The end of a stretch may be a mispredicted branch, which costs what this many pairs save.
  constexpr int64_t kPairsPerStretch = 4;
  int64_t steps = evaluateDim(panels.getSteps(), {}) * panels.runs;
  int64_t groups = evaluateDim(panels.getGroups(), {}), width = panels.tile.panels;
  const auto *weights = reinterpret_cast<const int8_t *>(packed.getBytes().data());
  auto canPair = [&](int64_t group, int64_t step) {
    return llvm::all_of(llvm::seq(group * width, (group + 1) * width), [&](int64_t panel) {
      return getLargestSum(weights + (panel * steps + step) * kStepBytes) * largest <= INT16_MAX;
    });
  };

  Tensor stretches(packed.getElementType(), {groups, steps});
  int64_t gain = 0;
  for (int64_t group : llvm::seq(groups)) {
    for (int64_t step = 0; step < steps;) {
      int64_t start = step, runEnd = (step / runSteps + 1) * runSteps, pairs = 0;
      for (; pairs < UINT8_MAX && step + 1 < runEnd && canPair(group, step); step += 2)
        ++pairs;
      stretches.setInt(group * steps + start, pairs);
      gain += pairs - (step + 1 < runEnd ? kPairsPerStretch : 0);
      step = std::min(step + 1, runEnd);
    }
  }
  return gain > 0 ? std::optional(stretches) : std::nullopt;
}
