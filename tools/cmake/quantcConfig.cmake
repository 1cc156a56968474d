# quantc_add_model(<target> MODEL <file> [SHARED] [NAME <prefix>] [TARGETS <name>...]
#                  [OPTIONS <flag>...])
#
# Compiles a model at build time. Whatever links <target> can include "<prefix>.h" and call
# <prefix>_get(). The prefix defaults to the target's name, and TARGETS to every target of the
# architecture that the project builds for. The library is static unless SHARED is given.
#
# Whatever links quantc::libquantc can include "quantc/libquantc.h", and open models by their paths.

cmake_policy(VERSION 3.20...3.25)

if(NOT TARGET quantc::quantc)
  get_filename_component(_quantc_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_executable(quantc::quantc IMPORTED GLOBAL)
  set_target_properties(quantc::quantc PROPERTIES IMPORTED_LOCATION "${_quantc_prefix}/bin/quantc")
  add_library(quantc::libquantc SHARED IMPORTED GLOBAL)
  set_target_properties(quantc::libquantc PROPERTIES
    IMPORTED_LOCATION "${_quantc_prefix}/lib/libquantc.so.0"
    IMPORTED_SONAME libquantc.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_quantc_prefix}/include")
  unset(_quantc_prefix)
endif()

function(quantc_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SHARED" "MODEL;NAME" "TARGETS;OPTIONS")
  if(NOT arg_MODEL OR DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "expected quantc_add_model(<target> MODEL <file> [SHARED] "
      "[NAME <prefix>] [TARGETS <name>...] [OPTIONS <flag>...])")
  endif()
  if(NOT arg_NAME)
    string(MAKE_C_IDENTIFIER "${target}" arg_NAME)
  endif()
  if(NOT arg_TARGETS)
    string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}" processor)
    if(processor MATCHES "^(x86_64|amd64)$")
      set(arg_TARGETS x86-64)
    elseif(processor MATCHES "^(aarch64|arm64)$")
      set(arg_TARGETS aarch64)
    else()
      message(FATAL_ERROR "quantc has no target for the processor '${CMAKE_SYSTEM_PROCESSOR}'")
    endif()
  endif()
  list(JOIN arg_TARGETS "," targets)
  set(kind STATIC)
  set(emit static)
  if(arg_SHARED)
    set(kind SHARED)
    set(emit so)
  endif()

  get_filename_component(model "${arg_MODEL}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.quantc")
  set(stem "${folder}/lib${arg_NAME}")
  set(library "${stem}${CMAKE_${kind}_LIBRARY_SUFFIX}")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${library}" "${folder}/${arg_NAME}.h"
    COMMAND quantc::quantc compile "${model}" -o "${library}" --emit ${emit} --name ${arg_NAME}
      --target ${targets} --depfile "${stem}.d" ${arg_OPTIONS}
    COMMAND "${CMAKE_COMMAND}" -E rename "${stem}.h" "${folder}/${arg_NAME}.h"
    DEPENDS "${model}" quantc::quantc
    DEPFILE "${stem}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${arg_MODEL}"
    VERBATIM)
  add_custom_target(${target}_compile ALL DEPENDS "${library}")

  add_library(${target} ${kind} IMPORTED GLOBAL)
  add_dependencies(${target} ${target}_compile)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION "${library}"
    IMPORTED_NO_SONAME TRUE
    INTERFACE_INCLUDE_DIRECTORIES "${folder}"
    INTERFACE_LINK_OPTIONS -pthread)
endfunction()
