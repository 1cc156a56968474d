// Converts between the compiler's tensors and the runtime's.

#ifndef QUANTC_QUANTIZER_SAMPLES_ARRAYS_H
#define QUANTC_QUANTIZER_SAMPLES_ARRAYS_H

#include "quantc/CodeGen/Object/Object.h"
#include "quantc/Import/Import.h"
#include "quantc/Interpreter/Tensor.h"
#include "quantc/abi.h"

namespace mlir::qc {

/// `data` holds the array's elements.
inline Tensor shareArray(MLIRContext *context, const qc_tensor_t &array,
                         const std::shared_ptr<char> &data) {
  return {parseElementName(context, qc_type_name(array.type)), ArrayRef(array.shape, array.rank),
          data};
}

/// Takes over `array.data`, which is from malloc.
inline Tensor adoptArray(MLIRContext *context, const qc_tensor_t &array) {
  return shareArray(context, array, {static_cast<char *>(array.data), std::free});
}

/// The result refers to the tensor's data.
inline qc_tensor_t viewAsArray(Tensor tensor) {
  qc_tensor_t array = {getRuntimeType(tensor.getElementType()),
                       tensor.getShape().size(),
                       {},
                       tensor.getMutableBytes().data(),
                       tensor.getBytes().size()};
  llvm::copy(tensor.getShape(), array.shape);
  return array;
}

} // namespace mlir::qc

#endif
