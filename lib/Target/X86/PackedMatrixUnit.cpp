// Packed weights on a matrix unit. The unit gives the sums of one block for 16 rows and a panel,
// and vector instructions scale those and add them up.
//
// The unit multiplies unsigned by signed bytes. So the copy of the rows has 128 added to each byte,
// and each block's sums start from `-128 * sum(codes)`.

#include "MatrixUnit.h"
#include "Microkernels/Microkernel.h"
#include "Microkernels/PackedStrip.h"
#include "Microkernels/Repacking.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

static constexpr int64_t kRows = MatrixUnit::kRows, kLineBytes = MatrixUnit::kRowBytes;
/// The unit's registers are not renamed, so it works on this many blocks at a time, in as many
/// registers of sums. The others hold two left operands and two right ones.
static constexpr int64_t kBlocksAtOnce = 4, kFirstLhs = 4, kFirstRhs = 6;

namespace {

/// One block of a copy has the 16 rows or columns in lines of bytes, and then a line for each
/// factor. The columns have one more, with the sums to start from.
class PackedCopies final : public Repacking {
public:
  PackedCopies(Emitter &e, const ProductSetup &setup, const MatrixUnit &unit,
               DotInstruction byteDot)
      : Repacking(e, setup), unit(unit), byteDot(byteDot), format(*panels.packed),
        factors(listFactors(setup)), lines(format.blockSize * kRows / kLineBytes),
        rowLines(lines + llvm::size(factors)), columnLines(rowLines + 1),
        depth(std::gcd(format.blockSize, kLineBytes)), byte(e.getI8Type()),
        floats(VectorType::get(kPanelColumns, e.getF32Type())),
        integers(floats.clone(e.getI32Type())), state(e.allocate(byte, MatrixUnit::kStateBytes)) {}

  Dim getTileBytes() const override { return panels.getIterations() * rowLines * kLineBytes; }
  Dim getStripBytes() const override {
    return panels.getIterations() * panels.tile.panels * columnLines * kLineBytes;
  }

  void start() override {
    SmallVector<MatrixUnit::Shape> shapes(MatrixUnit::kRegisters, {e.size(kRows), kLineBytes});
    for (int64_t index : {0, 1}) {
      shapes[kFirstLhs + index].rowBytes = depth;
      shapes[kFirstRhs + index].rows = e.size(depth / kCodeTupleBytes);
    }
    unit.configure(e, state, shapes);
  }
  void finish() override { unit.release(e); }

  void copyTile(const TileRows &tile, Value to) override {
    Value from = tile.operands.lhs, stride = e.size(tile.operands.layout.rowStride),
          height = tile.height, blocks = tile.operands.iterations;
    call("shift_rows", {&from, &stride, &height, &blocks, &to}, [&](Emitter &e) {
      e.loop(e.size(0), e.size(kRows), 1, [&](const Index &row) {
        Index start = (Index(e, height) + -1).min(row) * Index(e, stride);
        e.loop(e.size(0), {e, blocks}, 1, [&](const Index &block) {
          copyRowBlock(e, e.advance(from, byte, start + block * format.getRowBlockBytes()),
                       getLine(e, to, block * rowLines), row);
        });
      });
    });
  }

  void copyStrip(const Strip &strip, Value to) override {
    PackedOperands operands(e, setup, strip);
    call("unpack_codes", operands.listAfter(&to), [&](Emitter &e) {
      PackedStrip weights(e, setup, operands);
      Index blocks(e, operands.blocks);
      e.loop(e.size(0), blocks, 1, [&](const Index &block) {
        for (int64_t panel : llvm::seq(panels.tile.panels))
          copyColumnBlock(e, weights, panel, block,
                          getLine(e, to, (blocks * panel + block) * columnLines));
      });
    });
  }

  void multiply(const Index &given, const TileOperands &operands, Value rows,
                Value strip) override {
    Value height = given, blocks = operands.iterations, sums = operands.sums,
          stride = e.size(operands.sumsStride), registers = state;
    call("blocks_matrix", {&rows, &strip, &blocks, &sums, &stride, &height, &registers},
         [&](Emitter &e) {
           e.loop(e.size(0), e.size(panels.tile.panels), 1, [&](const Index &panel) {
             Value columns = getLine(e, strip, panel * Index(e, blocks) * columnLines);
             Values results = multiplyPanel(e, registers, rows, columns, {e, blocks});
             for (int64_t row : llvm::seq(kRows))
               e.when(e.size(row).isLess({e, height}), [&] {
                 e.store(results[row], e.advance(sums, e.getF32Type(),
                                                 Index(e, stride) * row + panel * kPanelColumns));
               });
           });
         });
  }

private:
  void call(StringRef kind, ArrayRef<Value *> parameters, function_ref<void(Emitter &)> emitBody) {
    callShared(e, kind, kind.str() + describePackedWeights(setup), parameters, emitBody);
  }

  Value getLine(Emitter &e, Value start, const Index &line) const {
    return e.advance(start, byte, line * kLineBytes);
  }
  /// `number` counts the factors.
  Value getFactors(Emitter &e, Value block, size_t number) const {
    return getLine(e, block, e.size(lines + static_cast<int64_t>(number)));
  }
  Value getInitialSums(Emitter &e, Value block) const {
    return getLine(e, block, e.size(rowLines));
  }

