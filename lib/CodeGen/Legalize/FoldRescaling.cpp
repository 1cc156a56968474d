// Shortens the float ops between bytes, where a check of all bytes shows that no result changes.
//
// The ops are an affine function of one or two bytes, up to float rounding. So are the
// multiply-adds that replace them. Both errors have a bound, so the two can round to different
// integers only where the exact value is that near to a tie. Only those few points are evaluated.

#include "mlir/Transforms/RegionUtils.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/Rewriting.h"

namespace mlir::qc {
#define GEN_PASS_DEF_FOLDRESCALINGPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// The largest relative error of rounding to a float.
static constexpr double kRoundoff = 0x1p-24;
/// The search moves each factor by up to this many floats, and the addend by up to this many times
/// kRoundoff of the function's magnitude.
static constexpr int kFactorSteps = 3, kAddendSteps = 2;

/// A *code* is a byte less its zero point.
using Codes = std::array<int, 2>;

namespace {

/// `dot(slopes, codes) + offset`, for one channel.
struct Affine {
  Affine operator+(const Affine &other) const {
    return {{slopes[0] + other.slopes[0], slopes[1] + other.slopes[1]},
            offset + other.offset,
            magnitude + other.magnitude};
  }
  Affine operator*(double factor) const {
    return {
        {slopes[0] * factor, slopes[1] * factor}, offset * factor, magnitude * std::abs(factor)};
  }

  std::array<double, 2> slopes;
  double offset;
  /// Bounds the sum of the terms' absolute values.
  double magnitude;
};

/// The multiply-adds that replace the ops, for one channel.
struct Coefficients {
  float apply(const Codes &codes) const {
    float inner = std::fma(static_cast<float>(codes[1]), factors[1], addend);
    return std::fma(static_cast<float>(codes[0]), factors[0], inner);
  }

  std::array<float, 2> factors;
  float addend;
};

struct Point {
  int64_t channel;
  Codes codes;
  /// The code that the original ops give.
  int result = 0;
};

/// The lowest and the highest code of the bytes of a quantize or a dequantize.
struct CodeRange {
  explicit CodeRange(Operation *op)
      : zeroPoint(static_cast<int>(*evaluateScalar(op->getOperand(2)))) {
    lowest = static_cast<int>(getIntegerRange(getElementTypeOrSelf(op->getOperand(2))).first) -
             zeroPoint;
    highest = lowest + UINT8_MAX;
  }
  int round(float value) const {
    return static_cast<int>(std::clamp<double>(std::nearbyint(value), lowest, highest));
  }

  int zeroPoint, lowest, highest;
};

class Folder {
public:
  explicit Folder(QuantizeOp root) : root(root), dims(getDims(root.getResult())) {}

  void run() {
    // With one byte and no channels, qc-tabulate-bytes takes the ops. With two bytes and channels,
    // there would be too many points.
    if (!hasFixedBytes(root) || !collect(root.getInputMutable()) || leaves.empty() ||
        (leaves.size() == 1) == !axis)
      return;
    ops.push_back(root);
    if (!deriveFunctions())
      return;
    std::vector<Point> points;
    for (int64_t channel : llvm::seq(channels))
      findNearTies(channel, points);
    evaluate(points);
    MutableArrayRef<Point> rest(points);
    for (int64_t channel : llvm::seq(channels)) {
      auto own = rest.take_while([&](const Point &point) { return point.channel == channel; });
      rest = rest.drop_front(own.size());
      std::optional<Coefficients> found = search(functions[channel], own);
      if (!found)
        return;
      chosen.push_back(*found);
    }
    rewrite();
  }

private:
  /// Whether a quantize or a dequantize has bytes, and one constant scale and zero point.
  bool hasFixedBytes(Operation *op) {
    return getElementTypeOrSelf(op->getOperand(2)).isInteger(8) &&
           llvm::all_of(op->getOperands().drop_front(), [&](Value operand) {
             return getRank(operand) == 0 && addConstant(operand);
           });
  }

  bool addConstant(Value value) {
    auto constant = value.getDefiningOp<ConstantOp>();
    if (constant)
      constants[value] = Tensor::fromAttr(constant.getValue());
    return constant;
  }

