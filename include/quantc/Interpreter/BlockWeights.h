// Matrices of weights in 2 to 8 bits, with a scale for each block.

#ifndef QUANTC_INTERPRETER_BLOCKWEIGHTS_H
#define QUANTC_INTERPRETER_BLOCKWEIGHTS_H

#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "quantc/Dialect/BlockFormat.h"
#include "quantc/Interpreter/Tensor.h"

namespace mlir::qc {

/// A matrix `[columns, depth]`, stored as `qc.block_dense` takes it. Its products and lookups share
/// that data, so tied tables are stored once.
class BlockWeights {
public:
  struct Format {
    BlockFormat getBlockFormat() const { return {bits, blockSize, superBlockSize}; }
    bool isValid() const;
    int64_t getBlocks() const { return llvm::divideCeilSigned(depth, blockSize); }
    /// The number of scales, and of offsets, in a column.
    int64_t getSuperBlocks() const {
      return llvm::divideCeilSigned(getBlocks(), getBlockFormat().getBlocksPerScale());
    }
    int64_t getColumnBytes() const { return getBlocks() * blockSize * bits / 8; }

    int64_t columns, depth, bits, blockSize, superBlockSize = 0;
  };

  /// The operands of `qc.block_dense`, with the elements of one column after another, in any shape.
  /// One that has no element type is absent. Floats that a half type holds exactly are stored in
  /// it.
  struct Parameters {
    Tensor scales, subScales = {};
    /// One for all blocks, or one for each. Without any, the zero point is 0.
    Tensor zeroPoints = {};
    Tensor offsets = {}, subOffsets = {};
    SmallVector<float> table = {};
  };

  /// `codes` has the bytes of one column after another, packed as BlockFormat says and padded to
  /// whole blocks.
  BlockWeights(const Format &format, const Tensor &codes, const Parameters &parameters);
  BlockWeights(const Format &format, const Tensor &codes, const Tensor &scales,
               const Tensor &zeroPoints)
      : BlockWeights(format, codes, {scales, /*subScales=*/{}, zeroPoints}) {}

  /// Packs `[columns, depth]` codes, each in a byte of its own and below `2^bits`, into `codes`.
  static Tensor packCodes(const Format &format, const Tensor &bytes);

  /// Turns `[matrices, columns, n]` into the rows of one matrix. Zeros pad each part to whole
  /// panels.
  static Tensor joinStack(const Tensor &stack);

  /// Weights whose code `k` belongs to block `groups[k]`, as in GPTQ's activation order. `bytes` is
  /// as for packCodes, and the format has no super-blocks. The codes are stored sorted by their
  /// blocks, so a product first gathers its left operand into that order.
  static BlockWeights fromGroups(const Format &format, const Tensor &bytes,
                                 const Parameters &parameters, ArrayRef<int64_t> groups);

  /// `lhs[..., depth]` times the weights. `prefersIntegers` is ignored unless the format allows it.
  Value createProduct(ImplicitLocOpBuilder &builder, Value lhs, bool prefersIntegers) const {
    return createIndexedProduct(builder, lhs, /*indices=*/{}, format.columns, prefersIntegers);
  }
  /// The same, if the weights are a stack of matrices with so many `columns`, each padded to whole
  /// panels. `indices` names the matrix that each row meets.
  Value createIndexedProduct(ImplicitLocOpBuilder &builder, Value lhs, Value indices,
                             int64_t columns, bool prefersIntegers) const;

  /// The weights of some columns as floats, `[indices..., depth]`. Indices are as in `qc.gather`.
  Value createLookup(ImplicitLocOpBuilder &builder, Value indices) const;

  const Format format;

private:
  /// `order` has the position in the matrix's depth of each code that is stored. Padding between
  /// the blocks has the position `depth`.
  BlockWeights(const Format &format, const Tensor &codes, const Parameters &parameters,
               ArrayRef<int64_t> order);

  /// Empty if the codes are stored in their own order.
  SmallVector<int64_t> order;
  /// The format, with the depth that is stored.
  Format stored;
  ElementsAttr codes, scales, subScales, zeroPoints, offsets, subOffsets;
  SmallVector<float> table;
};

/// Reads single weights from the operands of a `qc.block_dense`. Its left operand is not needed.
/// Columns are counted over all panels of a stack.
class BlockReader {
public:
  BlockReader(BlockDenseOp op, ArrayRef<Tensor> operands);

  /// These take a position in the depth.
  float getValue(int64_t column, int64_t k) const;
  float getWeight(int64_t column, int64_t k) const;
  float getScale(int64_t column, int64_t block) const { return read(scales, column, block); }
  /// The op must have offsets.
  float getOffset(int64_t column, int64_t block) const { return read(offsets, column, block); }

private:
  /// Floats for each super-block, and their factors for each block if there are two levels.
  struct Levels {
    Tensor floats, factors;
  };

  float read(const Levels &levels, int64_t column, int64_t block) const;

  BlockFormat format;
  Tensor codes, zeroPoints;
  Levels scales, offsets;
  ArrayRef<float> table;
};

} // namespace mlir::qc

#endif
