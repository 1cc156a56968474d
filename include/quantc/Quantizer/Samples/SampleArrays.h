// Reads the arrays of a sample, in the element types that the model takes.

#ifndef QUANTC_QUANTIZER_SAMPLES_SAMPLEARRAYS_H
#define QUANTC_QUANTIZER_SAMPLES_SAMPLEARRAYS_H

#include "quantc/Interpreter/Tensor.h"
#include "quantc/Quantizer/Samples/SampleFiles.h"

namespace mlir::qc {

/// For each input of a model, its array if the sample has one.
using SampleArrays = std::vector<std::optional<Tensor>>;

/// Floats are rounded to the input's width, and become integers where no value changes. Integers
/// never become floats, since pixels that were not scaled would then go unnoticed.
FailureOr<SampleArrays> readSampleArrays(Location loc, func::FuncOp function,
                                         const SampleFiles &files);

} // namespace mlir::qc

#endif
