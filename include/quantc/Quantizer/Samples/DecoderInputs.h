// Lets a sample for a decoder hold only token ids. The exporters' names tell what its other inputs
// are for, as they do for `--generate`.

#ifndef QUANTC_QUANTIZER_SAMPLES_DECODERINPUTS_H
#define QUANTC_QUANTIZER_SAMPLES_DECODERINPUTS_H

#include "quantc/Quantizer/ModelRunner.h"

namespace mlir::qc {

bool takesPast(func::FuncOp function);

/// The input that an array by itself is for: a decoder's token ids, or else the first.
unsigned findMainInput(func::FuncOp function);

/// The key under which a sample may also hold the input; empty if there is none.
std::string getOtherKey(func::FuncOp function, unsigned input);

/// Makes the inputs that a sample lacks, as they are for a first run: empty pasts, a mask of ones,
/// and positions from 0. Leaves those that have no known role, and all if the model is no decoder.
void completeDecoderInputs(func::FuncOp function, MutableArrayRef<std::optional<Tensor>> inputs);

} // namespace mlir::qc

#endif
