#include "OpFamilies.h"

using namespace mlir;
using namespace mlir::qc;

void interpreter::evaluateProduct(const Product &product, ArrayRef<Tensor> operands,
                                  Tensor &result) {
  const Tensor &lhs = operands[0], &rhs = operands[1];
  bool isDense = isa<DenseOp>(product.op);
  int64_t depth = lhs.getShape().back(), columns = result.getShape().back();
  SmallVector<int64_t> strides = rhs.getStrides();
  int64_t depthStride = strides[product.getRhsDepthAxis()];
  int64_t columnStride = strides[product.getRhsColumnAxis()];

  Tensor lhsZero, rhsZero;
  if (product.lhsZeroPoint) {
    lhsZero = operands[2].broadcast(result.getShape());
    rhsZero = operands[3].broadcast(result.getShape());
  }

  for (int64_t i = 0; i < result.size(); ++i) {
    int64_t row = i / columns;
    int64_t matrix = isDense ? 0 : row / result.getShape().drop_back().back();
    int64_t left = row * depth, right = matrix * depth * columns + i % columns * columnStride;
    if (result.isFloat()) {
      float sum = 0;
      for (int64_t k = 0; k < depth; ++k)
        sum = std::fma(lhs.getFloat(left + k), rhs.getFloat(right + k * depthStride), sum);
      result.setFloat(i, sum);
      continue;
    }
    int64_t leftZero = product.lhsZeroPoint ? lhsZero.getInt(i) : 0;
    int64_t rightZero = product.lhsZeroPoint ? rhsZero.getInt(i) : 0;
    int64_t sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += (lhs.getInt(left + k) - leftZero) * (rhs.getInt(right + k * depthStride) - rightZero);
    result.setInt(i, sum);
  }
}
