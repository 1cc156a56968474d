#include "OpFamilies.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::interpreter;

/// Sums in the order of compiled code. Element `i` is added to lane `i % kLanes`.
static float sumInLanes(int64_t count, function_ref<float(int64_t)> element) {
  std::array<float, kLanes> lanes = {};
  for (int64_t i = 0; i < count; ++i)
    lanes[i % kLanes] += element(i);
  return addLanes(lanes);
}

/// The elements at one position of an axis.
static Tensor takeSlab(const Tensor &input, const AxisSplit &split, int64_t position) {
  return input.copyStrided({split.outer, split.inner}, {split.size * split.inner, 1},
                           position * split.inner);
}

/// Integers may be added in any order, so this reads them in memory order. Speed matters here,
/// since the compiler sums all of a model's weights to correct for zero points.
static Tensor sumIntegers(const Tensor &input, const AxisSplit &split) {
  std::vector<uint64_t> sums(split.outer * split.inner);
  for (int64_t before = 0, next = 0; next < input.size(); ++before)
    for (int64_t k = 0; k < split.size; ++k)
      for (int64_t after = 0; after < split.inner; ++after)
        sums[before * split.inner + after] += input.getInt(next++);
  Tensor result(input.getElementType(), {split.outer, split.inner});
  for (int64_t index : llvm::seq(result.size()))
    result.setInt(index, static_cast<int64_t>(sums[index]));
  return result;
}

static Tensor reduce(Combiner combiner, const Tensor &input, int64_t axis) {
  AxisSplit split(input.getShape(), axis);
  if (combiner == Combiner::Add && !input.isFloat())
    return sumIntegers(input, split);
  Tensor neutral = Tensor::fromAttr(getNeutralValue(combiner, input.getElementType()));
  int64_t count = axis == input.getRank() - 1 ? kLanes : 1;
  std::vector<Tensor> lanes(count, neutral.broadcast({split.outer, split.inner}));
  for (int64_t k = 0; k < split.size; ++k)
    lanes[k % count] = combine(combiner, lanes[k % count], takeSlab(input, split, k));
  for (int64_t half = count / 2; half > 0; half /= 2)
    for (int64_t lane = 0; lane < half; ++lane)
      lanes[lane] = combine(combiner, lanes[lane], lanes[lane + half]);
  return lanes[0];
}

/// A sum fits 128 bits. A product is clamped on the way, which changes nothing: once it is beyond
/// 64 bits, it can only return by becoming zero.
static Tensor reduceSaturating(Combiner combiner, const Tensor &input, int64_t axis) {
  using Wide = __int128;
  AxisSplit split(input.getShape(), axis);
  Tensor result(input.getElementType(), {split.outer, split.inner});
  unsigned width = input.getElementType().getIntOrFloatBitWidth();
  for (int64_t index : llvm::seq(result.size())) {
    Wide total = combiner == Combiner::Add ? 0 : 1;
    for (int64_t k = 0; k < split.size; ++k) {
      int64_t next = input.getInt(split.index(index / split.inner, k, index % split.inner));
      total = combiner == Combiner::Add
                  ? total + next
                  : std::clamp(total * next, -Wide{UINT64_MAX}, Wide{UINT64_MAX});
    }
    result.setInt(index, static_cast<int64_t>(
                             std::clamp<Wide>(total, llvm::minIntN(width), llvm::maxIntN(width))));
  }
  return result;
}

static void runningSum(const Tensor &input, int64_t axis, Tensor &result) {
  AxisSplit split(input.getShape(), axis);
  Tensor total(input.getElementType(), {split.outer, split.inner});
  for (int64_t k = 0; k < split.size; ++k) {
    total = combine(Combiner::Add, total, takeSlab(input, split, k));
    for (int64_t before = 0; before < split.outer; ++before)
      result.copyRun(split.index(before, k, 0), total, before * split.inner, split.inner);
  }
}

static void topK(const Tensor &input, Tensor &result) {
  int64_t length = input.getShape().back(), count = result.getShape().back();
  auto key = [&](int64_t i) {
    return std::isnan(input.getNumber(i)) ? HUGE_VAL : input.getNumber(i);
  };
  auto isLarger = [&](int64_t a, int64_t b) {
    if (input.isFloat())
      return key(a) > key(b);
    if (isUnsigned(input.getElementType()))
      return static_cast<uint64_t>(input.getInt(a)) > static_cast<uint64_t>(input.getInt(b));
    return input.getInt(a) > input.getInt(b);
  };
  for (int64_t row = 0; row * count < result.size(); ++row) {
    auto order = llvm::to_vector(llvm::seq(row * length, (row + 1) * length));
    llvm::sort(order,
               [&](int64_t a, int64_t b) { return a < b ? !isLarger(b, a) : isLarger(a, b); });
    for (int64_t place = 0; place < count; ++place)
      result.setInt(row * count + place, order[place] - row * length);
  }
}

static void find(const Tensor &input, Tensor &result) {
  int64_t next = 0;
  for (int64_t i = 0; i < input.size() && next < result.size(); ++i)
    if (input.getInt(i))
      result.setInt(next++, i);
  while (next < result.size())
    result.setInt(next++, -1);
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

bool interpreter::evaluateReduction(Operation *op, const Tensor &input, Tensor &result) {
  if (op->hasTrait<Reduction>()) {
    auto evaluate = isSaturating(op) ? reduceSaturating : reduce;
    result = evaluate(getCombiner(op), input, getAxis(op)).reshape(result.getShape());
    return true;
  }
  bool isKnown = true;
  TypeSwitch<Operation *>(op)
      .Case([&](RunningSumOp total) { runningSum(input, total.getAxis(), result); })
      .Case([&](TopKOp) { topK(input, result); })
      .Case([&](FindOp) { find(input, result); })
      .Case([&](ValueRangeOp) { valueRange(input, result); })
      .Case([&](SoftmaxOp) { mapRows(input, result, softmax); })
      .Case([&](LayerNormOp norm) {
        float epsilon = norm.getEpsilon().convertToFloat();
        mapRows(input, result, [&](MutableArrayRef<float> row) { layerNorm(row, epsilon); });
      })
      .Default([&](Operation *) { isKnown = false; });
  return isKnown;
}
