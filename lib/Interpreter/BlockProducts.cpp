// `qc.block_dense`, one column at a time.

#include "OpFamilies.h"
#include "quantc/Interpreter/BlockWeights.h"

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

/// The element of `[panels, count, 16]` that is number `position` of a column.
static int64_t locate(const Tensor &panels, int64_t column, int64_t position) {
  return (column / kCodePanelColumns * panels.getShape()[1] + position) * kCodePanelColumns +
         column % kCodePanelColumns;
}

static Tensor widenParameters(const Tensor &stored) {
  Type element = stored.getElementType();
  if (isHalf(element))
    return widenFloats(stored, cast<FloatType>(element).getFloatSemantics());
  if (element.isF32())
    return stored;
  Tensor powers(Float32Type::get(element.getContext()), stored.getShape());
  for (int64_t i : llvm::seq(stored.size()))
    powers.setFloat(i, decodePowerOfTwo(stored.getInt(i)));
  return powers;
}

BlockReader::BlockReader(BlockDenseOp op, ArrayRef<Tensor> operands)
    : format(BlockFormat::of(op)), codes(operands[1]), zeroPoints(operands[3]),
      table(op.getTable().value_or(ArrayRef<float>())) {
  const Tensor *more = operands.end() - op.getMore().size();
  auto takeLevels = [&](const Tensor &upper) -> Levels {
    return {widenParameters(upper), format.superBlockSize ? *more++ : Tensor()};
  };
  scales = takeLevels(operands[2]);
  if (op.getWithOffsets())
    offsets = takeLevels(*more++);
}

float BlockReader::read(const Levels &levels, int64_t column, int64_t block) const {
  float upper =
      levels.floats.getFloat(locate(levels.floats, column, block / format.getBlocksPerScale()));
  if (!format.superBlockSize)
    return upper;
  return upper * static_cast<float>(levels.factors.getInt(locate(levels.factors, column, block)));
}

float BlockReader::getValue(int64_t column, int64_t k) const {
  auto readField = [&](BlockFormat::Place place, int64_t width) {
    int64_t tuple = locate(codes, column, place.byte / kCodeTupleBytes);
    return codes.getInt(tuple * kCodeTupleBytes + place.byte % kCodeTupleBytes) >> place.shift &
           ((1 << width) - 1);
  };
  int64_t code = readField(format.locateLowBits(k), format.getLowBits());
  if (format.getHighBits())
    code |= readField(format.locateHighBits(k), format.getHighBits()) << format.getLowBits();
  if (!table.empty())
    return table[code];
  int64_t at = zeroPoints.getRank() ? locate(zeroPoints, column, k / format.blockSize) : 0;
  return static_cast<float>(code) - static_cast<float>(zeroPoints.getNumber(at));
}

float BlockReader::getWeight(int64_t column, int64_t k) const {
  int64_t block = k / format.blockSize;
  float value = getValue(column, k), scale = getScale(column, block);
  return offsets.floats.size() ? std::fma(value, scale, getOffset(column, block)) : value * scale;
}

void interpreter::evaluateBlockProduct(BlockDenseOp op, ArrayRef<Tensor> operands, Tensor &result) {
  if (result.size() == 0)
    return;
  const Tensor &lhs = operands[0];
  int64_t depth = lhs.getShape().back(), blockSize = op.getBlockSize();
  int64_t blocks = llvm::divideCeilSigned(depth, blockSize), padded = blocks * blockSize;
  int64_t columns = result.getShape().back(), rows = result.size() / columns;
  bool isInteger = op.getInteger(), hasOffsets = op.getWithOffsets();

  std::vector<float> values(rows * padded), valueScales(rows * blocks), valueSums(rows * blocks);
  for (int64_t i = 0; i < lhs.size(); ++i)
    values[i / depth * padded + i % depth] = lhs.getFloat(i);
  for (int64_t block = 0; isInteger && block < rows * blocks; ++block) {
    MutableArrayRef<float> bytes(&values[block * blockSize], blockSize);
    valueScales[block] = roundBlock(bytes);
    valueSums[block] = valueScales[block] * llvm::accumulate(bytes, 0.0F);
  }
  std::map<int64_t, std::vector<int64_t>> rowsOfMatrices;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t index = op.getIndexed() ? operands.back().getInt(row) : 0;
    rowsOfMatrices[std::clamp<int64_t>(index, 0, op.getMatrices() - 1)].push_back(row);
  }

  BlockReader reader(op, operands);
  std::vector<float> weights(padded), scales(blocks), offsets(blocks);
  auto readColumn = [&](int64_t column) {
    for (int64_t k = 0; k < padded; ++k)
      weights[k] = isInteger ? reader.getValue(column, k) : reader.getWeight(column, k);
    for (int64_t block = 0; block < blocks; ++block) {
      scales[block] = reader.getScale(column, block);
      offsets[block] = hasOffsets ? reader.getOffset(column, block) : 0;
    }
  };
  auto multiply = [&](int64_t row) {
    const float *left = values.data() + row * padded;
    if (!isInteger)
      return addProducts(0, left, weights.data(), padded);
    float sum = 0;
    for (int64_t block = 0; block < blocks; ++block) {
      // All these numbers are whole and below 2^24, so floats hold them exactly.
      int64_t first = block * blockSize;
      sum = std::fma(addProducts(0, left + first, &weights[first], blockSize),
                     valueScales[row * blocks + block] * scales[block], sum);
      if (hasOffsets)
        sum = std::fma(valueSums[row * blocks + block], offsets[block], sum);
    }
    return sum;
  };
  int64_t matrixColumns = llvm::divideCeilSigned(columns, kCodePanelColumns) * kCodePanelColumns;
  for (const auto &[matrix, itsRows] : rowsOfMatrices) {
    for (int64_t column = 0; column < columns; ++column) {
      readColumn(matrix * matrixColumns + column);
      for (int64_t row : itsRows)
        result.setFloat(row * columns + column, multiply(row));
    }
  }
}
