// The input is an ONNX file.

#include "Importing.h"

using namespace mlir;
using namespace mlir::qc;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  checkImport([&](MLIRContext &context) {
    SideFiles sideFiles = {"no-such-folder/model.onnx"};
    llvm::json::Value declarations = nullptr;
    return importOnnx(context, llvm::MemoryBuffer::getMemBufferCopy({data, size}), {}, sideFiles,
                      declarations);
  });
  return 0;
}
