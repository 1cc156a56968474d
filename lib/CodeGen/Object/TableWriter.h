// Appends to the tables of quantc/abi.h.

#ifndef QUANTC_LIB_CODEGEN_OBJECT_TABLEWRITER_H
#define QUANTC_LIB_CODEGEN_OBJECT_TABLEWRITER_H

#include "Image.h"

#include "quantc/CodeGen/Emit/Sizes.h"

namespace mlir::qc::codegen {

class TableWriter {
public:
  explicit TableWriter(plan::SignatureOp signature) : sizes(makeSizeTable(signature)) {
    image.tables.resize(sizeof(qc_tables_t));
  }

  template <typename T>
  qc_array_t addArray(const std::vector<T> &records) {
    static_assert(std::has_unique_object_representations_v<T>,
                  "padding would vary between compiles");
    auto offset = static_cast<qc_offset_t>(llvm::alignTo(image.tables.size(), alignof(T)));
    image.tables.resize(offset);
    image.tables.append(reinterpret_cast<const char *>(records.data()), records.size() * sizeof(T));
    return {offset, static_cast<uint32_t>(records.size())};
  }

  qc_offset_t addString(StringRef text) {
    auto [entry, isNew] = strings.try_emplace(text, image.tables.size());
    if (isNew)
      image.tables.append(text).push_back('\0');
    return entry->second;
  }

  uint32_t addKernel(StringRef function) {
    auto [entry, isNew] = kernelIds.try_emplace(function, image.kernels.size());
    if (isNew)
      image.kernels.push_back(function.str());
    return entry->second;
  }

  uint64_t addWeights(ElementsAttr value) {
    auto [entry, isNew] = weightOffsets.try_emplace(value);
    if (isNew)
      entry->second = image.weights.add(Tensor::fromAttr(value));
    return entry->second;
  }

  SizeTable sizes;
  Image image;

private:
  llvm::StringMap<qc_offset_t> strings;
  llvm::StringMap<uint32_t> kernelIds;
  DenseMap<Attribute, uint64_t> weightOffsets;
};

} // namespace mlir::qc::codegen

#endif
