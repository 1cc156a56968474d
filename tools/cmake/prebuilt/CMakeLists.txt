# Installs a finished build, so that making a wheel of it compiles nothing again.

cmake_minimum_required(VERSION 3.25)
project(quantc-prebuilt LANGUAGES NONE)
install(SCRIPT ${QUANTC_BUILD}/cmake_install.cmake)
# As in Packaging.cmake, where that build did not know that it was for a wheel.
install(FILES ${QUANTC_BUILD}/lib/libquantc.so.0 DESTINATION ${SKBUILD_PLATLIB_DIR}/quantc)
