#include "quantc/Interpreter/Tensor.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/MemAlloc.h"

#include <map>
#include <mutex>

using namespace mlir;
using namespace mlir::qc;

/// A constant up to this size is a `dense` attribute, which is printed inline and uniqued.
static constexpr int64_t kMaxInlineElements = 64;

Tensor::Tensor(Type element, ArrayRef<int64_t> shape, const std::shared_ptr<const char> &data)
    : element(element), shape(shape), count(ShapedType::getNumElements(shape)),
      width(getByteWidth(element)), zeroExtends(isUnsigned(element)),
      data(std::const_pointer_cast<char>(data)) {}

Tensor::Tensor(Type element, ArrayRef<int64_t> shape) : Tensor(element, shape, nullptr) {
  data.reset(static_cast<char *>(llvm::safe_calloc(count, width)), std::free);
}

Tensor Tensor::fromAttr(ElementsAttr attr) {
  ShapedType type = attr.getShapedType();
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(attr)) {
    // The context owns the data.
    std::shared_ptr<const char> unowned(std::shared_ptr<void>(), resource.getData().data());
    return {type.getElementType(), type.getShape(), unowned};
  }
  auto dense = cast<DenseElementsAttr>(attr);
  Tensor tensor(type.getElementType(), type.getShape());
  if (type.getElementType().isF32())
    for (auto [index, value] : llvm::enumerate(dense.getValues<float>()))
      tensor.write(static_cast<int64_t>(index), value);
  else
    for (auto [index, value] : llvm::enumerate(
             dense.bitcast(IntegerType::get(attr.getContext(), type.getElementTypeBitWidth()))
                 .getValues<APInt>()))
      tensor.setInt(static_cast<int64_t>(index), static_cast<int64_t>(value.getZExtValue()));
  return tensor;
}

ElementsAttr Tensor::toAttr(StringRef name) const {
  auto type = RankedTensorType::get(shape, element);
  if (count > kMaxInlineElements) {
    AsmResourceBlob blob = UnmanagedAsmResourceBlob::allocateWithAlign(
        getBytes(), width, [owner = data](void *, size_t, size_t) {});
    return DenseResourceElementsAttr::get(type, name, std::move(blob));
  }
  if (element.isInteger(1))
    return DenseElementsAttr::get(type, SmallVector<bool>(getBytes().begin(), getBytes().end()));
  return DenseElementsAttr::getFromRawBuffer(type, getBytes());
}

SmallVector<int64_t> Tensor::getStrides() const { return computeSuffixProduct(shape); }

int64_t Tensor::getInt(int64_t index) const {
  switch (width) {
  case 1:
    return zeroExtends ? int64_t{read<uint8_t>(index)} : int64_t{read<int8_t>(index)};
  case 2:
    return zeroExtends ? int64_t{read<uint16_t>(index)} : int64_t{read<int16_t>(index)};
  case 4:
    return zeroExtends ? int64_t{read<uint32_t>(index)} : int64_t{read<int32_t>(index)};
  default:
    return read<int64_t>(index);
  }
}

void Tensor::setInt(int64_t index, int64_t value) {
  switch (width) {
  case 1:
    return write(index, static_cast<uint8_t>(value));
  case 2:
    return write(index, static_cast<uint16_t>(value));
  case 4:
    return write(index, static_cast<uint32_t>(value));
  default:
    return write(index, value);
  }
}

bool Tensor::allOf(function_ref<bool(double)> predicate) const {
  return llvm::all_of(llvm::seq(count), [&](int64_t index) { return predicate(getNumber(index)); });
}

Tensor Tensor::reshape(ArrayRef<int64_t> newShape) const {
  assert(ShapedType::getNumElements(newShape) == count && "reshape changes the element count");
  Tensor result = *this;
  result.shape.assign(newShape);
  return result;
}

template <typename T>
static T *copyElements(T *to, const T *from, ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
  if (shape.empty()) {
    *to = *from;
    return to + 1;
  }
  for (int64_t i = 0, size = shape[0], stride = strides[0]; i < size; ++i, from += stride) {
    if (shape.size() == 1)
      *to++ = *from;
    else
      to = copyElements(to, from, shape.drop_front(), strides.drop_front());
  }
  return to;
}

Tensor Tensor::copyStrided(ArrayRef<int64_t> newShape, ArrayRef<int64_t> strides,
                           int64_t offset) const {
  Tensor result(element, newShape);
  auto copy = [&](auto bytes) {
    using Element = std::array<char, decltype(bytes)::value>;
    copyElements(reinterpret_cast<Element *>(result.data.get()),
                 reinterpret_cast<const Element *>(data.get()) + offset, newShape, strides);
  };
  if (result.count == 0)
    return result;
  if (width == 1)
    copy(std::integral_constant<int, 1>());
  else if (width == 2)
    copy(std::integral_constant<int, 2>());
  else if (width == 4)
    copy(std::integral_constant<int, 4>());
  else
    copy(std::integral_constant<int, 8>());
  return result;
}

Tensor Tensor::broadcast(ArrayRef<int64_t> newShape, int64_t firstAxis) const {
  if (getShape() == newShape)
    return *this;
  SmallVector<int64_t> strides(newShape.size(), 0);
  for (auto [axis, size, stride] : llvm::enumerate(shape, getStrides()))
    strides[firstAxis + axis] = size == 1 ? 0 : stride;
  return copyStrided(newShape, strides);
}

/// The float for each code of a format. APFloat is slow, so each table is made once.
static ArrayRef<float> tabulate(const llvm::fltSemantics &format) {
  static std::mutex mutex;
  static std::map<const llvm::fltSemantics *, std::vector<float>> tables;
  std::scoped_lock lock(mutex);
  std::vector<float> &table = tables[&format];
  unsigned width = APFloat::getSizeInBits(format);
  for (uint64_t code = table.size(); code >> width == 0; ++code) {
    APFloat value(format, APInt(width, code));
    // A NaN in a format without a mantissa would come out as infinity.
    table.push_back(value.isNaN() && width == 8 ? NAN : value.convertToFloat());
  }
  return table;
}

Tensor qc::widenFloats(const Tensor &bits, const llvm::fltSemantics &format) {
  Tensor result(Float32Type::get(bits.getElementType().getContext()), bits.getShape());
  ArrayRef<float> table = tabulate(format);
  auto *to = reinterpret_cast<float *>(result.getMutableBytes().data());
  const char *from = bits.getBytes().data();
  // Most weights have 16 bits, so those get a loop without calls.
  if (getByteWidth(bits.getElementType()) == 2)
    for (int64_t i : llvm::seq(bits.size()))
      to[i] = table[llvm::support::endian::read16le(from + 2 * i) & (table.size() - 1)];
  else
    for (int64_t i : llvm::seq(bits.size()))
      to[i] = table[bits.getInt(i) & (table.size() - 1)];
  return result;
}
