# What `cmake --install`, the wheel and the Debian package all hold.

install(TARGETS quantc quant-opt quantc-run DESTINATION bin)
install(TARGETS libquantc DESTINATION lib)
foreach(header api_table libquantc runtime)
  install(FILES python-free-runtime/include/quantc/${header}.h DESTINATION include/quantc)
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/quantc.pc.in quantc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/quantc.pc DESTINATION lib/pkgconfig)
# The wheel's Python package has its own copy, so that its folder alone can run models.
if(SKBUILD)
  install(FILES $<TARGET_FILE:libquantc> DESTINATION ${SKBUILD_PLATLIB_DIR}/quantc)
endif()
install(FILES CHANGELOG.md CONTRIBUTING.md README.md DESTINATION share/doc/quantc)
install(DIRECTORY docs DESTINATION share/doc/quantc)

include(${CMAKE_CURRENT_LIST_DIR}/Notices.cmake)

include(CMakePackageConfigHelpers)
# The programs run on the host, whatever a project builds for.
write_basic_package_version_file(quantcConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES tools/cmake/quantcConfig.cmake ${PROJECT_BINARY_DIR}/quantcConfigVersion.cmake
  DESTINATION share/cmake/quantc)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The quantc project")
set(CPACK_PACKAGE_DESCRIPTION
  "Compiles an ONNX or PyTorch model into one shared object that needs only libc.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
# CPack would take the architecture of the machine that builds.
string(REPLACE x86_64 amd64 architecture ${CMAKE_SYSTEM_PROCESSOR})
string(REPLACE aarch64 arm64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${architecture})
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.34)")
set(CPACK_DEBIAN_COMPRESSION_TYPE zstd)
set(CPACK_STRIP_FILES ON)
include(CPack)
