#include "quantc/Support/Text.h"

#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qc;
namespace json = llvm::json;

std::string qc::withoutControls(StringRef text) {
  std::string safe = text.str();
  std::replace_if(
      safe.begin(), safe.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return safe;
}

std::string qc::toText(const std::string &name) {
  return json::isUTF8(name) ? name : json::fixUTF8(name);
}

StringRef qc::dropByteOrderMark(StringRef text) {
  text.consume_front("\xef\xbb\xbf");
  return text;
}
