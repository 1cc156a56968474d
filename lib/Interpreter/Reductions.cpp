#include "OpFamilies.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::interpreter;

/// Element `i` joins lane `i % kLanes`; then the upper half of the lanes joins the lower, until one
/// is left.
static float sumInLanes(int64_t count, function_ref<float(int64_t)> element) {
  std::array<float, kLanes> lanes = {};
  for (int64_t i = 0; i < count; ++i)
    lanes[i % kLanes] += element(i);
  for (int half = kLanes / 2; half > 0; half /= 2)
    for (int lane = 0; lane < half; ++lane)
      lanes[lane] += lanes[lane + half];
  return lanes[0];
}

static void sum(const Tensor &input, int64_t axis, Tensor &result) {
  AxisSplit split(input.getShape(), axis);
  for (int64_t i = 0; i < result.size(); ++i) {
    auto index = [&](int64_t k) { return split.index(i / split.inner, k, i % split.inner); };
    if (!input.isFloat()) {
      uint64_t total = 0;
      for (int64_t k = 0; k < split.size; ++k)
        total += input.getInt(index(k));
      result.setInt(i, static_cast<int64_t>(total));
    } else if (axis == input.getRank() - 1) {
      result.setFloat(i,
                      sumInLanes(split.size, [&](int64_t k) { return input.getFloat(index(k)); }));
    } else {
      for (int64_t k = 0; k < split.size; ++k)
        result.setFloat(i, result.getFloat(i) + input.getFloat(index(k)));
    }
  }
}

static void valueRange(const Tensor &input, Tensor &result) {
  for (int64_t i = 0; i < input.size(); ++i) {
    float x = input.getFloat(i);
    if (x < result.getFloat(0))
      result.setFloat(0, x);
    if (x > result.getFloat(1))
      result.setFloat(1, x);
  }
}

static void softmax(MutableArrayRef<float> row) {
  float peak = -INFINITY;
  for (float x : row)
    peak = std::fmax(peak, x);
  for (float &x : row)
    x = getFunctions().exp(x - peak);
  float inverse =
      1 / sumInLanes(static_cast<int64_t>(row.size()), [&](int64_t i) { return row[i]; });
  for (float &x : row)
    x *= inverse;
}

static void layerNorm(MutableArrayRef<float> row, float epsilon) {
  auto count = static_cast<int64_t>(row.size());
  auto size = static_cast<float>(count);
  float mean = sumInLanes(count, [&](int64_t i) { return row[i]; }) / size;
  for (float &x : row)
    x -= mean;
  float variance = sumInLanes(count, [&](int64_t i) { return row[i] * row[i]; }) / size;
  float inverse = 1 / std::sqrt(variance + epsilon);
  for (float &x : row)
    x *= inverse;
}

static void mapRows(const Tensor &input, Tensor &result,
                    function_ref<void(MutableArrayRef<float>)> transform) {
  int64_t length = input.getShape().back();
  for (int64_t start = 0; start < input.size(); start += length) {
    auto row = llvm::map_to_vector(llvm::seq(length),
                                   [&](int64_t i) { return input.getFloat(start + i); });
    transform(row);
    for (int64_t i = 0; i < length; ++i)
      result.setFloat(start + i, row[i]);
  }
}

void interpreter::evaluateReduction(Operation *op, const Tensor &input, Tensor &result) {
  TypeSwitch<Operation *>(op)
      .Case([&](SumOp total) { sum(input, total.getAxis(), result); })
      .Case([&](ValueRangeOp) { valueRange(input, result); })
      .Case([&](SoftmaxOp) { mapRows(input, result, softmax); })
      .Case([&](LayerNormOp norm) {
        float epsilon = norm.getEpsilon().convertToFloat();
        mapRows(input, result, [&](MutableArrayRef<float> row) { layerNorm(row, epsilon); });
      })
      .DefaultUnreachable("unknown reduction");
}
