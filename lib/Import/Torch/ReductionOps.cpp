#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

/// No axes mean all of them.
static SmallVector<int64_t> getAxes(Call &call) {
  SmallVector<int64_t> axes = call.getInts("dim");
  return axes.empty() ? llvm::to_vector(llvm::seq(getRank(call["self"]))) : axes;
}

static Value finishReduction(Call &call, Value result, ArrayRef<int64_t> axes) {
  return call.getFlag("keepdim") ? result : dropAxes(call, result, axes);
}

/// Integers are added in 64 bits.
static Expr getAddends(Call &call) {
  Type own = call.getCell("self").getType();
  return call.convertTo("self", call.getDType(isa<FloatType>(own) ? own : call.getI64Type()));
}

static Object sum(Call &call) {
  return finishReduction(call, reduce(getAddends(call), Combiner::Add, getAxes(call)),
                         getAxes(call));
}

static Object multiplyAll(Call &call) {
  return finishReduction(call, reduce(getAddends(call), Combiner::Mul, getAxes(call)),
                         getAxes(call));
}

static Object average(Call &call) {
  return finishReduction(
      call, mean(call.has("dtype") ? getAddends(call) : call.getReal("self"), getAxes(call)),
      getAxes(call));
}

template <Combiner Kind>
static Object takeExtreme(Call &call) {
  return finishReduction(call, reduce(call["self"], Kind, getAxes(call)), getAxes(call));
}

template <Combiner Kind>
static Object testAll(Call &call) {
  Expr truths = call["self"].cast(call.getBuilder().getI1Type());
  // Here an empty list means no axis.
  SmallVector<int64_t> axes = call.has("dim") ? call.getInts("dim") : getAxes(call);
  Expr result = reduce(truths, Kind, axes);
  Type own = call["self"].getElement();
  return finishReduction(call, own.isUnsignedInteger(8) ? result.cast(own) : result, axes);
}

static Object takeVariance(Call &call) {
  SmallVector<int64_t> axes = getAxes(call);
  Dim count = 1;
  for (int64_t axis : axes)
    count = count * getDims(call["self"])[axis];
  Expr centered = call["self"] - mean(call["self"], axes);
  double correction = call.has("correction") ? call.getFloat("correction") : 1;
  Expr freedom = Expr(call, call.sizeScalar(count)).cast(centered.getElement()) - correction;
  Expr variance = reduce(centered * centered, Combiner::Add, axes) / max(freedom, 0);
  return finishReduction(call, call.name == "aten::std" ? sqrt(variance) : variance, axes);
}

static Object takeNorm(Call &call) {
  double order = call.has("ord") ? call.getFloat("ord") : 2;
  call.check(order == 1 || order == 2, "only the orders 1 and 2 are supported");
  Expr x = call["self"], total = reduce(order == 1 ? abs(x) : x * x, Combiner::Add, getAxes(call));
  return finishReduction(call, order == 1 ? total : sqrt(total), getAxes(call));
}

static Object findExtreme(Call &call) {
  int64_t axis = call.getInt("dim");
  return finishReduction(
      call, topPositions(call, call["self"], axis, 1, call.name.ends_with("max")), axis);
}

static Object findExtremeOfAll(Call &call) {
  int64_t rank = getRank(call["self"]);
  Value list = call.reshape(call["self"], product(getDims(call["self"])));
  return call.reshape(topPositions(call, list, 0, 1, call.name.ends_with("max")),
                      Dims(call.getFlag("keepdim") ? rank : 0, 1));
}

template <Combiner Kind>
static Object takeExtremeAndPosition(Call &call) {
  int64_t axis = call.getInt("dim");
  return List{finishReduction(call, reduce(call["self"], Kind, axis), axis), findExtreme(call)};
}

static Object takeTop(Call &call) {
  Expr x = call["self"];
  int64_t axis = call.getInt("dim");
  // NaN counts as large, also where the smallest are sought.
  bool hidesNan = !call.getFlag("largest") && isReal(x.getElement());
  Value keys = hidesNan ? select(equal(x, x), x, HUGE_VAL) : x;
  Value positions = topPositions(call, keys, axis, call.getSize("k"), call.getFlag("largest"));
  return List{gatherAt(call, x, indicesAlongAxis(call, x, positions, axis)), positions};
}

static Object accumulate(Call &call) {
  Value x = getAddends(call);
  return call.create<RunningSumOp>(x.getType(), x, call.getInt("dim"));
}

/// The differences between neighbours, taken `n` times. Booleans differ or they do not.
static Object takeDifferences(Call &call) {
  constexpr int64_t kHighestOrder = 64;
  int64_t order = call.getInt("n"), axis = call.getInt("dim");
  if (!call.checkRank(call["self"], 1, kMaxRank, "an input") ||
      !call.check(order >= 0 && order <= kHighestOrder,
                  "the order must be from 0 to " + Twine(kHighestOrder)))
    return {};
  SmallVector<const Cell *> cells;
  for (StringRef part : {"prepend", "self", "append"})
    if (part == "self" || (order > 0 && call.has(part)))
      cells.push_back(&call.getCell(part));
  Type common = call.getCommonType(cells);
  auto parts = llvm::map_to_vector(
      cells, [&](const Cell *cell) -> Value { return call.getAs(*cell, common); });
  Value x = concat(call, parts, axis);
  for (; order > 0; --order) {
    Dim size = getDims(x)[axis], length = Dim::max(size - 1, 0);
    Expr earlier(call, call.create<SliceOp>(x, axis, Dim(0), length));
    Expr later(call, call.create<SliceOp>(x, axis, size - length, length));
    x = common.isInteger(1) ? later ^ earlier : later - earlier;
  }
  return x;
}

void torch_import::registerReductionOps(OperatorTable &table) {
  StringRef plain = "Tensor self, axis?[] dim=None, int keepdim=0";
  StringRef typed = "Tensor self, axis?[] dim=None, int keepdim=0, int? dtype=None";
  StringRef single = "Tensor self, axis dim, int keepdim=0";
  table.add("sum", typed, sum);
  table.add("prod", typed, multiplyAll);
  table.add("mean", typed, average, Sharing::Requantized);
  table.add("min", single, takeExtremeAndPosition<Combiner::Min>, Sharing::QParams);
  table.add("max", single, takeExtremeAndPosition<Combiner::Max>, Sharing::QParams);
  table.add("amin min", plain, takeExtreme<Combiner::Min>, Sharing::QParams);
  table.add("amax max", plain, takeExtreme<Combiner::Max>, Sharing::QParams);
  table.add("all", plain, testAll<Combiner::Min>);
  table.add("any", plain, testAll<Combiner::Max>);
  table.add("var std", "Tensor self, axis?[] dim=None, float? correction=1, int keepdim=0",
            takeVariance);
  table.add("var std", "Tensor self, float correction, axis?[] dim=None, int keepdim=0",
            takeVariance);
  table.add("linalg_vector_norm norm", "Tensor self, float? ord=2, axis?[] dim=None, int keepdim=0",
            takeNorm);
  table.add("argmin argmax", single, findExtreme);
  table.add("argmin argmax", "Tensor self, axis? dim=None, int keepdim=0", findExtremeOfAll);
  table.add("topk", "Tensor self, size k, axis dim=-1, int largest=1, ...", takeTop,
            Sharing::QParams);
  table.add("cumsum", "Tensor self, axis dim, int? dtype=None", accumulate);
  table.add("diff", "Tensor self, int n=1, axis dim=-1, Tensor? prepend=None, Tensor? append=None",
            takeDifferences);
}
