#include "Node.h"

#include "TensorData.h"
#include "mlir/IR/Verifier.h"
#include "quantc/Interpreter/Interpreter.h"

#include <onnx/onnx_pb.h>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;
using onnx::AttributeProto;

Node::Node(onnx::NodeProto &proto, Location loc, SmallVector<Value> inputs, GraphState &graph)
    : proto(proto), loc(loc), inputs(std::move(inputs)), outputs(proto.output_size()), graph(graph),
      lastEarlierOp(graph.function.front().empty() ? nullptr : &graph.function.front().back()) {}

InFlightDiagnostic Node::emitError() {
  InFlightDiagnostic error = mlir::emitError(loc);
  if (std::exchange(hasFailed, true))
    error.abandon();
  return error;
}

FailureOr<Dims> Node::getSizes(size_t index) {
  Value input = getInput(index);
  if (!input)
    return emitError() << "input " << index << " is missing";
  if (std::optional<Dims> sizes = graph.sizes.evaluate(input))
    return *sizes;
  InFlightDiagnostic error = emitError();
  error << "'" << proto.input(static_cast<int>(index)) << "' decides a shape but depends on tensor "
        << "values; expected a few integers that follow from the sizes of the inputs";
  if (error.getUnderlyingDiagnostic() && input.getDefiningOp())
    error.attachNote(input.getLoc()) << "computed here; --dim can fix a size at compile time";
  return error;
}

FailureOr<SmallVector<int64_t>> Node::toConstants(FailureOr<Dims> sizes, const Twine &what) {
  if (failed(sizes))
    return failure();
  SmallVector<int64_t> constants;
  for (const Dim &size : *sizes) {
    std::optional<int64_t> constant = size.getConstant();
    if (!constant)
      return emitError() << "expected constants for " << what << ", got " << formatDims(*sizes);
    constants.push_back(*constant);
  }
  return constants;
}

FailureOr<SmallVector<int64_t>> Node::getConstantInts(size_t index) {
  return toConstants(getSizes(index), "input " + Twine(index));
}

FailureOr<Dims> Node::getList(StringRef attribute, size_t index, int64_t since) {
  if (getOpset() < since && getInput(index))
    return emitError() << "'" << attribute << "' must be an attribute before opset " << since;
  if (getOpset() < since)
    return llvm::to_vector_of<Dim, 4>(getInts(attribute));
  return getInput(index) ? getSizes(index) : Dims();
}

FailureOr<int64_t> Node::normalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    return emitError() << "axis " << axis << " does not exist at rank " << rank;
  return axis < 0 ? axis + rank : axis;
}

FailureOr<int64_t> Node::getAxis(int64_t fallback, int64_t rank) {
  return normalizeAxis(getInt("axis", fallback), rank);
}

FailureOr<SmallVector<int64_t>> Node::getAxes(size_t index, int64_t since, int64_t rank) {
  FailureOr<SmallVector<int64_t>> given = toConstants(getList("axes", index, since), "the axes");
  if (failed(given))
    return failure();
  SmallVector<int64_t> axes;
  for (int64_t axis : *given) {
    FailureOr<int64_t> normal = normalizeAxis(axis, rank);
    if (failed(normal))
      return failure();
    if (llvm::is_contained(axes, *normal))
      return emitError() << "axis " << *normal << " is listed twice";
    axes.push_back(*normal);
  }
  return axes;
}

bool Node::hasAttr(StringRef name) const {
  return llvm::any_of(proto.attribute(), [&](const AttributeProto &a) { return a.name() == name; });
}

