#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

using Axes = ArrayRef<int64_t>;

// ONNX Runtime reduces integers in float64, and clamps the result to their type. So nothing wraps.

static Expr reduceSum(Expr x, Axes axes) { return reduceSaturating(x, Combiner::Add, axes); }
static Expr reduceProd(Expr x, Axes axes) { return reduceSaturating(x, Combiner::Mul, axes); }
static Expr reduceMean(Expr x, Axes axes) { return mean(x, axes, /*emptyIsZero=*/true); }
static Expr reduceMin(Expr x, Axes axes) { return reduce(x, Combiner::Min, axes); }
static Expr reduceMax(Expr x, Axes axes) { return reduce(x, Combiner::Max, axes); }

static Expr toReal(Expr x) {
  return isReal(x.getElement()) ? x : x.cast(x.getComposer().getBuilder().getF64Type());
}

/// The sum of terms that are never negative. One that overflows counts as its type's highest value.
static Expr sumTerms(Expr x, Axes axes, Expr (*term)(Expr)) {
  Expr terms = term(x);
  if (x.getElement().isSignlessInteger()) {
    Expr estimate = term(toReal(x));
    double beyond = std::ldexp(1, static_cast<int>(x.getElement().getIntOrFloatBitWidth()) - 1);
    // A term that wrapped differs from its float estimate by at least twice `beyond`.
    terms = select(estimate - toReal(terms) < beyond, terms, estimate.cast(x.getElement()));
  }
  return reduceSum(terms, axes);
}

static Expr reduceL1(Expr x, Axes axes) {
  return sumTerms(x, axes, [](Expr each) { return abs(each); });
}

static Expr reduceSumSquare(Expr x, Axes axes) {
  return sumTerms(x, axes, [](Expr each) { return each * each; });
}

static Expr reduceL2(Expr x, Axes axes) {
  return sqrt(reduceSumSquare(toReal(x), axes)).cast(x.getElement());
}

static Expr reduceLogSum(Expr x, Axes axes) {
  return convert(log(reduceSum(toReal(x), axes)), x.getElement());
}

static Expr reduceLogSumExp(Expr x, Axes axes) {
  Expr real = toReal(x), peak = reduceMax(real, axes);
  peak = select(abs(peak) < INFINITY, peak, 0);
  return (log(reduceSum(exp(real - peak), axes)) + peak).cast(x.getElement());
}

template <Expr (*Reduce)(Expr, Axes), int64_t AxesAreInputSince = 18>
static LogicalResult importReduce(Node &node) {
  FailureOr<SmallVector<int64_t>> axes = node.getAxes(1, AxesAreInputSince, getRank(node[0]));
  if (failed(axes))
    return failure();
  if (!node.getFlag("noop_with_empty_axes") && axes->empty())
    *axes = llvm::to_vector(llvm::seq(getRank(node[0])));
  Value result = Reduce(node[0], *axes);
  return node.setOutput(node.getFlag("keepdims", true) ? result : dropAxes(node, result, *axes));
}

template <bool Largest>
static LogicalResult importArgExtreme(Node &node) {
  FailureOr<int64_t> axis = node.getAxis(0, getRank(node[0]));
  if (failed(axis))
    return failure();
  bool prefersLast = node.getFlag("select_last_index");
  Value x = prefersLast ? flip(node, node[0], *axis) : node[0];
  Expr result(node, topPositions(node, x, *axis, 1, Largest));
  if (prefersLast)
    result = result.with(node.sizeScalar(getDims(x)[*axis] - 1)) - result;
  return node.setOutput(node.getFlag("keepdims", true) ? result : dropAxes(node, result, *axis));
}

static LogicalResult importTopK(Node &node) {
  node.getFlag("sorted");
  FailureOr<int64_t> axis = node.getAxis(-1, getRank(node[0]));
  FailureOr<Dims> count = node.getOpset() < 10 ? Dims{node.getInt("k", -1)} : node.getSizes(1);
  if (failed(axis) || failed(count) || !node.check(count->size() == 1, "expected one K"))
    return failure();
  Value positions =
      topPositions(node, node[0], *axis, count->front(), node.getFlag("largest", true));
  Value values = gatherAt(node, node[0], indicesAlongAxis(node, node[0], positions, *axis));
  return node.setOutputs({values, positions});
}

static LogicalResult importCumSum(Node &node) {
  FailureOr<SmallVector<int64_t>> given = node.getConstantInts(1);
  if (failed(given) || !node.check(given->size() == 1, "expected one axis"))
    return failure();
  FailureOr<int64_t> axis = node.normalizeAxis(given->front(), getRank(node[0]));
  if (failed(axis))
    return failure();
  auto orient = [&](Value x) { return node.getFlag("reverse") ? flip(node, x, *axis) : x; };
  Value x = orient(node[0]);
  if (node.getFlag("exclusive")) {
    Dims none(getRank(x), 0), one = none;
    one[*axis] = 1;
    x = node.create<SliceOp>(pad(node, x, one, none), *axis, Dim(0), getDims(x)[*axis]);
  }
  return node.setOutput(orient(node.create<RunningSumOp>(x.getType(), x, *axis)));
}

void onnx_import::registerReductionOps(OperatorTable &table) {
  table.add("ArgMax", Opsets{1}, Inputs{1}, importArgExtreme</*Largest=*/true>);
  table.add("ArgMin", Opsets{1}, Inputs{1}, importArgExtreme</*Largest=*/false>);
  table.add("CumSum", Opsets{11}, Inputs{2}, importCumSum);
  table.add("ReduceL1", Opsets{1}, Inputs{1, 2}, importReduce<reduceL1>);
  table.add("ReduceL2", Opsets{1}, Inputs{1, 2}, importReduce<reduceL2>);
  table.add("ReduceLogSum", Opsets{1}, Inputs{1, 2}, importReduce<reduceLogSum>);
  table.add("ReduceLogSumExp", Opsets{1}, Inputs{1, 2}, importReduce<reduceLogSumExp>);
  table.add("ReduceMax", Opsets{1}, Inputs{1, 2}, importReduce<reduceMax>);
  table.add("ReduceMean", Opsets{1}, Inputs{1, 2}, importReduce<reduceMean>);
  table.add("ReduceMin", Opsets{1}, Inputs{1, 2}, importReduce<reduceMin>);
  table.add("ReduceProd", Opsets{1}, Inputs{1, 2}, importReduce<reduceProd>);
  table.add("ReduceSum", Opsets{1}, Inputs{1, 2}, importReduce<reduceSum, 13>);
  table.add("ReduceSumSquare", Opsets{1}, Inputs{1, 2}, importReduce<reduceSumSquare>);
  table.add("TopK", Opsets{1}, Inputs{1, 2}, importTopK);
}
