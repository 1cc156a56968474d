add_library(QuantcOldGlibc OBJECT old-glibc/functions.c)
target_compile_definitions(QuantcOldGlibc PRIVATE _GNU_SOURCE)

function(quantc_add_tool name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE QuantcOldGlibc ${ARGN})
  target_precompile_headers(${name} REUSE_FROM QuantcDialect)
endfunction()

quantc_add_tool(quant-opt QuantcCompiler)
quantc_add_tool(quantc QuantcCompiler)
# The cache tells builds of the compiler apart by this.
target_link_options(quantc PRIVATE LINKER:--build-id=sha1)
