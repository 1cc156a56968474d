// Tensor data that an ONNX model keeps in files beside it.

#ifndef QUANTC_LIB_IMPORT_ONNX_EXTERNALDATA_H
#define QUANTC_LIB_IMPORT_ONNX_EXTERNALDATA_H

#include "quantc/Import/Import.h"

namespace onnx {
class TensorProto;
} // namespace onnx

namespace mlir::qc::onnx_import {

/// Maps the tensor's `bytes` bytes, and records their file in `sideFiles`. A model is untrusted
/// input, so a file outside its folder is refused. Returns null after an error.
std::shared_ptr<llvm::MemoryBuffer> mapExternalData(Location loc, const onnx::TensorProto &proto,
                                                    SideFiles &sideFiles, uint64_t bytes);

} // namespace mlir::qc::onnx_import

#endif
