// Matrices of weights in 2, 4 or 8 bits, with a scale for each block.

#ifndef QUANTC_INTERPRETER_BLOCKWEIGHTS_H
#define QUANTC_INTERPRETER_BLOCKWEIGHTS_H

#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "quantc/Interpreter/Tensor.h"

namespace mlir::qc {

/// A matrix `[columns, depth]`, stored as `qc.block_dense` takes it. Its products and lookups share
/// that data, so tied tables are stored once.
class BlockWeights {
public:
  struct Format {
    int64_t getBlocks() const { return llvm::divideCeilSigned(depth, blockSize); }
    int64_t getColumnBytes() const { return getBlocks() * blockSize * bits / 8; }

    /// The block size is a multiple of 16.
    int64_t columns, depth, bits, blockSize;
  };

  /// `codes` has the bytes of one column after another, with the low bits first, and padded to
  /// whole blocks. `scales` has a float for each block, in the same order. `zeroPoints` has either
  /// one value for all, or a `ui8` or a float for each block. The three tensors may have any shape.
  BlockWeights(const Format &format, const Tensor &codes, const Tensor &scales,
               const Tensor &zeroPoints);

  /// Packs `[columns, depth]` codes, each in a byte of its own and below `2^bits`, into `codes`.
  static Tensor packCodes(const Format &format, const Tensor &bytes);

  /// `lhs[..., depth]` times the weights. `prefersIntegers` is ignored unless the format allows it.
  Value createProduct(ImplicitLocOpBuilder &builder, Value lhs, bool prefersIntegers) const;

  /// The weights of some columns as floats, `[indices..., depth]`. Indices are as in `qc.gather`.
  Value createLookup(ImplicitLocOpBuilder &builder, Value indices) const;

  const Format format;

private:
  ElementsAttr codes, scales, zeroPoints;
};

} // namespace mlir::qc

#endif
