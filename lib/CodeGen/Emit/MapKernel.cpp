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
/// The processor cannot follow a stream for each column of a square, so the kernel fetches for the
/// squares further down.
static constexpr int64_t kAheadBytes = int64_t{2} * QC_ALIGNMENT - 1;

/// Whether the elements that a load or store reaches are adjacent along the last axis but one, in
/// place of the last.
template <typename Op>
static bool isTransposed(Op op) {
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
        e.prefetch(e.advance(address, e.getI8Type(), e.size(kAheadBytes)));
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

/// Stores a square that lies on the stack row by row, from `corner` on.
static void flushSquare(NestEmitter &e, plan::StoreOp op, Value rows, ArrayRef<Index> corner,
                        const Index &height, const Index &width) {
  Access access = Access::of(op.getView());
  Type element = getMemoryType(access.element);
  Value columns = e.allocate(element, kLanes * kLanes);
  storeAsRows(e, element, rows, e.size(kLanes), columns);
  auto storeColumns = [&](Value mask) {
    e.loop(e.size(0), width, 1, [&](const Index &column) {
      Points points = {SmallVector<Index>(corner), corner.size() - 2, mask};
      points.first.back() = corner.back() + column;
      e.prefetch(e.advance(e.getAddress(access, points.first), e.getI8Type(), e.size(kAheadBytes)));
      Value lanes = e.load(e.getVectorType(element), e.advance(columns, element, column * kLanes));
      e.write(access, points, emitCast(e, lanes, element, access.element));
    });
  };
  e.when(
      height.isLess(e.size(kLanes)), [&] { storeColumns(e.firstLanes(height)); },
      [&] { storeColumns({}); });
}

/// Goes by squares of kLanes points each way, so that no load needs a gather, and no store a
/// scatter.
static void emitInSquares(NestEmitter &e, ArrayRef<plan::LoadOp> transposed) {
  llvm::MapVector<plan::StoreOp, Value> staged;
  for (auto op :
       llvm::make_filter_range(e.nest.getOps<plan::StoreOp>(), isTransposed<plan::StoreOp>))
    staged[op] = e.allocate(getMemoryType(getElementTypeOrSelf(op.getValue())), kLanes * kLanes);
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
        e.finishPoints(points, std::move(known), [&](plan::StoreOp op, Value lanes) {
          Access access = Access::of(op.getView());
          if (!staged.contains(op))
            return e.write(access, points, lanes);
          Type stored = getMemoryType(access.element);
          e.store(emitCast(e, lanes, access.element, stored),
                  e.advance(staged[op], stored, row * kLanes));
        });
      });
      for (auto [op, square] : staged)
        flushSquare(e, op, square, corner, height, width);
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

/// Finding the next task takes longer than a short row does, so a task has several of those. A
/// chain counts on tasks of one row.
static int64_t countTaskRows(NestEmitter &e) {
  constexpr int64_t kLeastTaskElements = 512;
  if (e.shape.size() < 2 || isa<plan::ChainOp>(e.nest->getParentOp()))
    return 1;
  int64_t length = e.shape.back().getConstant().value_or(kLeastTaskElements);
  return llvm::divideCeilSigned(kLeastTaskElements, std::max<int64_t>(length, 1));
}

static void emitInRows(NestEmitter &e) {
  Dims grid = e.shape;
  Dim length = std::exchange(grid.back(), Dim::ceilDiv(grid.back(), kTaskElements));
  int64_t taskRows = countTaskRows(e);
  size_t rowAxis = grid.size() - 2;
  if (taskRows > 1)
    grid[rowAxis] = Dim::ceilDiv(grid[rowAxis], taskRows);
  e.forEachTask(grid, [&](SmallVector<Index> point) {
    Index begin = grid.back() == 1 ? e.size(0) : point.back() * kTaskElements;
    auto emitRow = [&] {
      e.forEachVector({begin, (begin + kTaskElements).min(length), length, e.getWidest()},
                      [&](const Index &at, Value mask) {
                        point.back() = at;
                        e.finishPoints({point, point.size() - 1, mask});
                      });
    };
    if (taskRows == 1)
      return emitRow();
    Index first = point[rowAxis] * taskRows;
    e.loop(first, (first + taskRows).min(e.shape[rowAxis]), 1, [&](const Index &row) {
      point[rowAxis] = row;
      emitRow();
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
  auto transposed =
      llvm::filter_to_vector(e.nest.getOps<plan::LoadOp>(), isTransposed<plan::LoadOp>);
  size_t squares = transposed.size() +
                   llvm::count_if(e.nest.getOps<plan::StoreOp>(), isTransposed<plan::StoreOp>);
  if (squares > 0 && squares <= kMaxSquares)
    return emitInSquares(e, transposed);
  emitInRows(e);
}
