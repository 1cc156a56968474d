#include "Compare/OutputParts.h"

#include "Support/ModelCopy.h"
#include "quantc/Analysis/ValueKinds.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

bool quantizer::isJoined(Value value) {
  while (isa_and_present<ReshapeOp, TransposeOp, SliceOp, QuantizeOp, DequantizeOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp<ConcatOp>();
}

/// The operands whose elements reach the result of an op that joins, moves or rounds.
static OperandRange getCarriedOperands(Operation *op) {
  return isa<ConcatOp>(op) ? op->getOperands() : op->getOperands().take_front();
}

/// The ops between the parts and the output, in the order in which they run.
static SmallVector<Operation *> findJoiningOps(Value output) {
  DenseSet<Value> carried = {output};
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(*output.getParentBlock())) {
    if (op.getNumResults() == 1 && carried.contains(op.getResult(0)) && isJoined(op.getResult(0))) {
      ops.push_back(&op);
      carried.insert_range(getCarriedOperands(&op));
    }
  }
  std::reverse(ops.begin(), ops.end());
  return ops;
}

LogicalResult OutputParts::compile(func::FuncOp reference, Value output, ModelRunner &runner) {
  // Repeat the joining ops on tensors that are filled with the number of each part.
  ModelCopy copy(reference);
  OpBuilder builder(copy.function.front().getTerminator());
  Type number = builder.getI32Type();
  IRMapping labels;
  for (Operation *op : findJoiningOps(output)) {
    for (Value operand : getCarriedOperands(op)) {
      if (labels.contains(operand))
        continue;
      Value label = createScalar(builder, op->getLoc(), number, static_cast<double>(parts.size()));
      labels.map(operand, BroadcastOp::create(builder, op->getLoc(), label, getDims(operand)));
      auto input = dyn_cast<BlockArgument>(operand);
      parts.push_back({input ? "input '" + getInputName(reference, input.getArgNumber()) + "'"
                             : getNodeName(operand.getDefiningOp())});
    }
    Value result = op->getResult(0);
    if (isa<QuantizeOp, DequantizeOp>(op))
      labels.map(result, labels.lookup(op->getOperand(0)));
    else
      builder.clone(*op, labels)->getResult(0).setType(getTensorType(getDims(result), number));
  }
  copy.copies.map(output, labels.lookup(output));
  copy.expose(output);
  FailureOr<ModelRunner::Program> program = runner.compile(std::move(copy.module));
  if (failed(program))
    return failure();
  runLabels = std::move(*program);
  return success();
}

LogicalResult OutputParts::add(ArrayRef<Tensor> inputs, const Tensor &expected, const Tensor &alone,
                               const Tensor &soFar) {
  FailureOr<Tensors> labels = runLabels(inputs);
  if (failed(labels))
    return failure();
  for (int64_t i : llvm::seq(expected.size())) {
    double wanted = expected.getNumber(i);
    if (!(std::fabs(wanted) < kMaskMagnitude))
      continue;
    Part &part = parts[static_cast<size_t>(labels->front().getNumber(i))];
    part.ownError.add(alone.getNumber(i), wanted);
    part.errorSoFar.add(soFar.getNumber(i), wanted);
    part.nonzero += wanted != 0;
    part.zeroed += wanted != 0 && alone.getNumber(i) == 0;
  }
  return success();
}
