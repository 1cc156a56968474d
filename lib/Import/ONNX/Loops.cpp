// Loop and Scan, whose bodies are imported once for each step.

#include "Graph.h"
#include "quantc/Import/Recurrent.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

namespace {

/// A loop's body. Its initializers are imported once, for all steps.
class Body {
public:
  Body(GraphImporter &importer, Node &node, const onnx::GraphProto &source, Scope &outer)
      : importer(importer), node(node), graph(source), shared(graph, outer.opset) {
    shared.outer = &outer;
  }

  /// `leadingOutputs` is the number of outputs that come before those which the node has too.
  LogicalResult check(size_t inputs, size_t states, size_t leadingOutputs) {
    size_t outputs = graph.output_size();
    if (static_cast<size_t>(graph.input_size()) != inputs || outputs < leadingOutputs + states ||
        outputs < leadingOutputs + node.getOutputCount())
      return node.emitError() << "the inputs and outputs of the body do not fit the node's";
    collected.resize(outputs - leadingOutputs - states);
    return importer.checkOperators(graph, shared.opset);
  }

  LogicalResult checkSteps(int64_t steps) { return importer.checkRepeats(graph, steps); }

  /// Collects the scan outputs, and returns the others.
  FailureOr<SmallVector<Value>> importStep(ArrayRef<Value> inputs) {
    Scope scope(shared.opset);
    scope.outer = &shared;
    for (auto [port, value] : llvm::zip(graph.input(), inputs))
      scope.values[port.name()] = value;
    if (failed(importer.countImportedNode()))
      return failure();
    FailureOr<SmallVector<Value>> outputs = importer.importGraph(graph, scope);
    if (failed(outputs))
      return failure();
    for (SmallVector<Value> &steps : llvm::reverse(collected))
      steps.push_back(outputs->pop_back_val());
    return outputs;
  }

  /// Sets the node's outputs. The lists, which may be empty, say how to stack each scan output.
  LogicalResult finish(SmallVector<Value> outputs, ArrayRef<int64_t> axes = {},
                       ArrayRef<int64_t> directions = {}) {
    for (auto [index, steps] : llvm::enumerate(collected)) {
      if (steps.empty())
        return node.emitError() << "there is no step, so the shape of a scan output is unknown";
      FailureOr<int64_t> axis =
          node.normalizeAxis(index < axes.size() ? axes[index] : 0, getRank(steps.front()) + 1);
      if (failed(axis))
        return failure();
      if (index < directions.size() && directions[index])
        std::reverse(steps.begin(), steps.end());
      for (Value &step : steps)
        step = replaceAxes(node, step, 0, 0, Dim(1));
      outputs.push_back(moveAxis(node, concat(node, steps, 0), 0, *axis));
    }
    return node.setOutputs(outputs);
  }

private:
  GraphImporter &importer;
  Node &node;
  onnx::GraphProto graph;
  Scope shared;
  SmallVector<SmallVector<Value>> collected;
};

} // namespace

/// Replaces a counter with its value, so that no step has to follow it back through all the others.
static Value foldCounter(Node &node, Value value) {
  if (product(getDims(value)) != 1 || value.getDefiningOp<ConstantOp>())
    return value;
  std::optional<Tensor> constant = evaluateConstant(value);
  return constant ? node.create<ConstantOp>(constant->toAttr()) : value;
}

