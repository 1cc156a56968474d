// Operators that hold a graph: If, Loop, Scan and SequenceMap.

#include "Graph.h"
#include "TensorData.h"

#include "quantc/Builder/Compositions.h"
#include "quantc/Builder/Control.h"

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

  /// The graph has `leadingOutputs` outputs, such as a loop's condition, before those of the node.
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

/// A loop's body. It takes the states, and gives the next ones and then a row of each other result.
using Step = function_ref<Results(const Dim &number, SmallVector<Value> states)>;

static InFlightDiagnostic refuseOpenLength(Node &node) {
  return node.emitError()
         << "the length of a sequence must be known when the model is compiled, but ";
}

LogicalResult GraphImporter::importIf(Node &node, Scope &scope) {
  const onnx::GraphProto *then = node.getGraph("then_branch"),
                         *otherwise = node.getGraph("else_branch");
  if (!then || !otherwise)
    return failure();
  std::optional<Flattened> yielded;
  auto importBranch = [&](const onnx::GraphProto &graph) -> Results {
    Results outputs = Subgraph(*this, graph, scope).import(node, {});
    if (failed(outputs))
      return failure();
    Flattened flat = sequences.flatten(*outputs);
    if (yielded && yielded->lengths != flat.lengths)
      return refuseOpenLength(node) << "the branches give different ones";
    return yielded.emplace(flat).tensors;
  };
  Results results = branch(
      node, node[0], [&] { return importBranch(*then); }, [&] { return importBranch(*otherwise); });
  if (failed(results) || !yielded)
    return failure();
  return node.setOutputs(sequences.regroup(node.getLoc(), {*results, yielded->lengths}));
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

static bool checkRows(Node &node, ArrayRef<Value> rows) {
  return node.check(llvm::none_of(rows, isSequence), "only a loop's state can be a sequence");
}

/// Imports a loop as a `qc.loop`. Each tensor of a sequence is a state, so no step may change a
/// sequence's length.
static Results keepLoop(Node &node, Sequences &sequences, const Dim &limit, bool isConditional,
                        ArrayRef<Value> states, Step step) {
  Flattened first = sequences.flatten(states);
  auto stepFlat = [&](const Dim &number, const SmallVector<Value> &tensors) -> Results {
    Results outputs = step(number, sequences.regroup(node.getLoc(), {tensors, first.lengths}));
    if (failed(outputs))
      return failure();
    size_t carried = std::min(states.size(), outputs->size());
    Flattened next = sequences.flatten(*outputs);
    if (!checkRows(node, ArrayRef(*outputs).drop_front(carried)))
      return failure();
    if (!llvm::equal(ArrayRef(next.lengths).take_front(carried),
                     ArrayRef(first.lengths).take_front(carried)))
      return refuseOpenLength(node) << "each step changes one, and the number of steps is not "
                                    << "constant; --dim can fix a size";
    return next.tensors;
  };
  Results results = loop(node, limit, isConditional, first.tensors, stepFlat);
  return failed(results) ? results : sequences.regroup(node.getLoc(), {*results, first.lengths});
}

/// Imports the body once for each step, so that a sequence can grow.
static Results unrollLoop(Node &node, int64_t limit, bool isConditional, SmallVector<Value> states,
                          Step step) {
  ModelBuilder &builder = node.getBuilder();
  SmallVector<SmallVector<Value>> stacks;
  for (int64_t number : llvm::seq(limit)) {
    std::optional<Dims> goesOn = isConditional ? builder.sizes.evaluate(states.front()) : Dims{1};
    if (!goesOn || !goesOn->front().getConstant())
      return refuseOpenLength(node) << "this loop carries one, and ends on a condition that is not "
                                    << "constant";
    if (goesOn->front() == 0)
      break;
    if (!node.check(number < kMaxSequenceLength, "a loop that carries a sequence takes at most " +
                                                     Twine(kMaxSequenceLength) + " steps"))
      return failure();
    builder.loopCounters.push_back(number);
    Results outputs = step(number, states);
    builder.loopCounters.pop_back();
    if (failed(outputs) ||
        !node.check(outputs->size() >= states.size(), "a step does not give each state") ||
        !checkRows(node, ArrayRef(*outputs).drop_front(states.size())))
      return failure();
    stacks.resize(outputs->size() - states.size());
    for (auto [stack, row] : llvm::zip(stacks, llvm::drop_begin(*outputs, states.size())))
      stack.push_back(row);
    states.assign(ArrayRef(*outputs).take_front(states.size()));
  }
  for (const SmallVector<Value> &rows : stacks)
    states.push_back(stackAlong(node, rows, 0));
  return states;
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
    if (succeeded(outputs) && !checkRows(node, outputs->front()))
      return failure();
    if (succeeded(outputs) && isConditional)
      outputs->front() = node.reshape(outputs->front(), {});
    else if (succeeded(outputs))
      outputs->erase(outputs->begin());
    return outputs;
  };
  Dim limit = model.builder.sizes.max(count->front(), 0);
  std::optional<int64_t> steps = limit.getConstant();
  Results results = steps && llvm::any_of(states, isSequence) && evaluateScalar(condition)
                        ? unrollLoop(node, *steps, isConditional, states, step)
                        : keepLoop(node, sequences, steps > kMaxLateSize ? kMaxLateSize : limit,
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
  SmallVector<Value> scanned(node.getInputs().take_back(count));
  auto getSettings = [&](StringRef name, size_t length) {
    SmallVector<int64_t> list = node.getInts(name);
    list.resize(length);
    return list;
  };
  for (auto [input, axis, runsBackward] : llvm::zip(scanned, getSettings("scan_input_axes", count),
                                                    getSettings("scan_input_directions", count))) {
    FailureOr<int64_t> normal = node.normalizeAxis(axis, getRank(input));
    if (failed(normal))
      return failure();
    input = moveAxis(node, runsBackward ? flip(node, input, *normal) : input, *normal, 0);
    input = node.conform(input, getDims(withSize(input, 0, getDims(scanned[0])[0])));
  }

  Subgraph body(*this, *graph, scope);
  Results results = keepLoop(node, sequences, getDims(scanned[0])[0], /*isConditional=*/false,
                             states, [&](const Dim &step, SmallVector<Value> inputs) {
                               for (Value input : scanned)
                                 inputs.push_back(takeRow(node, input, step));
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

LogicalResult GraphImporter::importSequenceMap(Node &node, Scope &scope) {
  const onnx::GraphProto *graph = node.getGraph("body");
  if (!graph || !node.check(isSequence(node[0]), "expected a sequence, got a tensor"))
    return failure();
  size_t length = sequences.getTensors(node[0]).size();
  for (std::optional<size_t> other : sequences.flatten(node.getInputs()).lengths)
    if (!node.check(other.value_or(length) == length, "the sequences differ in length"))
      return failure();

  Subgraph body(*this, *graph, scope);
  SmallVector<SmallVector<Value>> mapped(node.getOutputCount());
  for (size_t index : llvm::seq(length)) {
    Results outputs =
        body.import(node, llvm::map_to_vector(node.getInputs(), [&](Value input) {
                      return isSequence(input) ? sequences.getTensors(input)[index] : input;
                    }));
    if (failed(outputs) ||
        !node.check(llvm::none_of(*outputs, isSequence), "the body must give tensors"))
      return failure();
    for (auto [tensors, output] : llvm::zip(mapped, *outputs))
      tensors.push_back(output);
  }
  return node.setOutputs(llvm::map_to_vector(
      mapped, [&](ArrayRef<Value> tensors) { return sequences.create(node.getLoc(), tensors); }));
}
