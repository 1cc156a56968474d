// A nest without an anchor, some of whose loads or stores are transposed. It goes by squares of
// kLanes points each way, so that no load needs a gather, and no store a scatter.

#include "Kernels.h"
#include "Pointwise.h"
#include "quantc/Emitter/Shuffles.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// Each transposed load or store adds the code for transposing a square, so their number is
/// limited.
static constexpr size_t kMaxSquares = 4;
static constexpr int64_t kTaskColumns = 256;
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

static void writeFetchingAhead(NestEmitter &e, const Access &access, const Points &points,
                               Value lanes) {
  e.prefetch(e.advance(e.getAddress(access, points.first), e.getI8Type(), e.size(kAheadBytes)));
  e.write(access, points, lanes);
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
      Value lanes = e.load(e.getVectorType(element), e.advance(columns, element, column * kLanes));
      writeFetchingAhead(e, access, points, emitCast(e, lanes, element, access.element));
    });
  };
  e.withFirstLanes(height, storeColumns);
}

template <typename Op>
static SmallVector<Op> findTransposed(plan::NestOp nest) {
  return llvm::filter_to_vector(nest.getOps<Op>(), isTransposed<Op>);
}

bool codegen::suitsSquares(plan::NestOp nest) {
  size_t squares =
      findTransposed<plan::LoadOp>(nest).size() + findTransposed<plan::StoreOp>(nest).size();
  return squares > 0 && squares <= kMaxSquares;
}

void codegen::emitMapInSquares(NestEmitter &e) {
  SmallVector<plan::LoadOp> transposed = findTransposed<plan::LoadOp>(e.nest);
  llvm::MapVector<plan::StoreOp, Value> staged;
  for (plan::StoreOp op : findTransposed<plan::StoreOp>(e.nest))
    staged[op] = e.allocate(getMemoryType(getElementTypeOrSelf(op.getValue())), kLanes * kLanes);
  size_t rowAxis = e.shape.size() - 2;
  const Dim &rows = e.shape[rowAxis], &length = e.shape.back();
  // Emits the squares from `corner` on, up to the column `end`.
  auto emitSquares = [&](SmallVector<Index> corner, const Index &height, const Index &end) {
    e.forEachVector({corner.back(), end, length}, [&](const Index &column, Value mask) {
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
            return writeFetchingAhead(e, access, points, lanes);
          Type stored = getMemoryType(access.element);
          e.store(emitCast(e, lanes, access.element, stored),
                  e.advance(staged[op], stored, row * kLanes));
        });
      });
      for (auto [op, square] : staged)
        flushSquare(e, op, square, corner, height, width);
    });
  };
  // A stage of a chain has tasks of one row, since the chain calls it by rows.
  if (isa<plan::ChainOp>(e.nest->getParentOp()))
    return e.forEachRun(ArrayRef(e.shape).drop_back(), kLanes,
                        [&](SmallVector<Index> corner, const Index &height) {
                          corner.push_back(e.size(0));
                          emitSquares(std::move(corner), height, e.size(length));
                        });
  // The rows vary fastest, since the next square of a transposed load lies in the same pages.
  Dims grid(ArrayRef(e.shape).drop_back(2));
  grid.append({Dim::ceilDiv(length, kTaskColumns), Dim::ceilDiv(rows, kLanes)});
  e.forEachTask(grid, [&](SmallVector<Index> corner) {
    Index begin = corner[rowAxis] * kTaskColumns;
    corner[rowAxis] = corner.back() * kLanes;
    corner.back() = begin;
    emitSquares(corner, (e.size(rows) - corner[rowAxis]).min(kLanes),
                (begin + kTaskColumns).min(length));
  });
}
