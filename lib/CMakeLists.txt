# Builds the sources in a folder as a library. The first library owns the precompiled header.
function(quantc_add_library name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${name} STATIC ${sources})
  add_dependencies(${name} QuantcGenerated)
  target_link_libraries(${name} PUBLIC ${ARGN})
  if(name STREQUAL "QuantcDialect")
    target_precompile_headers(${name} PRIVATE Precompiled.h)
  else()
    target_precompile_headers(${name} REUSE_FROM QuantcDialect)
  endif()
endfunction()

quantc_add_library(QuantcDialect Dialect QuantcMLIR)
quantc_add_library(QuantcInterpreter Interpreter QuantcDialect)
quantc_add_library(QuantcTransforms Transforms QuantcInterpreter)
quantc_add_library(QuantcImport Import QuantcInterpreter QuantcFiles ${QUANTC_MINIZIP})
quantc_add_library(QuantcCompose Import/Compose QuantcImport)
quantc_add_library(QuantcImportONNX Import/ONNX QuantcCompose QuantcONNXSchema)
quantc_add_library(QuantcImportTorch Import/Torch QuantcCompose)
quantc_add_library(QuantcQuantizer Quantizer QuantcInterpreter)
quantc_add_library(QuantcTarget Target QuantcMLIR QuantcFiles)
quantc_add_library(QuantcCodeGen CodeGen QuantcTarget QuantcTransforms)

set(runtime_folder ${PROJECT_BINARY_DIR}/python-free-runtime)
add_library(QuantcEmbedded STATIC Driver/Embedded.S)
add_dependencies(QuantcEmbedded runtime-x86_64 runtime-aarch64)
target_include_directories(QuantcEmbedded PRIVATE ${runtime_folder})
set_property(SOURCE Driver/Embedded.S PROPERTY OBJECT_DEPENDS
  ${runtime_folder}/runtime-x86_64.o ${runtime_folder}/runtime-aarch64.o
  ${PROJECT_SOURCE_DIR}/python-free-runtime/include/quantc/runtime.h)

quantc_add_library(QuantcDriver Driver
  QuantcCodeGen QuantcEmbedded QuantcImportONNX QuantcImportTorch QuantcQuantizer QuantcLLD)
