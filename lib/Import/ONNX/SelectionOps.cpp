// Operators whose outputs have sizes that depend on the data.

#include "OperatorTable.h"
#include "Sequences.h"

#include "quantc/Builder/Control.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

static LogicalResult importNonZero(Node &node) {
  return node.setOutput(stackAlong(node, findCoordinates(node, node[0]), 0));
}

/// The input and its axis. Without the attribute, the input is flattened.
static FailureOr<std::pair<Value, int64_t>> getListedInput(Node &node) {
  Value x = node.hasAttr("axis") ? node[0] : mergeAxes(node, node[0], 0, getRank(node[0]));
  FailureOr<int64_t> axis = node.getAxis(0, getRank(x));
  if (failed(axis))
    return failure();
  return std::pair(x, *axis);
}

static LogicalResult importCompress(Node &node) {
  FailureOr<std::pair<Value, int64_t>> input = getListedInput(node);
  if (failed(input) || !node.checkRank(node[1], 1, 1, "a condition"))
    return failure();
  auto [x, axis] = *input;
  Value condition = slice(node, node[1], 0, 0, getDims(x)[axis]);
  return node.setOutput(node.create<GatherOp>(x, findNonzero(node, condition), axis));
}

static LogicalResult importUnique(Node &node) {
  FailureOr<std::pair<Value, int64_t>> input = getListedInput(node);
  if (failed(input))
    return failure();
  auto [x, axis] = *input;
  Value matrix = mergeAxes(node, moveAxis(node, x, axis, 0), 1, getRank(x));
  UniqueRows unique = findUniqueRows(node, matrix, node.getFlag("sorted", true));
  return node.setOutputs(
      {node.create<GatherOp>(x, unique.firsts, axis), unique.firsts, unique.places, unique.counts});
}

static LogicalResult importNonMaxSuppression(Node &node) {
  if (!node.checkRank(node[0], 3, 3, "boxes") || !node.checkRank(node[1], 3, 3, "scores"))
    return failure();
  FailureOr<Dims> limit = node.getInput(2) ? node.getSizes(2) : Dims{0};
  if (failed(limit) || !node.check(limit->size() == 1, "expected one limit") ||
      failed(node.conformAxis(0, 2, 4)) ||
      failed(node.conformInput(1, {getDims(node[0])[0], getDims(node[1])[1], getDims(node[0])[1]})))
    return failure();
  Value boxes = node[0];
  if (node.getFlag("center_point_box")) {
    SmallVector<Value> parts = split(node, boxes, 2, {2, 2});
    Expr centers(node, parts[0]), halves = centers.with(parts[1]) / 2;
    boxes = concat(node, {centers - halves, centers + halves}, 2);
  }
  Value maxOverlap = node.getInput(3) ? node.reshape(node[3], {}) : node.scalarLike(boxes, 0);
  Value minScore = node.getInput(4) ? node.reshape(node[4], {}) : Value();

  auto forEachRow = [&](Value rows, Value earlier, function_ref<Results(const Dim &, Value)> add) {
    return loop(
        node, getDims(rows).front(), /*isConditional=*/false, earlier,
        [&](const Dim &row, SmallVector<Value> states) { return add(row, states.front()); });
  };
  Value none = broadcast(node, node.sizeScalar(0), {0, 3});
  Results selected = forEachRow(node[1], none, [&](const Dim &image, Value before) {
    Value scores = takeRow(node, node[1], image);
    return forEachRow(scores, before, [&](const Dim &label, Value earlier) -> Results {
      Value kept = suppressOverlaps(node, takeRow(node, boxes, image), takeRow(node, scores, label),
                                    limit->front(), maxOverlap, minScore);
      auto repeat = [&](const Dim &number) {
        return broadcast(node, node.sizeScalar(number), getDims(kept));
      };
      Value rows = stackAlong(node, {repeat(image), repeat(label), kept}, 1);
      return SmallVector<Value>{concat(node, {earlier, rows}, 0)};
    });
  });
  return failed(selected) ? failure() : node.setOutputs(*selected);
}

void onnx_import::registerSelectionOps(OperatorTable &table) {
  table.add("Compress", Opsets{9}, Inputs{2}, importCompress);
  table.add("NonMaxSuppression", Opsets{10}, Inputs{2, 5}, importNonMaxSuppression);
  table.add("NonZero", Opsets{9}, Inputs{1}, importNonZero);
  table.add("Unique", Opsets{11}, Inputs{1}, importUnique);
}
