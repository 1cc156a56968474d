// `qc.block_dense`, one column at a time.

#include "OpFamilies.h"

using namespace mlir;
using namespace mlir::qc;

/// Replaces the values with the bytes that they are rounded to, and returns the scale of those.
static float roundBlock(MutableArrayRef<float> block) {
  float peak = 0;
  for (float x : block)
    peak = std::isnan(x) || std::isnan(peak) ? NAN : std::max(peak, std::fabs(x));
  float inverse = peak == 0 ? 0 : kLargestBlockByte / peak;
  for (float &x : block)
    x = std::nearbyint(std::fmin(std::fmax(x * inverse, -kLargestBlockByte), kLargestBlockByte));
  return peak / kLargestBlockByte;
}

#ifdef __x86_64__
// Without the FMA instruction, each std::fma would be a library call.
[[gnu::target_clones("fma", "default")]]
#endif
static float addProducts(float sum, const float *lhs, const float *rhs, int64_t count) {
  for (int64_t k = 0; k < count; ++k)
    sum = std::fma(lhs[k], rhs[k], sum);
  return sum;
}

void interpreter::evaluateBlockProduct(BlockDenseOp op, ArrayRef<Tensor> operands, Tensor &result) {
  if (result.size() == 0)
    return;
  const Tensor &lhs = operands[0], &codes = operands[1], &scales = operands[2],
               &zeroPoints = operands[3];
  int64_t bits = op.getBits(), blockSize = op.getBlockSize(), blocks = scales.getShape()[1];
  int64_t depth = lhs.getShape().back(), padded = blocks * blockSize;
  int64_t columns = result.getShape().back(), rows = result.size() / columns;
  bool isInteger = op.getInteger();

  std::vector<float> values(rows * padded), valueScales(rows * blocks);
  for (int64_t i = 0; i < lhs.size(); ++i)
    values[i / depth * padded + i % depth] = lhs.getFloat(i);
  for (int64_t block = 0; isInteger && block < rows * blocks; ++block)
    valueScales[block] = roundBlock({&values[block * blockSize], static_cast<size_t>(blockSize)});

  std::vector<float> weights(padded), weightScales(blocks);
  for (int64_t column = 0; column < columns; ++column) {
    int64_t panel = column / kCodePanelColumns, lane = column % kCodePanelColumns;
    for (int64_t block = 0; block < blocks; ++block) {
      int64_t at = (panel * blocks + block) * kCodePanelColumns + lane;
      auto zero = static_cast<float>(zeroPoints.getNumber(zeroPoints.getRank() ? at : 0));
      weightScales[block] = scales.getFloat(at);
      for (int64_t k = block * blockSize; k < (block + 1) * blockSize; ++k) {
        int64_t byte = k * bits / 8, tuple = panel * codes.getShape()[1] + byte / kCodeTupleBytes;
        int64_t stored = codes.getInt((tuple * kCodePanelColumns + lane) * kCodeTupleBytes +
                                      byte % kCodeTupleBytes);
        float centered = static_cast<float>(stored >> (k * bits % 8) & ((1 << bits) - 1)) - zero;
        weights[k] = isInteger ? centered : centered * weightScales[block];
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      const float *left = values.data() + row * padded;
      float sum = isInteger ? 0 : addProducts(0, left, weights.data(), padded);
      for (int64_t block = 0; isInteger && block < blocks; ++block) {
        // All these numbers are whole and below 2^24, so floats hold them exactly.
        int64_t first = block * blockSize;
        sum = std::fma(addProducts(0, left + first, &weights[first], blockSize),
                       valueScales[row * blocks + block] * weightScales[block], sum);
      }
      result.setFloat(row * columns + column, sum);
    }
  }
}