  double getConstant(Value value, int64_t channel) const {
    const Tensor &constant = constants.at(value);
    return constant.getNumber(constant.size() == 1 ? 0 : channel);
  }

  /// Whether a constant has one element, or one for each channel. The first such sets the axis.
  bool followsChannels(OpOperand &use) {
    for (auto [index, size] : llvm::enumerate(constants.at(use.get()).getShape())) {
      int64_t along = getFirstResultAxis(use) + static_cast<int64_t>(index);
      if (size == 1)
        continue;
      if (axis.value_or(along) != along)
        return false;
      axis = along;
      channels = size;
    }
    return true;
  }

  /// Lists the ops behind an operand, in order. False unless they are affine in one or two bytes.
  bool collect(OpOperand &use) {
    Value value = use.get();
    if (addConstant(value))
      return followsChannels(use);
    Operation *op = value.getDefiningOp();
    if (!op || getDims(value) != dims || op->getBlock() != root->getBlock())
      return false;
    if (auto leaf = dyn_cast<DequantizeOp>(op)) {
      leaves.push_back(leaf);
      ops.push_back(leaf);
      return leaves.size() <= 2 && hasFixedBytes(leaf);
    }
    if (!isa<AddOp, BiasAddOp, SubOp, MulOp, DivOp>(op) || !op->hasOneUse() ||
        !collect(op->getOpOperand(0)) || !collect(op->getOpOperand(1)))
      return false;
    ops.push_back(op);
    return !isa<MulOp, DivOp>(op) || constants.contains(op->getOperand(1)) ||
           (isa<MulOp>(op) && constants.contains(op->getOperand(0)));
  }

  /// Finds the exact function of each channel. False if a value might overflow or be subnormal,
  /// where kRoundoff does not hold, or if too many points would be near a tie.
  bool deriveFunctions() {
    DenseMap<Value, std::vector<Affine>> known;
    auto isModerate = [](double x) {
      return x == 0 || (std::abs(x) > 1e-20 && std::abs(x) < 1e20);
    };
    for (auto &[value, constant] : constants) {
      if (!constant.allOf(isModerate))
        return false;
      for (int64_t channel : llvm::seq(channels)) {
        double number = getConstant(value, channel);
        known[value].push_back({{0, 0}, number, std::abs(number)});
      }
    }
    size_t leaf = 0;
    for (Operation *op : ops) {
      std::vector<Affine> results = known.lookup(op->getOperand(0));
      const std::vector<Affine> &others = known.at(op->getOperand(1));
      if (isa<DequantizeOp>(op)) {
        CodeRange range(op);
        Affine code = {{0, 0}, 0, static_cast<double>(std::max(-range.lowest, range.highest))};
        code.slopes[leaf++] = 1;
        results.assign(channels, code);
      }
      bool adds = isa<AddOp, BiasAddOp, SubOp>(op), divides = isa<DivOp, QuantizeOp>(op);
      bool swaps = !constants.contains(op->getOperand(1));
      double sign = isa<SubOp>(op) ? -1 : 1;
      for (auto [result, other] : llvm::zip_equal(results, others)) {
        result = adds    ? result + other * sign
                 : swaps ? other * result.offset
                         : result * (divides ? 1 / other.offset : other.offset);
        if (!isModerate(result.magnitude))
          return false;
      }
      known[op->getResult(0)] = std::move(results);
    }
    functions = std::move(known[root.getResult()]);
    return llvm::all_of(functions, [&](const Affine &each) { return getMargin(each) < 0x1p-7; });
  }

  /// Neither the ops nor their replacement come further than this from the exact function. Each op
  /// rounds once, and a quantize by a reciprocal twice. The replacement rounds its coefficients,
  /// moves them, and rounds twice.
  double getMargin(const Affine &function) const {
    auto roundings = std::max<size_t>(ops.size() + 1, 2 * kFactorSteps + kAddendSteps + 4);
    return static_cast<double>(roundings + 1) * kRoundoff * function.magnitude;
  }

