#ifndef QUANTC_DIALECT_OPS_TD
#define QUANTC_DIALECT_OPS_TD

include "quantc/Dialect/ControlOps.td"
include "quantc/Dialect/ElementwiseOps.td"
include "quantc/Dialect/KernelOps.td"
include "quantc/Dialect/MovementOps.td"
include "quantc/Dialect/ProductOps.td"
include "quantc/Dialect/QuantizationOps.td"
include "quantc/Dialect/RecurrentOps.td"
include "quantc/Dialect/ReductionOps.td"
include "quantc/Dialect/SourceOps.td"
include "quantc/Dialect/StateOps.td"

#endif
