configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# The tests link these against models. They are compiled here so that clang-tidy has their flags.
set(example ${PROJECT_SOURCE_DIR}/docs/example)
add_custom_command(OUTPUT classifier.h classifier.so
  COMMAND quantc compile ${example}/classifier.mlir -o classifier.so
  DEPENDS quantc ${example}/classifier.mlir)
add_library(QuantcClients OBJECT Runtime/api_client.c ${example}/classify.c classifier.h)
target_include_directories(QuantcClients SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(QuantcClients PRIVATE _DEFAULT_SOURCE)
