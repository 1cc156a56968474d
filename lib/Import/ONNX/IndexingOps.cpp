// Operators that pick or change some of a tensor's elements.

#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

/// ONNX Runtime reads the largest int32 or int64 as "to the end" in either direction.
static Dim readBackwardEnd(Node &node, size_t index, const Dim &end) {
  if (!node.getBuilder().isLate(end) || !node.getInput(2))
    return end == INT32_MAX || end == INT64_MAX ? -INT32_MAX : end;
  Value all = mergeAxes(node, node[2].cast(node.getI64Type()), 0, getRank(node[2]));
  Expr given(node, node.create<SliceOp>(all, 0, Dim(static_cast<int64_t>(index)), Dim(1)));
  Expr isOpen = equal(given, INT32_MAX) | equal(given, given.with(node.sizeScalar(INT64_MAX)));
  // A formula would saturate near the largest integers, so the comparison is left to the run.
  Dim opens = node.bindSize(isOpen.cast(node.getI64Type()), "open");
  return end - opens * (end + INT32_MAX);
}

static LogicalResult importSlice(Node &node) {
  Value result = node.getInput(0);
  FailureOr<Dims> starts = node.getList("starts", 1, /*since=*/10);
  FailureOr<Dims> ends = node.getList("ends", 2, /*since=*/10);
  FailureOr<SmallVector<int64_t>> axes = node.getAxes(3, /*since=*/10, getRank(result));
  if (failed(starts) || failed(ends) || failed(axes))
    return failure();
  FailureOr<SmallVector<int64_t>> steps =
      node.getInput(4) ? node.getConstantInts(4) : SmallVector<int64_t>(starts->size(), 1);
  if (failed(steps))
    return failure();
  if (axes->empty())
    *axes = llvm::to_vector(llvm::seq(std::min<int64_t>(getRank(result), llvm::size(*starts))));
  if (!llvm::all_equal({starts->size(), ends->size(), axes->size(), steps->size()}) ||
      llvm::is_contained(*steps, 0))
    return node.emitError() << "expected one start, end and nonzero step for each axis";

  for (auto [index, axis, start, end, step] : llvm::enumerate(*axes, *starts, *ends, *steps))
    result =
        slice(node, result, axis, start, step > 0 ? end : readBackwardEnd(node, index, end), step);
  return node.setOutput(result);
}

static LogicalResult importSplit(Node &node) {
  FailureOr<int64_t> axis = node.getAxis(0, getRank(node[0]));
  FailureOr<Dims> lengths = node.getList("split", 1, /*since=*/13);
  if (failed(axis) || failed(lengths))
    return failure();
  auto count = static_cast<int64_t>(node.getOutputCount());
  Dim size = getDims(node[0])[*axis];
  if (lengths->empty() && count > 0) {
    lengths->assign(count, Dim::ceilDiv(size, count));
    lengths->back() = size - lengths->back() * (count - 1);
  }
  if (lengths->size() != node.getOutputCount() || node.getInt("num_outputs", count) != count)
    return node.emitError() << "the number of parts differs from the " << count << " outputs";
  return node.setOutputs(split(node, node[0], *axis, *lengths));
}

static LogicalResult importGather(Node &node) {
  FailureOr<int64_t> axis = node.getAxis(0, getRank(node[0]));
  if (failed(axis))
    return failure();
  if (std::optional<BlockWeights> table = findBlockWeights(node, node[0], *axis == 0 ? 1 : -1))
    return node.setOutput(lookUpBlocks(node, *table, node[1]));
  return node.setOutput(node.create<GatherOp>(node[0], node[1], *axis));
}

static SmallVector<Value> getElementIndices(Node &node) {
  FailureOr<int64_t> axis = node.getAxis(0, getRank(node[0]));
  return failed(axis) ? SmallVector<Value>() : indicesAlongAxis(node, node[0], node[1], *axis);
}

