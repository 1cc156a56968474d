#include "Band.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

/// One list is of the excess above the band, and one of that below.
static constexpr size_t kAbove = 0, kBelow = 1;
/// An entry is `tuple * kMaxTileRows + row` in 64 bits, and then the excess of that tuple.
static constexpr int64_t kMaxTileRows = 8, kExcessAt = 8, kEntryBytes = 12;

Band::Band(Emitter &e, const ProductSetup &setup, const Dot &dot,
           std::optional<int64_t> tuplesPerEntry)
    : e(e), panels(setup.panels), geometry(*panels.geometry), dot(dot), byte(e.getI8Type()),
      bytes(VectorType::get(geometry.lanes * geometry.tupleSize, byte)),
      words(VectorType::get(geometry.lanes, e.getI32Type())) {
  assert(panels.tile.rows <= kMaxTileRows);
  Dim tuples = panels.getIterations() * panels.segments;
  // The last chunk of a row may reach past its end, so each row gets another cache line. That also
  // keeps rows whose length is a power of two from competing for one set of the cache.
  rowStride = (Dim::ceilDiv(tuples * geometry.tupleSize, QC_ALIGNMENT) + 1) * QC_ALIGNMENT;
  // One tile's worth of entries is allowed on top, so a block of few rows rarely overflows.
  Dim allowedRows = Dim::floorDiv(setup.blockRows, tuplesPerEntry.value_or(1)) + panels.tile.rows;
  maxEntries = (tuplesPerEntry ? allowedRows : 2 * setup.blockRows) * tuples;
  Dim listedRows = tuplesPerEntry ? allowedRows + panels.tile.rows : setup.blockRows;
  listBytes = Dim::min(listedRows, setup.blockRows) * tuples * kEntryBytes;
  overflowed = e.allocate(e.getI1Type(), 1);
  Dim rowsBytes = setup.blockRows * rowStride,
      startsBytes = (setup.blockTiles + 1) * 2 * sizeof(int64_t);
  start = setup.lhsZeroPoint;
  scratchBytes = rowsBytes + startsBytes + 2 * listBytes;
  clampedRows = setup.scratch;
  listStarts = e.advance(clampedRows, byte, e.size(rowsBytes));
  lists = e.advance(listStarts, byte, e.size(startsBytes));
}

Value Band::getBound(int64_t offset, int64_t lanes) {
  return e.splat(e.make<arith::AddIOp>(start, e.constant(byte, static_cast<double>(offset))),
                 lanes);
}

Value Band::getEntry(size_t side, const Index &number) {
  return e.advance(lists, byte, number * kEntryBytes + listBytes * static_cast<int64_t>(side));
}

Value Band::getListStart(size_t side, const Index &tile) {
  return e.advance(listStarts, e.getI64Type(), tile * 2 + static_cast<int64_t>(side));
}

void Band::split(TileEmitter::ForEach<TileRows> forEachTile) {
  e.store(e.constant(e.getI1Type(), 0), overflowed);
  for (size_t side : {kAbove, kBelow})
    e.store(e.size(0), getListStart(side, e.size(0)));
  forEachTile(
      [&](const TileRows &tile) { e.when(hasOverflowed(), [] {}, [&] { splitTile(tile); }); });
}

void Band::splitTile(const TileRows &tile) {
  const RowLayout &layout = tile.operands.layout;
  Values ends = {e.load(e.getI64Type(), getListStart(kAbove, tile.number)),
                 e.load(e.getI64Type(), getListStart(kBelow, tile.number))};
  ends = e.loop(e.size(0), tile.height, 1, ends, [&](const Index &row, ValueRange before) {
    return e.loop(e.size(0), e.size(panels.segments), 1, before,
                  [&](const Index &segment, ValueRange old) {
                    Index from = row * layout.rowStride + layout.getSegmentOffset(e, segment);
                    Index firstTuple = segment * panels.getIterations();
                    return splitSegment(e.advance(tile.operands.lhs, byte, from),
                                        e.advance(clampedRows, byte,
                                                  (tile.firstRow + row) * rowStride +
                                                      firstTuple * geometry.tupleSize),
                                        firstTuple * kMaxTileRows + row, old);
                  });
  });
  for (size_t side : {kAbove, kBelow})
    e.store(ends[side], getListStart(side, tile.number + 1));
  e.store(e.size(maxEntries).isLess(Index(e, ends[kAbove]) + Index(e, ends[kBelow])), overflowed);
}