  void copyRowBlock(Emitter &e, Value from, Value to, const Index &row) const {
    auto bytes = VectorType::get(depth, byte);
    for (int64_t at = 0; at < format.blockSize; at += depth) {
      Value values = e.load(bytes, e.advance(from, byte, e.size(at)));
      e.store(e.make<arith::XOrIOp>(values, e.constant(bytes, INT8_MIN)),
              e.advance(to, byte, row * format.blockSize + at));
    }
    for (auto [number, factor] : llvm::enumerate(factors))
      e.store(loadRowFactor(e, format, from, factor),
              e.advance(getFactors(e, to, number), e.getF32Type(), row));
  }

  void copyColumnBlock(Emitter &e, PackedStrip &weights, int64_t panel, const Index &block,
                       Value to) const {
    Value zeros = e.constant(integers, 0);
    Values total =
        e.loop(e.size(0), e.size(weights.steps), 1, zeros, [&](const Index &step, Values sum) {
          Values tuples = weights.unpack(panel, block, step);
          for (auto [index, tuple] : llvm::enumerate(tuples)) {
            e.store(tuple, getLine(e, to, step * llvm::size(tuples) + static_cast<int64_t>(index)));
            sum[0] = byteDot(e, sum[0], e.constant(tuple.getType(), 128), tuple);
          }
          return sum;
        });
    e.store(e.make<arith::SubIOp>(zeros, total.front()), getInitialSums(e, to));
    for (auto [number, factor] : llvm::enumerate(factors))
      e.store(weights.loadFactor(panel, block, factor), getFactors(e, to, number));
  }

  /// Returns the results of each row.
  Values multiplyPanel(Emitter &e, Value registers, Value rows, Value columns,
                       const Index &blocks) const {
    Value sums = e.allocate(byte, kBlocksAtOnce * kRows * kLineBytes);
    auto getRows = [&](const Index &block) { return getLine(e, rows, block * rowLines); };
    auto getColumns = [&](const Index &block) { return getLine(e, columns, block * columnLines); };
    Values zeros(kRows, e.constant(floats, 0));
    return e.loop(
        e.size(0), blocks, kBlocksAtOnce, zeros, [&](const Index &first, ValueRange results) {
          // Past the last block the unit repeats it, and those sums are not used.
          for (int64_t index : llvm::seq(kBlocksAtOnce)) {
            Index block = (first + index).min(blocks + -1);
            sumBlock(e, registers, index, getRows(block), getColumns(block));
          }
          for (int64_t index : llvm::seq(kBlocksAtOnce))
            unit.store(e, registers, index,
                       {getLine(e, sums, e.size(index * kRows)), e.size(kLineBytes)});
          return e.loop(e.size(0), (blocks - first).min(kBlocksAtOnce), 1, results,
                        [&](const Index &index, ValueRange old) {
                          return scaleBlock(e, getLine(e, sums, index * kRows),
                                            getRows(first + index), getColumns(first + index), old);
                        });
        });
  }

  void sumBlock(Emitter &e, Value registers, int64_t sums, Value rows, Value columns) const {
    unit.load(e, registers, sums, {getInitialSums(e, columns), e.size(0)});
    for (int64_t at = 0; at < format.blockSize; at += depth) {
      int64_t turn = (sums + at / depth) % 2;
      unit.load(e, registers, kFirstLhs + turn,
                {e.advance(rows, byte, e.size(at)), e.size(format.blockSize)});
      unit.load(e, registers, kFirstRhs + turn,
                {getLine(e, columns, e.size(at / kCodeTupleBytes)), e.size(kLineBytes)});
      unit.accumulate(e, registers, sums, kFirstLhs + turn, kFirstRhs + turn);
    }
  }

  Values scaleBlock(Emitter &e, Value sums, Value rows, Value columns, Values results) const {
    Values ofColumns = llvm::map_to_vector(llvm::seq(factors.size()), [&](size_t number) {
      return e.load(floats, getFactors(e, columns, number));
    });
    for (int64_t row : llvm::seq(kRows)) {
      Values ofRow = llvm::map_to_vector(llvm::seq(factors.size()), [&](size_t number) {
        Value at = e.advance(getFactors(e, rows, number), e.getF32Type(), e.size(row));
        return e.splat(e.load(e.getF32Type(), at), kPanelColumns);
      });
      Value sum = e.load(integers, getLine(e, sums, e.size(row)));
      results[row] = addScaledBlock(e, results[row], sum, factors, ofRow, ofColumns);
    }
    return results;
  }

  const MatrixUnit &unit;
  DotInstruction byteDot;
  const PackedFormat &format;
  SmallVector<Factor, 3> factors;
  /// The lines that one block's bytes take, and those that all of it takes in each copy.
  int64_t lines, rowLines, columnLines;
  /// The terms that one instruction adds.
  int64_t depth;
  Type byte;
  VectorType floats, integers;
  Value state;
};

} // namespace

std::shared_ptr<const Multiplier>
qc::addMatrixUnitForPacked(std::shared_ptr<const Multiplier> vectors, const MatrixUnit &unit,
                           DotInstruction byteDot) {
  // The unit takes as long for a low tile as for a whole one, which vectors need for five rows.
  constexpr int64_t kFewestRows = 8;
  return makeRepacking(std::move(vectors), kFewestRows, /*readLength=*/1,
                       [&unit, byteDot](Emitter &e, const ProductSetup &setup) {
                         return setup.panels.packed->isInteger
                                    ? std::make_unique<PackedCopies>(e, setup, unit, byteDot)
                                    : nullptr;
                       });
}
