#include "quantc/Import/Import.h"

using namespace mlir;
using namespace mlir::qc;

static constexpr int kMaxNesting = 200;

LogicalResult qc::checkNesting(Location loc, StringRef text) {
  int depth = 0;
  bool isQuoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    char c = text[i];
    if (c == '"')
      isQuoted = !isQuoted;
    else if (isQuoted)
      i += c == '\\' ? 1 : 0;
    else if (text.substr(i).starts_with("//"))
      i = std::min(text.find_first_of("\r\n", i), text.size());
    else if (text.substr(i).starts_with("->"))
      ++i;
    else if (StringRef(")]}>").contains(c))
      depth = std::max(depth - 1, 0);
    else if (StringRef("([{<").contains(c) && ++depth > kMaxNesting)
      return emitError(loc) << "brackets nest deeper than " << kMaxNesting;
  }
  return success();
}
