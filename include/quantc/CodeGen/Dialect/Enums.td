#ifndef QUANTC_CODEGEN_DIALECT_ENUMS_TD
#define QUANTC_CODEGEN_DIALECT_ENUMS_TD

include "mlir/IR/EnumAttr.td"

def Plan_Place : I32Enum<"Place", "where a buffer lies", [
    I32EnumCase<"Input", 0, "input">, I32EnumCase<"Output", 1, "output">,
    I32EnumCase<"Arena", 2, "arena">, I32EnumCase<"Weights", 3, "weights">,
    I32EnumCase<"Scratch", 4, "scratch">, I32EnumCase<"State", 5, "state">]> {
  let cppNamespace = "::mlir::qc::plan";
}

def Plan_StateKind : I32EnumAttr<"StateKind", "how runs change a state", [
    I32EnumAttrCase<"Cache", 0, "cache">, I32EnumAttrCase<"Constant", 1, "constant">,
    I32EnumAttrCase<"Replaced", 2, "replaced">]> {
  let cppNamespace = "::mlir::qc::plan";
}

def Plan_Algorithm : I32Enum<"Algorithm", "how a product is computed", [
    I32EnumCase<"Direct", 0, "direct">, I32EnumCase<"Segments", 1, "segments">,
    I32EnumCase<"Im2col", 2, "im2col">, I32EnumCase<"Packed", 3, "packed">,
    I32EnumCase<"Winograd", 4, "winograd">, I32EnumCase<"Depthwise", 5, "depthwise">,
    I32EnumCase<"DepthwiseDot", 6, "depthwise_dot">]> {
  let cppNamespace = "::mlir::qc::plan";
}

#endif
