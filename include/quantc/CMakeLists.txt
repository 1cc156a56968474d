file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/Dialect ${CMAKE_CURRENT_BINARY_DIR}/Transforms)

configure_file(Version.h.in Version.h)

set(LLVM_TARGET_DEFINITIONS Dialect/Ops.td)
mlir_tablegen(Dialect/Dialect.h.inc -gen-dialect-decls)
mlir_tablegen(Dialect/Dialect.cpp.inc -gen-dialect-defs)
mlir_tablegen(Dialect/Attributes.h.inc -gen-attrdef-decls)
mlir_tablegen(Dialect/Attributes.cpp.inc -gen-attrdef-defs)
mlir_tablegen(Dialect/Enums.h.inc -gen-enum-decls)
mlir_tablegen(Dialect/Enums.cpp.inc -gen-enum-defs)
mlir_tablegen(Dialect/Ops.h.inc -gen-op-decls)
mlir_tablegen(Dialect/Ops.cpp.inc -gen-op-defs)
mlir_tablegen(Dialect/dialect.md -gen-dialect-doc)

set(LLVM_TARGET_DEFINITIONS Transforms/Passes.td)
mlir_tablegen(Transforms/Passes.h.inc -gen-pass-decls -name QC)
mlir_tablegen(Transforms/passes.md -gen-pass-doc)

add_public_tablegen_target(QuantcGenerated)
