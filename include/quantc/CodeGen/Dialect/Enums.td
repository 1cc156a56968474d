#ifndef QUANTC_CODEGEN_DIALECT_ENUMS_TD
#define QUANTC_CODEGEN_DIALECT_ENUMS_TD

include "mlir/IR/EnumAttr.td"

def Plan_Place : I32Enum<"Place", "where a buffer lies", [
    I32EnumCase<"Input", 0, "input">, I32EnumCase<"Output", 1, "output">,
    I32EnumCase<"Arena", 2, "arena">, I32EnumCase<"Weights", 3, "weights">,
    I32EnumCase<"Scratch", 4, "scratch">]> {
  let cppNamespace = "::mlir::qc::plan";
}

#endif
