// ONNX element types and tensor data.

#ifndef QUANTC_LIB_IMPORT_ONNX_TENSORDATA_H
#define QUANTC_LIB_IMPORT_ONNX_TENSORDATA_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"

namespace onnx {
class TensorProto;
} // namespace onnx

namespace mlir::qc::onnx_import {

/// The element type for a TensorProto.DataType, or null after an error.
Type importElementType(Location loc, int64_t dataType);

/// Takes the tensor's data without copying it. Returns null after an error.
ElementsAttr importTensor(Location loc, onnx::TensorProto &proto, StringRef folder);

} // namespace mlir::qc::onnx_import

#endif
