#include "Commands.h"
#include "quantc/abi.h"
#include "quantc/files.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qc;

template <typename T>
static std::string toBytes(T number) {
  return {reinterpret_cast<const char *>(&number), sizeof number};
}

std::optional<ShapeOptions::Fixed> qc::readFixedInput(StringRef name, StringRef value) {
  ShapeOptions::Fixed fixed = {name.str(), value.str()};
  if (bool isTrue = value.equals_insensitive("true"); isTrue || value.equals_insensitive("false")) {
    fixed.elementName = "bool";
    fixed.bytes = toBytes(isTrue);
  } else if (int64_t whole = 0; llvm::to_integer(value, whole, 10)) {
    fixed.elementName = "i64";
    fixed.bytes = toBytes(whole);
  } else if (double real = 0; llvm::to_float(value, real)) {
    fixed.elementName = "f64";
    fixed.bytes = toBytes(real);
  } else {
    qc_tensor_t array = {};
    array.type = QC_F64; // Any other type would have the reader round doubles.
    bool complete = qc_read_npy(fixed.text.c_str(), &array);
    std::unique_ptr<void, decltype(&std::free)> owner(array.data, std::free);
    if (!complete)
      return std::nullopt;
    fixed.isFile = true;
    fixed.elementName = qc_type_name(array.type);
    fixed.shape.assign(array.shape, array.shape + array.rank);
    fixed.bytes.assign(static_cast<const char *>(array.data), array.bytes);
  }
  return fixed;
}
