#include "Band.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

namespace {

/// A chunk is as many steps of a row as a register has lanes.
class BandEmitter {
public:
  BandEmitter(KernelEmitter &e, const TileOperands &operands)
      : e(e), panels(*e.kernel.panels), dot(*panels.dot), operands(operands), byte(e.getI8Type()),
        bytes(VectorType::get(dot.lanes * dot.depth, byte)),
        words(VectorType::get(dot.lanes, e.getI32Type())), steps(e, operands.steps),
        low(e.splat(e.load(byte, e.getAddress(e.kernel.bandStart, {})), bytes.getNumElements())),
        high(e.make<arith::AddIOp>(low, e.constant(bytes, kBandWidth))) {}

  TileOperands emit(const Index &height) {
    // The extra cache line takes the end of the last chunk, and spreads the rows over the cache.
    Dim stride = (Dim::ceilDiv(panels.getSteps() * dot.depth * panels.runs, QC_ALIGNMENT) + 1) *
                 QC_ALIGNMENT;
    TileOperands confined = operands;
    confined.lhs = e.useScratch(stride * panels.tile.rows);
    confined.rowStride = stride;
    confined.runs = {};
    confined.steps = steps * panels.runs;
    confined.accumulates = true;

    int64_t columns = panels.tile.panels * kPanelColumns;
    e.loop(e.size(0), height, 1, [&](const Index &row) {
      Values sums(columns / dot.lanes, e.constant(words, 0));
      sums = e.loop(e.size(0), e.size(panels.runs), 1, sums, [&](const Index &run, ValueRange old) {
        Index from = row * operands.rowStride + getRunOffset(e, operands.runs, run);
        return emitRun(e.advance(operands.lhs, byte, from),
                       e.advance(confined.lhs, byte, row * stride + run * steps * dot.depth),
                       run * steps, old);
      });
      for (auto [index, sum] : llvm::enumerate(sums))
        e.store(sum, e.advance(operands.sums, e.getI32Type(),
                               row * columns + dot.lanes * static_cast<int64_t>(index)));
    });
    return confined;
  }

private:
  Values emitRun(Value from, Value to, const Index &firstStep, ValueRange sums) {
    return e.loop(e.size(0), steps, dot.lanes, sums, [&](const Index &chunk, ValueRange before) {
      Value values = e.load(bytes, e.advance(from, byte, chunk * dot.depth));
      Value inside = e.make<arith::MinUIOp>(e.make<arith::MaxUIOp>(values, low), high);
      e.store(e.make<arith::SubIOp>(inside, low), e.advance(to, byte, chunk * dot.depth));

      Value outliers = findChangedSteps(values, inside, steps - chunk);
      Values carried = before;
      carried.push_back(outliers);
      carried = e.loop(e.size(0), {e, e.make<math::CtPopOp>(outliers)}, 1, carried,
                       [&](const Index &, ValueRange old) {
                         Index pending(e, old.back());
                         Index step = chunk + Index(e, e.make<math::CountTrailingZerosOp>(pending));
                         Values next = addExcess(e.advance(from, byte, step * dot.depth),
                                                 firstStep + step, old.drop_back());
                         next.push_back(e.make<arith::AndIOp>(pending, pending + -1));
                         return next;
                       });
      carried.pop_back();
      return carried;
    });
  }

  /// One bit for each step of a chunk, among those that the run has left.
  Value findChangedSteps(Value values, Value inside, const Index &stepsLeft) {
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

  /// Neither excess passes 127, so these products do not saturate either.
  Values addExcess(Value group, const Index &step, ValueRange sums) {
    Value values =
        e.make<vector::BitCastOp>(bytes, e.splat(e.load(e.getI32Type(), group), dot.lanes));
    Value above = e.make<arith::SubIOp>(e.make<arith::MaxUIOp>(values, high), high);
    Value below = e.make<arith::SubIOp>(e.make<arith::MaxUIOp>(values, low), values);
    Values next;
    for (Value sum : sums) {
      Index offset =
          step * (kPanelColumns * dot.depth) + panels.getColumnOffset(llvm::size(next) * dot.lanes);
      Value weights = e.load(bytes, e.advance(operands.panels, byte, offset));
      Value added = dot.accumulate(e, sum, above, weights);
      next.push_back(
          e.make<arith::SubIOp>(added, dot.accumulate(e, e.constant(words, 0), below, weights)));
    }
    return next;
  }

  KernelEmitter &e;
  const Panels &panels;
  const Dot &dot;
  const TileOperands &operands;
  Type byte;
  VectorType bytes, words;
  Index steps;
  Value low, high;
};

} // namespace

TileOperands codegen::confineToBand(KernelEmitter &e, const Index &height,
                                    const TileOperands &operands) {
  return BandEmitter(e, operands).emit(height);
}
