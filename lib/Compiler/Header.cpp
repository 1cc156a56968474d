#include "Header.h"

#include "quantc/Link/Objects.h"

using namespace mlir;
using namespace mlir::qc;

/// Keeps only characters that cannot end, nest or splice a C comment.
static std::string toComment(std::string text) {
  std::replace_if(
      text.begin(), text.end(),
      [](char c) { return !llvm::isPrint(c) || StringRef("/\\?").contains(c); }, '_');
  return text;
}

std::string qc::makeHeader(StringRef entry, const Summary &summary) {
  std::string header;
  llvm::raw_string_ostream os(header);
  os << kHeaderMark << "\n\n" << getRuntimeHeader() << "\n";
  auto describe = [&](StringRef role, ArrayRef<Summary::Port> ports) {
    for (auto [index, port] : llvm::enumerate(ports))
      os << " * " << role << " " << index << " is "
         << toComment(port.name + ": " + port.type + "[" + llvm::join(port.shape, ", ") + "]")
         << "\n";
  };
  os << "/* Returns the model. Never fails, and any thread may call it.\n";
  describe("Input", summary.inputs);
  describe("Output", summary.outputs);
  os << " */\n#ifdef __cplusplus\nextern \"C\"\n#endif\nconst qc_model_t *" << entry << "(void);\n";
  return header;
}
