// Packs a right operand that is only known at run time.

#include "Kernels.h"
#include "quantc/Emitter/Shuffles.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {

/// Writes one panel of a matrix, from the source's columns from `firstColumn` on.
class PanelWriter {
public:
  PanelWriter(NestEmitter &e, plan::PackOp op, const Panels &panels, ArrayRef<Index> batch,
              const Index &panel, const Index &firstColumn)
      : e(e), panels(panels), source(Access::of(op.getSource())),
        tupleSize(panels.geometry->tupleSize), batch(batch), firstColumn(firstColumn),
        start(e.advance(e.getAddress(Access::of(op.getPanels()), batch), source.element,
                        panel * panels.getPanelElements())) {}

  void write() {
    Dim tuples = panels.getIterations() * panels.geometry->unroll, transposed = 0;
    if (source.strides[batch.size()] == 1) {
      int64_t count = 16;
      while (count > 4 && (count * tupleSize - 1 - panels.segmentLength).isKnownNonNegative())
        count /= 2;
      transposed = Dim::floorDiv(panels.segmentLength, count * tupleSize) * count;
      e.loop(e.size(0), e.size(transposed), count,
             [&](const Index &tuple) { transposeColumns(tuple, count); });
    }
    if (transposed == tuples)
      return;
    auto writeRest = [&](Value mask) {
      e.loop(e.size(transposed), e.size(tuples), 1,
             [&](const Index &tuple) { interleaveRows(tuple, mask); });
    };
    if (panels.columns.divideExactly(kPanelColumns))
      return writeRest(nullptr);
    Index width = (e.size(panels.columns) - firstColumn).min(kPanelColumns);
    e.withFirstLanes(width, writeRest);
  }

private:
  SmallVector<Index> getPoint(const Index &row, const Index &column) const {
    SmallVector<Index> point = batch;
    point.append({row, column});
    return point;
  }

  void storeTuples(const Index &tuple, Value vector) {
    e.store(vector, e.advance(start, source.element, tuple * (tupleSize * kPanelColumns)));
  }

  /// Writes `count` tuples of columns that are contiguous. Past the edge it repeats the last
  /// column, since those sums are never used.
  void transposeColumns(const Index &tuple, int64_t count) {
    auto type =
        VectorType::get(count, e.getIntegerType(8 * tupleSize * getByteWidth(source.element)));
    auto columns = llvm::map_to_vector(llvm::seq(kPanelColumns), [&](int64_t lane) {
      Index column = (firstColumn + lane).min(panels.columns - 1);
      return e.load(type, e.getAddress(source, getPoint(tuple * tupleSize, column)));
    });
    storeTuples(tuple, count == kPanelColumns ? joinLanes(e, transposeSquare(e, columns))
                                              : interleave(e, columns));
  }

  void interleaveRows(const Index &tuple, Value mask) {
    auto rows = llvm::map_to_vector(llvm::seq(tupleSize), [&](int64_t member) {
      Index row = tuple * tupleSize + member;
      if (panels.segmentLength.divideExactly(panels.getIterationDepth()))
        return e.read(source, {getPoint(row, firstColumn), batch.size() + 1, mask});
      Value lanes = e.read(source, {getPoint(row.min(panels.segmentLength - 1), firstColumn),
                                    batch.size() + 1, mask});
      Value exists = row.isLess(e.size(panels.segmentLength));
      return e.select(exists, lanes, e.constant(lanes.getType(), 0));
    });
    storeTuples(tuple, interleave(e, rows));
  }

  NestEmitter &e;
  const Panels &panels;
  Access source;
  int64_t tupleSize;
  SmallVector<Index> batch;
  Index firstColumn;
  Value start;
};

} // namespace

/// New columns start anywhere in a panel. Those that share it with earlier ones go element by
/// element.
static void appendColumns(NestEmitter &e, plan::PackOp op, const Panels &panels,
                          ArrayRef<Index> batch) {
  Access source = Access::of(op.getSource());
  Value matrix = e.getAddress(Access::of(op.getPanels()), batch);
  Dim earlier = op.getFirstColumnAttr().getValue();
  Dim usedPanels = Dim::ceilDiv(earlier, kPanelColumns);
  Index shared = e.size(Dim::min(usedPanels * kPanelColumns - earlier, panels.columns));
  e.loop(shared, e.size(panels.columns), kPanelColumns, [&](const Index &column) {
    PanelWriter(e, op, panels, batch, (column + earlier) / kPanelColumns, column).write();
  });
  e.loop(e.size(0), shared, 1, [&](const Index &column) {
    Index position = column + earlier, panel = position / kPanelColumns;
    Index start = panel * (panels.getPanelElements() - kPanelColumns) + position;
    e.loop(e.size(0), e.size(panels.segmentLength), 1, [&](const Index &row) {
      SmallVector<Index> point(batch);
      point.append({row, column});
      e.store(e.load(getMemoryType(source.element), e.getAddress(source, point)),
              e.advance(matrix, source.element, start + row * kPanelColumns));
    });
  });
}

void codegen::emitAnchor(NestEmitter &e, plan::PackOp op) {
  Access target = Access::of(op.getPanels());
  bool meetsFloats = isHalf(target.element) || target.getPlace() == plan::Place::State;
  const Multiplier &multiplier =
      e.target.getMultiplier(meetsFloats ? e.getF32Type() : target.element);
  Panels panels = {&multiplier.geometry,
                   {op.getTile()[0], op.getTile()[1]},
                   e.shape[e.shape.size() - 2],
                   /*segments=*/1,
                   e.shape.back(),
                   op.getDepthCapacity()};
  Dims grid(ArrayRef(e.shape).drop_back(2));
  if (op.getFirstColumn())
    return e.forEachTask(grid, [&](ArrayRef<Index> batch) { appendColumns(e, op, panels, batch); });
  grid.push_back(Dim::ceilDiv(e.shape.back(), kPanelColumns));
  e.forEachTask(grid, [&](ArrayRef<Index> task) {
    PanelWriter(e, op, panels, task.drop_back(), task.back(), task.back() * kPanelColumns).write();
  });
}
