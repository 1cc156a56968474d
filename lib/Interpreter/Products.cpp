// Each row of results is a row of the left operand times a matrix. The loops run along the columns,
// so that the C++ compiler can vectorize them: whole layers are folded at compile time.

#include "OpFamilies.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/Interpreter/HalfWeights.h"

using namespace mlir;
using namespace mlir::qc;

#ifdef __x86_64__
// Without the FMA instruction, each std::fma would be a library call.
[[gnu::target_clones("fma", "default")]]
#endif
static void addMultiple(float *sums, float factor, const float *row, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    sums[i] = std::fma(factor, row[i], sums[i]);
}

#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
static void addMultiple(uint32_t *sums, int16_t factor, const int16_t *row, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    sums[i] += int32_t{factor} * row[i];
}

static void addMultiple(int64_t *sums, int16_t factor, const int16_t *row, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    sums[i] += int32_t{factor} * row[i];
}

Tensor interpreter::multiplyFloats(const Tensor &rows, const Tensor &columns) {
  int64_t height = rows.getShape()[0], depth = rows.getShape()[1], width = columns.getShape()[0];
  Tensor matrix = columns.copyStrided({depth, width}, {1, depth});
  Tensor result(rows.getElementType(), {height, width});
  auto *sums = reinterpret_cast<float *>(result.getMutableBytes().data());
  const auto *factors = reinterpret_cast<const float *>(matrix.getBytes().data());
  for (int64_t row : llvm::seq(height))
    for (int64_t k : llvm::seq(depth))
      addMultiple(sums + row * width, rows.getFloat(row * depth + k), factors + k * width, width);
  return result;
}

/// The real values of the elements, in units of the scale. The zero point may be null.
template <typename Element>
static std::vector<Element> center(const Tensor &operand, const Tensor *zeroPoint) {
  std::vector<Element> values(operand.size());
  Tensor zeros = zeroPoint ? zeroPoint->broadcast(operand.getShape()) : Tensor();
  for (int64_t i = 0; i < operand.size(); ++i)
    values[i] = static_cast<Element>(operand.getNumber(i) - (zeroPoint ? zeros.getNumber(i) : 0));
  return values;
}

/// The offset of each element of a convolution's window from the first, in the order of the sum.
static SmallVector<int64_t> getTapOffsets(ConvOp conv, ArrayRef<int64_t> lhsStrides) {
  ArrayRef<int64_t> taps = conv.getRhs().getType().getShape().drop_front();
  SmallVector<int64_t> strides(lhsStrides.drop_front()), tapStrides = computeSuffixProduct(taps);
  for (auto [stride, dilation] : llvm::zip(strides, conv.getDilations()))
    stride *= dilation;
  return llvm::map_to_vector(llvm::seq(computeProduct(taps)), [&](int64_t tap) {
    return linearize(delinearize(tap, tapStrides), strides);
  });
}

template <typename Element, typename Sum>
static void multiply(ProductOpInterface product, ArrayRef<Tensor> operands, Tensor &result) {
  ArrayRef<int64_t> shape = result.getShape();
  auto conv = dyn_cast<ConvOp>(product.getOperation());
  bool isBatched = isa<BatchMatmulOp>(product.getOperation()), hasZeroPoints = operands.size() > 2;
  int64_t columns = shape.back(), groups = conv ? conv.getGroups() : 1, width = columns / groups;
  int64_t depth = isBatched ? operands[0].getShape().back() : operands[1].size() / columns;
  Tensor matrices = isBatched ? operands[1] : operands[1].copyStrided({depth, columns}, {1, depth});
  auto lhs = center<Element>(operands[0], hasZeroPoints ? &operands[2] : nullptr);
  auto rhs = center<Element>(matrices, hasZeroPoints ? &operands[3] : nullptr);

  SmallVector<int64_t> rowStrides = operands[0].getStrides();
  SmallVector<int64_t> taps =
      conv ? getTapOffsets(conv, rowStrides) : llvm::to_vector(llvm::seq(depth));
  if (conv)
    for (auto [stride, step] : llvm::zip(llvm::drop_begin(rowStrides), conv.getSteps()))
      stride *= step;

  SmallVector<int64_t> resultStrides = result.getStrides();
  for (int64_t first = 0; first < result.size(); first += columns) {
    int64_t row = linearize(delinearize(first, resultStrides), rowStrides);
    int64_t matrix = isBatched ? first / columns / shape.drop_back().back() * depth * columns : 0;
    std::vector<Sum> sums(columns);
    for (int64_t group = 0; group < groups; ++group, row += operands[1].getShape().back())
      for (int64_t k = 0; k < depth; ++k)
        addMultiple(&sums[group * width], lhs[row + taps[k]],
                    &rhs[matrix + k * columns + group * width], width);
    for (int64_t column = 0; column < columns; ++column) {
      if constexpr (std::is_same_v<Sum, float>)
        result.setFloat(first + column, sums[column]);
      else
        result.setInt(first + column, sums[column]);
    }
  }
}

void interpreter::evaluateIndexedProduct(ArrayRef<Tensor> operands, Tensor &result) {
  const Tensor &lhs = operands[0], &stack = operands[1], &indices = operands[2];
  int64_t matrices = stack.getShape()[0], columns = stack.getShape()[1],
          depth = stack.getShape()[2];
  std::map<int64_t, SmallVector<int64_t>> rowsByMatrix;
  for (int64_t row : llvm::seq(indices.size()))
    rowsByMatrix[std::clamp<int64_t>(indices.getInt(row), 0, matrices - 1)].push_back(row);
  for (const auto &[number, rows] : rowsByMatrix) {
    Tensor matrix = readRows(stack, number, 1).reshape({columns, depth});
    Tensor chosen(lhs.getElementType(), {llvm::size(rows), depth});
    for (int64_t i : llvm::seq(llvm::size(rows)))
      chosen.copyRun(i * depth, lhs, rows[i] * depth, depth);
    Tensor sums = multiplyFloats(chosen, matrix);
    for (int64_t i : llvm::seq(llvm::size(rows)))
      result.copyRun(rows[i] * columns, sums, i * columns, columns);
  }
}

void interpreter::evaluateProduct(ProductOpInterface product, ArrayRef<Tensor> operands,
                                  Tensor &result) {
  if (result.size() == 0 || operands[0].size() == 0)
    return;
  if (auto conv = dyn_cast<ConvOp>(product.getOperation()); conv && conv.getWinograd())
    evaluateWinograd(conv, operands, result);
  else if (product.getInt16())
    evaluateInt16Product(product, operands, result);
  else if (result.isFloat())
    multiply<float, float>(product, operands, result);
  else if (result.getElementType().isInteger(32)) // Such a sum wraps.
    multiply<int16_t, uint32_t>(product, operands, result);
  else
    multiply<int16_t, int64_t>(product, operands, result);
}
