#include "Node.h"

#include "TensorData.h"

#include <onnx.pb.h>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;
using onnx::AttributeProto;

Node::Node(const onnx::NodeProto &proto, Location loc, SmallVector<Value> inputs, int64_t opset,
           ModelState &model)
    : Composer(model.builder, loc), proto(proto), inputs(std::move(inputs)),
      outputs(proto.output_size()), opset(opset), model(model) {}

LogicalResult Node::conformInput(size_t index, ArrayRef<Dim> dims) {
  inputs[index] = conform(inputs[index], dims);
  return failure(hasFailed);
}

FailureOr<Dims> Node::getSizes(size_t index) {
  Value input = getInput(index);
  if (!input)
    return emitError() << "input " << index << " is missing";
  if (std::optional<Dims> sizes = readSizes(input))
    return *sizes;
  return emitError() << "'" << proto.input(static_cast<int>(index)) << "' decides a shape but is "
                     << getElementName(getElementTypeOrSelf(input)) << formatDims(getDims(input))
                     << "; expected a fixed number of integers, and only a few";
}

FailureOr<SmallVector<int64_t>> Node::getConstantInts(size_t index) {
  Value input = getInput(index);
  std::optional<Dims> known = input ? builder.sizes.evaluate(input) : Dims();
  if (!known || llvm::any_of(*known, [&](const Dim &size) { return builder.isLate(size); })) {
    InFlightDiagnostic error = emitError();
    error << "'" << proto.input(static_cast<int>(index))
          << "' depends on tensor values; expected a few constant integers, which --fix-input can "
             "make of an input";
    if (error.getUnderlyingDiagnostic() && input.getDefiningOp())
      error.attachNote(input.getLoc()) << "computed here";
    return error;
  }
  FailureOr<Dims> sizes = getSizes(index);
  if (failed(sizes))
    return failure();
  return toConstants(*sizes, "input " + Twine(index));
}

FailureOr<int64_t> Node::getConstantInt(size_t index) {
  FailureOr<SmallVector<int64_t>> list = getConstantInts(index);
  if (failed(list) || !check(list->size() == 1, "expected one number as input " + Twine(index)))
    return failure();
  return list->front();
}

FailureOr<SmallVector<double>> Node::getConstantNumbers(size_t index) {
  if (!getInput(index))
    return SmallVector<double>();
  std::optional<Tensor> tensor = evaluateConstant(getInput(index));
  if (!tensor)
    return emitError() << "'" << proto.input(static_cast<int>(index)) << "' must be constant";
  return llvm::map_to_vector(llvm::seq(tensor->size()),
                             [&](int64_t i) { return tensor->getNumber(i); });
}

FailureOr<Dims> Node::getList(StringRef attribute, size_t index, int64_t since) {
  if (getOpset() < since && getInput(index))
    return emitError() << "'" << attribute << "' must be an attribute before opset " << since;
  if (getOpset() < since)
    return llvm::to_vector_of<Dim, 4>(getInts(attribute));
  return getInput(index) ? getSizes(index) : Dims();
}

FailureOr<int64_t> Node::getAxis(int64_t fallback, int64_t rank) {
  return normalizeAxis(getInt("axis", fallback), rank);
}

FailureOr<SmallVector<int64_t>> Node::getAxes(size_t index, int64_t since, int64_t rank) {
  if (getInput(index) && failed(getConstantInts(index)))
    return failure();
  FailureOr<Dims> listed = getList("axes", index, since);
  if (failed(listed))
    return failure();
  FailureOr<SmallVector<int64_t>> given = toConstants(*listed, "the axes");
  return failed(given) ? given : normalizeAxes(*given, rank);
}

bool Node::hasAttr(StringRef name) const {
  return llvm::any_of(proto.attribute(), [&](const AttributeProto &a) { return a.name() == name; });
}

const AttributeProto *Node::takeAttr(StringRef name, int type) {
  readAttrs.insert(name);
  for (const AttributeProto &attribute : proto.attribute()) {
    if (attribute.name() != name)
      continue;
    if (attribute.type() == type)
      return &attribute;
    emitError() << "attribute '" << name << "' has type "
                << onnx::AttributeProto_AttributeType_Name(attribute.type()) << ", expected "
                << onnx::AttributeProto_AttributeType_Name(type);
  }
  return nullptr;
}

