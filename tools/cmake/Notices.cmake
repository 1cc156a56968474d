# The notices of the code that the programs link in. They come from the Debian packages that supply
# that code, so they follow its versions. A build elsewhere installs those that it finds, and
# test/support/notices.py checks that a package has them all.

function(quantc_install_notice name path)
  file(REAL_PATH ${path} path)
  install(FILES ${path} DESTINATION share/doc/quantc/notices RENAME ${name}.txt OPTIONAL)
endfunction()

install(FILES ${CMAKE_CURRENT_LIST_DIR}/notices.md
  DESTINATION share/doc/quantc/notices RENAME README.md)

quantc_install_notice(llvm /usr/share/doc/llvm-22-dev/copyright)
quantc_install_notice(onnx /usr/share/doc/libonnx-dev/copyright)
quantc_install_notice(protobuf /usr/share/doc/libprotobuf-dev/copyright)
quantc_install_notice(zlib /usr/share/doc/zlib1g-dev/copyright)
quantc_install_notice(zstd /usr/share/doc/libzstd-dev/copyright)
quantc_install_notice(gcc /usr/share/doc/libstdc++-12-dev/copyright)

# Debian's file for LLVM leaves out these parts, whose notices are at the top of their headers.
quantc_install_notice(llvm-xxhash ${LLVM_INCLUDE_DIR}/llvm/Support/xxhash.h)
quantc_install_notice(llvm-unicode ${LLVM_INCLUDE_DIR}/llvm/Support/ConvertUTF.h)
quantc_install_notice(llvm-blake3 ${LLVM_INCLUDE_DIR}/llvm-c/blake3.h)

# The files above only refer to these.
foreach(license Apache-2.0 BSD CC0-1.0 GPL-3)
  quantc_install_notice(${license} /usr/share/common-licenses/${license})
endforeach()
