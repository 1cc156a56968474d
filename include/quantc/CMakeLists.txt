configure_file(Version.h.in Version.h)

# Runs mlir-tblgen on `source` once for each further argument, which is `output:flags`.
macro(quantc_tablegen source)
  set(LLVM_TARGET_DEFINITIONS ${source})
  cmake_path(GET LLVM_TARGET_DEFINITIONS PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  foreach(job ${ARGN})
    string(REGEX REPLACE "[: ]" ";" flags ${job})
    list(POP_FRONT flags output)
    cmake_path(APPEND folder ${output} OUTPUT_VARIABLE output)
    mlir_tablegen(${output} ${flags})
  endforeach()
endmacro()

# The same for a header and a source file. `kind` is as in -gen-<kind>-decls.
macro(quantc_tablegen_code source name kind)
  string(JOIN " " decls "${name}.h.inc:-gen-${kind}-decls" ${ARGN})
  string(JOIN " " defs "${name}.cpp.inc:-gen-${kind}-defs" ${ARGN})
  quantc_tablegen(${source} ${decls} ${defs})
endmacro()

quantc_tablegen_code(Dialect/Ops.td Attributes attrdef)
quantc_tablegen_code(Dialect/Ops.td Dialect dialect)
quantc_tablegen_code(Dialect/Ops.td Enums enum)
quantc_tablegen_code(Dialect/Interfaces.td Interfaces op-interface)
quantc_tablegen_code(Dialect/Ops.td Ops op)
quantc_tablegen(Dialect/Ops.td dialect.md:-gen-dialect-doc)

quantc_tablegen_code(CodeGen/Dialect/Ops.td Attributes attrdef -attrdefs-dialect=plan)
quantc_tablegen_code(CodeGen/Dialect/Ops.td Dialect dialect -dialect=plan)
quantc_tablegen_code(CodeGen/Dialect/Enums.td Enums enum)
quantc_tablegen_code(CodeGen/Dialect/Interfaces.td Interfaces op-interface)
quantc_tablegen_code(CodeGen/Dialect/Ops.td Ops op)
quantc_tablegen_code(CodeGen/Dialect/Ops.td Types typedef -typedefs-dialect=plan)
quantc_tablegen(CodeGen/Dialect/Ops.td "plan.md:-gen-dialect-doc -dialect=plan")

quantc_tablegen(Transforms/Passes.td "Passes.h.inc:-gen-pass-decls -name QC")
foreach(stage Legalize Plan Emit)
  quantc_tablegen(CodeGen/${stage}/Passes.td "Passes.h.inc:-gen-pass-decls -name ${stage}")
endforeach()
quantc_tablegen(AllPasses.td passes.md:-gen-pass-doc)

add_public_tablegen_target(QuantcGenerated)
