// The Python values of a PyTorch model: in its pickles, and while its code is followed.

#ifndef QUANTC_LIB_IMPORT_TORCH_OBJECT_H
#define QUANTC_LIB_IMPORT_TORCH_OBJECT_H

#include "quantc/Builder/Composer.h"
#include "quantc/Import/Archive.h"
#include "llvm/ADT/MapVector.h"

#include <variant>

namespace mlir::qc::torch_import {

struct Cell;
struct Instance;
struct Object;
struct StoredTensor;

using List = std::vector<Object>;
/// Attribute names, from the model down.
using Path = std::vector<std::string>;

/// PyTorch's codes for element types, as TorchScript writes them.
enum class DType : uint8_t {
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  Float32,
  Float64,
  Bool = 11,
  QInt8,
  QUInt8,
  QInt32,
  BFloat16,
  Float8E5M2 = 23,
  Float8E4M3FN,
  Float8E5M2FNUZ,
  Float8E4M3FNUZ,
  UInt16,
  UInt32,
  UInt64,
  Float8E8M0FNU = 44
};

/// The type that a tensor of the running model can have, or null. A quantized type gives its
/// integers.
Type getElementType(MLIRContext *context, int64_t dtype);

/// A boolean that may depend on sizes, as an expression that is 0 or 1.
struct SymBool {
  Dim value;
};

/// A function, class or constant that is known only by its dotted name.
struct Global {
  std::string name;
};

struct Object {
  Object() = default;
  Object(const Dim &integer) : data(integer) {}
  explicit Object(double real) : data(real) {}
  Object(const SymBool &truth) : data(truth) {}
  Object(std::string text) : data(std::move(text)) {}
  Object(Global global) : data(std::move(global)) {}
  /// A list or a tuple. Copies of the object share it.
  Object(List items) : data(std::make_shared<List>(std::move(items))) {}
  Object(Value tensor);
  Object(Expr tensor) : Object(Value(tensor)) {}
  template <typename T>
  Object(std::shared_ptr<T> shared) : data(std::move(shared)) {}
  Object(const Object &) = default;
  Object(Object &&) = default;
  Object &operator=(const Object &) = default;
  Object &operator=(Object &&) = default;
  /// Takes little stack, however deep the lists nest.
  ~Object();
  static Object fromBool(bool value) { return SymBool{value ? 1 : 0}; }

  bool isNone() const { return data.index() == 0; }
  /// For Dim, double, SymBool, std::string and Global. Null if the object is something else.
  template <typename T>
  const T *get() const {
    return std::get_if<T>(&data);
  }
  /// The same for List, Instance, StoredTensor and Cell.
  template <typename T>
  T *getShared() const {
    const auto *shared = get<std::shared_ptr<T>>();
    return shared ? shared->get() : nullptr;
  }
  /// Empty unless it is a list.
  ArrayRef<Object> getItems() const;
  /// An integer or a boolean that is constant.
  std::optional<int64_t> getInt() const;
  /// The same, or a float.
  std::optional<double> getNumber() const;
  /// The kind of value, for messages.
  StringRef describe() const;
  /// The same value, as a member of `parent`.
  Object under(const Object &parent, StringRef name) const;

  std::variant<std::monostate, Dim, double, SymBool, std::string, Global, std::shared_ptr<List>,
               std::shared_ptr<Instance>, std::shared_ptr<StoredTensor>, std::shared_ptr<Cell>>
      data;
  /// Set for what was read from the model's state.
  std::optional<Path> path;
};

/// An object of a class or, without a class name, a dictionary.
struct Instance {
  std::string className;
  llvm::MapVector<std::string, Object, llvm::StringMap<unsigned>> members = {};
  /// The state that a pickle passes to `__setstate__`, in place of members.
  Object state = {};
};

/// A tensor in an archive. Its bytes are read only if the model uses it.
struct StoredTensor {
  /// Floats of 8 and 16 bits become f32.
  std::optional<Tensor> load(Location loc) const;
  /// Like `load`, but a large matrix of f16 or bf16 keeps its type.
  std::optional<Tensor> loadWeights(Location loc) const;

  std::shared_ptr<Archive> archive;
  std::string entry;
  int64_t dtype, offset = 0;
  SmallVector<int64_t> sizes = {}, strides = {};
  /// Set if it is quantized: numbers, or stored lists that run along `axis`.
  Object scale = {}, zeroPoint = {};
  std::optional<int64_t> axis = std::nullopt;
};

/// The scale and zero point of a quantized tensor.
struct QParams {
  Value scale, zeroPoint;
};

/// A mutable reference to a tensor of the running model: an in-place operator replaces its value. A
/// quantized tensor is held as `dequantize(quantize(x))`. That is a float tensor, so adding a float
/// to it needs no rule.
struct Cell {
  /// The element type in PyTorch.
  Type getType() const { return half ? half : getElementTypeOrSelf(value); }

  Value value;
  std::optional<QParams> qparams = std::nullopt;
  /// A Python number whose value is only known at run time.
  bool isNumber = false;
  /// Set if PyTorch has the tensor in f16 or bf16. The value is f32, and is rounded only by casts.
  Type half = {};
  /// A Python number that a trace holds as a tensor. It is still a number to type promotion.
  bool isLiteral = false;
  /// Tensors that may alias share a count of in-place writes. One that has missed a write is stale.
  std::shared_ptr<int64_t> writes = std::make_shared<int64_t>(0);
  int64_t writesSeen = 0;
  /// The tensor that this is certain to be a view of.
  std::shared_ptr<Cell> base = nullptr;
  /// Set if its memory may be the model's state.
  std::optional<Path> statePath = std::nullopt;
};

/// Reads the pickle in an entry, whose storages lie in `folder`. Nothing is ever called.
FailureOr<Object> unpickle(const std::shared_ptr<Archive> &archive, StringRef entry,
                           StringRef folder);

} // namespace mlir::qc::torch_import

#endif