LogicalResult GraphImporter::importLoop(Node &node, Scope &scope) {
  const onnx::GraphProto *graph = node.getGraph("body");
  if (!graph)
    return failure();
  SmallVector<Value> states(
      node.getInputs().drop_front(std::min<size_t>(node.getInputs().size(), 2)));
  Body body(*this, node, *graph, scope);
  if (!node.check(!llvm::is_contained(states, Value()), "an initial value is missing") ||
      failed(body.check(2 + states.size(), states.size(), /*leadingOutputs=*/1)))
    return failure();

  Dim most = INT64_MAX;
  if (node.getInput(0)) {
    std::optional<Dims> count = model.draft.sizes.evaluate(node[0]);
    if (!count || count->size() != 1)
      return node.emitError() << "the trip count depends on tensor values; expected one that "
                                 "follows from constants, from --dim or from --fix-input";
    most = count->front();
  }
  auto checkAllSteps = [&] {
    FailureOr<int64_t> steps = countUnrolledSteps(node, most);
    return failed(steps) ? failure() : body.checkSteps(*steps);
  };
  bool hasCondition = node.getInput(1) != nullptr;
  if ((!hasCondition || !most.getConstant()) && failed(checkAllSteps()))
    return failure();

  Value condition = hasCondition ? node.getInput(1) : node.scalar(node.getBuilder().getI1Type(), 1);
  for (int64_t step = 0; step < most.getConstant(); ++step) {
    FailureOr<bool> continues = evaluateCondition(node, condition);
    if (failed(continues))
      return failure();
    if (!*continues)
      break;
    if (step == kMaxUnrolledSteps)
      return node.emitError() << "the loop does not end within the limit of " << step << " steps";
    SmallVector<Value> inputs = {node.scalar(node.getI64Type(), static_cast<double>(step)),
                                 condition};
    inputs.append(states);
    FailureOr<SmallVector<Value>> outputs = body.importStep(inputs);
    // A body that hands its condition on takes every step.
    if (failed(outputs) || (step == 0 && outputs->front() == condition && failed(checkAllSteps())))
      return failure();
    if (hasCondition)
      condition = foldCounter(node, outputs->front());
    for (auto [state, next] : llvm::zip(states, llvm::drop_begin(*outputs)))
      state = step == 0 || state.getDefiningOp<ConstantOp>() ? foldCounter(node, next) : next;
  }
  return body.finish(states);
}

LogicalResult GraphImporter::importScan(Node &node, Scope &scope) {
  const onnx::GraphProto *graph = node.getGraph("body");
  int64_t count = node.getInt("num_scan_inputs", 0);
  if (!graph || !node.check(count > 0 && count <= llvm::size(node.getInputs()),
                            "num_scan_inputs does not fit the inputs"))
    return failure();
  SmallVector<Value> states(node.getInputs().drop_back(count));
  SmallVector<Value> sequences(node.getInputs().take_back(count));
  SmallVector<int64_t> axes = node.getInts("scan_input_axes");
  SmallVector<int64_t> directions = node.getInts("scan_input_directions");
  axes.resize(count);
  directions.resize(count);
  for (auto [sequence, axis] : llvm::zip(sequences, axes)) {
    FailureOr<int64_t> normal = node.normalizeAxis(axis, getRank(sequence));
    if (failed(normal))
      return failure();
    sequence = moveAxis(node, sequence, *normal, 0);
    if (failed(model.draft.unify(node.getLoc(), getDims(sequence)[0], getDims(sequences[0])[0])))
      return failure();
  }
  Body body(*this, node, *graph, scope);
  FailureOr<int64_t> steps = countUnrolledSteps(node, getDims(sequences[0])[0]);
  if (failed(steps) ||
      failed(body.check(node.getInputs().size(), states.size(), /*leadingOutputs=*/0)) ||
      failed(body.checkSteps(*steps)))
    return failure();

  for (int64_t step : llvm::seq(*steps)) {
    SmallVector<Value> inputs = states;
    for (auto [sequence, runsBackward] : llvm::zip(sequences, directions)) {
      Dim position = runsBackward ? *steps - 1 - step : step;
      inputs.push_back(dropAxes(node, node.create<SliceOp>(sequence, 0, position, Dim(1)), 0));
    }
    FailureOr<SmallVector<Value>> outputs = body.importStep(inputs);
    if (failed(outputs))
      return failure();
    states = *outputs;
  }
  return body.finish(states, node.getInts("scan_output_axes"),
                     node.getInts("scan_output_directions"));
}
