#include "RowGroups.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

static Dim countLines(const Dim &bytes) { return Dim::ceilDiv(bytes, QC_ALIGNMENT); }

// A copy has a line to spare. The microkernel may read that, and it keeps rows whose length is a
// power of two from sharing one set of the cache.
RowGroups::RowGroups(NestEmitter &e, plan::TiledProductOp op, const Dim &rowBytes)
    : e(e), op(op), rowShape(ArrayRef(e.shape).drop_back()), rows(product(rowShape)),
      rowBytes(rowBytes), copyBytes((countLines(rowBytes) + 1) * QC_ALIGNMENT),
      matrices(*op.getMatrices()), limit(op.getSchedule().getBlockRows()),
      copiesOffset(countLines(getOffset(ListCount) * sizeof(int64_t)) * QC_ALIGNMENT),
      groupCount(sort()) {}

/// The first list has an element for each matrix, and the others have room for one for each row.
Dim RowGroups::getOffset(List list) const {
  return list == NextPlaces ? 0 : rows * (list - SortedRows) + matrices;
}

Value RowGroups::locate(List list, const Index &position) {
  return e.advance(e.getScratch(), e.getI64Type(), position + getOffset(list));
}

Index RowGroups::load(List list, const Index &position) {
  return {e, e.load(e.getI64Type(), locate(list, position))};
}

void RowGroups::forEachRow(function_ref<void(const Index &, const Index &)> body) {
  Access indices = Access::of(op.getIndices());
  e.loop(e.size(0), e.size(rows), 1, [&](const Index &row) {
    Value index = e.load(indices.element, e.getAddress(indices, e.delinearize(row, rowShape)));
    if (!indices.element.isInteger(64))
      index = e.make<arith::ExtSIOp>(e.getI64Type(), index);
    body(row, Index(e, e.make<arith::MaxSIOp>(index, e.size(0))).min(matrices - 1));
  });
}

/// A counting sort. Returns the number of groups.
Value RowGroups::sort() {
  auto advance = [&](const Index &matrix) {
    Index place = load(NextPlaces, matrix);
    e.store(place + 1, locate(NextPlaces, matrix));
    return place;
  };
  Index zero = e.size(0);
  e.loop(zero, e.size(matrices), 1,
         [&](const Index &matrix) { e.store(zero, locate(NextPlaces, matrix)); });
  forEachRow([&](const Index &, const Index &matrix) { advance(matrix); });

  // Each count of rows becomes the place of the first of them.
  auto cutIntoGroups = [&](const Index &matrix, ValueRange carried) {
    Index start(e, carried[0]), end = start + load(NextPlaces, matrix);
    e.store(start, locate(NextPlaces, matrix));
    Values groups = e.loop(start, end, limit, carried[1], [&](const Index &first, ValueRange old) {
      Index group(e, old.front());
      e.store(matrix, locate(Matrices, group));
      e.store(first, locate(FirstRows, group));
      e.store((end - first).min(limit), locate(RowCounts, group));
      return Values{group + 1};
    });
    return Values{end, groups.front()};
  };
  Value count = e.loop(zero, e.size(matrices), 1, Values{zero, zero}, cutIntoGroups).back();
  forEachRow([&](const Index &row, const Index &matrix) {
    e.store(row, locate(SortedRows, advance(matrix)));
  });
  return count;
}

void RowGroups::withGroup(const Index &number, function_ref<void(const Group &)> body) {
  e.when(number.isLess({e, groupCount}),
         [&] { body({load(Matrices, number), load(FirstRows, number), load(RowCounts, number)}); });
}

SmallVector<Index> RowGroups::locateRow(const Group &group, const Index &row) {
  return e.delinearize(load(SortedRows, group.first + row), rowShape);
}

Value RowGroups::getCopy(const Index &row) {
  return e.advance(e.getScratch(), e.getI8Type(), row * copyBytes + copiesOffset);
}

void RowGroups::copyRows(const Group &group) {
  Type word = e.getI32Type();
  Dim words = Dim::floorDiv(rowBytes, getByteWidth(word));
  e.loop(e.size(0), group.rows, 1, [&](const Index &row) {
    Value from = e.getAddress(Access::of(op.getLhs()), locateRow(group, row)), to = getCopy(row);
    e.forEachVector({e.size(0), e.size(words), words}, [&](const Index &at, Value mask) {
      e.store(e.load(e.getVectorType(word), e.advance(from, word, at), mask),
              e.advance(to, word, at));
    });
  });
}
