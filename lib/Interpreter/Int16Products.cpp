// Products that round their float operands to 16 bits. Compiling rounds all of a model's weights
// here, so the loops are written for the C++ compiler to vectorize.

#include "OpFamilies.h"
#include "quantc/Interpreter/Int16.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::interpreter;

#ifdef __x86_64__
// Without the FMA instruction, each std::fma would be a library call.
#define QUANTC_WITH_FMA [[gnu::target_clones("fma", "default")]]
#else
#define QUANTC_WITH_FMA
#endif

/// `row` is padded with zeros to a multiple of kLanes.
QUANTC_WITH_FMA static RowNorms<float> measureRow(ArrayRef<float> row, float prescale) {
  std::array<float, kLanes> magnitudes = {}, squares = {};
  // Floats without a sign compare as their bits do, and a NaN then counts as the largest.
  std::array<int32_t, kLanes> peaks = {};
  for (size_t first = 0; first < row.size(); first += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      float x = std::fabs(row.data()[first + lane] * prescale);
      magnitudes[lane] += x;
      squares[lane] = std::fma(x, x, squares[lane]);
      peaks[lane] = std::max(peaks[lane], llvm::bit_cast<int32_t>(x));
    }
  }
  return {addLanes(magnitudes), std::sqrt(addLanes(squares)),
          llvm::bit_cast<float>(*llvm::max_element(peaks))};
}

QUANTC_WITH_FMA static void roundRow(const float *row, float factor, int16_t *codes,
                                     int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    codes[i] =
        static_cast<int16_t>(llvm::bit_cast<int32_t>(std::fma(row[i], factor, kRoundingShift)));
}

static void roundRowWithCarry(const float *row, float factor, int16_t *codes, int64_t count) {
  std::array<float, kErrorDistance> errors = {};
  for (int64_t i = 0; i < count; ++i) {
    float wanted = std::fma(row[i], factor, errors[i % kErrorDistance]);
    float shifted = wanted + kRoundingShift;
    codes[i] = static_cast<int16_t>(llvm::bit_cast<int32_t>(shifted));
    errors[i % kErrorDistance] = wanted - (shifted - kRoundingShift);
  }
}

RoundedRows qc::roundRows(const Tensor &input, const RowLimits &limits) {
  Type f32 = input.getElementType();
  SmallVector<int64_t> scaleShape(input.getShape());
  int64_t length = std::exchange(scaleShape.back(), 1);
  RoundedRows result = {Tensor(IntegerType::get(f32.getContext(), 16), input.getShape()),
                        Tensor(f32, scaleShape)};
  auto *codes = reinterpret_cast<int16_t *>(result.codes.getMutableBytes().data());
  std::vector<float> row(llvm::alignTo(length, kLanes));
  for (int64_t index = 0; index * length < input.size(); ++index) {
    std::memcpy(row.data(), input.getBytes().data() + index * length * sizeof(float),
                length * sizeof(float));
    auto [scale, factor] =
        chooseRowScale(ScalarArithmetic<float>(), limits, [&](std::optional<float> prescale) {
          return measureRow(row, prescale.value_or(1));
        });
    result.scales.setFloat(index, scale);
    if (limits.carriesErrors())
      roundRowWithCarry(row.data(), factor, codes + index * length, length);
    else
      roundRow(row.data(), factor, codes + index * length, length);
  }
  return result;
}

static Tensor transpose(const Tensor &matrix) {
  int64_t rows = matrix.getShape()[0], columns = matrix.getShape()[1];
  return matrix.copyStrided({columns, rows}, {1, columns});
}

Tensor interpreter::multiplyInInt16(Int16Scales scales, const Tensor &rows, const Tensor &columns) {
  int64_t depth = rows.getShape()[1], height = rows.getShape()[0], width = columns.getShape()[0];
  bool isPerTerm = scales == Int16Scales::PerTerm;
  RoundedRows rhs = roundRows(isPerTerm ? transpose(columns) : columns, getRhsLimits(scales));
  if (isPerTerm)
    rhs.codes = transpose(rhs.codes);
  RoundedRows lhs = roundRows(
      isPerTerm ? combine(Combiner::Mul, rows, rhs.scales.reshape(depth).broadcast(rows.getShape()))
                : rows,
      getLhsLimits(scales));

  const auto *left = reinterpret_cast<const int16_t *>(lhs.codes.getBytes().data());
  const auto *right = reinterpret_cast<const int16_t *>(rhs.codes.getBytes().data());
  Tensor result(rows.getElementType(), {height, width});
  for (int64_t index : llvm::seq(result.size())) {
    int64_t row = index / width, column = index % width;
    // Only the codes of a row whose scale is NaN can make this wrap.
    uint32_t sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += int32_t{left[row * depth + k]} * right[column * depth + k];
    float scale = lhs.scales.getFloat(row) * (isPerTerm ? 1 : rhs.scales.getFloat(column));
    result.setFloat(index, static_cast<float>(static_cast<int32_t>(sum)) * scale);
  }
  return result;
}

/// The windows of one group, as `[batch, positions..., taps..., channels]`.
static Tensor getWindows(ConvOp op, const Tensor &input, ArrayRef<int64_t> resultShape,
                         int64_t group) {
  SmallVector<int64_t> shape(resultShape.drop_back()), strides = input.getStrides(), tapStrides;
  llvm::append_range(shape, op.getRhs().getType().getShape().drop_front());
  for (auto [stride, window] : llvm::zip(llvm::drop_begin(strides), op.getWindows())) {
    tapStrides.push_back(stride * window.dilation);
    stride *= window.step;
  }
  strides.insert(strides.end() - 1, tapStrides.begin(), tapStrides.end());
  return input.copyStrided(shape, strides, group * shape.back());
}

void interpreter::evaluateInt16Product(ProductOpInterface product, ArrayRef<Tensor> operands,
                                       Tensor &result) {
  const Tensor &lhs = operands[0], &rhs = operands[1];
  int64_t columns = result.getShape().back(), rows = result.size() / columns;
  if (isa<BatchMatmulOp>(product)) {
    int64_t height = lhs.getShape().end()[-2], depth = lhs.getShape().back();
    for (int64_t matrix : llvm::seq(rows / height)) {
      Tensor part = multiplyInInt16(
          *product.getInt16(),
          lhs.copyStrided({height, depth}, {depth, 1}, matrix * height * depth),
          rhs.copyStrided({columns, depth}, {1, columns}, matrix * depth * columns));
      result.copyRun(matrix * part.size(), part, 0, part.size());
    }
    return;
  }
  auto conv = dyn_cast<ConvOp>(product.getOperation());
  int64_t groups = conv ? conv.getGroups() : 1, width = columns / groups,
          depth = rhs.size() / columns;
  for (int64_t group : llvm::seq(groups)) {
    Tensor left = conv ? getWindows(conv, lhs, result.getShape(), group) : lhs;
    Tensor part =
        multiplyInInt16(*product.getInt16(), left.reshape({rows, depth}),
                        rhs.copyStrided({width, depth}, {depth, 1}, group * width * depth));
    for (int64_t row : llvm::seq(rows))
      result.copyRun(row * columns + group * width, part, row * width, width);
  }
}
