// The tensors that an output joins, such as a detector's boxes and scores. One scale for both can
// round every score to 0 while the output as a whole, which the boxes dominate, stays near float.

#ifndef QUANTC_LIB_QUANTIZER_COMPARE_OUTPUTPARTS_H
#define QUANTC_LIB_QUANTIZER_COMPARE_OUTPUTPARTS_H

#include "Support/Distance.h"
#include "quantc/Quantizer/Comparison.h"

namespace mlir::qc::quantizer {

/// Whether a value is a concatenation, perhaps reshaped, transposed, sliced or rounded since.
bool isJoined(Value value);

/// Measures each part of one joined output by itself.
class OutputParts {
public:
  struct Part {
    std::string name;
    Distance ownError = {}, errorSoFar = {};
    /// How many values are not 0 in the float model, and how many of those become 0.
    double nonzero = 0, zeroed = 0;
  };

  /// Builds a program that tells, for each element of the output, which part it comes from.
  LogicalResult compile(func::FuncOp reference, Value output, ModelRunner &runner);
  /// Adds one sample. The tensors are the output as the float model computes it, as its layer does
  /// from float inputs, and as the whole quantized model does.
  LogicalResult add(ArrayRef<Tensor> inputs, const Tensor &expected, const Tensor &alone,
                    const Tensor &soFar);
  ArrayRef<Part> getParts() const { return parts; }

private:
  std::vector<Part> parts;
  ModelRunner::Program runLabels;
};

} // namespace mlir::qc::quantizer

#endif
