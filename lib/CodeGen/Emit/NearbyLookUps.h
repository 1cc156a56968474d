// Lookups whose indices lie close together, as those of relative positions do.

#ifndef QUANTC_LIB_CODEGEN_EMIT_NEARBYLOOKUPS_H
#define QUANTC_LIB_CODEGEN_EMIT_NEARBYLOOKUPS_H

#include "NestEmitter.h"

namespace mlir::qc::codegen {

/// Looks up a vector of i64 in the `count` adjacent elements at `table`. Where each kLanes indices
/// lie within kLanes elements, that takes a load and a permute. Any other vector takes what
/// `gather` emits, which must also deal with bad indices.
Value lookUpNearby(NestEmitter &e, Type element, Value table, const Dim &count, Value indices,
                   function_ref<Value()> gather);

} // namespace mlir::qc::codegen

#endif
