// Random operators. Each element is a hash of the seeds and of its own position, so equal seeds
// give equal values on each target and with any number of threads.

#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

/// SplitMix64 adds this to its state for each output.
static constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;

static Type getWordType(Composer &c) {
  return c.getBuilder().getIntegerType(64, /*isSigned=*/false);
}

static Expr makeWord(Composer &c, uint64_t value) {
  auto type = RankedTensorType::get({}, getWordType(c));
  return {c, c.create<ConstantOp>(DenseElementsAttr::get(type, APInt(64, value)))};
}

/// The hash that makes an output of SplitMix64 from its state.
static Expr mix(Expr bits) {
  Composer &c = bits.getComposer();
  bits = bits ^ (bits / 0x1p30);
  bits = bits * makeWord(c, 0xbf58476d1ce4e5b9);
  bits = bits ^ (bits / 0x1p27);
  bits = bits * makeWord(c, 0x94d049bb133111eb);
  return bits ^ (bits / 0x1p31);
}

/// The first state of the node's generator, in this run and in this step of any loops.
static Expr makeKey(Node &node) {
  Value pair = node.create<SeedOp>(RankedTensorType::get(2, node.getI64Type()));
  auto read = [&](int64_t index) {
    return Expr(node, node.reshape(slice(node, pair, 0, index, index + 1), {}))
        .cast(getWordType(node));
  };
  // As in ONNX Runtime, nodes with equal seeds draw equal values, and those with none differ.
  Expr own =
      node.hasAttr("seed")
          ? makeWord(node, uint64_t{1} << 32 | llvm::bit_cast<uint32_t>(node.getFloat("seed", 0)))
          : mix(mix(read(0)) + makeWord(node, ++node.getModel().randomNodes));
  Expr key = mix(own + read(1) * makeWord(node, kIncrement));
  for (const Dim &step : node.getBuilder().loopCounters)
    key = mix(key + key.with(node.sizeScalar(step)).cast(getWordType(node)));
  return key;
}

/// 64 random bits for each element.
static Expr drawBits(Node &node, ArrayRef<Dim> dims) {
  for (const Dim &size : dims)
    node.requireAtLeast(size, 0);
  Expr key = makeKey(node);
  Expr positions(node, node.reshape(node.iota(product(dims)), dims));
  return mix((positions.cast(getWordType(node)) + 1) * makeWord(node, kIncrement) + key);
}

/// A number in [0, 1), from as many of the highest or the lowest bits as the float type holds.
static Expr toFraction(Expr bits, Type real, bool takesHighest = true) {
  Composer &c = bits.getComposer();
  int count = static_cast<int>(cast<FloatType>(real).getFPMantissaWidth());
  Expr field = takesHighest ? bits / std::ldexp(1, 64 - count) : bits & (std::ldexp(1, count) - 1);
  Type integer = c.getBuilder().getIntegerType(real.getIntOrFloatBitWidth());
  return field.cast(integer).cast(real) * std::ldexp(1, -count);
}

/// The type in which to draw values that become, or are compared with, this type.
static Type getRealType(Composer &c, Type element) {
  return element.isF64() ? element : c.getF32Type();
}

static Expr drawUniform(Node &node, ArrayRef<Dim> dims, Type real) {
  float low = node.getFloat("low", 0), high = node.getFloat("high", 1);
  // Rounding must not reach the upper end.
  Expr values = toFraction(drawBits(node, dims), real) * (double{high} - low) + low;
  double last =
      real.isF64() ? std::nextafter(double{high}, double{low}) : std::nextafter(high, low);
  return low < high ? min(values, last) : values;
}

/// The Box-Muller transform.
static Expr drawNormal(Node &node, ArrayRef<Dim> dims, Type real) {
  Expr bits = drawBits(node, dims);
  Expr radius = sqrt(log(1 - toFraction(bits, real)) * -2);
  // Two doubles need more than 64 bits.
  Expr angle = toFraction(real.isF64() ? mix(bits) : bits, real, /*takesHighest=*/false) *
               (2 * llvm::numbers::pi);
  return radius * angle.apply<CosOp>() * node.getFloat("scale", 1) + node.getFloat("mean", 0);
}

/// What the attribute `dtype` names, if there is one.
static FailureOr<Type> getResultType(Node &node, Type fallback) {
  return node.hasAttr("dtype") ? node.getElementType(node.getInt("dtype", 0)) : fallback;
}

static LogicalResult finishAs(Node &node, Expr values, Type fallback) {
  FailureOr<Type> element = getResultType(node, fallback);
  return failed(element) ? failure() : node.setOutput(values.cast(*element));
}

template <Expr (*Draw)(Node &, ArrayRef<Dim>, Type)>
static LogicalResult importRandom(Node &node) {
  bool isLike = node.getInput(0) != nullptr;
  Dims dims = isLike ? getDims(node[0]) : llvm::to_vector_of<Dim, 4>(node.getInts("shape"));
  FailureOr<Type> element =
      getResultType(node, isLike ? getRealType(node, node[0].getElement()) : node.getF32Type());
  if (failed(element))
    return failure();
  return node.setOutput(Draw(node, dims, getRealType(node, *element)).cast(*element));
}

static LogicalResult importBernoulli(Node &node) {
  Type real = getRealType(node, node[0].getElement());
  return finishAs(node, toFraction(drawBits(node, getDims(node[0])), real) < node[0], real);
}

static LogicalResult importMultinomial(Node &node) {
  if (!node.checkRank(node[0], 2, 2, "logits"))
    return failure();
  Expr weights = exp(node[0] - reduce(node[0], Combiner::Max, 1));
  Value sums = node.create<RunningSumOp>(Value(weights).getType(), weights, 1);
  Expr bounds(node, replaceAxes(node, sums, 1, 1, Dim(1)));
  Expr draws = toFraction(drawBits(node, {getDims(sums)[0], node.getInt("sample_size", 1), 1}),
                          getRealType(node, node[0].getElement()));
  Expr isPassed = bounds <= draws * reduce(bounds, Combiner::Max, 2);
  Type i32 = node.getBuilder().getI32Type();
  return finishAs(node, {node, dropAxes(node, reduce(isPassed.cast(i32), Combiner::Add, 2), 2)},
                  i32);
}

void onnx_import::registerRandomOps(OperatorTable &table) {
  table.add("Bernoulli", Opsets{15}, Inputs{1}, importBernoulli);
  table.add("Multinomial", Opsets{7}, Inputs{1}, importMultinomial);
  table.add("RandomNormal", Opsets{1}, Inputs{0}, importRandom<drawNormal>);
  table.add("RandomNormalLike", Opsets{1}, Inputs{1}, importRandom<drawNormal>);
  table.add("RandomUniform", Opsets{1}, Inputs{0}, importRandom<drawUniform>);
  table.add("RandomUniformLike", Opsets{1}, Inputs{1}, importRandom<drawUniform>);
}
