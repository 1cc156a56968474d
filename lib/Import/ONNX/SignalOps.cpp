// Fourier transforms, window functions and mel filters.

#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

using llvm::numbers::pi;

/// A transform up to this length is one product with a matrix, and a longer one is split.
static constexpr int64_t kMaxRadix = 32;
/// A prime length cannot be split, and its matrix grows with the square.
static constexpr int64_t kMaxPrime = 2048;
static constexpr int64_t kMaxTableElements = int64_t{1} << 24;

/// A constant of `element(0)`, `element(1)` and so on, in row-major order.
static Value tabulate(Node &node, Type type, ArrayRef<int64_t> shape,
                      function_ref<double(int64_t)> element) {
  int64_t count = 1;
  for (int64_t size : shape)
    count = size < 0 || size > kMaxTableElements || count > kMaxTableElements ? INT64_MAX
                                                                              : count * size;
  if (!node.check(count <= kMaxTableElements,
                  "a table's size is negative, or above the limit of " + Twine(kMaxTableElements)))
    return node.scalar(type, 0);
  Tensor table(type.isF64() ? type : node.getF32Type(), shape);
  for (int64_t i : llvm::seq(count))
    table.setReal(i, element(i));
  return node.cast(node.create<ConstantOp>(table.toAttr()), type);
}

namespace {

/// The imaginary part of a real signal is null.
struct Complex {
  Complex map(function_ref<Value(Value)> function) const {
    return {function(real), imaginary ? function(imaginary) : Value()};
  }

  Value real, imaginary = {};
};

} // namespace

/// `exp(sign * 2 pi i * row * column / length)`.
static Complex tabulateRoots(Node &node, int64_t rows, int64_t columns, int64_t length, int sign) {
  auto angle = [&](int64_t i) {
    int64_t turns = (i / columns) * (i % columns) % length;
    return sign * 2 * pi * static_cast<double>(turns) / static_cast<double>(length);
  };
  Type type = node[0].getElement();
  return {tabulate(node, type, {rows, columns}, [&](int64_t i) { return std::cos(angle(i)); }),
          tabulate(node, type, {rows, columns}, [&](int64_t i) { return std::sin(angle(i)); })};
}

static Complex multiply(Complex x, Complex by, function_ref<Expr(Value, Value)> times) {
  Expr real = times(x.real, by.real), imaginary = times(x.real, by.imaginary);
  if (!x.imaginary)
    return {real, imaginary};
  return {real - times(x.imaginary, by.imaginary), imaginary + times(x.imaginary, by.real)};
}

/// The largest factor up to kMaxRadix, or else the smallest that is prime.
static int64_t chooseRadix(int64_t length) {
  for (int64_t factor = kMaxRadix; factor > 1; --factor)
    if (length % factor == 0)
      return factor;
  for (int64_t factor = kMaxRadix + 1; factor <= kMaxPrime; ++factor)
    if (length % factor == 0)
      return factor;
  return length;
}

/// Cooley and Tukey's transform of each row of a matrix, without any scaling.
static Complex transformRows(Node &node, Complex x, int64_t length, int sign) {
  int64_t radix = chooseRadix(length), rest = length / radix;
  if (!node.check(radix <= kMaxPrime,
                  "the length has a prime factor above the limit of " + Twine(kMaxPrime)))
    return {x.real, x.real};
  Dim rows = getDims(x.real)[0];
  auto transposeEach = [&](Complex all, int64_t height, int64_t width, const Dims &dims) {
    return all.map([&](Value part) {
      return node.reshape(swapAxes(node, node.reshape(part, {rows, height, width}), 1, 2), dims);
    });
  };
  x = transposeEach(x, radix, rest, {rows, rest, radix});
  x = multiply(x, tabulateRoots(node, radix, radix, radix, sign),
               [&](Value a, Value b) { return Expr(node, linear(node, a, b, {})); });
  if (rest > 1) {
    x = multiply(x, tabulateRoots(node, rest, radix, length, sign),
                 [&](Value a, Value b) { return Expr(node, a) * Expr(node, b); });
    x = transformRows(node, transposeEach(x, rest, radix, {rows * radix, rest}), rest, sign);
  }
  return transposeEach(x, radix, rest, {rows, length});
}

