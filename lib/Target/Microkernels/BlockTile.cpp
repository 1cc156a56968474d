#include "quantc/Target/BlockTile.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

/// The codes of one tuple of each column of a panel.
static constexpr int64_t kTupleBytes = kCodePanelColumns * kCodeTupleBytes;

namespace {

/// A list of sums has those of the first row, register by register, and then those of the next.
class BlockMicrokernel {
public:
  BlockMicrokernel(Emitter &e, const BlockTile &tile, int64_t rows,
                   const BlockTile::Operands &operands)
      : e(e), tile(tile), dot(tile.dot), operands(operands), rows(rows),
        registers(dot.tile.getColumns() / dot.lanes),
        tuples(tile.blockSize * tile.bits / 8 / kCodeTupleBytes), blocks(e, operands.blocks),
        byte(e.getI8Type()), floats(VectorType::get(dot.lanes, e.getF32Type())),
        words(floats.clone(e.getI32Type())),
        bytes(VectorType::get(dot.lanes * kCodeTupleBytes, byte)) {}

  void emit() {
    Values sums =
        e.loop(e.size(0), blocks, 1, Values(rows * registers, e.constant(floats, 0)),
               [&](const Index &block, ValueRange old) {
                 prefetch(operands.scales, 1, block, e.size(0), 1);
                 return tile.isInteger ? addIntegerBlock(block, old) : addFloatBlock(block, old);
               });
    for (auto [index, sum] : llvm::enumerate(sums))
      e.store(sum, e.advance(operands.sums, e.getF32Type(),
                             e.size(static_cast<int64_t>(index) * dot.lanes)));
  }

private:
  /// The number of a block among those of all panels, for the panel that holds a register.
  Index locateBlock(int64_t reg, const Index &block) {
    Index panel = Index(e, operands.firstPanel) + reg * dot.lanes / kCodePanelColumns;
    return panel.min(Index(e, operands.lastPanel)) * blocks + block;
  }

  Value loadParameters(Value start, Type element, int64_t reg, const Index &block) {
    Index at = locateBlock(reg, block) * kCodePanelColumns + reg * dot.lanes % kCodePanelColumns;
    return e.load(floats.clone(getRegisterType(element)), e.advance(start, element, at));
  }

  Value loadZeroPoints(int64_t reg, const Index &block) {
    Type element = tile.zeroPointType;
    if (!element)
      return e.constant(floats, getMiddleCode());
    Value zeros = tile.sharesZeroPoint
                      ? e.splat(e.load(getRegisterType(element), operands.zeroPoints), dot.lanes)
                      : loadParameters(operands.zeroPoints, element, reg, block);
    return element.isF32() ? zeros : e.make<arith::UIToFPOp>(floats, zeros);
  }

  Value loadCodes(int64_t reg, const Index &block, const Index &tuple) {
    Index at = (locateBlock(reg, block) * tuples + tuple) * kTupleBytes +
               reg * dot.lanes % kCodePanelColumns * kCodeTupleBytes;
    return e.load(words, e.advance(operands.codes, byte, at));
  }

  /// Repeats an element of a packed row, which lies so many bytes into the block.
  Value loadFromRow(Type element, int64_t row, const Index &block, const Index &offset) {
    Index at = Index(e, operands.rowStride) * row + block * tile.packedBytes + offset;
    return e.splat(e.load(element, e.advance(operands.rows, byte, at)), dot.lanes);
  }

  /// Fetches as many cache lines of the next tile as this step reads of its own: `count` for each
  /// panel, from line `first` of a block of `lines`. With few rows, all the time goes to memory,
  /// and the processor's own prefetching starts anew at each page.
  void prefetch(Value start, int64_t lines, const Index &block, const Index &first, int64_t count) {
    int64_t panels = dot.tile.panels;
    Index ahead = (Index(e, operands.firstPanel) + panels) * blocks * lines +
                  (block * lines + first) * panels;
    for (int64_t line : llvm::seq(count * panels))
      e.prefetch(e.advance(start, byte, (ahead + line) * kTupleBytes));
  }

  double getMiddleCode() const { return 1 << (tile.bits - 1); }

