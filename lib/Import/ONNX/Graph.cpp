#include "Graph.h"

#include "TensorData.h"
#include "quantc/Interpreter/MappedFiles.h"

#include <queue>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

/// Protobuf reads messages up to 100 deep, and each nested graph takes three levels.
static constexpr int kMaxNesting = 30;
/// Counts the nodes of a function once for each call, and those of both branches.
static constexpr int64_t kMaxNodes = 1000000;

// The numbers of fields that are newer than the linked protobuf classes.
static constexpr int kNodeOverload = 8, kFunctionDefaults = 11, kFunctionOverload = 13;

template <typename Message>
static SmallVector<std::string> readLaterField(const Message &message, int number) {
  SmallVector<std::string> values;
  for (int i = 0; i < message.unknown_fields().field_count(); ++i) {
    const google::protobuf::UnknownField &field = message.unknown_fields().field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED)
      values.push_back(field.length_delimited());
  }
  return values;
}

static bool isStandardDomain(StringRef domain) { return domain.empty() || domain == "ai.onnx"; }

/// A node without a name is labelled with its first output.
static std::string getLabel(const onnx::NodeProto &node) {
  return "'" + (node.name().empty() && node.output_size() ? node.output(0) : node.name()) + "'";
}

static std::string qualify(const std::string &domain, const std::string &name) {
  return isStandardDomain(domain) ? name : domain + "." + name;
}

std::optional<int64_t> onnx_import::getStandardOpset(
    const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto> &imports) {
  for (const onnx::OperatorSetIdProto &entry : imports)
    if (isStandardDomain(entry.domain()))
      return entry.version();
  return std::nullopt;
}

Scope::Scope(onnx::GraphProto &graph, int64_t opset) : opset(opset) {
  for (onnx::TensorProto &tensor : *graph.mutable_initializer())
    initializers[tensor.name()] = &tensor;
}

GraphImporter::GraphImporter(const onnx::ModelProto &proto, ModelState &model) : model(model) {
  for (const onnx::FunctionProto &function : proto.functions())
    functions[qualify(function.domain(), function.name()) + ":" +
              llvm::join(readLaterField(function, kFunctionOverload), "")] = &function;
}

const onnx::FunctionProto *GraphImporter::findFunction(const onnx::NodeProto &node) const {
  auto found = functions.find(qualify(node.domain(), node.op_type()) + ":" +
                              llvm::join(readLaterField(node, kNodeOverload), ""));
  return found == functions.end() ? nullptr : found->second;
}

LogicalResult GraphImporter::countNodes(const Nodes &nodes, int depth, int64_t &count) {
  for (const onnx::NodeProto &node : nodes) {
    if (depth > kMaxNesting)
      return emitError(model.builder.locate(node.op_type() + " " + getLabel(node)))
             << "functions and branches nest deeper than " << kMaxNesting;
    if (++count > kMaxNodes)
      return emitError(model.builder.function.getLoc())
             << "the model has more than " << kMaxNodes << " nodes";
    const onnx::FunctionProto *function = findFunction(node);
    if (function && failed(countNodes(function->node(), depth + 1, count)))
      return failure();
    for (const onnx::AttributeProto &attribute : node.attribute()) {
      // A function could use a graph attribute any number of times, so its nodes could not be
      // counted.
      if (function && attribute.has_g())
        return emitError(model.builder.locate(node.op_type() + " " + getLabel(node)),
                         "a graph cannot be passed to a function");
      if (failed(countNodes(attribute.g().node(), depth + 1, count)))
        return failure();
    }
  }
  return success();
}

LogicalResult GraphImporter::checkExtent(const onnx::GraphProto &graph) {
  int64_t count = 0;
  return countNodes(graph.node(), 1, count);
}

void GraphImporter::findUnsupported(const Nodes &nodes, int64_t opset, Unsupported &found) {
  SmallVector<std::pair<const Nodes *, int64_t>> pending = {{&nodes, opset}};
  while (!pending.empty()) {
    auto [body, version] = pending.pop_back_val();
    for (const onnx::NodeProto &node : *body) {
      std::string name = qualify(node.domain(), node.op_type());
      auto entry = OperatorTable::get().entries.find(name);
      if (const onnx::FunctionProto *function = findFunction(node)) {
        if (checkedFunctions.insert(function).second)
          pending.emplace_back(&function->node(),
                               getStandardOpset(function->opset_import()).value_or(version));
      } else if (entry == OperatorTable::get().entries.end()) {
        found[name].push_back(getLabel(node));
      } else if (isStandardDomain(node.domain()) &&
                 (version < entry->second.opsets.first || version > kLatestOpset)) {
        found[name + " of opset " + std::to_string(version)].push_back(getLabel(node));
      }
    }
  }
}

