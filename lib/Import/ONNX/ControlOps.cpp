// If, Loop and Scan.

#include "Graph.h"
#include "TensorData.h"

#include "quantc/Import/Compositions.h"
#include "quantc/Import/Control.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

namespace {

/// A branch or a loop's body. Its initializers are imported once, however often its nodes are.
class Subgraph {
public:
  Subgraph(GraphImporter &importer, const onnx::GraphProto &source, Scope &outer)
      : importer(importer), graph(source), shared(graph, outer.opset) {
    shared.outer = &outer;
  }

  /// `leadingOutputs` is the number of outputs that come before those which the node has too.
  Results import(Node &node, ArrayRef<Value> inputs, size_t leadingOutputs = 0) {
    if (static_cast<size_t>(graph.input_size()) != inputs.size() ||
        static_cast<size_t>(graph.output_size()) < leadingOutputs + node.getOutputCount())
      return node.emitError() << "the inputs and outputs of its graph do not fit the node's";
    if (failed(importer.checkOperators(graph, shared.opset)))
      return failure();
    Scope scope(shared.opset);
    scope.outer = &shared;
    for (auto [port, value] : llvm::zip(graph.input(), inputs))
      scope.values[port.name()] = value;
    return importer.importGraph(graph, scope);
  }

private:
  GraphImporter &importer;
  onnx::GraphProto graph;
  Scope shared;
};

} // namespace

LogicalResult GraphImporter::importIf(Node &node, Scope &scope) {
  const onnx::GraphProto *then = node.getGraph("then_branch"),
                         *otherwise = node.getGraph("else_branch");
  if (!then || !otherwise)
    return failure();
  Results results = branch(
      node, node[0], [&] { return Subgraph(*this, *then, scope).import(node, {}); },
      [&] { return Subgraph(*this, *otherwise, scope).import(node, {}); });
  return failed(results) ? failure() : node.setOutputs(*results);
}

/// Whether a condition that starts as true stays so: the body gives its own input, or a constant.
bool GraphImporter::keepsCondition(const onnx::GraphProto &body, Location loc, Scope &scope) {
  if (body.input_size() < 2 || body.output().empty())
    return false;
  auto isTrue = [&](onnx::TensorProto tensor) {
    Value constant = importConstant(loc, tensor, model);
    return constant && evaluateScalar(constant) == 1;
  };
  std::string name = body.output(0).name();
  for (const onnx::NodeProto &node : llvm::reverse(body.node())) {
    if (!llvm::is_contained(node.output(), name))
      continue;
    if (node.op_type() == "Constant" && node.attribute_size() == 1 && node.attribute(0).has_t())
      return isTrue(node.attribute(0).t());
    if (!llvm::is_contained({"Identity", "Cast"}, node.op_type()) || node.input_size() != 1)
      return false;
    name = node.input(0);
  }
  for (const onnx::ValueInfoProto &input : body.input())
    if (input.name() == name)
      return &input == &body.input(1);
  for (const onnx::TensorProto &initializer : body.initializer())
    if (initializer.name() == name)
      return isTrue(initializer);
  FailureOr<Value> outer = lookUp(loc, name, scope);
  return succeeded(outer) && *outer && evaluateScalar(*outer) == 1;
}

/// ONNX Runtime gives a loop's counter and its condition an axis if the body declares one.
static Value shapeAsDeclared(Node &node, Value scalar, const onnx::GraphProto &body, int input) {
  bool hasAxis =
      input < body.input_size() && body.input(input).type().tensor_type().shape().dim_size() > 0;
  return hasAxis ? node.reshape(scalar, Dim(1)) : scalar;
}

