cmake_minimum_required(VERSION 3.25)
include(tools/cmake/Toolchain.cmake)
project(quantc VERSION 0.2.0 LANGUAGES C CXX ASM
  DESCRIPTION "Ahead-of-time compiler for quantized and float neural networks")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(tools/cmake/Dependencies.cmake)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

include_directories(include ${PROJECT_BINARY_DIR}/include python-free-runtime/include)
include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
# The interpreter must round where the source says, so the C++ compiler may not fuse operations.
add_compile_options(-Wall -Wextra -Wno-unused-parameter -ffp-contract=off)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # As on x86-64, so that the compiler writes the same bytes on both.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fsigned-char>)
endif()
add_link_options(-fuse-ld=lld)

add_subdirectory(python-free-runtime)
add_subdirectory(include/quantc)
add_subdirectory(lib)
add_subdirectory(tools)
# Building the tests runs the compiler.
if(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(test)
endif()
include(tools/cmake/Packaging.cmake)