/// Clamps one chunk of a segment at a time, and lists the tuples that the clamp changed. A chunk is
/// as many tuples as fill a register.
Values Band::splitSegment(Value from, Value to, const Index &firstPosition, ValueRange ends) {
  Value low = getBound(0, bytes.getNumElements());
  Value high = getBound(kBandWidth, bytes.getNumElements());
  Index tuples = e.size(panels.getIterations());
  return e.loop(
      e.size(0), tuples, geometry.lanes, ends, [&](const Index &chunk, ValueRange before) {
        Value values = e.load(bytes, e.advance(from, byte, chunk * geometry.tupleSize));
        Value inside = e.make<arith::MinUIOp>(e.make<arith::MaxUIOp>(values, low), high);
        e.store(e.make<arith::SubIOp>(inside, low),
                e.advance(to, byte, chunk * geometry.tupleSize));

        Values carried = before;
        carried.push_back(findChangedTuples(values, inside, tuples - chunk));
        carried =
            e.loop(e.size(0), {e, e.make<math::CtPopOp>(carried.back())}, 1, carried,
                   [&](const Index &, ValueRange old) {
                     Index pending(e, old.back());
                     Index tuple = chunk + Index(e, e.make<math::CountTrailingZerosOp>(pending));
                     Values next = listExcess(e.advance(from, byte, tuple * geometry.tupleSize),
                                              firstPosition + tuple * kMaxTileRows, old);
                     next.push_back(e.make<arith::AndIOp>(pending, pending + -1));
                     return next;
                   });
        carried.pop_back();
        return carried;
      });
}

/// Returns a bit for each tuple of a chunk that the clamp changed, but none past the segment's end.
Value Band::findChangedTuples(Value values, Value inside, const Index &tuplesLeft) {
  Value original = e.make<vector::BitCastOp>(words, values);
  Value differs = e.make<arith::CmpIOp>(arith::CmpIPredicate::ne, original,
                                        e.make<vector::BitCastOp>(words, inside));
  Value bits = e.make<arith::ExtUIOp>(
      e.getI64Type(), e.make<LLVM::BitcastOp>(e.getIntegerType(geometry.lanes), differs));
  if (panels.getIterations().divideExactly(geometry.lanes))
    return bits;
  Index limit(e, e.make<arith::ShLIOp>(e.size(1), tuplesLeft.min(geometry.lanes)));
  return e.make<arith::AndIOp>(bits, limit + -1);
}

/// Writes an entry to both lists, and keeps it only where it is not zero. Choosing the list with a
/// branch would often be mispredicted.
Values Band::listExcess(Value tuple, const Index &position, ValueRange ends) {
  Value values = e.load(VectorType::get(geometry.tupleSize, byte), tuple);
  Values next;
  for (size_t side : {kAbove, kBelow}) {
    Value bound = getBound(side == kAbove ? kBandWidth : 0, geometry.tupleSize);
    Value excess = e.make<arith::SubIOp>(e.make<arith::MaxUIOp>(values, bound),
                                         side == kAbove ? bound : values);
    Value word = e.make<LLVM::BitcastOp>(e.getI32Type(), excess);
    Index end(e, ends[side]);
    Value entry = getEntry(side, end);
    e.store(position, entry);
    e.store(word, e.advance(entry, byte, e.size(kExcessAt)));
    next.push_back(end + Index(e, e.make<arith::ExtUIOp>(e.getI64Type(), word)).min(1));
  }
  return next;
}

TileOperands Band::redirect(TileOperands operands, const Index &firstRow) {
  operands.lhs = e.advance(clampedRows, byte, firstRow * rowStride);
  operands.layout = {rowStride};
  operands.iterations = e.size(panels.getIterations() * panels.segments);
  return operands;
}

/// No excess is above 127, so these products do not saturate either.
void Band::addExcess(const Index &tile, const TileOperands &operands, Type sumElement) {
  int64_t columns = panels.tile.panels * kPanelColumns;
  Type i64 = e.getI64Type(), sumType = words.clone(sumElement);
  for (size_t side : {kAbove, kBelow}) {
    Index begin(e, e.load(i64, getListStart(side, tile)));
    e.loop(begin, {e, e.load(i64, getListStart(side, tile + 1))}, 1, [&](const Index &number) {
      Value entry = getEntry(side, number);
      Index position(e, e.load(i64, entry));
      Value word = e.load(e.getI32Type(), e.advance(entry, byte, e.size(kExcessAt)));
      Value excess = e.make<vector::BitCastOp>(bytes, e.splat(word, geometry.lanes));
      Value tuples = e.advance(operands.panels, byte,
                               position / kMaxTileRows * (kPanelColumns * geometry.tupleSize));
      Value row =
          e.advance(operands.sums, sumElement, position % kMaxTileRows * operands.sumsStride);
      for (int64_t column = 0; column < columns; column += geometry.lanes) {
        Value weights =
            e.load(bytes, e.advance(tuples, byte, e.size(panels.getColumnOffset(column))));
        Value change = dot.accumulate(e, e.constant(words, 0), excess, weights);
        if (sumType != words)
          change = e.make<arith::ExtSIOp>(sumType, change);
        Value address = e.advance(row, sumElement, e.size(column)), sum = e.load(sumType, address);
        e.store(side == kAbove ? e.make<arith::AddIOp>(sum, change)
                               : e.make<arith::SubIOp>(sum, change),
                address);
      }
    });
  }
}