/// Splits the last axis of the indices, after the positions along the shared batch axes.
static SmallVector<Value> getTupleIndices(Node &node, int64_t batchRank) {
  Dims dims = getDims(node[1]);
  int64_t depth = dims.empty() ? 0 : dims.pop_back_val().getConstant().value_or(0);
  if (!node.check(batchRank >= 0 && batchRank <= llvm::size(dims) && depth >= 1 &&
                      depth <= getRank(node[0]) - batchRank,
                  "indices of shape " + formatDims(getDims(node[1])) + " do not fit the data"))
    return {};
  SmallVector<Value> indices;
  for (int64_t axis : llvm::seq(batchRank)) {
    node.requireEqual(dims[axis], getDims(node[0])[axis]);
    indices.push_back(alongAxis(node, node.iota(dims[axis]), axis, llvm::size(dims)));
  }
  for (Value column : split(node, node[1], llvm::size(dims), Dims(depth, 1)))
    indices.push_back(node.reshape(column, dims));
  return indices;
}

static LogicalResult importGatherElements(Node &node) {
  return node.setOutput(gatherAt(node, node[0], getElementIndices(node)));
}

static LogicalResult importGatherND(Node &node) {
  return node.setOutput(
      gatherAt(node, node[0], getTupleIndices(node, node.getInt("batch_dims", 0))));
}

/// The mean of each element and its updates. Integers are added in 64 bits, and rounded down.
static Value scatterMean(Node &node, ArrayRef<Value> indices) {
  Type element = node[0].getElement();
  node.check(!element.isInteger(1), "booleans have no mean");
  Type wide =
      element.getIntOrFloatBitWidth() == 64 || element.isF32() ? element : node.getI64Type();
  Expr data = node[0].cast(wide);
  Expr sums(node, scatterAt(node, data, indices, node[2].cast(wide), Combiner::Add));
  Value one = node.scalarLike(data, 1);
  Expr counts(node,
              scatterAt(node, broadcast(node, one, getDims(data)), indices, one, Combiner::Add));
  if (isReal(element))
    return sums / counts;
  Expr quotient = sums / counts;
  return select(quotient * counts > sums, quotient - 1, quotient).cast(element);
}

static LogicalResult importScatter(Node &node, ArrayRef<Value> indices) {
  // All but the last are in the order of Combiner.
  constexpr size_t kMean = 5;
  size_t reduction = node.getChoice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (reduction == kMean)
    return node.setOutput(scatterMean(node, indices));
  return node.setOutput(
      scatterAt(node, node[0], indices, node[2], static_cast<Combiner>(reduction)));
}

static LogicalResult importScatterElements(Node &node) {
  return importScatter(node, getElementIndices(node));
}

static LogicalResult importScatterND(Node &node) {
  return importScatter(node, getTupleIndices(node, 0));
}

static LogicalResult importOneHot(Node &node) {
  int64_t rank = getRank(node[0]) + 1;
  FailureOr<int64_t> axis = node.getAxis(-1, rank);
  std::optional<double> constant = evaluateScalar(node[1]);
  std::optional<Dims> depth = constant && std::abs(*constant) <= kMaxElements
                                  ? Dims{static_cast<int64_t>(*constant)}
                                  : node.readSizes(node[1].cast(node.getI64Type()));
  if (failed(axis) || !node.check(depth && depth->size() == 1, "expected one depth"))
    return failure();
  node.requireAtLeast(depth->front(), 0);
  Expr indices =
      Expr(node, replaceAxes(node, node[0], *axis, *axis, Dim(1))).cast(node.getI64Type());
  if (node.getOpset() >= 11)
    indices = select(indices < 0, indices + indices.with(node.sizeScalar(depth->front())), indices);
  Expr classes(node, alongAxis(node, node.iota(depth->front()), *axis, rank));
  SmallVector<Value> values = split(node, node.reshape(node[2], Dim(2)), 0, {1, 1});
  return node.setOutput(select(equal(indices, classes), {node, values[1]}, {node, values[0]}));
}

static LogicalResult importTrilu(Node &node) {
  Value diagonal = node.getInput(1) ? node.reshape(node[1], {}) : node.sizeScalar(0);
  return node.setOutput(triangle(node, node[0], diagonal, node.getFlag("upper", true)));
}

