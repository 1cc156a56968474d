set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_definitions(_DEFAULT_SOURCE)

file(GLOB runtime_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB file_sources CONFIGURE_DEPENDS files/*.c libquantc/*.c)
file(GLOB runner_sources CONFIGURE_DEPENDS run/*.c)

# The part that the compiler and quantc-run share.
add_library(QuantcFiles STATIC ${file_sources} src/processor.c)

# The C API as plain functions. The programs link the same sources statically, so that they need
# only libc.
add_library(libquantc SHARED
  libquantc/api.c libquantc/library.c libquantc/note.c files/other_files.c)
set_target_properties(libquantc PROPERTIES OUTPUT_NAME quantc SOVERSION 0
  C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Each model's header starts with runtime.h. It must stand alone, so the include is written out.
block()
  set(headers ${CMAKE_CURRENT_SOURCE_DIR}/include/quantc)
  set_property(DIRECTORY APPEND PROPERTY
    CMAKE_CONFIGURE_DEPENDS ${headers}/runtime.h ${headers}/api_table.h)
  file(READ ${headers}/runtime.h declarations)
  file(READ ${headers}/api_table.h definitions)
  string(REPLACE "#include \"quantc/api_table.h\"\n" "${definitions}" header "${declarations}")
  file(CONFIGURE OUTPUT model_header.h CONTENT "@header@" @ONLY)
endblock()

add_executable(quantc-run ${runner_sources})
target_link_libraries(quantc-run PRIVATE QuantcFiles)

add_executable(quantc-run-aarch64 ${runner_sources} ${file_sources})
target_compile_options(quantc-run-aarch64 PRIVATE --target=aarch64-linux-gnu)
target_link_options(quantc-run-aarch64 PRIVATE --target=aarch64-linux-gnu)

# One relocatable object for each architecture, which the compiler embeds and links into models.
# It must not call on the C compiler's support library.
foreach(arch x86_64 aarch64)
  add_executable(runtime-${arch} ${runtime_sources})
  set_target_properties(runtime-${arch} PROPERTIES
    SUFFIX .o RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(runtime-${arch} PRIVATE --target=${arch}-linux-gnu
    -fPIC -fvisibility=hidden -fno-stack-protector -U_FORTIFY_SOURCE -fno-addrsig)
  if(CMAKE_SYSROOT)
    # A cross build takes the same headers as any other, and so gets the same bytes.
    target_compile_options(runtime-${arch} PRIVATE --sysroot=)
  endif()
  target_link_options(runtime-${arch} PRIVATE --target=${arch}-linux-gnu
    -r -nostdlib LINKER:--build-id=none)
  add_custom_command(TARGET runtime-${arch} POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -DOBJCOPY=${LLVM_TOOLS_BINARY_DIR}/llvm-objcopy
      -DOBJECT=$<TARGET_FILE:runtime-${arch}> -P ${CMAKE_CURRENT_SOURCE_DIR}/NameRuntime.cmake)
endforeach()
target_compile_options(runtime-aarch64 PRIVATE -mno-outline-atomics)