/// Transforms `[..., positions, 1 or 2]`, cut or padded to the length.
static LogicalResult transform(Node &node, Value &x, int64_t length, bool isInverse,
                               bool isOneSided) {
  Dims dims = getDims(x);
  Dim parts = dims.pop_back_val(), given = dims.pop_back_val(), rows = product(dims);
  if (!node.check(parts == 1 || parts == 2, "expected a last axis of size 1 or 2") ||
      !node.check(length > 0 && length <= kMaxTableElements,
                  "expected a length from 1 to " + Twine(kMaxTableElements)))
    return failure();
  int64_t half = length / 2 + 1;
  bool givesReal = isInverse && isOneSided;
  auto takePart = [&](int64_t index) -> Value {
    Value part =
        node.reshape(node.create<SliceOp>(x, getRank(x) - 1, Dim(index), Dim(1)), {rows, given});
    part = pad(node, part, {0, 0}, {0, length - given});
    if (!givesReal)
      return part;
    // Each frequency of the first half stands for its mirror image as well.
    auto count = [&](int64_t k) { return k == 0 || 2 * k == length ? 1 : k < half ? 2 : 0; };
    return Expr(node, part) * Expr(node, tabulate(node, node[0].getElement(), length, count));
  };
  Complex signal = {takePart(0), parts == 2 ? takePart(1) : Value()};
  Complex result = transformRows(node, signal, length, isInverse ? 1 : -1);

  dims.append({isOneSided && !isInverse ? half : length, 1});
  result = result.map([&](Value part) {
    Expr kept(node, node.create<SliceOp>(part, 1, Dim(0), dims[dims.size() - 2]));
    return node.reshape(isInverse ? kept / static_cast<double>(length) : kept, dims);
  });
  x = givesReal ? result.real : concat(node, {result.real, result.imaginary}, getRank(x) - 1);
  return success();
}

static LogicalResult importDFT(Node &node) {
  bool isInverse = node.getFlag("inverse"), isOneSided = node.getFlag("onesided");
  int64_t rank = getRank(node[0]);
  FailureOr<int64_t> axis = node.getOpset() < 20 ? node.getInt("axis", 1)
                            : node.getInput(2)   ? node.getConstantInt(2)
                                                 : FailureOr<int64_t>(-2);
  if (succeeded(axis))
    axis = node.normalizeAxis(*axis, rank);
  if (failed(axis) || !node.check(*axis < rank - 1, "the last axis cannot be transformed"))
    return failure();
  Dim given = getDims(node[0])[*axis];
  FailureOr<SmallVector<int64_t>> length =
      node.getInput(1)
          ? node.getConstantInts(1)
          : node.toConstants(isInverse && isOneSided ? (given - 1) * 2 : given, "the length");
  Value x = moveAxis(node, node[0], *axis, rank - 2);
  if (failed(length) || !node.check(length->size() == 1, "expected one length") ||
      failed(transform(node, x, length->front(), isInverse, isOneSided)))
    return failure();
  return node.setOutput(moveAxis(node, x, rank - 2, *axis));
}

static LogicalResult importSTFT(Node &node) {
  Value taper = node.getInput(2);
  if (!node.checkRank(node[0], 2, 3, "a signal") ||
      (taper && !node.checkRank(taper, 1, 1, "a window")) ||
      !node.check(taper || node.getInput(3), "expected a window or a frame_length"))
    return failure();
  FailureOr<int64_t> step = node.getConstantInt(1);
  FailureOr<SmallVector<int64_t>> length =
      node.getInput(3) ? node.getConstantInts(3)
                       : node.toConstants(getDims(taper), "the window's size");
  if (failed(step) || failed(length) ||
      !node.check(length->size() == 1 && Window{length->front(), *step}.isValid(),
                  "expected one positive frame_step and frame_length"))
    return failure();
  Window window = {length->front(), *step};
  Value signal =
      getRank(node[0]) == 2 ? replaceAxes(node, node[0], 2, 2, Dim(1)) : node.getInput(0);
  node.requireAtLeast(getDims(signal)[1], window.size);
  Value frames = node.create<WindowOp>(signal, 1, window);
  if (taper) {
    node.requireEqual(getDims(taper)[0], window.size);
    frames = scaleAndShift({node, frames}, alongAxis(node, taper, 2, 4), {});
  }
  if (failed(transform(node, frames, window.size, /*isInverse=*/false,
                       node.getFlag("onesided", true))))
    return failure();
  return node.setOutput(frames);
}