  /// Follows the function's fraction in fixed point, in which it wraps by itself.
  void findNearTies(int64_t channel, std::vector<Point> &points) const {
    auto toFraction = [](double x) {
      return static_cast<uint64_t>((x - std::floor(x)) * 0x1p63) * 2;
    };
    const Affine &function = functions[channel];
    CodeRange first(leaves.front()), second(leaves.back());
    if (leaves.size() == 1)
      second.lowest = second.highest = 0;
    double margin = getMargin(function);
    uint64_t step = toFraction(function.slopes[0]), window = toFraction(2 * margin);
    for (int other = second.lowest; other <= second.highest; ++other) {
      uint64_t fraction = toFraction(function.slopes[0] * first.lowest +
                                     function.slopes[1] * other + function.offset + 0.5 + margin);
      for (int code = first.lowest; code <= first.highest; ++code, fraction += step)
        if (fraction <= window)
          points.push_back({channel, {code, other}});
    }
  }

  /// Has the interpreter run the ops on the points.
  void evaluate(MutableArrayRef<Point> points) {
    auto list = [&](Value like, function_ref<double(const Point &)> get) {
      Tensor all(getElementTypeOrSelf(like), {llvm::size(points)});
      for (int64_t index : llvm::seq(all.size()))
        all.isFloat() ? all.setReal(index, get(points[index]))
                      : all.setInt(index, static_cast<int64_t>(get(points[index])));
      return all;
    };
    DenseMap<Value, Tensor> known;
    for (Value value : llvm::make_first_range(constants))
      known[value] = list(value, [&](const Point &at) { return getConstant(value, at.channel); });
    size_t leaf = 0;
    for (Operation *op : ops) {
      auto operands =
          llvm::map_to_vector(op->getOperands(), [&](Value value) { return known.lookup(value); });
      if (isa<DequantizeOp>(op)) {
        int zeroPoint = CodeRange(op).zeroPoint;
        operands[0] =
            list(op->getOperand(0), [&](const Point &at) { return at.codes[leaf] + zeroPoint; });
        ++leaf;
      }
      Tensor result(getElementTypeOrSelf(op->getResult(0)), {llvm::size(points)});
      evaluatePointwise(op, operands, result);
      known[op->getResult(0)] = result;
    }
    const Tensor &bytes = known.at(root.getResult());
    int zeroPoint = CodeRange(root).zeroPoint;
    for (int64_t index : llvm::seq(bytes.size()))
      points[index].result = static_cast<int>(bytes.getInt(index)) - zeroPoint;
  }

  /// Tries floats near the exact coefficients, until they give each point its result.
  std::optional<Coefficients> search(const Affine &function, MutableArrayRef<Point> points) const {
    constexpr int kAddendParts = 8;
    // The order of the steps is 0, 1, -1, 2, -2 and so on.
    auto getStep = [](int index) { return index % 2 == 1 ? (index + 1) / 2 : -index / 2; };
    auto move = [&](double slope, int index) {
      auto factor = static_cast<float>(slope);
      return !std::isnormal(factor)
                 ? factor
                 : llvm::bit_cast<float>(llvm::bit_cast<int32_t>(factor) + getStep(index));
    };
    CodeRange range(root);
    double addendUnit = kRoundoff * function.magnitude / kAddendParts;
    for (int first : llvm::seq_inclusive(0, 2 * kFactorSteps))
      for (int second : llvm::seq_inclusive(0, leaves.size() == 1 ? 0 : 2 * kFactorSteps))
        for (int third : llvm::seq_inclusive(0, 2 * kAddendSteps * kAddendParts)) {
          Coefficients tried = {{move(function.slopes[0], first), move(function.slopes[1], second)},
                                static_cast<float>(function.offset + getStep(third) * addendUnit)};
          Point *wrong = llvm::find_if(points, [&](const Point &point) {
            return range.round(tried.apply(point.codes)) != point.result;
          });
          if (wrong == points.end())
            return tried;
          // This point is the likeliest to refute the next try too.
          std::rotate(points.begin(), wrong, wrong + 1);
        }
    return std::nullopt;
  }