LogicalResult GraphImporter::checkOperators(const onnx::GraphProto &graph, int64_t opset) {
  Unsupported unsupported;
  findUnsupported(graph.node(), opset, unsupported);
  return reportUnsupported(model.builder.function.getLoc(), unsupported);
}

FailureOr<Value> GraphImporter::lookUp(Location user, StringRef name, Scope &scope) {
  if (name.empty())
    return Value();
  if (auto found = scope.values.find(name); found != scope.values.end())
    return found->second;
  if (onnx::TensorProto *initializer = scope.initializers.lookup(name)) {
    Value value =
        importConstant(model.builder.locate("initializer '" + name + "'"), *initializer, model);
    if (!value)
      return failure();
    return scope.values[name] = value;
  }
  if (scope.outer)
    return lookUp(user, name, *scope.outer);
  return emitError(user) << "'" << name << "' is not an input, an initializer or an earlier output";
}

/// Visits the names that a node reads, also inside its branches or its body.
static void forEachUse(const onnx::NodeProto &node, function_ref<void(StringRef)> visit) {
  llvm::for_each(node.input(), visit);
  for (const onnx::AttributeProto &attribute : node.attribute()) {
    // What a body defines hides an outer value of the same name.
    llvm::StringSet<> hidden;
    for (const onnx::ValueInfoProto &input : attribute.g().input())
      hidden.insert(input.name());
    for (const onnx::TensorProto &initializer : attribute.g().initializer())
      hidden.insert(initializer.name());
    auto visitOuter = [&](StringRef name) {
      if (!hidden.contains(name))
        visit(name);
    };
    for (const onnx::NodeProto &inner : attribute.g().node()) {
      forEachUse(inner, visitOuter);
      hidden.insert_range(inner.output());
    }
    for (const onnx::ValueInfoProto &output : attribute.g().output())
      visitOuter(output.name());
  }
}

/// Some tools append the nodes that they add, so a node waits until its inputs exist.
LogicalResult GraphImporter::importNodes(const Nodes &nodes, Scope &scope) {
  llvm::StringMap<int> producers;
  for (int i = nodes.size(); i-- > 0;)
    for (const std::string &name : nodes[i].output())
      if (!name.empty() && !scope.values.contains(name))
        producers[name] = i;
  std::vector<SmallVector<int>> consumers(nodes.size());
  std::vector<int> missing(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < nodes.size(); ++i) {
    forEachUse(nodes[i], [&](StringRef name) {
      // A branch may give its result the name of the If's own.
      auto producer = producers.find(name);
      if (producer != producers.end() &&
          (producer->second != i || llvm::is_contained(nodes[i].input(), name))) {
        consumers[producer->second].push_back(i);
        ++missing[i];
      }
    });
    if (missing[i] == 0)
      ready.push(i);
  }
  while (!ready.empty()) {
    int next = ready.top();
    ready.pop();
    if (failed(importNode(nodes[next], scope)))
      return failure();
    for (int consumer : consumers[next])
      if (--missing[consumer] == 0)
        ready.push(consumer);
  }
  for (auto [node, count] : llvm::zip(nodes, missing))
    if (count > 0)
      return emitError(model.builder.locate(node.op_type() + " " + getLabel(node)),
                       "its inputs depend on a cycle");
  return success();
}

FailureOr<SmallVector<Value>> GraphImporter::importGraph(const onnx::GraphProto &graph,
                                                         Scope &scope) {
  if (failed(importNodes(graph.node(), scope)))
    return failure();
  SmallVector<Value> outputs;
  for (const onnx::ValueInfoProto &output : graph.output()) {
    Location loc = model.builder.locate("output '" + output.name() + "'");
    FailureOr<Value> value = lookUp(loc, output.name(), scope);
    if (failed(value))
      return failure();
    if (!*value)
      return emitError(loc, "has no value");
    if (!scope.outer && isSequence(*value))
      return emitError(loc, "a model's output must be a tensor, but this is a sequence");
    outputs.push_back(*value);
  }
  return outputs;
}

/// Replaces references to the attributes of a call with their values, also inside branches.
static void resolveReferences(onnx::NodeProto &node, const Scope &scope) {
  google::protobuf::RepeatedPtrField<onnx::AttributeProto> given;
  given.Swap(node.mutable_attribute());
  for (onnx::AttributeProto &attribute : given) {
    if (attribute.has_g())
      for (onnx::NodeProto &inner : *attribute.mutable_g()->mutable_node())
        resolveReferences(inner, scope);
    if (attribute.ref_attr_name().empty()) {
      node.add_attribute()->Swap(&attribute);
    } else if (auto value = scope.attributes.find(attribute.ref_attr_name());
               value != scope.attributes.end()) {
      (*node.add_attribute() = value->second).set_name(attribute.name());
    }
  }
}

