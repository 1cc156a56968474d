configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# The tests build these against generated headers. Here they only get flags for clang-tidy.
add_library(QuantcClients OBJECT EXCLUDE_FROM_ALL Runtime/api_client.c)
target_compile_definitions(QuantcClients PRIVATE _DEFAULT_SOURCE)
