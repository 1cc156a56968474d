// Tensor values in the compiler's memory.

#ifndef QUANTC_INTERPRETER_TENSOR_H
#define QUANTC_INTERPRETER_TENSOR_H

#include "mlir/IR/BuiltinAttributes.h"
#include "quantc/Dialect/Types.h"

#include <cstring>
#include <memory>

namespace mlir::qc {

/// Elements in row-major order. Copies share their data.
class Tensor {
public:
  Tensor() = default;
  /// All zeros.
  Tensor(Type element, ArrayRef<int64_t> shape);
  /// Shares data that must not be written.
  Tensor(Type element, ArrayRef<int64_t> shape, const std::shared_ptr<const char> &data);
  /// Refers to a resource's data without copying it.
  static Tensor fromAttr(ElementsAttr attr);
  /// A large tensor becomes a resource that shares this data. MLIR makes its name unique by trying
  /// suffixes in turn, which is slow if many resources have the same `name`.
  ElementsAttr toAttr(StringRef name = "data") const;

  Type getElementType() const { return element; }
  ArrayRef<int64_t> getShape() const { return shape; }
  int64_t getRank() const { return static_cast<int64_t>(shape.size()); }
  int64_t size() const { return count; }
  SmallVector<int64_t> getStrides() const;
  bool isFloat() const { return isReal(element); }

  ArrayRef<char> getBytes() const { return {data.get(), static_cast<size_t>(count * width)}; }
  MutableArrayRef<char> getMutableBytes() { return {data.get(), getBytes().size()}; }

  /// These are for `f32` only.
  float getFloat(int64_t index) const { return read<float>(index); }
  void setFloat(int64_t index, float value) { write(index, value); }
  /// For `f32` and `f64`.
  void setReal(int64_t index, double value) {
    width == sizeof(double) ? write(index, value) : setFloat(index, static_cast<float>(value));
  }
  /// Extends by the type's signedness. A `ui64` keeps its bits.
  int64_t getInt(int64_t index) const;
  /// Keeps the low bits.
  void setInt(int64_t index, int64_t value);
  /// Any element as a double, which is exact except for very large 64-bit integers.
  double getNumber(int64_t index) const {
    if (isFloat())
      return width == sizeof(double) ? read<double>(index) : getFloat(index);
    int64_t bits = getInt(index);
    return zeroExtends ? static_cast<double>(static_cast<uint64_t>(bits))
                       : static_cast<double>(bits);
  }
  bool allOf(function_ref<bool(double)> predicate) const;

  /// Overwrites `length` consecutive elements with those of a tensor of the same type.
  void copyRun(int64_t index, const Tensor &from, int64_t fromIndex, int64_t length) {
    std::memcpy(data.get() + index * width, from.data.get() + fromIndex * width, length * width);
  }

  Tensor reshape(ArrayRef<int64_t> newShape) const;
  /// Copies the elements at `offset + dot(index, strides)` for each index in `newShape`.
  Tensor copyStrided(ArrayRef<int64_t> newShape, ArrayRef<int64_t> strides,
                     int64_t offset = 0) const;
  /// Broadcasts, with this tensor's axes placed from `firstAxis` on.
  Tensor broadcast(ArrayRef<int64_t> newShape, int64_t firstAxis) const;
  Tensor broadcast(ArrayRef<int64_t> newShape) const {
    return broadcast(newShape, static_cast<int64_t>(newShape.size()) - getRank());
  }

private:
  template <typename T>
  T read(int64_t index) const {
    T value;
    std::memcpy(&value, data.get() + index * sizeof(T), sizeof(T));
    return value;
  }
  template <typename T>
  void write(int64_t index, T value) {
    std::memcpy(data.get() + index * sizeof(T), &value, sizeof(T));
  }

  Type element;
  SmallVector<int64_t> shape;
  int64_t count = 0;
  int64_t width = 0;
  bool zeroExtends = false;
  std::shared_ptr<char> data;
};

/// Converts integers that hold the bits of another float format to f32.
Tensor widenFloats(const Tensor &bits, const llvm::fltSemantics &format);

} // namespace mlir::qc

#endif
