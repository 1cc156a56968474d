# Every library is linked statically, so the programs need only libc.

function(quantc_find_archive variable name)
  find_library(${variable} lib${name}.a HINTS ${LLVM_LIBRARY_DIR})
  quantc_require(${variable} lib${name}.a)
endfunction()

find_package(LLVM 22.1 CONFIG QUIET HINTS /usr/lib/llvm-22)
quantc_require(LLVM_FOUND "LLVM 22")
find_program(QUANTC_TABLEGEN mlir-tblgen PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH)
quantc_require(QUANTC_TABLEGEN "MLIR's tools")
find_package(MLIR CONFIG QUIET HINTS ${LLVM_INSTALL_PREFIX})
quantc_require(MLIR_FOUND "MLIR 22")
find_program(QUANTC_PROTOC protoc)
quantc_require(QUANTC_PROTOC "protoc")
find_file(QUANTC_ONNX_SCHEMA onnx/onnx.proto)
quantc_require(QUANTC_ONNX_SCHEMA "ONNX's schema")
quantc_find_archive(QUANTC_LLD_COMMON lldCommon)
quantc_find_archive(QUANTC_LLD_ELF lldELF)
quantc_find_archive(QUANTC_MINIZIP minizip)
quantc_find_archive(QUANTC_PROTOBUF protobuf)
quantc_find_archive(QUANTC_ZLIB z)
quantc_find_archive(QUANTC_ZSTD zstd)

# The compiler carries a runtime for each architecture.
include(CheckCSourceCompiles)
foreach(arch x86_64 aarch64)
  block()
    set(CMAKE_REQUIRED_FLAGS "--target=${arch}-linux-gnu --sysroot=")
    set(CMAKE_REQUIRED_LINK_OPTIONS -fuse-ld=lld)
    unset(QUANTC_LINKS_${arch} CACHE)
    check_c_source_compiles("#include <stdio.h>\nint main(void) {}" QUANTC_LINKS_${arch})
  endblock()
  quantc_require(QUANTC_LINKS_${arch} "the C library for ${arch}")
endforeach()

# A cross build has found this machine's LLVM, for its programs. The rest is the sysroot's.
if(CMAKE_SYSROOT)
  foreach(folders LLVM_INCLUDE_DIRS MLIR_INCLUDE_DIRS LLVM_LIBRARY_DIR)
    list(TRANSFORM ${folders} PREPEND ${CMAKE_SYSROOT})
  endforeach()
endif()

# MLIR's own CMake targets would bring in the shared LLVM. LLD takes from these archives only the
# members that are used, in any order.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
add_library(QuantcMLIR INTERFACE)
target_link_libraries(QuantcMLIR INTERFACE ${archives} ${QUANTC_ZLIB} ${QUANTC_ZSTD})
target_link_options(QuantcMLIR INTERFACE -static-libstdc++ -static-libgcc LINKER:--gc-sections)

# LLD registers every back end, and Polly, for link-time optimization, which quantc never asks for.
# Binding the others' entries to a function without effect leaves their code out.
set(unused_back_ends ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused_back_ends AArch64 X86)
set(unused_entries _Z18getPollyPluginInfov)
foreach(back_end ${unused_back_ends})
  foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
    list(APPEND unused_entries LLVMInitialize${back_end}${part})
  endforeach()
endforeach()
list(TRANSFORM unused_entries REPLACE .+ "LINKER:--defsym=\\0=LLVMIsMultithreaded")
add_library(QuantcLLD INTERFACE)
target_link_libraries(QuantcLLD INTERFACE ${QUANTC_LLD_ELF} ${QUANTC_LLD_COMMON} QuantcMLIR)
target_link_options(QuantcLLD INTERFACE ${unused_entries})

# ONNX's classes come only in a shared library, so they are generated. The lite runtime would hide
# the fields that are later than the schema.
set(onnx_folder ${PROJECT_BINARY_DIR}/onnx)
file(READ ${QUANTC_ONNX_SCHEMA} schema)
string(REPLACE "option optimize_for = LITE_RUNTIME;" "" schema "${schema}")
file(CONFIGURE OUTPUT ${onnx_folder}/onnx.proto CONTENT "${schema}" @ONLY)
add_custom_command(OUTPUT ${onnx_folder}/onnx.pb.cc ${onnx_folder}/onnx.pb.h
  COMMAND ${QUANTC_PROTOC} --cpp_out=. onnx.proto
  DEPENDS ${onnx_folder}/onnx.proto WORKING_DIRECTORY ${onnx_folder})
add_library(QuantcONNXSchema STATIC ${onnx_folder}/onnx.pb.cc)
target_include_directories(QuantcONNXSchema SYSTEM PUBLIC ${onnx_folder})
target_link_libraries(QuantcONNXSchema PUBLIC ${QUANTC_PROTOBUF})
