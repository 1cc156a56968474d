// How the float tables that a model looks up are stored.

#ifndef QUANTC_LIB_CODEGEN_LEGALIZE_TABLES_H
#define QUANTC_LIB_CODEGEN_LEGALIZE_TABLES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qc::codegen {

/// Stores each table as halves if that is exact. One that a dense layer also multiplies by is laid
/// out in that layer's panels, so that plan-pack-products finds the layer's weights there.
void shrinkTables(func::FuncOp function);

} // namespace mlir::qc::codegen

#endif
