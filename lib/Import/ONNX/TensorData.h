// ONNX element types and tensor data.

#ifndef QUANTC_LIB_IMPORT_ONNX_TENSORDATA_H
#define QUANTC_LIB_IMPORT_ONNX_TENSORDATA_H

#include "Node.h"

namespace onnx {
class TensorProto;
} // namespace onnx

namespace mlir::qc::onnx_import {

/// The element type for a TensorProto.DataType, or null after an error.
Type importElementType(Location loc, int64_t dataType);

/// The bits of a 2- or 4-bit integer type and the byte that holds it here; zero bits for others.
std::pair<unsigned, Type> getNarrowType(MLIRContext *context, int64_t dataType);

/// Takes the tensor's data, without a copy unless it must be converted from other floats or narrow
/// integers. Returns null after an error.
Value importConstant(Location loc, onnx::TensorProto &proto, ModelState &model);

} // namespace mlir::qc::onnx_import

#endif
