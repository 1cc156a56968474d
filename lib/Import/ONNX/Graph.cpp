// The model and its graph: inputs, initializers, nodes in order, and outputs.

#include "OperatorTable.h"
#include "TensorData.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/Path.h"

#include <onnx/onnx_pb.h>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

static bool isStandardDomain(StringRef domain) { return domain.empty() || domain == "ai.onnx"; }

/// An unnamed node goes by its first output.
static std::string getLabel(const onnx::NodeProto &node) {
  return "'" + (node.name().empty() && node.output_size() ? node.output(0) : node.name()) + "'";
}

namespace {

class GraphImporter {
public:
  GraphImporter(onnx::GraphProto &proto, ModuleOp module, int64_t opset, StringRef folder)
      : proto(proto), module(module),
        graph{nullptr, OpBuilder(module.getBodyRegion()), opset, folder.str(), {}} {
    for (auto *add :
         {registerElementwiseOps, registerIndexingOps, registerProductOps, registerQuantizationOps,
          registerReductionOps, registerShapeOps, registerSourceOps})
      add(table);
    for (onnx::TensorProto &tensor : *proto.mutable_initializer())
      initializers[tensor.name()] = &tensor;
  }

  LogicalResult run(const ShapeOptions &options) {
    if (failed(checkOperators()) || failed(importInputs()) ||
        failed(applyShapeOptions(graph.function, options)))
      return failure();
    for (onnx::NodeProto &node : *proto.mutable_node())
      if (failed(importNode(node)))
        return failure();
    return importOutputs();
  }

private:
  Location locate(const Twine &name) { return NameLoc::get(graph.builder.getStringAttr(name)); }
  DictionaryAttr nameAttr(StringRef name) {
    return graph.builder.getDictionaryAttr(
        graph.builder.getNamedAttr(kNameAttr, graph.builder.getStringAttr(name)));
  }

  LogicalResult checkOperators();
  LogicalResult importInputs();
  LogicalResult importNode(onnx::NodeProto &node);
  LogicalResult importOutputs();
  /// Imports an initializer when it is first used. Returns null after an error.
  Value lookUp(Location user, StringRef name);

  onnx::GraphProto &proto;
  ModuleOp module;
  GraphState graph;
  OperatorTable table;
  llvm::StringMap<onnx::TensorProto *> initializers;
  llvm::StringMap<Value> values;
};

} // namespace

LogicalResult GraphImporter::checkOperators() {
  std::map<std::string, SmallVector<std::string>> unsupported;
  for (const onnx::NodeProto &node : proto.node()) {
    const OperatorTable::Entry *entry = table.find(node.op_type());
    if (!isStandardDomain(node.domain()))
      unsupported[node.domain() + "." + node.op_type()].push_back(getLabel(node));
    else if (!entry)
      unsupported[node.op_type()].push_back(getLabel(node));
    else if (graph.opset < entry->opsets.first || graph.opset > entry->opsets.last)
      unsupported[node.op_type() + " of opset " + std::to_string(graph.opset)].push_back(
          getLabel(node));
  }
  constexpr size_t kMaxListed = 5;
  for (const auto &[name, nodes] : unsupported) {
    InFlightDiagnostic error = emitError(module.getLoc());
    error << "operator " << name << " is not supported; used by "
          << llvm::join(ArrayRef(nodes).take_front(kMaxListed), ", ");
    if (nodes.size() > kMaxListed)
      error << " and " << nodes.size() - kMaxListed << " more";
  }
  return success(unsupported.empty());
}

static Type importInputType(Location loc, const onnx::ValueInfoProto &input) {
  const onnx::TypeProto::Tensor &tensor = input.type().tensor_type();
  if (!input.type().has_tensor_type() || !tensor.has_shape()) {
    emitError(loc, "expected a tensor of known rank");
    return {};
  }
  Type element = importElementType(loc, tensor.elem_type());
  Dims dims;
  for (const onnx::TensorShapeProto::Dimension &dim : tensor.shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0)
      dims.emplace_back(dim.dim_value());
    else if (!dim.dim_param().empty())
      dims.push_back(Dim::symbol(dim.dim_param()));
    else
      dims.push_back(Dim::symbol(input.name() + "." + std::to_string(dims.size())));
  }
  return element ? getTensorType(dims, element) : nullptr;
}

