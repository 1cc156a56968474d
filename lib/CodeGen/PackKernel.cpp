// Packs a right operand that is only known at run time.

#include "KernelEmitter.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// Takes one element from each vector in turn. Their number is a power of two.
static Value interleave(Emitter &e, SmallVector<Value> vectors) {
  for (size_t half = vectors.size() / 2; half > 0; half /= 2)
    for (size_t i = 0; i < half; ++i)
      vectors[i] = e.make<vector::InterleaveOp>(vectors[i], vectors[i + half]);
  return vectors.front();
}

namespace {

/// A group is the `dot.depth` elements of one column that an instruction takes together.
class PanelWriter {
public:
  PanelWriter(KernelEmitter &e, SmallVector<Index> task)
      : e(e), panels(*e.kernel.panels), source(e.kernel.terms.front().access),
        groupSize(panels.dot->depth), panel(task.pop_back_val()), batch(std::move(task)),
        firstColumn(panel * kPanelColumns),
        start(e.advance(e.getAddress(e.kernel.result, batch), source.element,
                        panel * panels.getPanelElements())) {}

  void write() {
    Dim groups = panels.getSteps() * panels.dot->unroll, transposed = 0;
    if (source.strides[batch.size()] == 1) {
      int64_t block = 16;
      while (block > 4 && (block * groupSize - 1 - panels.depth).isKnownNonNegative())
        block /= 2;
      transposed = Dim::floorDiv(panels.depth, block * groupSize) * block;
      e.loop(e.size(0), e.size(transposed), block,
             [&](const Index &group) { transposeColumns(group, block); });
    }
    if (transposed == groups)
      return;
    auto writeRest = [&](Value mask) {
      e.loop(e.size(transposed), e.size(groups), 1,
             [&](const Index &group) { interleaveRows(group, mask); });
    };
    if (panels.columns.divideExactly(kPanelColumns))
      return writeRest(nullptr);
    Index width = (e.size(panels.columns) - firstColumn).min(kPanelColumns);
    e.when(
        width.isEqual(kPanelColumns), [&] { writeRest(nullptr); },
        [&] { writeRest(e.firstLanes(width)); });
  }

private:
  SmallVector<Index> getPoint(const Index &row, const Index &column) const {
    SmallVector<Index> point = batch;
    point.append({row, column});
    return point;
  }

  void storeGroups(const Index &group, Value vector) {
    e.store(vector, e.advance(start, source.element, group * (groupSize * kPanelColumns)));
  }

  /// For columns that are contiguous. The last stands in for those past the edge, whose sums are
  /// never used.
  void transposeColumns(const Index &group, int64_t count) {
    auto type = VectorType::get(count, e.getIntegerType(8 * groupSize * panels.dot->getRhsBytes()));
    auto columns = llvm::map_to_vector(llvm::seq(kPanelColumns), [&](int64_t lane) {
      Index column = (firstColumn + lane).min(panels.columns - 1);
      return e.load(type, e.getAddress(source, getPoint(group * groupSize, column)));
    });
    storeGroups(group, interleave(e, columns));
  }

  void interleaveRows(const Index &group, Value mask) {
    auto rows = llvm::map_to_vector(llvm::seq(groupSize), [&](int64_t member) {
      Index row = group * groupSize + member;
      if (panels.depth.divideExactly(panels.getStepDepth()))
        return e.read(source, {getPoint(row, firstColumn), batch.size() + 1, mask});
      Value lanes = e.read(
          source, {getPoint(row.min(panels.depth - 1), firstColumn), batch.size() + 1, mask});
      Value exists = row.isLess(e.size(panels.depth));
      return e.select(exists, lanes, e.constant(lanes.getType(), 0));
    });
    storeGroups(group, interleave(e, rows));
  }

  KernelEmitter &e;
  const Panels &panels;
  const Access &source;
  int64_t groupSize;
  Index panel;
  SmallVector<Index> batch;
  Index firstColumn;
  Value start;
};

} // namespace

void codegen::emitPack(KernelEmitter &e) {
  Dims grid(ArrayRef(e.kernel.shape).drop_back(2));
  grid.push_back(Dim::ceilDiv(e.kernel.shape.back(), kPanelColumns));
  e.forEachTask(grid, [&](SmallVector<Index> task) { PanelWriter(e, std::move(task)).write(); });
}
