// Operators that pick some of a tensor's elements.

#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

/// Exporters write the limits of int32 or int64 to mean "to the end".
static constexpr int64_t kOpenBound = INT32_MAX;

/// Counts a negative bound from the end, and clamps it to [low, high].
static Dim resolveBound(Node &node, const Dim &bound, const Dim &size, const Dim &low,
                        const Dim &high) {
  if (std::optional<int64_t> constant = bound.getConstant();
      constant && (*constant >= kOpenBound || *constant <= -kOpenBound))
    return *constant > 0 ? high : low;
  if (bound == 0)
    return 0;
  Dim position = bound.isKnownNegative() ? bound + size : bound;
  // Assuming an axis that is not empty keeps the sizes of x[1:] and x[:-1] simple.
  if ((bound == 1 || bound == -1) && !size.getConstant() && (high == size || bound == -1)) {
    node.requireAtLeast(size, 1);
    return position;
  }
  if (bound.isKnownNegative())
    return Dim::max(position, low);
  node.requireAtLeast(bound, 0);
  return Dim::min(position, high);
}

static Value sliceAxis(Node &node, Value input, int64_t axis, const Dim &start, const Dim &end,
                       int64_t step) {
  Dim size = getDims(input)[axis];
  if (size == 0)
    return input;
  if (step < 0)
    node.requireAtLeast(size, 1);
  Dim high = step > 0 ? size : size - 1;
  Dim first = resolveBound(node, start, size, 0, high);
  Dim limit = resolveBound(node, end, size, step > 0 ? 0 : -1, high);
  // Both are clamped, so a span that starts or ends at the edge is never negative.
  Dim count = step == 1 && (first == 0 || limit == size) ? limit - first
                                                         : Dim::countSteps(first, limit, step);
  return node.create<SliceOp>(input, axis, first, count, step);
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
  for (auto [axis, start, end, step] : llvm::zip(*axes, *starts, *ends, *steps))
    result = sliceAxis(node, result, axis, start, end, std::clamp(step, -kOpenBound, kOpenBound));
  return node.setOutputs(result);
}

static LogicalResult importSplit(Node &node) {
  Value input = node.getInput(0);
  FailureOr<int64_t> axis = node.getAxis(0, getRank(input));
  FailureOr<Dims> lengths = node.getList("split", 1, /*since=*/13);
  if (failed(axis) || failed(lengths))
    return failure();
  auto count = static_cast<int64_t>(node.getOutputCount());
  Dim size = getDims(input)[*axis];
  if (lengths->empty() && count > 0) {
    lengths->assign(count, Dim::ceilDiv(size, count));
    lengths->back() = size - lengths->back() * (count - 1);
  }
  if (lengths->size() != node.getOutputCount() || node.getInt("num_outputs", count) != count)
    return node.emitError() << "the number of parts differs from the " << count << " outputs";

  SmallVector<Value> parts;
  Dim start = 0;
  for (const Dim &length : *lengths) {
    node.requireAtLeast(length, 0);
    parts.push_back(node.create<SliceOp>(input, *axis, start, length));
    start = start + length;
  }
  node.requireEqual(start, size);
  return node.setOutputs(parts);
}

static LogicalResult importGather(Node &node) {
  FailureOr<int64_t> axis = node.getAxis(0, getRank(node.getInput(0)));
  if (failed(axis))
    return failure();
  return node.setOutputs(node.create<GatherOp>(node.getInput(0), node.getInput(1), *axis));
}

/// A lookup in 0, 1, 2, ... checks an index against its own axis, and resolves a negative one.
static Value checkPosition(Node &node, Value index, const Dim &size) {
  return node.create<GatherOp>(node.iota(size), index, 0);
}

/// Gathers from the leading axes of `data`, given one tensor of valid positions for each.
static Value gatherAtPositions(Node &node, Value data, ArrayRef<Value> positions) {
  Dims dims = getDims(data);
  Value flat = positions.front();
  for (size_t axis = 1; axis < positions.size(); ++axis)
    flat =
        node.create<AddOp>(node.create<MulOp>(flat, node.sizeScalar(dims[axis])), positions[axis]);
  Dims merged = {product(ArrayRef(dims).take_front(positions.size()))};
  merged.append(dims.begin() + positions.size(), dims.end());
  return node.create<GatherOp>(node.create<ReshapeOp>(data, merged), flat, 0);
}

static LogicalResult importGatherElements(Node &node) {
  Value data = node.getInput(0), indices = node.getInput(1);
  FailureOr<int64_t> axis = node.getAxis(0, getRank(data));
  if (failed(axis))
    return failure();
  if (getRank(indices) != getRank(data))
    return node.emitError() << "expected indices of rank " << getRank(data);
  SmallVector<Value> positions;
  for (int64_t each : llvm::seq(getRank(data))) {
    Dim size = getDims(data)[each];
    if (each == *axis) {
      positions.push_back(checkPosition(node, indices, size));
      continue;
    }
    Dims column(getRank(data), 1);
    column[each] = getDims(indices)[each];
    node.requireAtLeast(size, column[each]);
    positions.push_back(node.create<ReshapeOp>(node.iota(column[each]), column));
  }
  return node.setOutputs(gatherAtPositions(node, data, positions));
}

static LogicalResult importGatherND(Node &node) {
  if (node.getInt("batch_dims", 0) != 0)
    return node.emitError() << "only batch_dims = 0 is supported";
  Value data = node.getInput(0), indices = node.getInput(1);
  Dims dims = getDims(indices);
  int64_t depth = dims.empty() ? 0 : dims.pop_back_val().getConstant().value_or(0);
  if (depth < 1 || depth > getRank(data))
    return node.emitError() << "expected indices whose last size is from 1 to " << getRank(data);
  auto positions = llvm::map_to_vector(llvm::seq(depth), [&](int64_t axis) {
    Value column = node.create<SliceOp>(indices, getRank(indices) - 1, Dim(axis), Dim(1));
    return checkPosition(node, node.create<ReshapeOp>(column, dims), getDims(data)[axis]);
  });
  return node.setOutputs(gatherAtPositions(node, data, positions));
}

void onnx_import::registerIndexingOps(OperatorTable &table) {
  table.add("Gather", Opsets{1}, Inputs{2}, importGather);
  table.add("GatherElements", Opsets{11}, Inputs{2}, importGatherElements);
  table.add("GatherND", Opsets{11}, Inputs{2}, importGatherND);
  table.add("Slice", Opsets{1}, Inputs{1, 5}, importSlice);
  table.add("Split", Opsets{2}, Inputs{1, 2}, importSplit);
}
