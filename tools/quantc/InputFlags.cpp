#include "InputFlags.h"

#include "quantc/abi.h"
#include "quantc/files.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using namespace mlir::qc;

bool qc::isIdentifier(StringRef text) {
  return !text.empty() && !llvm::isDigit(text.front()) &&
         llvm::all_of(text, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

std::optional<ShapeOptions::Range> qc::parseRange(StringRef text) {
  auto [symbol, values] = text.rsplit('=');
  auto [low, high] = values.split("..");
  ShapeOptions::Range range = {symbol.str(), 0, 0};
  if (low.getAsInteger(10, range.min) || (low == values ? low : high).getAsInteger(10, range.max) ||
      range.min < 0 || range.min > range.max)
    return std::nullopt;
  return range;
}

std::optional<ShapeOptions::Input> qc::parseShape(StringRef text) {
  auto [name, shape] = text.contains('=') ? text.rsplit('=') : std::pair(StringRef(), text);
  auto [type, sizes] = shape.split(':');
  if (!shape.contains(':'))
    return std::nullopt;
  ShapeOptions::Input input = {name.str(), type.str(), {}};
  for (StringRef size : llvm::split(sizes, ',')) {
    if (int64_t number = 0; !size.trim().getAsInteger(10, number) && number >= 0)
      input.dims.emplace_back(number);
    else if (isIdentifier(size.trim()))
      input.dims.push_back(Dim::symbol(size.trim()));
    else if (!sizes.empty())
      return std::nullopt;
  }
  return input;
}

std::optional<ShapeOptions::Input> qc::readExampleInput(StringRef flag) {
  auto [name, path] = flag.contains('=') && !llvm::sys::fs::exists(flag)
                          ? flag.split('=')
                          : std::pair(StringRef(), flag);
  qc_tensor_t array = {};
  bool complete = qc_read_npy(path.str().c_str(), &array);
  std::free(array.data);
  if (!complete)
    return std::nullopt;
  return ShapeOptions::Input{name.str(), qc_type_name(array.type),
                             Dims(array.shape, array.shape + array.rank)};
}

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
