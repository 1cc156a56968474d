// A tensor in a file of its own, as in the test data that comes with an ONNX model.

#ifndef QUANTC_IMPORT_TENSORFILE_H
#define QUANTC_IMPORT_TENSORFILE_H

#include "mlir/IR/Location.h"
#include "quantc/Interpreter/Tensor.h"

namespace mlir::qc {

/// Reads a serialized TensorProto. Errors are reported at `loc`.
FailureOr<Tensor> readOnnxTensor(Location loc, StringRef path);

} // namespace mlir::qc

#endif
