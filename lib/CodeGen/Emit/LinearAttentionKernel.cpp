// The columns of a head's state never meet. So a task takes one vector of them through all tokens,
// and keeps it in scratch memory, which fits the first-level cache.

#include "Kernels.h"
#include "VectorArithmetic.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// Does all that the op does for the columns of `points`.
static void emitColumns(NestEmitter &e, plan::LinearAttentionOp op, Points points) {
  size_t rowAxis = e.shape.size() - 2, tokenAxis = rowAxis - 1;
  VectorArithmetic m{e};
  Type f32 = e.getF32Type(), floats = e.getVectorType(f32);
  auto read = [&](Value view) { return e.read(Access::of(view), points); };
  // The body takes a sum and the place of a row of the state, and returns the next sum.
  auto sumRows = [&](function_ref<Value(Value, Value)> body) {
    Values sums = e.loop(e.size(0), e.size(e.shape[rowAxis]), 1, m.constant(0),
                         [&](const Index &row, ValueRange sum) {
                           points.first[rowAxis] = row;
                           Value place = e.advance(e.getScratch(), f32, row * e.getLanes());
                           return Values{body(sum.front(), place)};
                         });
    points.first[rowAxis] = e.size(0);
    return sums.front();
  };
  auto forEachRow = [&](function_ref<void(Value)> body) {
    sumRows([&](Value unused, Value place) {
      body(place);
      return unused;
    });
  };

  forEachRow([&](Value place) { e.store(read(op.getState()), place); });
  e.loop(e.size(0), e.size(e.shape[tokenAxis]), 1, [&](const Index &token) {
    points.first[tokenAxis] = token;
    // Decaying a row twice costs less than storing it twice.
    auto decay = [&](Value place) { return m.mul(e.load(floats, place), read(op.getDecays())); };
    Value update = read(op.getValues());
    if (op.getRates()) {
      Value recalled = sumRows(
          [&](Value sum, Value place) { return m.fma(read(op.getKeys()), decay(place), sum); });
      update = m.mul(m.sub(update, recalled), read(op.getRates()));
    }
    Value outputs = sumRows([&](Value sum, Value place) {
      Value row = m.fma(read(op.getKeys()), update, decay(place));
      e.store(row, place);
      return m.fma(read(op.getQueries()), row, sum);
    });
    e.write(Access::of(op.getOutputs()), points, outputs);
  });
  points.first[tokenAxis] = e.size(0);
  forEachRow(
      [&](Value place) { e.write(Access::of(op.getFinalState()), points, e.load(floats, place)); });
}

void codegen::emitAnchor(NestEmitter &e, plan::LinearAttentionOp op) {
  const Dim &rows = e.shape.end()[-2], &columns = e.shape.back();
  int64_t width = e.getWidest();
  e.reserveScratch(rows * width * sizeof(float));
  Dims grid(ArrayRef(e.shape).drop_back(3));
  grid.push_back(Dim::ceilDiv(columns, width));
  e.forEachTask(grid, [&](SmallVector<Index> point) {
    Index begin = point.pop_back_val() * width;
    point.append(3, e.size(0));
    e.forEachVector({begin, (begin + width).min(columns), columns, width},
                    [&](const Index &column, Value mask) {
                      point.back() = column;
                      emitColumns(e, op, {point, point.size() - 1, mask});
                    });
  });
}
