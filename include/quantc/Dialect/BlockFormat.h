// The format of packed weights, as `qc.block_dense` defines it.

#ifndef QUANTC_DIALECT_BLOCKFORMAT_H
#define QUANTC_DIALECT_BLOCKFORMAT_H

#include "quantc/Dialect/Ops.h"

namespace mlir::qc {

/// A table has a value for each code of 4 bits.
inline constexpr int64_t kCodeTableSize = 16;

/// How the codes of a column are packed, and how they share their scales.
///
/// Codes of 3, 5 and 6 bits are split, so that none straddles two bytes. A *run* of them has their
/// low 2 or 4 bits first, and then one tuple with their high bits. One shift brings four high
/// fields to the four codes that a shift takes from a low tuple. For 6 bits, the 12 bytes of a run
/// hold fields of these codes, from the low bits up:
///
///     low     0 1       2 3       4 5        6 7
///     low     8 9       10 11     12 13      14 15
///     high    0 1 8 9   2 3 10 11 4 5 12 13  6 7 14 15
struct BlockFormat {
  /// A byte of a column, and the lowest bit of a field in it.
  struct Place {
    int64_t byte, shift;
  };

  static BlockFormat of(BlockDenseOp op);

  /// What isValid asks for, as an error message says it.
  static constexpr StringLiteral kRequirement =
      "2 to 6 or 8 bits, blocks of a multiple of 16 (of 32 for 3 or 5 bits), and super-blocks of "
      "whole blocks";
  bool isValid() const;

  int64_t getLowBits() const { return bits == 8 ? 8 : bits < 4 ? 2 : 4; }
  int64_t getHighBits() const { return bits - getLowBits(); }
  /// The fewest codes that fill whole tuples.
  int64_t getRunCodes() const {
    return 8 * kCodeTupleBytes / (getHighBits() ? getHighBits() : bits);
  }
  /// The tuples that so many codes take, which must be whole runs.
  int64_t countTuples(int64_t codes) const { return codes * bits / (8 * kCodeTupleBytes); }
  /// The number of blocks that have one element of `scales`.
  int64_t getBlocksPerScale() const { return superBlockSize ? superBlockSize / blockSize : 1; }

  Place locateLowBits(int64_t code) const;
  Place locateHighBits(int64_t code) const;

  int64_t bits, blockSize;
  /// Zero if scales have one level.
  int64_t superBlockSize = 0;
};

/// All that a kernel must know of packed weights, but for the types of their parameters.
struct PackedFormat : BlockFormat {
  /// Kernels unpack each code to an unsigned byte. That is the code itself, or its entry in a table
  /// of integers plus the center. This is the number of bits that it needs.
  int64_t getUnpackedBits() const;
  /// The unpacked byte that stands for zero, unless there are zero points.
  int64_t getCenter() const { return isUnsigned ? 0 : int64_t{1} << (getUnpackedBits() - 1); }
  /// The bytes that `plan.pack_rows` stores for one block of a row of the left operand.
  int64_t getRowBlockBytes() const {
    return isInteger ? blockSize + (hasOffsets ? 12 : 8) : blockSize * 4;
  }

  bool isInteger = false, hasOffsets = false;
  /// Whether the zero point is 0. Codes of 8 bits never say so, since they fit no signed byte.
  bool isUnsigned = false;
  ArrayRef<float> table = {};
};

/// Whether an `i8` holds each entry exactly, as it does for an empty table.
bool holdsBytes(ArrayRef<float> table);

/// The scale that a `ui8` stands for.
inline float decodePowerOfTwo(int64_t exponent) {
  return std::ldexp(1.0F, static_cast<int>(exponent) - 128);
}

} // namespace mlir::qc

#endif
