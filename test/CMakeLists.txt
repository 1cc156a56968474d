configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# The tests link these against models. They are compiled here so that clang-tidy has their flags.
set(example ${PROJECT_SOURCE_DIR}/docs/example)
add_custom_command(OUTPUT classifier.h classifier.so minilm.h minilm.so
  COMMAND quantc compile ${example}/classifier.mlir -o classifier.so
  # A header's declarations depend only on its name.
  COMMAND quantc compile ${example}/classifier.mlir -o minilm.so
  DEPENDS quantc ${example}/classifier.mlir)
file(GLOB clients CONFIGURE_DEPENDS Runtime/*.c ${example}/*.c)
add_library(QuantcClients OBJECT ${clients} classifier.h)
target_include_directories(QuantcClients SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(QuantcClients PRIVATE _DEFAULT_SOURCE)
