#include "quantc/Interpreter/Winograd.h"

#include "OpFamilies.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::winograd;

namespace {

struct FloatTerms : interpreter::ScalarArithmetic<float> {
  static float whole(float weight) { return weight; }
  static float half(float weight) { return weight * 0.5F; }
};

/// Where a patch lies in a tensor `[batch, lines, pixels, channels]`.
struct Patch {
  /// The first channel of a pixel, counted from the patch's corner. A patch that has only one
  /// result along an axis lacks its last input there, so the one before stands in for it.
  int64_t findPixel(ArrayRef<int64_t> shape, int64_t down, int64_t across) const {
    int64_t row = picture * shape[1] + std::min(line + down, shape[1] - 1);
    return (row * shape[2] + std::min(pixel + across, shape[2] - 1)) * shape[3];
  }

  int64_t picture, line, pixel;
};

} // namespace

Tensor winograd::transformWeights(const Tensor &weights) {
  int64_t columns = weights.getShape().front(), channels = weights.getShape().back();
  Tensor factors(weights.getElementType(), {kTerms, columns, channels});
  // The rows pass through buffers of a fixed length, over which the C++ compiler can vectorize.
  constexpr int64_t kRun = 64;
  std::array<std::array<float, kRun>, kWindow * kWindow> taps = {};
  std::array<std::array<float, kRun>, kTerms> terms;
  const char *from = weights.getBytes().data();
  char *to = factors.getMutableBytes().data();
  for (int64_t column : llvm::seq(columns)) {
    for (int64_t first = 0; first < channels; first += kRun) {
      size_t bytes = std::min(kRun, channels - first) * sizeof(float);
      for (int64_t tap : llvm::seq(kWindow * kWindow))
        std::memcpy(taps[tap].data(),
                    from + ((column * kWindow * kWindow + tap) * channels + first) * sizeof(float),
                    bytes);
      for (int64_t at = 0; at < kRun; ++at)
        transformWeights(
            FloatTerms(), [&](int64_t tap) { return taps[tap][at]; },
            [&](int64_t term, float factor) { terms[term][at] = factor; });
      for (int64_t term : llvm::seq(kTerms))
        std::memcpy(to + ((term * columns + column) * channels + first) * sizeof(float),
                    terms[term].data(), bytes);
    }
  }
  return factors;
}

void interpreter::evaluateWinograd(ConvOp op, ArrayRef<Tensor> operands, Tensor &result) {
  const Tensor &input = operands[0];
  ArrayRef<int64_t> shape = result.getShape();
  int64_t channels = input.getShape().back(), columns = shape.back();
  std::vector<Patch> patches;
  for (int64_t picture : llvm::seq(shape[0]))
    for (int64_t line = 0; line < shape[1]; line += kPatch)
      for (int64_t pixel = 0; pixel < shape[2]; pixel += kPatch)
        patches.push_back({picture, line, pixel});
  int64_t count = llvm::size(patches);

  std::array<Tensor, kTerms> terms;
  for (Tensor &rows : terms)
    rows = Tensor(input.getElementType(), {count, channels});
  for (int64_t row : llvm::seq(count))
    for (int64_t channel : llvm::seq(channels))
      transformInputs(
          FloatTerms(),
          [&](int64_t at) {
            return input.getFloat(patches[row].findPixel(input.getShape(), at / kSide, at % kSide) +
                                  channel);
          },
          [&](int64_t term, float factor) {
            terms[term].setFloat(row * channels + channel, factor);
          });

  Tensor weights = transformWeights(operands[1]);
  for (int64_t term : llvm::seq(kTerms)) {
    Tensor matrix =
        weights.copyStrided({columns, channels}, {channels, 1}, term * columns * channels);
    terms[term] = op.getInt16() ? multiplyInInt16(*op.getInt16(), terms[term], matrix)
                                : multiplyFloats(terms[term], matrix);
  }

  for (int64_t row : llvm::seq(count))
    for (int64_t column : llvm::seq(columns))
      transformSums(
          FloatTerms(), [&](int64_t term) { return terms[term].getFloat(row * columns + column); },
          [&](int64_t at, float value) {
            const Patch &patch = patches[row];
            int64_t down = at / kPatch, across = at % kPatch;
            if (patch.line + down < shape[1] && patch.pixel + across < shape[2])
              result.setFloat(patch.findPixel(shape, down, across) + column, value);
          });
}
