// The JSON of a torch.export archive.

#ifndef QUANTC_LIB_IMPORT_TORCH_JSON_H
#define QUANTC_LIB_IMPORT_TORCH_JSON_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/JSON.h"

namespace mlir::qc::torch_import {

/// A JSON value in which whatever is missing reads as empty.
class Json {
public:
  Json(const llvm::json::Value *value = nullptr) : value(value) {}
  Json operator[](StringRef key) const {
    return value && value->getAsObject() ? value->getAsObject()->get(key) : nullptr;
  }
  explicit operator bool() const { return value && value->kind() != llvm::json::Value::Null; }
  StringRef getText() const { return value ? value->getAsString().value_or("") : ""; }
  std::optional<int64_t> getInt() const { return value ? value->getAsInteger() : std::nullopt; }
  bool isTrue() const { return value && value->getAsBoolean() == true; }
  /// Infinities and NaN are strings.
  double getFloat() const {
    return value && value->getAsNumber() ? value->getAsNumber().value_or(0)
                                         : std::strtod(getText().str().c_str(), nullptr);
  }
  std::vector<Json> getItems() const {
    if (!value || !value->getAsArray())
      return {};
    auto items = llvm::make_pointer_range(*value->getAsArray());
    return {items.begin(), items.end()};
  }
  /// A variant is an object with one key, which names it.
  std::pair<StringRef, Json> getVariant() const {
    const llvm::json::Object *object = value ? value->getAsObject() : nullptr;
    if (!object || object->size() != 1)
      return {};
    return {object->begin()->first, &object->begin()->second};
  }

private:
  const llvm::json::Value *value;
};

} // namespace mlir::qc::torch_import

#endif
