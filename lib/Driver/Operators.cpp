#include "quantc/Driver/Driver.h"

using namespace mlir;
using namespace mlir::qc;

void qc::describeOperators(raw_ostream &os) {
  os << "<!-- Written by `quantc operators`. -->\n\n# Operators\n\n"
        "Tensors are float32, bool or integers of 8 to 64 bits. Weights in other float formats "
        "become float32,\nand 2- and 4-bit integers become bytes. Whatever gives a shape, an axis "
        "or a count must follow\nfrom constants and the sizes of the inputs.\n\n## ONNX\n\n";
  describeOnnxOperators(os);
  os << "\n## PyTorch\n\n";
  describeTorchOperators(os);
}