  Value shiftDown(Value codes, int64_t distance) {
    return e.createOrFold<arith::ShRUIOp>(codes, e.constant(words, static_cast<double>(distance)));
  }

  /// Adds the products of one field of `width` bits from each byte of a tuple.
  void addField(Values &partial, ArrayRef<Value> codes, int64_t shift, int64_t width,
                function_ref<Value(int64_t row)> loadBytes) {
    auto fields = llvm::map_to_vector(codes, [&](Value each) -> Value {
      return e.make<arith::AndIOp>(e.make<vector::BitCastOp>(bytes, shiftDown(each, shift)),
                                   e.constant(bytes, (1 << width) - 1));
    });
    for (int64_t row : llvm::seq(rows)) {
      Value left = e.make<vector::BitCastOp>(bytes, loadBytes(row));
      for (auto [sum, field] : llvm::zip(llvm::drop_begin(partial, row * registers), fields))
        sum = dot.accumulate(e, sum, field, left);
    }
  }

  /// Adds the products of a block's codes, or of one half of each if the target cannot take all 8
  /// bits.
  Values addCodes(const Index &block, const Values &initial, int64_t lowestBit, int64_t width) {
    int64_t fields = 8 / tile.bits;
    int64_t unrolled = std::gcd(tuples, CodeDot::kStepsInWords / fields);
    return e.loop(e.size(0), e.size(tuples), unrolled, initial, [&](const Index &at, Values sums) {
      if (lowestBit == 0)
        prefetch(operands.codes, tuples, block, at, unrolled);
      Values partial = dot.widen ? Values(sums.size()) : sums;
      for (int64_t each : llvm::seq(unrolled)) {
        auto codes = llvm::map_to_vector(
            llvm::seq(registers), [&](int64_t reg) { return loadCodes(reg, block, at + each); });
        for (int64_t field : llvm::seq(fields))
          addField(partial, codes, field * tile.bits + lowestBit, width, [&](int64_t row) {
            return loadFromRow(e.getI32Type(), row, block,
                               ((at + each) * fields + field) * kCodeTupleBytes);
          });
      }
      for (auto [sum, part] : llvm::zip_equal(sums, partial))
        sum = dot.widen ? dot.widen(e, sum, part) : part;
      return sums;
    });
  }

  /// The integer sums start from what a zero point in the middle takes away, which the row holds.
  /// Any other zero point takes away a multiple of that, which is exact in floats.
  Values addIntegerBlock(const Index &block, Values results) {
    auto loadOffset = [&](int64_t row) {
      return loadFromRow(e.getI32Type(), row, block,
                         e.size(tile.blockSize + int64_t{sizeof(float)}));
    };
    bool isSplit = tile.bits == 8 && !dot.takesWholeBytes;
    Values sums(rows * registers, e.constant(words, 0));
    if (isSplit)
      sums = addCodes(block, sums, /*lowestBit=*/4, /*width=*/4);
    for (auto [index, sum] : llvm::enumerate(sums))
      sum = e.createOrFold<arith::AddIOp>(e.createOrFold<arith::ShLIOp>(sum, e.constant(words, 4)),
                                          loadOffset(static_cast<int64_t>(index) / registers));
    sums = addCodes(block, sums, /*lowestBit=*/0, isSplit ? 4 : tile.bits);

    for (int64_t reg : llvm::seq(registers)) {
      Value scales = loadParameters(operands.scales, e.getF32Type(), reg, block), excess;
      if (tile.zeroPointType)
        excess =
            e.make<math::FmaOp>(loadZeroPoints(reg, block), e.constant(floats, 1 / getMiddleCode()),
                                e.constant(floats, -1));
      for (int64_t row : llvm::seq(rows)) {
        Value sum = e.make<arith::SIToFPOp>(floats, sums[row * registers + reg]);
        if (excess)
          sum = e.make<math::FmaOp>(excess, e.make<arith::SIToFPOp>(floats, loadOffset(row)), sum);
        Value factor = e.make<arith::MulFOp>(
            loadFromRow(e.getF32Type(), row, block, e.size(tile.blockSize)), scales);
        Value &result = results[row * registers + reg];
        result = e.make<math::FmaOp>(sum, factor, result);
      }
    }
    return results;
  }

