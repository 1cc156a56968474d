// The data of a compiled model: the tables of quantc/abi.h, and the weights.

#ifndef QUANTC_LIB_CODEGEN_OBJECT_IMAGE_H
#define QUANTC_LIB_CODEGEN_OBJECT_IMAGE_H

#include "Weights.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::qc::codegen {

struct Image {
  std::string tables;
  Weights weights;
  /// The functions that the tables refer to, by position.
  std::vector<std::string> kernels;
};

/// Translates the signature and the variants. Their kernels must have been emitted, and their slots
/// assigned.
FailureOr<Image> buildImage(ModuleOp module, Architecture architecture);

} // namespace mlir::qc::codegen

#endif
