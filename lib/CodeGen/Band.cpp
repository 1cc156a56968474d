#include "Band.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// One list is of the excess above the band, and one of that below.
static constexpr size_t kAbove = 0, kBelow = 1;
/// An entry is `step * kPositionsInStep + row` in 64 bits, and then the excess of that step.
static constexpr int64_t kPositionsInStep = 8, kExcessAt = 8, kEntryBytes = 12;

Band::Band(KernelEmitter &e, const Dim &maxRows, const Dim &maxTiles)
    : e(e), panels(*e.kernel.panels), dot(*panels.dot), byte(e.getI8Type()),
      bytes(VectorType::get(dot.lanes * dot.depth, byte)),
      words(VectorType::get(dot.lanes, e.getI32Type())) {
  assert(panels.tile.rows <= kPositionsInStep);
  Dim steps = panels.getSteps() * panels.runs;
  // The extra cache line takes the end of the last chunk, and spreads the rows over the cache.
  rowStride = (Dim::ceilDiv(steps * dot.depth, QC_ALIGNMENT) + 1) * QC_ALIGNMENT;
  listBytes = maxRows * steps * kEntryBytes;
  Dim rowsBytes = maxRows * rowStride, startsBytes = (maxTiles + 1) * 2 * sizeof(int64_t);
  start = e.load(byte, e.getAddress(e.kernel.bandStart, {}));
  clampedRows = e.useScratch(rowsBytes + startsBytes + 2 * listBytes);
  listStarts = e.advance(clampedRows, byte, e.size(rowsBytes));
  lists = e.advance(listStarts, byte, e.size(startsBytes));
  for (size_t side : {kAbove, kBelow})
    e.store(e.size(0), getListStart(side, e.size(0)));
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

void Band::confine(const Index &tile, const Index &firstRow, const Index &height,
                   const TileOperands &operands) {
  Values ends = {e.load(e.getI64Type(), getListStart(kAbove, tile)),
                 e.load(e.getI64Type(), getListStart(kBelow, tile))};
  ends = e.loop(e.size(0), height, 1, ends, [&](const Index &row, ValueRange before) {
    return e.loop(e.size(0), e.size(panels.runs), 1, before, [&](const Index &run, ValueRange old) {
      Index from = row * operands.rowStride + getRunOffset(e, operands.runs, run);
      Index firstStep = run * panels.getSteps();
      return confineRun(
          e.advance(operands.lhs, byte, from),
          e.advance(clampedRows, byte, (firstRow + row) * rowStride + firstStep * dot.depth),
          firstStep * kPositionsInStep + row, old);
    });
  });
  for (size_t side : {kAbove, kBelow})
    e.store(ends[side], getListStart(side, tile + 1));
}

/// A chunk is as many steps as a register has lanes.
Values Band::confineRun(Value from, Value to, const Index &firstPosition, ValueRange ends) {
  Value low = getBound(0, bytes.getNumElements());
  Value high = getBound(kBandWidth, bytes.getNumElements());
  Index steps = e.size(panels.getSteps());
  return e.loop(e.size(0), steps, dot.lanes, ends, [&](const Index &chunk, ValueRange before) {
    Value values = e.load(bytes, e.advance(from, byte, chunk * dot.depth));
    Value inside = e.make<arith::MinUIOp>(e.make<arith::MaxUIOp>(values, low), high);
    e.store(e.make<arith::SubIOp>(inside, low), e.advance(to, byte, chunk * dot.depth));

    Values carried = before;
    carried.push_back(findChangedSteps(values, inside, steps - chunk));
    carried = e.loop(e.size(0), {e, e.make<math::CtPopOp>(carried.back())}, 1, carried,
                     [&](const Index &, ValueRange old) {
                       Index pending(e, old.back());
                       Index step = chunk + Index(e, e.make<math::CountTrailingZerosOp>(pending));
                       Values next = listExcess(e.advance(from, byte, step * dot.depth),
                                                firstPosition + step * kPositionsInStep, old);
                       next.push_back(e.make<arith::AndIOp>(pending, pending + -1));
                       return next;
                     });
    carried.pop_back();
    return carried;
  });
}

/// One bit for each step of a chunk, among those that the run has left.
Value Band::findChangedSteps(Value values, Value inside, const Index &stepsLeft) {
  Value original = e.make<vector::BitCastOp>(words, values);
  Value differs = e.make<arith::CmpIOp>(arith::CmpIPredicate::ne, original,
                                        e.make<vector::BitCastOp>(words, inside));
  Value bits = e.make<arith::ExtUIOp>(
      e.getI64Type(), e.make<LLVM::BitcastOp>(e.getIntegerType(dot.lanes), differs));
  if (panels.getSteps().divideExactly(dot.lanes))
    return bits;
  Index limit(e, e.make<arith::ShLIOp>(e.size(1), stepsLeft.min(dot.lanes)));
  return e.make<arith::AndIOp>(bits, limit + -1);
}

/// Writes an entry to both lists, and keeps it where it is not zero. A branch would be
/// mispredicted.
Values Band::listExcess(Value group, const Index &position, ValueRange ends) {
  Value values = e.load(VectorType::get(dot.depth, byte), group);
  Values next;
  for (size_t side : {kAbove, kBelow}) {
    Value bound = getBound(side == kAbove ? kBandWidth : 0, dot.depth);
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
  operands.rowStride = rowStride;
  operands.runs = {};
  operands.steps = e.size(panels.getSteps() * panels.runs);
  return operands;
}

/// No excess passes 127, so these products do not saturate either.
void Band::addExcess(const Index &tile, const TileOperands &operands, Type sumElement) {
  int64_t columns = panels.tile.panels * kPanelColumns;
  Type i64 = e.getI64Type(), sumType = words.clone(sumElement);
  for (size_t side : {kAbove, kBelow}) {
    Index begin(e, e.load(i64, getListStart(side, tile)));
    e.loop(begin, {e, e.load(i64, getListStart(side, tile + 1))}, 1, [&](const Index &number) {
      Value entry = getEntry(side, number);
      Index position(e, e.load(i64, entry));
      Value word = e.load(e.getI32Type(), e.advance(entry, byte, e.size(kExcessAt)));
      Value excess = e.make<vector::BitCastOp>(bytes, e.splat(word, dot.lanes));
      Value step = e.advance(operands.panels, byte,
                             position / kPositionsInStep * (kPanelColumns * dot.depth));
      Value row = e.advance(operands.sums, sumElement, position % kPositionsInStep * columns);
      for (int64_t column = 0; column < columns; column += dot.lanes) {
        Value weights =
            e.load(bytes, e.advance(step, byte, e.size(panels.getColumnOffset(column))));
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
