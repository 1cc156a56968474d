// Random operators. Each element is a hash of the node's seed and of its own position, so a model
// gives the same values in each run, on each target and with any number of threads.

#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

/// A float holds this many random bits.
static constexpr int kFractionBits = 24;

/// 64 random bits for each element: SplitMix64 from a state that is the hash of the seed.
static Expr drawBits(Node &node, ArrayRef<Dim> dims) {
  Type word = node.getBuilder().getIntegerType(64, /*isSigned=*/false);
  auto constant = [&](uint64_t value) {
    auto elements = DenseElementsAttr::get(RankedTensorType::get({}, word), APInt(64, value));
    return Expr(node, node.create<ConstantOp>(elements));
  };
  auto mix = [&](Expr bits) {
    bits = bits ^ (bits / 0x1p30);
    bits = bits * constant(0xbf58476d1ce4e5b9);
    bits = bits ^ (bits / 0x1p27);
    bits = bits * constant(0x94d049bb133111eb);
    return bits ^ (bits / 0x1p31);
  };
  // The node's number is part of its seed, or else all nodes without one would draw the same
  // values.
  uint64_t seed =
      ++node.getModel().randomNodes << 32 | llvm::bit_cast<uint32_t>(node.getFloat("seed", 0));
  for (const Dim &size : dims)
    node.requireAtLeast(size, 0);
  Expr counter = Expr(node, node.reshape(node.iota(product(dims)), dims)).cast(word) + 1;
  Expr state = counter * constant(0x9e3779b97f4a7c15);
  Expr key = mix(constant(seed));
  for (const Dim &step : node.getDraft().loopCounters)
    key = mix(key + key.with(node.sizeScalar(step)).cast(word));
  return mix(state + key);
}

/// A float in [0, 1), from the bits that start at `lowest`.
static Expr toFraction(Expr bits, int lowest = 64 - kFractionBits) {
  Composer &c = bits.getComposer();
  Expr field = (bits / std::ldexp(1, lowest)) & ((1 << kFractionBits) - 1);
  return field.cast(c.getBuilder().getI32Type()).cast(c.getF32Type()) *
         std::ldexp(1, -kFractionBits);
}

static Expr drawUniform(Node &node, ArrayRef<Dim> dims) {
  float low = node.getFloat("low", 0), high = node.getFloat("high", 1);
  // Rounding must not reach the upper end.
  Expr values = toFraction(drawBits(node, dims)) * (double{high} - low) + low;
  return low < high ? min(values, std::nextafter(high, low)) : values;
}

/// The Box-Muller transform.
static Expr drawNormal(Node &node, ArrayRef<Dim> dims) {
  Expr bits = drawBits(node, dims);
  Expr radius = sqrt(log(1 - toFraction(bits)) * -2);
  Expr angle = toFraction(bits, 0) * (2 * llvm::numbers::pi);
  return radius * angle.apply<CosOp>() * node.getFloat("scale", 1) + node.getFloat("mean", 0);
}

/// Casts to the attribute `dtype`, if there is one.
static LogicalResult finishAs(Node &node, Expr values, Type fallback) {
  FailureOr<Type> element =
      node.hasAttr("dtype") ? node.getElementType(node.getInt("dtype", 0)) : fallback;
  return failed(element) ? failure() : node.setOutput(values.cast(*element));
}

template <Expr (*Draw)(Node &, ArrayRef<Dim>)>
static LogicalResult importRandom(Node &node) {
  Dims dims =
      node.getInput(0) ? getDims(node[0]) : llvm::to_vector_of<Dim, 4>(node.getInts("shape"));
  return finishAs(node, Draw(node, dims), node.getF32Type());
}

static LogicalResult importBernoulli(Node &node) {
  return finishAs(node, toFraction(drawBits(node, getDims(node[0]))) < node[0], node.getF32Type());
}

static LogicalResult importMultinomial(Node &node) {
  if (!node.checkRank(node[0], 2, 2, "logits"))
    return failure();
  Expr weights = exp(node[0] - reduce(node[0], Combiner::Max, 1));
  Value sums = node.create<RunningSumOp>(Value(weights).getType(), weights, 1);
  Expr bounds(node, replaceAxes(node, sums, 1, 1, Dim(1)));
  Expr draws = toFraction(drawBits(node, {getDims(sums)[0], node.getInt("sample_size", 1), 1}));
  Expr isPassed = bounds <= draws * reduce(bounds, Combiner::Max, 2);
  Type i32 = node.getBuilder().getI32Type();
  return finishAs(node, {node, dropAxes(node, reduce(isPassed.cast(i32), Combiner::Add, 2), 2)},
                  i32);
}

void onnx_import::registerRandomOps(OperatorTable &table) {
  StringRef limit = "The same values in each run";
  table.add("Bernoulli", Opsets{15}, Inputs{1}, importBernoulli, limit);
  table.add("Multinomial", Opsets{7}, Inputs{1}, importMultinomial, limit);
  table.add("RandomNormal", Opsets{1}, Inputs{0}, importRandom<drawNormal>, limit);
  table.add("RandomNormalLike", Opsets{1}, Inputs{1}, importRandom<drawNormal>, limit);
  table.add("RandomUniform", Opsets{1}, Inputs{0}, importRandom<drawUniform>, limit);
  table.add("RandomUniformLike", Opsets{1}, Inputs{1}, importRandom<drawUniform>, limit);
}
