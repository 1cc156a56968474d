#ifndef QUANTC_CODEGEN_DIALECT_OPS_TD
#define QUANTC_CODEGEN_DIALECT_OPS_TD

include "quantc/CodeGen/Dialect/AnchorOps.td"
include "quantc/CodeGen/Dialect/ControlOps.td"
include "quantc/CodeGen/Dialect/KeyOps.td"
include "quantc/CodeGen/Dialect/LineOps.td"
include "quantc/CodeGen/Dialect/NestOps.td"
include "quantc/CodeGen/Dialect/ProductOps.td"
include "quantc/CodeGen/Dialect/ProgramOps.td"
include "quantc/CodeGen/Dialect/SignatureOps.td"

#endif