  Value createChannels(OpBuilder &builder, Type element,
                       function_ref<double(const Coefficients &)> get) {
    SmallVector<int64_t> shape(axis ? llvm::size(dims) - *axis : 0, 1);
    if (axis)
      shape.front() = channels;
    Tensor all(element, shape);
    for (int64_t index : llvm::seq(channels))
      all.isFloat() ? all.setReal(index, get(chosen[index]))
                    : all.setInt(index, static_cast<int64_t>(get(chosen[index])));
    return ConstantOp::create(builder, root.getLoc(), all.toAttr());
  }

  /// The requantize that gives the only byte, if its clamp can wait until after the quantize. The
  /// function is monotonic, so that is the same. It pays if the result is stored as bytes.
  RequantizeOp findMovableClamp() {
    DequantizeOp leaf = leaves.front();
    auto source = leaf.getInput().getDefiningOp<RequantizeOp>();
    bool isMovable =
        leaves.size() == 1 && source && source->hasOneUse() && leaf->hasOneUse() &&
        areIdentical(source.getZeroPoint(), leaf.getZeroPoint()) &&
        isConstantWhere(source.getScale(), [](double x) { return std::abs(x) < 1e6; }) &&
        !llvm::all_of(root->getUsers(), llvm::IsaPred<DequantizeOp>);
    return isMovable ? source : nullptr;
  }

  void rewrite() {
    IRRewriter rewriter(root);
    Location loc = root.getLoc();
    Type f32 = rewriter.getF32Type(), byte = root.getType().getElementType();
    RequantizeOp source = findMovableClamp();
    Value one = createScalar(rewriter, loc, f32, 1);
    Value sum = createChannels(rewriter, f32, [](const Coefficients &c) { return c.addend; });
    for (size_t index : llvm::reverse(llvm::seq(leaves.size()))) {
      DequantizeOp leaf = leaves[index];
      Value codes;
      if (source)
        codes = RoundOp::create(rewriter, loc,
                                RequantizeOp::create(rewriter, source.getLoc(), source.getInput(),
                                                     source.getScale(), Value(), source.getAxis()));
      else
        codes = DequantizeOp::create(rewriter, leaf.getLoc(), leaf.getInput(), one,
                                     leaf.getZeroPoint());
      Value factors =
          createChannels(rewriter, f32, [&](const Coefficients &c) { return c.factors[index]; });
      sum = MulAddOp::create(rewriter, loc, codes, factors, sum);
    }
    Value result = QuantizeOp::create(rewriter, loc, sum, one, root.getZeroPoint(), std::nullopt,
                                      /*reciprocal=*/true);
    if (source) {
      CodeRange from(leaves.front()), to(root);
      auto createBound = [&](bool isUpper) {
        return createChannels(rewriter, byte, [&](const Coefficients &c) {
          int code = (c.factors[0] >= 0) == isUpper ? from.highest : from.lowest;
          return to.round(c.apply({code, 0})) + to.zeroPoint;
        });
      };
      result = MaxOp::create(rewriter, loc, result, createBound(/*isUpper=*/false));
      result = MinOp::create(rewriter, loc, result, createBound(/*isUpper=*/true));
    }
    root.replaceAllUsesWith(result);
  }

  QuantizeOp root;
  Dims dims;
  SmallVector<DequantizeOp, 2> leaves;
  /// The leaves, the root and all between them, each after its operands.
  SmallVector<Operation *> ops;
  DenseMap<Value, Tensor> constants;
  std::optional<int64_t> axis;
  int64_t channels = 1;
  /// For each channel, what the root rounds, and what is to compute that.
  std::vector<Affine> functions;
  std::vector<Coefficients> chosen;
};

/// Before: qc.quantize(qc.add(qc.dequantize(%x, %s), %bias), %t)
/// After:  qc.quantize(qc.mul_add(qc.dequantize(%x, 1.0), %factors, %addends), 1.0)
struct FoldRescaling final : qc::impl::FoldRescalingPassBase<FoldRescaling> {
  void runOnOperation() override {
    for (QuantizeOp op : collectOps<QuantizeOp>(getOperation()))
      Folder(op).run();
    IRRewriter rewriter(&getContext());
    (void)runRegionDCE(rewriter, getOperation()->getRegions());
  }
};

} // namespace
