// A nest without an anchor.

#include "Kernels.h"
#include "Pointwise.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// A long axis is cut into tasks of this many elements, so that threads can share it.
static constexpr int64_t kTaskElements = 4096;

/// Whether the elements that the load reads are adjacent along the last axis but one, in place of
/// the last.
static bool isTransposed(plan::LoadOp op) {
  Dims strides = Access::of(op.getView()).strides;
  return strides.size() > 1 && strides[strides.size() - 2] == 1 && strides.back() != 0 &&
         strides.back() != 1;
}

/// Transposes a square of kLanes rows, in parts that fit the registers.
static void transposeSquare(NestEmitter &e, Type element, Value from, Value to) {
  int64_t registerBytes = 4 * e.target.floatMultiplier->geometry.lanes;
  int64_t side = std::min<int64_t>(kLanes, registerBytes / getByteWidth(element));
  auto type = VectorType::get(side, element);
  e.loop(e.size(0), e.size(kLanes), side, [&](const Index &row) {
    e.loop(e.size(0), e.size(kLanes), side, [&](const Index &column) {
      Value all = e.interleave(llvm::map_to_vector(llvm::seq(side), [&](int64_t each) {
        return e.load(type, e.advance(from, element, (row + each) * kLanes + column));
      }));
      for (int64_t each : llvm::seq(side)) {
        auto lanes = llvm::to_vector(llvm::seq(each * side, (each + 1) * side));
        e.store(e.make<vector::ShuffleOp>(all, all, lanes),
                e.advance(to, element, (column + each) * kLanes + row));
      }
    });
  });
}

/// Returns a square on the stack that has the load's elements from `corner` on, row by row.
static Value stageSquare(NestEmitter &e, plan::LoadOp op, ArrayRef<Index> corner,
                         const Index &height, const Index &width) {
  Access access = Access::of(op.getView());
  Type element = getMemoryType(access.element);
  Value columns = e.allocate(element, kLanes * kLanes), rows = e.allocate(element, kLanes * kLanes);
  auto copyColumns = [&](Value mask) {
    e.loop(e.size(0), e.size(kLanes), 1, [&](const Index &column) {
      // The last column stands in for those past the edge.
      Points points = {SmallVector<Index>(corner), corner.size() - 2, mask};
      points.first.back() = corner.back() + column.min(width + -1);
      e.store(emitCast(e, e.read(access, points), access.element, element),
              e.advance(columns, element, column * kLanes));
    });
  };
  if (e.shape[corner.size() - 2].divideExactly(kLanes))
    copyColumns(nullptr);
  else
    e.when(
        height.isEqual(kLanes), [&] { copyColumns(nullptr); },
        [&] { copyColumns(e.firstLanes(height)); });
  transposeSquare(e, element, columns, rows);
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

void codegen::emitMap(NestEmitter &e) {
  // Each square is code of its own, and with few rows it would be mostly empty.
  constexpr size_t kMaxSquares = 4;
  auto transposed = llvm::filter_to_vector(e.nest.getOps<plan::LoadOp>(), isTransposed);
  // A chain counts on tasks of one row.
  if (!transposed.empty() && !isa<plan::ChainOp>(e.nest->getParentOp()) &&
      transposed.size() <= kMaxSquares &&
      !(kLanes / 4 - e.shape[e.shape.size() - 2]).isKnownNonNegative())
    return emitInSquares(e, transposed);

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
