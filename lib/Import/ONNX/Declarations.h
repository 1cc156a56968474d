// What an ONNX file says of itself, apart from its computation.

#ifndef QUANTC_LIB_IMPORT_ONNX_DECLARATIONS_H
#define QUANTC_LIB_IMPORT_ONNX_DECLARATIONS_H

#include "llvm/Support/JSON.h"

namespace onnx {
class ModelProto;
} // namespace onnx

namespace mlir::qc::onnx_import {

/// The `declared` field of a summary, which docs/interface.md describes. The compiler only passes
/// it on, so it has no other form than JSON.
llvm::json::Value describeDeclarations(const onnx::ModelProto &model);

} // namespace mlir::qc::onnx_import

#endif
