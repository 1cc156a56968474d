#include "Declarations.h"

#include "quantc/Support/Text.h"
#include "llvm/ADT/StringSet.h"

#include <onnx.pb.h>

using namespace mlir;
using namespace mlir::qc;
namespace json = llvm::json;

using Dimension = onnx::TensorShapeProto::Dimension;

/// The name that getElementName gives the type, or null for a type that quantc lacks.
static json::Value describeElement(int type) {
  // In the order of TensorProto.DataType.
  static constexpr std::array<StringLiteral, 17> kNames = {"",    "f32", "u8", "i8",   "u16", "i16",
                                                           "i32", "i64", "",   "bool", "f16", "f64",
                                                           "u32", "u64", "",   "",     "bf16"};
  if (static_cast<size_t>(type) >= kNames.size() || kNames[type].empty())
    return nullptr;
  return kNames[type];
}

/// Some exporters write -1 for an open size.
static bool isFixed(const Dimension &size) { return size.has_dim_value() && size.dim_value() >= 0; }

static json::Value describeValue(const onnx::ValueInfoProto &value) {
  const onnx::TypeProto::Tensor &tensor = value.type().tensor_type();
  json::Array shape, denotations;
  for (const Dimension &size : tensor.shape().dim()) {
    if (isFixed(size))
      shape.push_back(size.dim_value());
    else if (size.dim_param().empty())
      shape.push_back(nullptr);
    else
      shape.push_back(toText(size.dim_param()));
    denotations.push_back(toText(size.denotation()));
  }
  return json::Object{{"name", toText(value.name())},
                      {"type", describeElement(tensor.elem_type())},
                      {"shape", tensor.has_shape() ? json::Value(std::move(shape)) : nullptr},
                      {"denotations", std::move(denotations)}};
}

static json::Value describeMetadata(const onnx::ModelProto &model) {
  json::Object properties;
  for (const onnx::StringStringEntryProto &entry : model.metadata_props())
    properties[toText(entry.key())] = toText(entry.value());
  return json::Object{
      {"producer_name", toText(model.producer_name())},
      {"graph_name", toText(model.graph().name())},
      {"graph_description", toText(model.graph().doc_string())},
      {"domain", toText(model.domain())},
      {"description", toText(model.doc_string())},
      {"version", model.has_model_version() ? json::Value(model.model_version()) : nullptr},
      {"properties", std::move(properties)}};
}

json::Value onnx_import::describeDeclarations(const onnx::ModelProto &model) {
  // Before IR version 4 each initializer had to be listed as an input, so that meant nothing.
  bool hasDefaults = model.ir_version() >= 4;
  llvm::StringSet<> initializers;
  for (const onnx::TensorProto &tensor : model.graph().initializer())
    initializers.insert(tensor.name());
  json::Array inputs, overridable;
  for (const onnx::ValueInfoProto &input : model.graph().input()) {
    if (!initializers.contains(input.name()))
      inputs.push_back(describeValue(input));
    else if (hasDefaults)
      overridable.push_back(describeValue(input));
  }
  return json::Object{
      {"inputs", std::move(inputs)},
      {"outputs", json::Array(llvm::map_range(model.graph().output(), describeValue))},
      {"overridable", std::move(overridable)},
      {"metadata", describeMetadata(model)}};
}