  /// A code that is set into the mantissa of a power of two needs no shift and no conversion. At
  /// bit 4, say, code 9 turns 2^19 into 2^19 + 9.
  Value centerCodes(Value codes, int64_t position, Value zeroPoints) {
    int64_t shift = position % 16;
    float power = std::ldexp(1.0F, static_cast<int>(23 - shift));
    Value field = e.make<arith::AndIOp>(shiftDown(codes, position - shift),
                                        e.constant(words, ((1 << tile.bits) - 1) << shift));
    Value raised = e.make<arith::BitcastOp>(
        floats, e.make<arith::OrIOp>(field, e.constant(words, llvm::bit_cast<int32_t>(power))));
    Value base = e.constant(floats, power);
    if (tile.zeroPointType && tile.zeroPointType.isF32())
      return e.make<arith::SubFOp>(e.make<arith::SubFOp>(raised, base), zeroPoints);
    return e.make<arith::SubFOp>(raised, e.make<arith::AddFOp>(base, zeroPoints));
  }

  Values addFloatBlock(const Index &block, const Values &initial) {
    Values scales, zeroPoints;
    for (int64_t reg : llvm::seq(registers)) {
      scales.push_back(loadParameters(operands.scales, e.getF32Type(), reg, block));
      zeroPoints.push_back(loadZeroPoints(reg, block));
    }
    int64_t codesInTuple = kCodeTupleBytes * 8 / tile.bits;
    return e.loop(e.size(0), e.size(tuples), 1, initial, [&](const Index &tuple, Values sums) {
      prefetch(operands.codes, tuples, block, tuple, 1);
      auto codes = llvm::map_to_vector(llvm::seq(registers),
                                       [&](int64_t reg) { return loadCodes(reg, block, tuple); });
      for (int64_t k : llvm::seq(codesInTuple)) {
        auto weights = llvm::map_to_vector(llvm::seq(registers), [&](int64_t reg) {
          return e.make<arith::MulFOp>(centerCodes(codes[reg], k * tile.bits, zeroPoints[reg]),
                                       scales[reg]);
        });
        for (int64_t row : llvm::seq(rows)) {
          Value left =
              loadFromRow(e.getF32Type(), row, block, (tuple * codesInTuple + k) * sizeof(float));
          for (auto [sum, weight] : llvm::zip(llvm::drop_begin(sums, row * registers), weights))
            sum = e.make<math::FmaOp>(left, weight, sum);
        }
      }
      return sums;
    });
  }

  Emitter &e;
  const BlockTile &tile;
  const CodeDot &dot;
  const BlockTile::Operands &operands;
  /// The registers are those of one row, and the tuples those of one block.
  int64_t rows, registers, tuples;
  Index blocks;
  Type byte;
  VectorType floats, words, bytes;
};

} // namespace

void BlockTile::multiply(Emitter &caller, int64_t rows, Operands operands) const {
  std::string kind = llvm::formatv("blocks_{0}_{1}_{2}x{3}", isInteger ? "i8" : "f32", bits, rows,
                                   dot.tile.getColumns());
  std::string key = llvm::formatv("{0} {1} {2} {3}", kind, blockSize, sharesZeroPoint,
                                  zeroPointType ? getElementName(zeroPointType) : "");
  SmallVector<Value *> parameters = {&operands.rows,      &operands.rowStride, &operands.codes,
                                     &operands.scales,    &operands.blocks,    &operands.firstPanel,
                                     &operands.lastPanel, &operands.sums};
  if (zeroPointType)
    parameters.push_back(&operands.zeroPoints);
  Values arguments = llvm::to_vector(llvm::make_pointee_range(parameters));
  func::FuncOp function = caller.getLibrary().getOrBuild(key, [&] {
    Emitter e(caller.getLibrary(), caller.getLoc(), kind, ValueRange(arguments).getTypes(), {});
    for (auto [position, parameter] : llvm::enumerate(parameters))
      *parameter = e.getParameter(position);
    BlockMicrokernel(e, *this, rows, operands).emit();
    return e.finish({});
  });
  arguments.insert(arguments.begin(), caller.getSizeList());
  func::CallOp::create(caller, function, arguments);
}
