#include "Repair.h"

#include "Saturation.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

/// Repairing a register takes about three times as long as multiplying it did. So the repair beats
/// the sign flip only if at most one in this many registers needs it.
static constexpr int64_t kRegistersPerEntry = 10;

/// An entry is `iteration * columns + column`, where the columns are those of a strip.
std::optional<Tensor> Repair::list(const Tensor &packed, const Panels &panels) {
  int64_t lanes = panels.geometry->lanes, tupleSize = panels.geometry->tupleSize;
  int64_t iterations = evaluateDim(panels.getIterations(), {}) * panels.segments;
  int64_t strips = evaluateDim(panels.getStrips(), {}), columns = panels.tile.getColumns();
  int64_t registers = packed.size() / (lanes * tupleSize), firstStart = strips * columns;
  if (packed.size() > INT32_MAX)
    return std::nullopt;
  const auto *weights = reinterpret_cast<const int8_t *>(packed.getBytes().data());
  SmallVector<int64_t> table(firstStart + strips + 1);
  int64_t longest = llvm::size(table) + registers / kRegistersPerEntry;
  for (int64_t strip : llvm::seq(strips)) {
    table[firstStart + strip] = llvm::size(table);
    for (int64_t column = 0; column < columns; column += lanes) {
      int64_t first = strip * columns + column;
      const int8_t *tuple = weights + evaluateDim(panels.getColumnOffset(first), {});
      for (int64_t at = 0; at < iterations; ++at, tuple += kPanelColumns * tupleSize) {
        bool isRisky = false;
        for (int64_t byte = 0; byte < lanes * tupleSize; byte += 2) {
          table[first + byte / tupleSize] += tuple[byte] + tuple[byte + 1];
          isRisky |= canWordSaturate(tuple[byte], tuple[byte + 1]);
        }
        if (isRisky)
          table.push_back(at * columns + column);
      }
    }
    if (llvm::size(table) > longest)
      return std::nullopt;
  }
  table[firstStart + strips] = llvm::size(table);
  Tensor result(IntegerType::get(packed.getElementType().getContext(), 32), {llvm::size(table)});
  for (auto [position, value] : llvm::enumerate(table))
    result.setInt(static_cast<int64_t>(position), value);
  return result;
}

Values Repair::sumZeroPoints(const Strip &strip) {
  Type i32 = e.getI32Type();
  int64_t columns = setup.panels.tile.getColumns();
  Value start = e.splat(e.make<arith::ExtUIOp>(i32, setup.lhsZeroPoint), geometry.lanes);
  Values sums;
  for (int64_t column = 0; column < columns; column += geometry.lanes) {
    Value address = e.advance(table, i32, strip.number * columns + column);
    sums.push_back(e.make<arith::MulIOp>(e.load(integers, address), start));
  }
  return sums;
}

Index Repair::readTable(const Index &position) {
  Value number = e.load(e.getI32Type(), e.advance(table, e.getI32Type(), position));
  return {e, e.make<arith::ExtUIOp>(e.getI64Type(), number)};
}

Value Repair::findLoss(Value activations, Value weights) {
  auto words = VectorType::get(bytes.getNumElements() / 2, e.getI16Type());
  auto multiplyOneByte = [&](int16_t mask) {
    Value kept = e.make<vector::BitCastOp>(bytes, e.constant(words, mask));
    return instructions.multiply(e, activations, e.make<arith::AndIOp>(weights, kept));
  };
  Value first = multiplyOneByte(0xff), second = multiplyOneByte(~0xff);
  Value saturated = e.make<LLVM::SAddSat>(first, second);
  return e.make<arith::SubIOp>(e.make<arith::AddIOp>(first, second), saturated);
}

void Repair::multiply(const Index &height, const Strip &strip, TileOperands operands) {
  callMicrokernel(height, strip, operands, "saturating",
                  [](Microkernel &, RegisterTile &tile, const Index &inSegment, const Index &at,
                     const Values &sums) { return tile.iterate(inSegment, at, sums); });
  const Panels &panels = setup.panels;
  Type byte = e.getI8Type(), i32 = e.getI32Type();
  int64_t columns = panels.tile.getColumns();
  Dim iterations = Dim::max(panels.getIterations(), 1);
  Index start = strip.number + panels.getStrips() * columns;
  e.loop(readTable(start), readTable(start + 1), 1, [&](const Index &position) {
    Index entry = readTable(position), at = entry / columns, column = entry % columns;
    Index tuple = at * kPanelColumns + column % kPanelColumns;
    Index place = column / kPanelColumns * panels.getPanelElements() + tuple * geometry.tupleSize;
    Value weights = e.load(bytes, e.advance(operands.panels, byte, place));
    Index inRow =
        operands.layout.getSegmentOffset(e, at / iterations) + at % iterations * geometry.tupleSize;
    e.loop(e.size(0), height, 1, [&](const Index &row) {
      Value address = e.advance(operands.lhs, byte, row * operands.layout.rowStride + inRow);
      Value activations =
          e.make<vector::BitCastOp>(bytes, e.splat(e.load(i32, address), geometry.lanes));
      Value sums = e.advance(operands.sums, i32, row * operands.sumsStride + column);
      e.store(instructions.widen(e, e.load(integers, sums), findLoss(activations, weights)), sums);
    });
  });
}