FailureOr<SmallVector<Value>> GraphImporter::importCall(const onnx::NodeProto &call, Location loc,
                                                        ArrayRef<Value> inputs,
                                                        const Scope &caller) {
  const onnx::FunctionProto &function = *findFunction(call);
  if (call.input_size() > function.input_size() || call.output_size() > function.output_size())
    return emitError(loc, "has more inputs or outputs than its function");
  Scope scope(getStandardOpset(function.opset_import()).value_or(caller.opset));
  for (auto [index, name] : llvm::enumerate(function.input()))
    scope.values[name] = index < inputs.size() ? inputs[index] : Value();
  for (const std::string &bytes : readLaterField(function, kFunctionDefaults)) {
    onnx::AttributeProto attribute;
    if (!attribute.ParseFromString(bytes) || attribute.has_g())
      return emitError(loc, "a default of its function is damaged, or a graph");
    scope.attributes[attribute.name()] = attribute;
  }
  for (const onnx::AttributeProto &attribute : call.attribute())
    scope.attributes[attribute.name()] = attribute;

  Nodes body = function.node();
  for (onnx::NodeProto &node : body)
    resolveReferences(node, scope);
  if (failed(importNodes(body, scope)))
    return failure();
  return llvm::map_to_vector(function.output(),
                             [&](const std::string &name) { return scope.values.lookup(name); });
}

static bool takesSequence(StringRef name, int input) {
  if (input == 0 && llvm::is_contained({"ConcatFromSequence", "Identity", "SequenceAt",
                                        "SequenceErase", "SequenceInsert", "SequenceLength"},
                                       name))
    return true;
  return name == "SequenceMap" || (name == "Loop" && input >= 2);
}

FailureOr<SmallVector<Value>> GraphImporter::importOperator(const onnx::NodeProto &source,
                                                            Location loc, SmallVector<Value> inputs,
                                                            Scope &scope) {
  std::string name = qualify(source.domain(), source.op_type());
  const OperatorTable::Entry &entry = OperatorTable::get().entries.at(name);
  // Exporters write out empty names for the optional inputs of later versions.
  while (llvm::size(inputs) > entry.inputs.most && !inputs.back())
    inputs.pop_back();
  if (llvm::size(inputs) > entry.inputs.most)
    return emitError(loc) << "has " << source.input_size() << " inputs, expected at most "
                          << entry.inputs.most;
  inputs.resize(std::max<size_t>(inputs.size(), entry.inputs.required));
  for (int i = 0; i < llvm::size(inputs); ++i) {
    bool isVariadic = entry.inputs.most == Inputs::kAny && name != "Loop";
    if (!inputs[i] && (i < entry.inputs.required || isVariadic))
      return emitError(loc) << "input " << i << " is missing";
    if (isSequence(inputs[i]) && !takesSequence(name, i))
      return emitError(loc) << "input " << i << " is a sequence; expected a tensor";
    if (model.narrowWidths.contains(inputs[i]) &&
        !StringRef(name).contains_insensitive("quantize") && name != "Cast")
      return emitError(loc) << "input " << i << " has fewer than 8 bits; such integers can only be "
                            << "quantized to, dequantized or cast";
  }

  Node node(source, loc, std::move(inputs), scope.opset, model);
  LogicalResult imported = entry.import            ? entry.import(node)
                           : name == "If"          ? importIf(node, scope)
                           : name == "Loop"        ? importLoop(node, scope)
                           : name == "Scan"        ? importScan(node, scope)
                           : name == "SequenceMap" ? importSequenceMap(node, scope)
                                                   : sequences.import(name, node);
  if (failed(imported) || failed(node.checkComplete()) || failed(node.finish()))
    return failure();
  return llvm::to_vector(node.getOutputs());
}

LogicalResult GraphImporter::importNode(const onnx::NodeProto &source, Scope &scope) {
  Location loc = model.builder.locate(source.op_type() + " " + getLabel(source));
  // A loop's body may be imported several times, and a loop in it as often for each of those.
  if (++importedNodes > kMaxNodes)
    return emitError(loc) << "importing the model's loops takes more than " << kMaxNodes
                          << " nodes";
  SmallVector<Value> inputs;
  for (const std::string &name : source.input()) {
    FailureOr<Value> input = lookUp(loc, name, scope);
    if (failed(input))
      return failure();
    inputs.push_back(*input);
  }
  FailureOr<SmallVector<Value>> outputs = findFunction(source)
                                              ? importCall(source, loc, inputs, scope)
                                              : importOperator(source, loc, inputs, scope);
  if (failed(outputs))
    return failure();
  // Frees the pages of weights that the node has repacked. Other weights are paged in again on use.
  while (!model.newlyMapped.empty())
    releasePages(*model.newlyMapped.pop_back_val());
  for (auto [name, value] : llvm::zip(source.output(), *outputs))
    if (!name.empty() && !scope.values.try_emplace(name, value).second)
      return emitError(loc) << "output '" << name << "' is already defined";
  return success();
}
