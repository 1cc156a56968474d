// Translates a `plan.variant` into the instructions that the runtime follows.

#ifndef QUANTC_LIB_CODEGEN_OBJECT_VARIANT_H
#define QUANTC_LIB_CODEGEN_OBJECT_VARIANT_H

#include "TableWriter.h"

namespace mlir::qc::codegen {

/// The table must already have the sizes of the outputs, which the instructions keep up to date.
FailureOr<qc_variant_t> writeVariant(plan::VariantOp variant, TableWriter &tables);

} // namespace mlir::qc::codegen

#endif
