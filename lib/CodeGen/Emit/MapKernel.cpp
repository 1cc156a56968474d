// A nest without an anchor.

#include "Kernels.h"
#include "Pointwise.h"
#include "quantc/Emitter/Shuffles.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// A long axis is cut into tasks of this many elements, so that threads can share it.
static constexpr int64_t kTaskElements = 4096;

/// Whether the elements that the load reads are adjacent along the last axis but one, in place of
/// the last.
static bool isTransposed(plan::LoadOp op) {
  Dims strides = Access::of(op.getView()).strides;
  return strides.size() > 1 && strides[strides.size() - 2] == 1 && strides.back() != 0 &&
         strides.back() != 1;
}

/// Stores a square of kLanes, whose columns lie `stride` apart, row by row. It goes in parts that
/// fit the registers.
static void storeAsRows(NestEmitter &e, Type element, Value columns, const Index &stride,
                        Value rows) {
  int64_t registerBytes = 4 * e.target.floatMultiplier->geometry.lanes;
  int64_t side = std::min<int64_t>(kLanes, registerBytes / getByteWidth(element));
  e.loop(e.size(0), e.size(kLanes), side, [&](const Index &column) {
    e.loop(e.size(0), e.size(kLanes), side, [&](const Index &row) {
      Values loaded = llvm::map_to_vector(llvm::seq(side), [&](int64_t each) {
        Value address = e.advance(columns, element, (column + each) * stride + row);
        // The processor cannot follow so many streams, so fetch for the squares further down.
        e.prefetch(e.advance(address, e.getI8Type(), e.size(int64_t{2} * QC_ALIGNMENT - 1)));
        return e.load(VectorType::get(side, element), address);
      });
      for (auto [each, lanes] : llvm::enumerate(transposeSquare(e, loaded)))
        e.store(lanes,
                e.advance(rows, element, (row + static_cast<int64_t>(each)) * kLanes + column));
    });
  });
}

/// Returns a square on the stack that has the load's elements from `corner` on, row by row.
static Value stageSquare(NestEmitter &e, plan::LoadOp op, ArrayRef<Index> corner,
                         const Index &height, const Index &width) {
  Access access = Access::of(op.getView());
  Type element = getMemoryType(access.element);
  Value edge = e.allocate(element, kLanes * kLanes), rows = e.allocate(element, kLanes * kLanes);
  // A square at the edge would reach past the tensor, so what there is of it is copied first.
  Value isAtEdge = height.min(width).isLess(e.size(kLanes));
  e.when(isAtEdge, [&] {
    e.loop(e.size(0), width, 1, [&](const Index &column) {
      Points points = {SmallVector<Index>(corner), corner.size() - 2, e.firstLanes(height)};
      points.first.back() = corner.back() + column;
      e.store(emitCast(e, e.read(access, points), access.element, element),
              e.advance(edge, element, column * kLanes));
    });
  });
  storeAsRows(e, element, e.select(isAtEdge, edge, e.getAddress(access, corner)),
              {e, e.select(isAtEdge, e.size(kLanes), e.size(access.strides.back()))}, rows);
  return rows;
}

