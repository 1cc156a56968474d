// The file, and the inputs and outputs of its main graph.

#include "Declarations.h"
#include "Graph.h"
#include "TensorData.h"
#include "quantc/Import/Attempts.h"
#include "quantc/Interpreter/MappedFiles.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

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

/// Most files declare only their outputs, so a rank also passes back through the last few nodes.
static llvm::StringMap<int64_t> findDeclaredRanks(const onnx::GraphProto &graph) {
  static constexpr std::array<StringLiteral, 13> kKeepRank = {
      "Add", "Cast", "Clip",    "Div",     "Exp", "Identity", "LogSoftmax",
      "Mul", "Relu", "Sigmoid", "Softmax", "Sub", "Tanh"};
  llvm::StringMap<int64_t> ranks;
  for (const auto *values : {&graph.output(), &graph.value_info()})
    for (const onnx::ValueInfoProto &value : *values)
      if (value.type().tensor_type().has_shape())
        ranks[value.name()] = value.type().tensor_type().shape().dim_size();
  for (const onnx::NodeProto &node : llvm::reverse(graph.node()))
    if (node.input_size() > 0 && node.output_size() > 0 && ranks.contains(node.output(0)) &&
        llvm::is_contained(kKeepRank, node.op_type()))
      ranks.try_emplace(node.input(0), ranks.lookup(node.output(0)));
  return ranks;
}

static LogicalResult importModel(onnx::ModelProto &proto, ModelState &model,
                                 const ShapeOptions &options) {
  ModelBuilder &builder = model.builder;
  model.declaredRanks = findDeclaredRanks(proto.graph());
  GraphImporter importer(proto, model);
  Scope scope(*proto.mutable_graph(), getStandardOpset(proto.opset_import()).value_or(0));
  if (failed(importer.checkExtent(proto.graph())) ||
      failed(importer.checkOperators(proto.graph(), scope.opset)))
    return failure();

  for (const onnx::ValueInfoProto &input : proto.graph().input()) {
    // An initializer is such an input's default, which holds unless the user gives it a shape or a
    // value.
    auto namesInput = [&](const auto &each) { return each.name == input.name(); };
    if (scope.initializers.contains(input.name()) && llvm::none_of(options.inputs, namesInput) &&
        llvm::none_of(options.values, namesInput))
      continue;
    Location loc = builder.locate("input '" + input.name() + "'");
    Type type = importInputType(loc, input);
    Value value = type ? builder.addInput(input.name(), builder.separateSizes(type)) : Value();
    if (!value)
      return failure();
    if (!scope.values.try_emplace(input.name(), value).second)
      return emitError(loc, "declared twice");
  }
  if (failed(builder.applyOptions(options)))
    return failure();
  for (auto [input, constant] : builder.fixedInputs)
    scope.values[getInputName(builder.function, input.getArgNumber())] = constant;

  // float16 and bfloat16 are computed in float32.
  for (BlockArgument input : builder.function.getArguments())
    if (Value &value = scope.values[getInputName(builder.function, input.getArgNumber())];
        isHalf(getElementTypeOrSelf(value)))
      value = CastOp::create(builder, input.getLoc(), value, builder.getF32Type());
  FailureOr<SmallVector<Value>> outputs = importer.importGraph(proto.graph(), scope);
  if (failed(outputs))
    return failure();
  for (auto [output, value] : llvm::zip(proto.graph().output(), *outputs)) {
    // What was widened inside the model must not change the type that callers get.
    int declared = output.type().tensor_type().elem_type();
    Location loc = builder.locate("output '" + output.name() + "'");
    if (declared == onnx::TensorProto::UNDEFINED)
      continue;
    Type element = importElementType(loc, declared);
    if (!element)
      return failure();
    if (isHalf(element) && getElementTypeOrSelf(value).isF32())
      value = CastOp::create(builder, loc, value, element);
  }
  return builder.finish(
      llvm::map_to_vector(proto.graph().output(), [](const auto &output) { return output.name(); }),
      *outputs);
}

static OwningOpRef<ModuleOp> importFile(MLIRContext &context, llvm::MemoryBuffer &file,
                                        const ShapeOptions &options, SideFiles &sideFiles,
                                        llvm::json::Value &declarations, Attempt &attempt) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  auto refuse = [&](const Twine &message) {
    emitError(module->getLoc(), message);
    return nullptr;
  };
  if (file.getBufferSize() > INT_MAX)
    return refuse("an ONNX file cannot exceed 2 GB; save its weights as external data");
  onnx::ModelProto model;
  if (!model.ParseFromArray(file.getBufferStart(), static_cast<int>(file.getBufferSize())))
    return refuse("the ONNX file is truncated or damaged, or its branches nest too deep");
  releasePages(file);

  std::optional<int64_t> opset = getStandardOpset(model.opset_import());
  if (model.graph().output().empty() || model.opset_import().empty())
    return refuse("the ONNX file is truncated or incomplete: it lacks outputs or an opset");
  if (opset > kLatestOpset)
    return refuse("opset " + Twine(opset.value_or(0)) + " is later than " + Twine(kLatestOpset) +
                  ", the latest supported");

  declarations = describeDeclarations(model);
  ModelState state(*module, sideFiles, attempt);
  if (failed(importModel(model, state, options)))
    return nullptr;
  return module;
}

OwningOpRef<ModuleOp> qc::importOnnx(MLIRContext &context, std::unique_ptr<llvm::MemoryBuffer> file,
                                     const ShapeOptions &options, SideFiles &sideFiles,
                                     llvm::json::Value &declarations) {
  return importInAttempts(context, [&](Attempt &attempt) {
    return importFile(context, *file, options, sideFiles, declarations, attempt);
  });
}
