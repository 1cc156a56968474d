#include "Commands.h"
#include "quantc/Quantizer/Samples/Arrays.h"
#include "quantc/files.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using namespace mlir::qc;

std::optional<ShapeOptions::Input> qc::readExampleInput(StringRef flag) {
  auto [name, path] = flag.contains('=') && !llvm::sys::fs::exists(flag)
                          ? flag.split('=')
                          : std::pair(StringRef(), flag);
  qc_tensor_t array = {};
  bool complete = qc_read_npy(path.str().c_str(), &array);
  std::free(array.data);
  if (!complete)
    return std::nullopt;
  return ShapeOptions::Input{name.str(), qc_type_name(array.type),
                             Dims(array.shape, array.shape + array.rank)};
}