/// Goes by squares of kLanes points each way, so that no load needs a gather.
static void emitInSquares(NestEmitter &e, ArrayRef<plan::LoadOp> transposed) {
  size_t rowAxis = e.shape.size() - 2;
  const Dim &rows = e.shape[rowAxis], &length = e.shape.back();
  constexpr int64_t kTaskColumns = kTaskElements / kLanes;
  // The rows vary fastest, since the next square of a transposed load lies in the same pages.
  Dims grid(ArrayRef(e.shape).drop_back(2));
  grid.append({Dim::ceilDiv(length, kTaskColumns), Dim::ceilDiv(rows, kLanes)});
  e.forEachTask(grid, [&](SmallVector<Index> corner) {
    Index begin = corner[rowAxis] * kTaskColumns;
    corner[rowAxis] = corner.back() * kLanes;
    Index height = (e.size(rows) - corner[rowAxis]).min(kLanes);
    e.forEachVector({begin, (begin + kTaskColumns).min(length), length}, [&](const Index &column,
                                                                             Value mask) {
      corner.back() = column;
      Index width = mask ? e.size(length) - column : e.size(kLanes);
      auto squares = llvm::map_to_vector(
          transposed, [&](plan::LoadOp op) { return stageSquare(e, op, corner, height, width); });
      e.loop(e.size(0), height, 1, [&](const Index &row) {
        NestEmitter::Known known;
        for (auto [load, square] : llvm::zip_equal(transposed, squares)) {
          Value result = load->getResult(0);
          Type element = getElementTypeOrSelf(result), stored = getMemoryType(element);
          Value lanes = e.load(e.getVectorType(stored), e.advance(square, stored, row * kLanes));
          known[result] = emitCast(e, lanes, stored, element);
        }
        Points points = {corner, rowAxis + 1, mask};
        points.first[rowAxis] = corner[rowAxis] + row;
        e.finishPoints(points, std::move(known));
      });
    });
  });
}

/// For short rows that follow each other in memory, such as the three colours of pixels. The lanes
/// lie across the rows, and the vectors for all the columns are interleaved and stored at once.
static void emitInterleaved(NestEmitter &e) {
  int64_t width = *e.shape.back().getConstant();
  llvm::MapVector<plan::StoreOp, Value> staged;
  for (plan::StoreOp op : e.nest.getOps<plan::StoreOp>())
    staged[op] = e.allocate(getMemoryType(getElementTypeOrSelf(op.getValue())), width * kLanes);

  e.forEachVectorOfRows(kTaskElements, [&](const Points &rows) {
    e.loop(e.size(0), e.size(width), 1, [&](const Index &column) {
      Points points = rows;
      points.first.back() = column;
      if (rows.mask)
        return e.finishPoints(points);
      e.finishPoints(points, NestEmitter::Known(), [&](plan::StoreOp op, Value lanes) {
        lanes = e.toStoredForm(Access::of(op.getView()), lanes);
        e.store(lanes, e.advance(staged[op], getElementTypeOrSelf(lanes), column * kLanes));
      });
    });
    if (rows.mask)
      return;
    for (auto [op, memory] : staged) {
      Access access = Access::of(op.getView());
      Type element = getMemoryType(access.element);
      Values columns;
      for (int64_t column : llvm::seq(width))
        columns.push_back(
            e.load(e.getVectorType(element), e.advance(memory, element, e.size(column * kLanes))));
      e.store(interleave(e, columns), e.getAddress(access, rows.first));
    }
  });
}

static void emitInRows(NestEmitter &e) {
  Dims grid = e.shape;
  Dim length = std::exchange(grid.back(), Dim::ceilDiv(grid.back(), kTaskElements));
  e.forEachTask(grid, [&](SmallVector<Index> point) {
    Index begin = grid.back() == 1 ? e.size(0) : point.back() * kTaskElements;
    e.forEachVector({begin, (begin + kTaskElements).min(length), length, e.getWidest()},
                    [&](const Index &at, Value mask) {
                      point.back() = at;
                      e.finishPoints({point, point.size() - 1, mask});
                    });
  });
}

void codegen::emitMap(NestEmitter &e) {
  if (!e.canSpreadRows())
    return emitInRows(e);
  if (e.nest.storesShortRowsTogether())
    return emitInterleaved(e);
  // Each square is code of its own, and with few rows it would be mostly empty.
  constexpr size_t kMaxSquares = 4;
  auto transposed = llvm::filter_to_vector(e.nest.getOps<plan::LoadOp>(), isTransposed);
  if (!transposed.empty() && transposed.size() <= kMaxSquares)
    return emitInSquares(e, transposed);
  emitInRows(e);
}