Value onnx_import::checkLengths(Node &node, Value lengths, const Dim &most) {
  // A gather checks its index, but would count a negative one from the end.
  Expr wide = Expr(node, lengths).cast(node.getI64Type());
  Value indices = select(wide < 0, wide.with(node.sizeScalar(most + 1)), wide);
  return node.create<GatherOp>(node.iota(most + 1), indices, 0);
}

static LogicalResult importReverseSequence(Node &node) {
  int64_t time = node.getInt("time_axis", 0), batch = node.getInt("batch_axis", 1);
  if (!node.checkRank(node[0], 2, kMaxRank, "an input") ||
      !node.checkRank(node[1], 1, 1, "lengths") ||
      !node.check((time == 0 && batch == 1) || (time == 1 && batch == 0),
                  "time_axis and batch_axis must be 0 and 1") ||
      failed(node.conformAxis(1, 0, getDims(node[0])[batch])))
    return failure();
  Dims dims = getDims(node[0]);
  Expr lengths(node, alongAxis(node, checkLengths(node, node[1], dims[time]), batch, 2));
  Expr steps(node, alongAxis(node, node.iota(dims[time]), time, 2));
  std::array<Value, 2> indices;
  indices[time] = select(steps < lengths, lengths - 1 - steps, steps);
  indices[batch] = alongAxis(node, node.iota(dims[batch]), batch, 2);
  return node.setOutput(gatherAt(node, node[0], indices));
}

static LogicalResult importTensorScatter(Node &node) {
  int64_t rank = getRank(node[0]);
  bool wraps = node.getChoice("mode", {"linear", "circular"}) == 1;
  FailureOr<int64_t> axis = node.getAxis(-2, rank);
  if (failed(axis) || !node.check(*axis > 0, "the axis cannot be that of the batch") ||
      !node.checkRank(node[1], rank, rank, "an update"))
    return failure();
  Dims dims = getDims(node[0]);
  Expr positions(node, node.iota(getDims(node[1])[*axis]));
  if (Value starts = node.getInput(2)) {
    starts = wraps ? starts : checkLengths(node, starts, dims[*axis]);
    positions = positions + positions.with(alongAxis(node, starts, 0, 2));
  }
  if (wraps)
    positions = modulo(positions, {node, node.sizeScalar(dims[*axis])}, /*floors=*/true);
  Value rows = alongAxis(node, node.iota(dims[0]), 0, 2), cache = moveAxis(node, node[0], *axis, 1);
  cache = scatterAt(node, cache, {rows, positions}, moveAxis(node, node[1], *axis, 1),
                    Combiner::Replace);
  return node.setOutput(moveAxis(node, cache, 1, *axis));
}

void onnx_import::registerIndexingOps(OperatorTable &table) {
  table.add("Gather", Opsets{1}, Inputs{2}, importGather);
  table.add("GatherElements", Opsets{11}, Inputs{2}, importGatherElements);
  table.add("GatherND", Opsets{11}, Inputs{2}, importGatherND);
  table.add("OneHot", Opsets{9}, Inputs{3}, importOneHot);
  table.add("ReverseSequence", Opsets{10}, Inputs{2}, importReverseSequence);
  table.add("Scatter", Opsets{9}, Inputs{3}, importScatterElements);
  table.add("ScatterElements", Opsets{11}, Inputs{3}, importScatterElements);
  table.add("ScatterND", Opsets{11}, Inputs{3}, importScatterND);
  table.add("Slice", Opsets{1}, Inputs{1, 5}, importSlice);
  table.add("Split", Opsets{2}, Inputs{1, 2}, importSplit);
  table.add("TensorScatter", Opsets{24}, Inputs{2, 3}, importTensorScatter);
  table.add("Trilu", Opsets{14}, Inputs{1, 2}, importTrilu);
  table.addMicrosoft("Trilu", Inputs{1, 2}, importTrilu);
}
