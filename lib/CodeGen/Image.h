// The data of a compiled model: the tables of quantc/abi.h, and the weights.

#ifndef QUANTC_LIB_CODEGEN_IMAGE_H
#define QUANTC_LIB_CODEGEN_IMAGE_H

#include "KernelEmitter.h"
#include "Weights.h"

namespace mlir::qc::codegen {

struct Image {
  std::string tables;
  Weights weights;
  /// The functions that steps refer to, by position.
  std::vector<std::string> kernels;
};

class ImageBuilder {
public:
  ImageBuilder(func::FuncOp function, SizeTable &sizes, const SymbolValues &likelySizes);

  void addVariant(const Target &target, ArrayRef<Step> steps, ArrayRef<Step> bareLoops);
  Image finish(Architecture architecture);

private:
  template <typename T>
  qc_array_t addArray(const std::vector<T> &records);
  qc_offset_t addString(StringRef text);
  uint32_t addKernel(func::FuncOp kernel);
  qc_port_record_t describePort(StringRef name, Type type);

  func::FuncOp function;
  SizeTable &sizes;
  const SymbolValues &likelySizes;
  Image image;
  std::vector<qc_variant_t> variants;
  llvm::StringMap<qc_offset_t> strings;
  llvm::StringMap<uint32_t> kernelIds;
};

struct ArenaLayout {
  /// The bytes of each slot: the most that any of its buffers needs.
  std::vector<qc_size_id_t> slotBytes;
  DenseMap<const Buffer *, unsigned> slotOf;
};

/// Gives buffers whose lifetimes do not overlap the same slot.
ArenaLayout planArena(ArrayRef<Step> steps, SizeTable &sizes, const SymbolValues &likelySizes);

} // namespace mlir::qc::codegen

#endif