LogicalResult GraphImporter::importInputs() {
  OpBuilder &builder = graph.builder;
  graph.function =
      func::FuncOp::create(builder, module.getLoc(), "main", builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(graph.function.addEntryBlock());
  for (const onnx::ValueInfoProto &input : proto.input()) {
    if (initializers.contains(input.name()))
      continue;
    Location loc = locate("input '" + input.name() + "'");
    Type type = importInputType(loc, input);
    unsigned index = graph.function.getNumArguments();
    if (!type || failed(graph.function.insertArgument(index, type, nameAttr(input.name()), loc)))
      return failure();
    if (!values.try_emplace(input.name(), graph.function.getArgument(index)).second)
      return emitError(loc, "declared twice");
  }
  return success();
}

Value GraphImporter::lookUp(Location user, StringRef name) {
  if (Value value = values.lookup(name))
    return value;
  onnx::TensorProto *initializer = initializers.lookup(name);
  if (!initializer) {
    emitError(user) << "'" << name << "' is not an input, an initializer or an earlier output";
    return {};
  }
  Location loc = locate("initializer '" + name + "'");
  ElementsAttr data = importTensor(loc, *initializer, graph.folder);
  return data ? values[name] = ConstantOp::create(graph.builder, loc, data) : Value();
}

LogicalResult GraphImporter::importNode(onnx::NodeProto &source) {
  Location loc = locate(source.op_type() + " " + getLabel(source));
  const OperatorTable::Entry &entry = *table.find(source.op_type());
  if (source.input_size() > entry.inputs.most)
    return emitError(loc) << "has " << source.input_size() << " inputs, expected at most "
                          << entry.inputs.most;
  SmallVector<Value> inputs(std::max(source.input_size(), entry.inputs.required));
  for (int i = 0; i < static_cast<int>(inputs.size()); ++i) {
    if (i >= source.input_size() || source.input(i).empty()) {
      if (i < entry.inputs.required || entry.inputs.most == Inputs::kAny)
        return emitError(loc) << "input " << i << " is missing";
      continue;
    }
    inputs[i] = lookUp(loc, source.input(i));
    if (!inputs[i])
      return failure();
  }

  Node node(source, loc, inputs, graph);
  if (failed(entry.import(node)) || failed(node.finish()))
    return failure();
  for (auto [name, value] : llvm::zip(source.output(), node.getOutputs()))
    if (!name.empty() && !values.try_emplace(name, value).second)
      return emitError(loc) << "output '" << name << "' is already defined";
  return success();
}

LogicalResult GraphImporter::importOutputs() {
  SmallVector<Value> results;
  for (const onnx::ValueInfoProto &output : proto.output()) {
    Value value = lookUp(locate("output '" + output.name() + "'"), output.name());
    if (!value || failed(graph.function.insertResult(results.size(), value.getType(),
                                                     nameAttr(output.name()))))
      return failure();
    results.push_back(value);
  }
  func::ReturnOp::create(graph.builder, module.getLoc(), results);
  return success();
}

OwningOpRef<ModuleOp> qc::importOnnx(MLIRContext &context, std::unique_ptr<llvm::MemoryBuffer> file,
                                     const ShapeOptions &options) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  auto refuse = [&](const Twine &message) {
    emitError(module->getLoc(), message);
    return nullptr;
  };
  if (file->getBufferSize() > INT_MAX)
    return refuse("an ONNX file cannot exceed 2 GB; save its weights as external data");
  onnx::ModelProto model;
  if (!model.ParseFromArray(file->getBufferStart(), static_cast<int>(file->getBufferSize())))
    return refuse("the ONNX file is truncated or damaged");
  std::string folder = llvm::sys::path::parent_path(file->getBufferIdentifier()).str();
  file.reset();

  auto opset = llvm::find_if(model.opset_import(), [](const onnx::OperatorSetIdProto &entry) {
    return isStandardDomain(entry.domain());
  });
  if (model.graph().output().empty() || opset == model.opset_import().end())
    return refuse("the ONNX file is truncated or incomplete: it lacks outputs or an opset");
  if (opset->version() > kLatestOpset)
    return refuse("opset " + Twine(opset->version()) + " is later than " + Twine(kLatestOpset) +
                  ", the latest supported");
  if (failed(GraphImporter(*model.mutable_graph(), *module, opset->version(), folder).run(options)))
    return nullptr;
  return module;
}
