// Tensor types with symbolic sizes.

#ifndef QUANTC_DIALECT_TYPES_H
#define QUANTC_DIALECT_TYPES_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/ValueRange.h"
#include "quantc/Dialect/Dim.h"

namespace mlir::qc {

/// The most elements that a tensor in the compiler's memory may have.
inline constexpr int64_t kMaxElements = int64_t{1} << 32;

/// Whether the sizes multiply to at most kMaxElements, even without those that are zero.
bool fitsInMemory(ArrayRef<int64_t> shape);

/// Whether the type is a ranked tensor whose encoding lists exactly its dynamic sizes.
bool namesDynamicSizes(Type type);

/// The tensor that a cache or a state holds. A tensor type is its own contents.
RankedTensorType getContents(Type type);

/// For a cache or a state, these describe the contents.
Dims getDims(Type type);
inline Dims getDims(Value value) { return getDims(value.getType()); }
inline int64_t getRank(Value value) { return getContents(value.getType()).getRank(); }
RankedTensorType getTensorType(ArrayRef<Dim> dims, Type element);

/// The value's type with another size on one axis.
RankedTensorType withSize(Value value, int64_t axis, const Dim &size);

/// The shape that both broadcast to, if they do; see broadcastsTo.
Dims broadcastDims(ArrayRef<Dim> lhs, ArrayRef<Dim> rhs);
/// Whether each size, counted from the last, is the constant 1 or equals that of `to`.
bool broadcastsTo(ArrayRef<Dim> from, ArrayRef<Dim> to);
RankedTensorType getBroadcastType(ValueRange operands, Type element);

/// The storage size of an element. A boolean takes a byte.
inline int64_t getByteWidth(Type element) { return (element.getIntOrFloatBitWidth() + 7) / 8; }
/// Whether the element is a float in which ops compute: `f32` or `f64`.
inline bool isReal(Type element) { return element.isF32() || element.isF64(); }
/// Whether the element is a float that is only stored: `f16` or `bf16`.
inline bool isHalf(Type element) { return element.isF16() || element.isBF16(); }
inline bool isUnsigned(Type element) { return element.isUnsignedInteger() || element.isInteger(1); }
/// The lowest and highest value of an integer type narrower than 64 bits.
std::pair<int64_t, int64_t> getIntegerRange(Type element);

/// The intermediate signed integer type of a wrapping `qc.cast` from a float to `element`.
IntegerType getWrappingCastType(Type element);

/// The name that users see, such as `f32`, `u8` or `bool`.
std::string getElementName(Type element);

} // namespace mlir::qc

#endif