AttributeProto *Node::takeAttr(StringRef name, int type) {
  readAttrs.insert(name);
  for (AttributeProto &attribute : *proto.mutable_attribute()) {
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
  AttributeProto *attribute = takeAttr(name, AttributeProto::INT);
  return attribute ? attribute->i() : fallback;
}

float Node::getFloat(StringRef name, float fallback) {
  AttributeProto *attribute = takeAttr(name, AttributeProto::FLOAT);
  return attribute ? attribute->f() : fallback;
}

std::string Node::getString(StringRef name, StringRef fallback) {
  AttributeProto *attribute = takeAttr(name, AttributeProto::STRING);
  return attribute ? attribute->s() : fallback.str();
}

SmallVector<int64_t> Node::getInts(StringRef name) {
  AttributeProto *attribute = takeAttr(name, AttributeProto::INTS);
  return attribute ? llvm::to_vector(attribute->ints()) : SmallVector<int64_t>();
}

SmallVector<float> Node::getFloats(StringRef name) {
  AttributeProto *attribute = takeAttr(name, AttributeProto::FLOATS);
  return attribute ? llvm::to_vector(attribute->floats()) : SmallVector<float>();
}

ElementsAttr Node::getTensor(StringRef name) {
  AttributeProto *attribute = takeAttr(name, AttributeProto::TENSOR);
  if (!attribute)
    return {};
  ElementsAttr tensor = importTensor(loc, *attribute->mutable_t(), graph.folder);
  hasFailed |= !tensor;
  return tensor;
}

FailureOr<Type> Node::getElementType(int64_t dataType) {
  if (Type element = hasFailed ? Type() : importElementType(loc, dataType))
    return element;
  return failure();
}

Value Node::scalarLike(Value like, double value) {
  return createScalar(graph.builder, loc, getElementTypeOrSelf(like), value);
}

Value Node::sizeList(ArrayRef<Dim> sizes) {
  return create<SizesOp>(
      RankedTensorType::get({static_cast<int64_t>(sizes.size())}, graph.builder.getI64Type()),
      DimsAttr::fromDims(loc.getContext(), sizes));
}

Value Node::sizeScalar(const Dim &size) {
  return create<SizesOp>(RankedTensorType::get({}, graph.builder.getI64Type()),
                         DimsAttr::fromDims(loc.getContext(), size));
}

Value Node::iota(const Dim &count) {
  return create<IotaOp>(getTensorType(count, graph.builder.getI64Type()));
}

void Node::requireEqual(const Dim &lhs, const Dim &rhs) {
  if (lhs != rhs)
    equalities.append({lhs, rhs});
}

void Node::requireBroadcast(ArrayRef<Dim> from, ArrayRef<Dim> to) {
  for (auto [size, other] : llvm::zip(llvm::reverse(from), llvm::reverse(to)))
    if (size != 1)
      requireEqual(size, other);
}

void Node::requireAtLeast(const Dim &size, const Dim &bound) {
  Dim margin = size - bound;
  std::string message = size.str() + " must be at least " + bound.str();
  if (margin.isKnownNegative())
    emitError() << "size " << message;
  else if (!margin.isKnownNonNegative())
    RequireOp::create(graph.builder, loc, DimAttr::get(loc.getContext(), margin), message);
}

LogicalResult Node::setOutputs(ArrayRef<Value> values) {
  llvm::copy(values.take_front(outputs.size()), outputs.begin());
  return success();
}

LogicalResult Node::finish() {
  if (hasFailed)
    return failure();
  for (const AttributeProto &attribute : proto.attribute())
    if (!readAttrs.contains(attribute.name()))
      return emitError() << "attribute '" << attribute.name() << "' is not supported";
  for (auto [name, value] : llvm::zip(proto.output(), outputs))
    if (!name.empty() && !value)
      return emitError() << "output '" << name << "' is not supported";

  for (size_t i = 0; i < equalities.size(); i += 2) {
    if (failed(unifySizes(graph.function, loc, equalities[i], equalities[i + 1],
                          MutableArrayRef(equalities).drop_front(i + 2))))
      return failure();
    graph.sizes = SizeEvaluator();
  }

  Block &body = graph.function.front();
  auto firstNew = lastEarlierOp ? std::next(lastEarlierOp->getIterator()) : body.begin();
  for (Operation &op : llvm::make_range(firstNew, body.end()))
    if (failed(verify(&op)) || failed(verifyExecutable(&op)))
      return failure();
  return success();
}
