#include "Commands.h"

using namespace mlir;
using namespace mlir::qc;

void qc::describeOperators(bool asJson) {
  raw_ostream &os = llvm::outs();
  if (asJson) {
    os << llvm::json::Value(llvm::json::Object{{"pytorch", listTorchOperators()}}) << "\n";
    return;
  }
  os << "<!-- Written by `quantc operators`. -->\n\n# Operators\n\n"
        "[numerics.md](numerics.md) gives the element types, such as float16, and how each is "
        "computed. A size or a\ncount may [depend on values](usage.md#sizes). A rank and an axis "
        "must be known when the model is compiled.\nA model that breaks one of the limits below is "
        "refused, with the node's name.\n\n## ONNX\n\n";
  describeOnnxOperators(os);
  os << "\n## PyTorch\n\n";
  describeTorchOperators(os);
}
