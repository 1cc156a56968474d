function(quantc_add_tool name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_precompile_headers(${name} REUSE_FROM QuantcDialect)
endfunction()

quantc_add_tool(quant-opt QuantcCodeGen)
quantc_add_tool(quantc QuantcDriver)