LogicalResult GraphImporter::importLoop(Node &node, Scope &scope) {
  const onnx::GraphProto *graph = node.getGraph("body");
  SmallVector<Value> states(
      node.getInputs().drop_front(std::min<size_t>(node.getInputs().size(), 2)));
  FailureOr<Dims> count = node.getInput(0) ? node.getSizes(0) : Dims{kMaxLateSize};
  if (!graph || failed(count) || !node.check(count->size() == 1, "expected one trip count") ||
      !node.check(!llvm::is_contained(states, Value()), "an initial value is missing"))
    return failure();
  // In ONNX Runtime the body can end the loop even where the node has no condition.
  Value condition = node.getInput(1) ? node[1] : node.scalar(node.getBuilder().getI1Type(), 1);
  bool isConditional =
      evaluateScalar(condition) != 1 || !keepsCondition(*graph, node.getLoc(), scope);
  if (!node.check(isConditional || node.getInput(0), "the loop has no trip count and no condition"))
    return failure();
  if (isConditional)
    states.insert(states.begin(), node.reshape(condition, {}));

  Subgraph body(*this, *graph, scope);
  auto step = [&](const Dim &number, SmallVector<Value> inputs) -> Results {
    if (!isConditional)
      inputs.insert(inputs.begin(), node.scalar(node.getBuilder().getI1Type(), 1));
    inputs.insert(inputs.begin(), node.sizeScalar(number));
    for (int index : {0, 1})
      inputs[index] = shapeAsDeclared(node, inputs[index], *graph, index);
    Results outputs = body.import(node, inputs, /*leadingOutputs=*/1);
    if (succeeded(outputs) && isConditional)
      outputs->front() = node.reshape(outputs->front(), {});
    else if (succeeded(outputs))
      outputs->erase(outputs->begin());
    return outputs;
  };
  Dim limit = model.draft.sizes.max(count->front(), 0);
  Results results = loop(node, limit.getConstant() > kMaxLateSize ? kMaxLateSize : limit,
                         isConditional, states, step);
  return failed(results) ? failure()
                         : node.setOutputs(ArrayRef(*results).drop_front(isConditional ? 1 : 0));
}

LogicalResult GraphImporter::importScan(Node &node, Scope &scope) {
  const onnx::GraphProto *graph = node.getGraph("body");
  int64_t count = node.getInt("num_scan_inputs", 0);
  if (!graph || !node.check(count > 0 && count <= llvm::size(node.getInputs()),
                            "num_scan_inputs does not fit the inputs"))
    return failure();
  SmallVector<Value> states(node.getInputs().drop_back(count));
  SmallVector<Value> sequences(node.getInputs().take_back(count));
  auto getSettings = [&](StringRef name, size_t length) {
    SmallVector<int64_t> list = node.getInts(name);
    list.resize(length);
    return list;
  };
  for (auto [sequence, axis, runsBackward] :
       llvm::zip(sequences, getSettings("scan_input_axes", count),
                 getSettings("scan_input_directions", count))) {
    FailureOr<int64_t> normal = node.normalizeAxis(axis, getRank(sequence));
    if (failed(normal))
      return failure();
    sequence = moveAxis(node, runsBackward ? flip(node, sequence, *normal) : sequence, *normal, 0);
    sequence = node.conform(sequence, getDims(withSize(sequence, 0, getDims(sequences[0])[0])));
  }

  Subgraph body(*this, *graph, scope);
  Results results = loop(node, getDims(sequences[0])[0], /*isConditional=*/false, states,
                         [&](const Dim &step, SmallVector<Value> inputs) {
                           for (Value sequence : sequences)
                             inputs.push_back(takeRow(node, sequence, step));
                           return body.import(node, inputs);
                         });
  if (failed(results))
    return failure();
  auto stacks = MutableArrayRef(*results).drop_front(states.size());
  for (auto [stack, axis, runsBackward] :
       llvm::zip(stacks, getSettings("scan_output_axes", stacks.size()),
                 getSettings("scan_output_directions", stacks.size()))) {
    FailureOr<int64_t> normal = node.normalizeAxis(axis, getRank(stack));
    if (failed(normal))
      return failure();
    stack = moveAxis(node, runsBackward ? flip(node, stack, 0) : stack, 0, *normal);
  }
  return node.setOutputs(*results);
}
