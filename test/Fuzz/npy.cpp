// The input is a .npy file. It is read as it is, and as the type that its length picks.

#include "quantc/files.h"

#include <cstdlib>
#include <initializer_list>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  for (size_t type : {size_t{0}, QC_F32 + size % QC_BF16}) {
    qc_tensor_t tensor = {};
    tensor.type = static_cast<qc_type_t>(type);
    qc_parse_npy("input", data, size, &tensor);
    std::free(tensor.data);
  }
  return 0;
}