int64_t Node::getInt(StringRef name, int64_t fallback) {
  const AttributeProto *attribute = takeAttr(name, AttributeProto::INT);
  return attribute ? attribute->i() : fallback;
}

float Node::getFloat(StringRef name, float fallback) {
  const AttributeProto *attribute = takeAttr(name, AttributeProto::FLOAT);
  return attribute ? attribute->f() : fallback;
}

std::string Node::getString(StringRef name, StringRef fallback) {
  const AttributeProto *attribute = takeAttr(name, AttributeProto::STRING);
  return attribute ? attribute->s() : fallback.str();
}

SmallVector<int64_t> Node::getInts(StringRef name) {
  const AttributeProto *attribute = takeAttr(name, AttributeProto::INTS);
  return attribute ? llvm::to_vector(attribute->ints()) : SmallVector<int64_t>();
}

SmallVector<float> Node::getFloats(StringRef name) {
  const AttributeProto *attribute = takeAttr(name, AttributeProto::FLOATS);
  return attribute ? llvm::to_vector(attribute->floats()) : SmallVector<float>();
}

SmallVector<std::string> Node::getStrings(StringRef name) {
  const AttributeProto *attribute = takeAttr(name, AttributeProto::STRINGS);
  return attribute ? llvm::to_vector(attribute->strings()) : SmallVector<std::string>();
}

const onnx::GraphProto *Node::getGraph(StringRef name) {
  const AttributeProto *attribute = takeAttr(name, AttributeProto::GRAPH);
  return check(attribute != nullptr, "attribute '" + name + "' is missing") ? &attribute->g()
                                                                            : nullptr;
}

size_t Node::getChoice(StringRef name, ArrayRef<StringRef> choices) {
  std::string given = getString(name, choices.front());
  const StringRef *found = llvm::find(choices, given);
  return check(found != choices.end(),
               name + " '" + given + "' is not one of " + llvm::join(choices, ", "))
             ? found - choices.begin()
             : 0;
}

Value Node::getTensor(StringRef name) {
  const AttributeProto *attribute = takeAttr(name, AttributeProto::TENSOR);
  if (!attribute)
    return {};
  // A function's nodes may be imported again, so their data stays where it is.
  onnx::TensorProto copy = attribute->t();
  Value tensor = importConstant(getLoc(), copy, model);
  hasFailed |= !tensor;
  return tensor;
}

void Node::requireDefault(StringRef name, int64_t fallback) {
  check(getInt(name, fallback) == fallback,
        "only " + name + " = " + Twine(fallback) + " is supported");
}

FailureOr<Type> Node::getElementType(int64_t dataType) {
  if (Type element = hasFailed ? Type() : importElementType(getLoc(), dataType))
    return isHalf(element) ? getF32Type() : element;
  return failure();
}

bool Node::wantsOutput(size_t index) const {
  return index < outputs.size() && !proto.output(static_cast<int>(index)).empty();
}

LogicalResult Node::setOutputs(ArrayRef<Value> values) {
  llvm::copy(values.take_front(outputs.size()), outputs.begin());
  return success();
}

LogicalResult Node::checkComplete() {
  if (opset < 6)
    readAttrs.insert("consumed_inputs"); // A hint on reusing memory.
  for (const AttributeProto &attribute : proto.attribute())
    if (!readAttrs.contains(attribute.name()))
      return emitError() << "attribute '" << attribute.name() << "' is not supported";
  for (auto [name, value] : llvm::zip(proto.output(), outputs))
    if (!name.empty() && !value)
      return emitError() << "output '" << name << "' is not supported";
  return success();
}

std::optional<int64_t> Node::getDeclaredRank() const {
  auto found = model.declaredRanks.find(outputs.empty() ? "" : proto.output(0));
  return found == model.declaredRanks.end() ? std::nullopt : std::optional(found->second);
}
