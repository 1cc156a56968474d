#include "Epilogue.h"

#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Known = NestEmitter::Known;
using Values = Emitter::Values;

void NestEmitter::finishTile(ArrayRef<Index> corner, const Index &height, Value sums,
                             int64_t width) {
  Epilogue(*this, corner, height, nest.getAnchor()->getResult(0), sums, width).finishAll();
}

Points Epilogue::getPoints(const Index &row, const Index &column, Value mask) const {
  size_t last = corner.size() - 1;
  Points points = {corner, last, mask};
  points.first[last - 1] = corner[last - 1] + row;
  points.first[last] = corner[last] + column;
  return points;
}

/// Adds to `known` the values that depend on a point's coordinates: those that vary from row to
/// row, or else those that vary only by column.
void Epilogue::readOperands(ArrayRef<Points> rows, bool varyByRow, Known &known) {
  for (Operation &op : *e.nest.getBody()) {
    if (!isa<plan::LoadOp, plan::LookUpOp, plan::PositionOp>(op) || known.contains(op.getResult(0)))
      continue;
    Value result = op.getResult(0);
    auto load = dyn_cast<plan::LoadOp>(op);
    Dims strides = load ? Access::of(load.getView()).strides : Dims();
    if (!load || strides.end()[-2] != 0) {
      if (varyByRow)
        known[result] = joinLanes(e, llvm::map_to_vector(rows, [&](const Points &points) {
                                    return e.evaluate(result, points);
                                  }));
    } else if (strides.back() != 0) {
      known[result] = joinLanes(e, Values(rows.size(), e.evaluate(result, rows.front())));
    } else {
      e.withLanes(e.getLanes() * llvm::size(rows),
                  [&] { known[result] = e.evaluate(result, rows.front()); });
    }
  }
}

void Epilogue::finishRows(const Index &row, int64_t count, const Index &column, Value mask,
                          Known known) {
  Type element = getElementTypeOrSelf(value);
  SmallVector<Points> rows;
  Values parts;
  for (int64_t offset : llvm::seq(count)) {
    // The last row is computed again in place of each missing one.
    Index each = offset == 0 ? row : (row + offset).min(height + -1);
    rows.push_back(getPoints(each, column, mask));
    prefetchNextTile(rows.back());
    parts.push_back(
        e.load(e.getVectorType(element), e.advance(sums, element, each * width + column)));
  }
  known[value] = joinLanes(e, parts);
  readOperands(rows, /*varyByRow=*/true, known);

  int64_t lanes = e.getLanes();
  Points all = getPoints(row, column, mask ? joinLanes(e, Values(count, mask)) : nullptr);
  e.withLanes(count * lanes, [&] {
    e.finishPoints(all, std::move(known), [&](plan::StoreOp op, Value vector) {
      e.withLanes(lanes, [&] {
        for (int64_t index : llvm::seq(count))
          e.write(Access::of(op.getView()), rows[index],
                  takeLanes(e, vector, index * lanes, lanes));
      });
    });
  });
}

void Epilogue::finishAll() {
  const Dim &length = e.shape.back();
  int64_t lanes = e.getWidest();
  while (width % lanes != 0)
    lanes -= kLanes;
  Index end = length.divideExactly(width) || (width - length).isKnownNonNegative()
                  ? e.size(Dim::min(length, width))
                  : (e.size(length) - corner.back()).min(width);
  e.forEachVector({e.size(0), end, length, lanes}, [&](const Index &column, Value mask) {
    // What the widest vectors leave of a long row is not worth the longer code.
    bool isRest = (mask || e.getLanes() < lanes) && !(2 * lanes - length).isKnownNonNegative();
    int64_t count = isRest ? 1 : llvm::bit_floor<uint32_t>(e.getWidest() / e.getLanes());
    count = std::min(count, e.shape.end()[-2].getConstant().value_or(count));
    // LLVM cannot tell that no store changes a bias or a scale, and would load it for each row.
    Known perColumn;
    readOperands(SmallVector<Points>(count, getPoints(e.size(0), column, mask)),
                 /*varyByRow=*/false, perColumn);
    e.loop(e.size(0), height, count,
           [&](const Index &row) { finishRows(row, count, column, mask, perColumn); });
  });
}

/// A tile has short pieces of many rows, which the processor does not take for a stream. Narrow
/// rows do form one.
void Epilogue::prefetchNextTile(const Points &points) {
  for (plan::ViewOp view : e.nest.getOps<plan::ViewOp>()) {
    Access access = Access::of(view);
    const Dim &rowStride = access.strides.end()[-2];
    int64_t bytes = getByteWidth(access.element);
    if ((rowStride * bytes - 2 * QC_ALIGNMENT).isKnownNegative() ||
        access.getPlace() == plan::Place::Scratch || access.strides.back() != 1 || rowStride == 0 ||
        llvm::any_of(view->getUsers(), llvm::IsaPred<plan::AnchorOpInterface>))
      continue;
    Value ahead = e.advance(e.getAddress(access, points.first), access.element, height * rowStride);
    for (int64_t lane = 0; lane < e.getLanes(); lane += QC_ALIGNMENT / bytes)
      e.prefetch(e.advance(ahead, access.element, e.size(lane)));
  }
}
