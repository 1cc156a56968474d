#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

bool qc::fitsInMemory(ArrayRef<int64_t> shape) {
  uint64_t count = 1;
  for (int64_t size : shape)
    count = llvm::SaturatingMultiply<uint64_t>(count, size == 0 ? 1 : size);
  return count <= kMaxElements;
}

bool qc::namesDynamicSizes(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return false;
  if (tensor.hasStaticShape())
    return !tensor.getEncoding();
  auto dims = dyn_cast_if_present<DimsAttr>(tensor.getEncoding());
  return dims && dims.getElements().size() == tensor.getNumDynamicDims() &&
         llvm::none_of(dims.getElements(),
                       [](DimAttr dim) { return dim.getValue().getConstant(); });
}

RankedTensorType qc::getContents(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    return tensor;
  auto cache = dyn_cast<CacheType>(type);
  return cache ? cache.getContents() : cast<StateType>(type).getContents();
}

Dims qc::getDims(Type type) {
  RankedTensorType tensor = getContents(type);
  Dims dims;
  size_t next = 0;
  for (int64_t size : tensor.getShape()) {
    if (ShapedType::isDynamic(size))
      dims.push_back(cast<DimsAttr>(tensor.getEncoding()).getElements()[next++].getValue());
    else
      dims.emplace_back(size);
  }
  return dims;
}

RankedTensorType qc::getTensorType(ArrayRef<Dim> dims, Type element) {
  SmallVector<int64_t> shape;
  Dims dynamic;
  for (const Dim &dim : dims) {
    // A negative constant stays in the encoding, where verifiers reject it.
    int64_t size = dim.getConstant().value_or(-1);
    shape.push_back(size < 0 ? ShapedType::kDynamic : size);
    if (size < 0)
      dynamic.push_back(dim);
  }
  return RankedTensorType::get(shape, element,
                               dynamic.empty() ? nullptr
                                               : DimsAttr::fromDims(element.getContext(), dynamic));
}

RankedTensorType qc::withSize(Value value, int64_t axis, const Dim &size) {
  Dims dims = getDims(value);
  dims[axis] = size;
  return getTensorType(dims, getElementTypeOrSelf(value));
}

Dims qc::broadcastDims(ArrayRef<Dim> lhs, ArrayRef<Dim> rhs) {
  if (lhs.size() < rhs.size())
    std::swap(lhs, rhs);
  Dims result(lhs);
  for (auto [size, other] : llvm::zip(llvm::reverse(result), llvm::reverse(rhs)))
    if (size == 1)
      size = other;
  return result;
}

bool qc::broadcastsTo(ArrayRef<Dim> from, ArrayRef<Dim> to) {
  return from.size() <= to.size() &&
         llvm::equal(from, to.take_back(from.size()),
                     [](const Dim &size, const Dim &other) { return size == 1 || size == other; });
}

RankedTensorType qc::getBroadcastType(ValueRange operands, Type element) {
  Dims dims;
  for (Value operand : operands)
    dims = broadcastDims(dims, getDims(operand));
  return getTensorType(dims, element);
}

std::pair<int64_t, int64_t> qc::getIntegerRange(Type element) {
  unsigned width = element.getIntOrFloatBitWidth();
  if (isUnsigned(element))
    return {0, llvm::maxUIntN(width)};
  return {llvm::minIntN(width), llvm::maxIntN(width)};
}

IntegerType qc::getWrappingCastType(Type element) {
  bool fitsInt32 = element.getIntOrFloatBitWidth() < (isUnsigned(element) ? 32 : 64);
  return IntegerType::get(element.getContext(), fitsInt32 ? 32 : 64);
}

std::string qc::getElementName(Type element) {
  if (element.isBF16())
    return "bf16";
  if (element.isInteger(1))
    return "bool";
  const char *kind = isa<FloatType>(element) ? "f" : isUnsigned(element) ? "u" : "i";
  return kind + std::to_string(element.getIntOrFloatBitWidth());
}
