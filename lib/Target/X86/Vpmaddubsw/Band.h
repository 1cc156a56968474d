// Exact products on an instruction that adds pairs in 16 bits, where the weights could saturate it.

#ifndef QUANTC_LIB_TARGET_X86_VPMADDUBSW_BAND_H
#define QUANTC_LIB_TARGET_X86_VPMADDUBSW_BAND_H

#include "Microkernels/RegisterDot.h"

namespace mlir::qc {

/// The distance from the band's lowest activation to its highest. The microkernel counts them from
/// the lowest, and two products of such bytes with any weights fit 16 bits.
inline constexpr int64_t kBandWidth = 128;

/// Splits each activation into a part inside a band of kBandWidth, on which no weights saturate,
/// and an excess above or below it. Real activations cluster around their zero point, so an excess
/// is rare, and is kept in a list. With a band from 64 to 192:
///
///     activations        70  200  130  10
///     clamped, less 64    6  128   66   0     what the microkernel multiplies
///     excess above        0    8    0   0     an entry of one list, whose products are added
///     excess below        0    0    0  54     an entry of the other, whose products are subtracted
///
/// Together they give the products of the activations less 64, which is the product's left zero
/// point. The clamped rows of one row block, and the lists, lie in the thread's scratch memory.
class Band {
public:
  /// A row block overflows if more than one in `tuplesPerEntry` of its tuples needs an entry. The
  /// caller must then use a fallback for it. Without that limit, the lists hold the worst case.
  Band(Emitter &e, const ProductSetup &setup, const Dot &dot,
       std::optional<int64_t> tuplesPerEntry);

  Dim getScratchBytes() const { return scratchBytes; }
  /// Splits the rows of a row block.
  void split(TileEmitter::ForEach<TileRows> forEachTile);
  /// Returns an i1 that tells whether the last row block overflowed.
  Value hasOverflowed() { return e.load(e.getI1Type(), overflowed); }
  /// The same operands, with the clamped rows in place of the real ones.
  TileOperands redirect(TileOperands operands, const Index &firstRow);
  /// Adds to a tile's sums the products of its excess.
  void addExcess(const Index &tile, const TileOperands &operands, Type sumElement);

private:
  void splitTile(const TileRows &tile);
  /// `ends` are the lengths of the two lists.
  Emitter::Values splitSegment(Value from, Value to, const Index &firstPosition, ValueRange ends);
  Value findChangedTuples(Value values, Value inside, const Index &tuplesLeft);
  Emitter::Values listExcess(Value tuple, const Index &position, ValueRange ends);
  Value getBound(int64_t offset, int64_t lanes);
  Value getEntry(size_t side, const Index &number);
  /// The address that holds the number of a tile's first entry.
  Value getListStart(size_t side, const Index &tile);

  Emitter &e;
  const Panels &panels;
  const Geometry &geometry;
  const Dot &dot;
  Type byte;
  VectorType bytes, words;
  Dim rowStride, maxEntries, listBytes, scratchBytes;
  Value overflowed, start, clampedRows, listStarts, lists;
};

} // namespace mlir::qc

#endif