static LogicalResult setTable(Node &node, ArrayRef<int64_t> shape,
                              function_ref<double(int64_t)> entry) {
  FailureOr<Type> element = node.getElementType(node.getInt("output_datatype", 1));
  return failed(element) ? failure() : node.setOutput(tabulate(node, *element, shape, entry));
}

/// `a - b cos(t) + c cos(2 t)`, over one period.
static LogicalResult importCosineWindow(Node &node, double a, double b, double c = 0) {
  FailureOr<int64_t> size = node.getConstantInt(0);
  if (failed(size))
    return failure();
  double period = static_cast<double>(*size) - (node.getFlag("periodic", true) ? 0 : 1);
  return setTable(node, *size, [&](int64_t i) {
    double angle = 2 * pi * static_cast<double>(i) / period;
    return a - b * std::cos(angle) + c * std::cos(2 * angle);
  });
}

static LogicalResult importBlackman(Node &node) {
  return importCosineWindow(node, 0.42, 0.5, 0.08);
}
static LogicalResult importHann(Node &node) { return importCosineWindow(node, 0.5, 0.5); }

static LogicalResult importHamming(Node &node) {
  if (node.getOpset() < 29)
    return importCosineWindow(node, 25.0 / 46, 21.0 / 46);
  return importCosineWindow(node, node.getFloat("alpha", 0.54F), node.getFloat("beta", 0.46F));
}

static LogicalResult importMelWeightMatrix(Node &node) {
  FailureOr<int64_t> bands = node.getConstantInt(0), length = node.getConstantInt(1),
                     rate = node.getConstantInt(2);
  std::optional<double> lowest = evaluateScalar(node[3]), highest = evaluateScalar(node[4]);
  if (failed(bands) || failed(length) || failed(rate))
    return failure();
  if (!lowest || !highest || *rate <= 0 || *length <= 0)
    return node.emitError() << "expected constant edges, and a positive length and sample rate";
  // The mel scale is a multiple of this logarithm. The bands' edges are evenly spaced in it.
  double first = std::log1p(*lowest / 700), last = std::log1p(*highest / 700);
  auto getEdge = [&](int64_t index) {
    double mel =
        first + (last - first) * static_cast<double>(index) / (static_cast<double>(*bands) + 2);
    return std::floor((static_cast<double>(*length) + 1) * 700 * std::expm1(mel) /
                      static_cast<double>(*rate));
  };
  return setTable(node, {*length / 2 + 1, *bands}, [&](int64_t i) {
    int64_t row = i / *bands, band = i % *bands;
    auto bin = static_cast<double>(row);
    double peak = getEdge(band + 1), foot = getEdge(bin < peak ? band : band + 2);
    return bin == peak ? 1 : foot == peak ? 0 : std::max((bin - foot) / (peak - foot), 0.0);
  });
}

void onnx_import::registerSignalOps(OperatorTable &table) {
  table.add("BlackmanWindow", Opsets{17}, Inputs{1}, importBlackman, "The size must be constant");
  table.add("DFT", Opsets{17}, Inputs{1, 3}, importDFT, "The length must be constant");
  table.add("HammingWindow", Opsets{17}, Inputs{1}, importHamming, "The size must be constant");
  table.add("HannWindow", Opsets{17}, Inputs{1}, importHann, "The size must be constant");
  table.add("MelWeightMatrix", Opsets{17}, Inputs{5}, importMelWeightMatrix,
            "The inputs must be constant");
  table.add("STFT", Opsets{17}, Inputs{2, 4}, importSTFT,
            "The frame's length and step must be constant");
}
