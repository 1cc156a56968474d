configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# The tests link these against models. They are compiled here so that clang-tidy has their flags.
set(example ${PROJECT_SOURCE_DIR}/docs/example)
add_custom_command(OUTPUT classifier.h classifier.so minilm.h minilm.so
  COMMAND quantc compile ${example}/classifier.mlir -o classifier.so
  # A header's declarations depend only on its name.
  COMMAND quantc compile ${example}/classifier.mlir -o minilm.so
  DEPENDS quantc ${example}/classifier.mlir)
file(GLOB clients CONFIGURE_DEPENDS Runtime/api_client.c Runtime/mock_machine.c
  Runtime/planted_faults.c Runtime/pool_stress.c Runtime/server.c Runtime/libquantc_client.c
  Runtime/reply_client.c Compatibility/*.c Compatibility/*/*.c ${example}/*.c)
add_library(QuantcClients OBJECT ${clients} classifier.h)
target_include_directories(QuantcClients SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(QuantcClients PRIVATE _DEFAULT_SOURCE)

set(runtime ${PROJECT_SOURCE_DIR}/python-free-runtime)
file(GLOB runner_sources CONFIGURE_DEPENDS
  Runtime/guarded/wrapped_model.c ${runtime}/run/*.c ${runtime}/files/*.c ${runtime}/libquantc/*.c)
file(GLOB guards CONFIGURE_DEPENDS Runtime/guarded/*.c)
add_executable(quantc-run-guarded ${guards})
add_executable(quantc-run-guarded-aarch64 ${guards})
add_executable(quantc-run-chunks Runtime/chunk_times.c)
foreach(runner quantc-run-guarded quantc-run-guarded-aarch64 quantc-run-chunks)
  target_sources(${runner} PRIVATE ${runner_sources})
  target_include_directories(${runner} PRIVATE Runtime/guarded ${runtime}/run ${runtime}/src)
  target_compile_definitions(${runner} PRIVATE _DEFAULT_SOURCE)
  target_link_options(${runner} PRIVATE LINKER:--wrap=dlsym)
endforeach()
target_compile_options(quantc-run-guarded-aarch64 PRIVATE --target=aarch64-linux-gnu)
target_link_options(quantc-run-guarded-aarch64 PRIVATE --target=aarch64-linux-gnu)

add_executable(play-steps Runtime/play_steps.c)
target_link_libraries(play-steps PRIVATE QuantcFiles)
file(GLOB file_sources CONFIGURE_DEPENDS ${runtime}/files/*.c ${runtime}/libquantc/*.c)
add_executable(play-steps-aarch64 Runtime/play_steps.c ${file_sources})
target_compile_definitions(play-steps-aarch64 PRIVATE _DEFAULT_SOURCE)
target_compile_options(play-steps-aarch64 PRIVATE --target=aarch64-linux-gnu)
target_link_options(play-steps-aarch64 PRIVATE --target=aarch64-linux-gnu)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(amx-trap MODULE Runtime/amx_trap.c)
  target_compile_definitions(amx-trap PRIVATE _GNU_SOURCE)
  set_target_properties(amx-trap PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

# Only the fuzz preset links these. Others compile them, so that they keep up with the code.
foreach(parser archive npy onnx)
  if(QUANTC_FUZZ)
    add_executable(fuzz-${parser} Fuzz/${parser}.cpp)
    target_link_options(fuzz-${parser} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz-${parser} OBJECT Fuzz/${parser}.cpp)
  endif()
  target_link_libraries(fuzz-${parser} PRIVATE QuantcImportONNX QuantcImportTorch ${QUANTC_MINIZIP})
  target_precompile_headers(fuzz-${parser} REUSE_FROM QuantcDialect)
endforeach()
