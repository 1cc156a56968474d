# Picks the compiler before project() would, and says what to install when something is missing.

# Stops unless the variable holds what a find command was asked for.
function(quantc_require variable what)
  if(NOT ${variable})
    file(STRINGS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/build-packages.txt packages)
    list(JOIN packages " " packages)
    cmake_host_system_information(RESULT host QUERY OS_PLATFORM)
    if(host STREQUAL "aarch64")
      string(REPLACE arm64-cross amd64-cross packages "${packages}")
    endif()
    message(FATAL_ERROR "Building quantc needs ${what}. On Debian 12, run:\n"
      "  sudo apt-get install ${packages}\n")
  endif()
endfunction()

# Only Clang builds the runtime for both architectures.
find_program(CMAKE_C_COMPILER clang-22)
quantc_require(CMAKE_C_COMPILER "Clang 22")
find_program(CMAKE_CXX_COMPILER clang++-22)
quantc_require(CMAKE_CXX_COMPILER "Clang 22")
find_program(QUANTC_LLD ld.lld-22)
quantc_require(QUANTC_LLD "LLD 22")
