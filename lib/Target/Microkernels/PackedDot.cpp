#include "PackedDot.h"

#include "Microkernel.h"
#include "PackedStrip.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

/// A partial sum of 16 bits can take this many instructions on codes of 4 bits without overflow.
static constexpr int64_t kStepsInWords = 8;
/// The sums of more rows would not fit the registers.
static constexpr int64_t kMostRows = 8;

namespace {

/// The rows of one call of the microkernel.
struct PackedRows {
  /// The first row, as `plan.pack_rows` stores it, and the bytes from one row to the next.
  Value start, stride;
  Value sums;
};

/// Each list of sums here has one value for each register of the tile, row by row.
class PackedMicrokernel : PackedStrip {
public:
  PackedMicrokernel(Emitter &e, const ProductSetup &setup, const PackedInstructions &dot,
                    int64_t rows, const PackedRows &lhs, const PackedOperands &operands)
      : PackedStrip(e, setup, operands), dot(dot), lhs(lhs), rows(rows),
        registers(setup.panels.tile.getColumns() / lanes) {}

  void emit() {
    // The larger tiles spill.
    e.alignStack();
    Values sums =
        e.loop(e.size(0), blocks, 1, Values(rows * registers, e.constant(floats, 0)),
               [&](const Index &block, ValueRange old) {
                 prefetch(operands.scales, 1, block, e.size(0), 1);
                 return format.isInteger ? addIntegerBlock(block, old) : addFloatBlock(block, old);
               });
    for (int64_t index : llvm::seq(rows * registers)) {
      int64_t offset = index / registers * setup.sumsStride + index % registers * lanes;
      e.store(sums[index], e.advance(lhs.sums, e.getF32Type(), e.size(offset)));
    }
  }

private:
  /// Broadcasts the element of a row that lies `offset` bytes into one of its blocks.
  Value loadFromRow(Type element, int64_t row, const Index &block, const Index &offset) {
    Index at = Index(e, lhs.stride) * row + block * format.getRowBlockBytes() + offset;
    return e.splat(e.load(element, e.advance(lhs.start, byte, at)), lanes);
  }

  /// Adds the products of one field of `width` bits from each byte of a tuple.
  void addField(Values &partial, ArrayRef<Value> codes, int64_t shift, int64_t width,
                function_ref<Value(int64_t row)> loadBytes) {
    auto fields =
        llvm::map_to_vector(codes, [&](Value each) { return takeField(each, shift, width); });
    for (int64_t row : llvm::seq(rows)) {
      Value left = e.make<vector::BitCastOp>(bytes, loadBytes(row));
      for (auto [sum, field] : llvm::zip(llvm::drop_begin(partial, row * registers), fields))
        sum = dot.accumulate(e, sum, field, left);
    }
  }

  /// Adds the products of a block's codes, or of one half of each if the target cannot take all 8
  /// bits.
  Values addCodes(const Index &block, const Values &initial, int64_t lowestBit, int64_t width) {
    int64_t fields = 8 / format.bits;
    int64_t unrolled = std::gcd(tuples, kStepsInWords / fields);
    return e.loop(e.size(0), e.size(tuples), unrolled, initial, [&](const Index &at, Values sums) {
      if (lowestBit == 0)
        prefetch(operands.codes, tuples, block, at, unrolled);
      Values partial = dot.widen ? Values(sums.size()) : sums;
      for (int64_t each : llvm::seq(unrolled)) {
        auto codes = llvm::map_to_vector(
            llvm::seq(registers), [&](int64_t reg) { return loadCodes(reg, block, at + each); });
        for (int64_t field : llvm::seq(fields))
          addField(partial, codes, field * format.bits + lowestBit, width, [&](int64_t row) {
            return loadFromRow(e.getI32Type(), row, block,
                               ((at + each) * fields + field) * kCodeTupleBytes);
          });
      }
      for (auto [sum, part] : llvm::zip_equal(sums, partial))
        sum = dot.widen ? dot.widen(e, sum, part) : part;
      return sums;
    });
  }

  /// A block's sum is `sum(code * x) - zeroPoint * sum(x)`. The row holds `-middle * sum(x)`, so
  /// starting from that is all that the middle code needs as a zero point. Any other zero point
  /// then adds `zeroPoint / middle - 1` times as much, which is exact in floats.
  Values addIntegerBlock(const Index &block, Values results) {
    auto loadOffset = [&](int64_t row) {
      return loadFromRow(e.getI32Type(), row, block,
                         e.size(format.blockSize + int64_t{sizeof(float)}));
    };
    bool isSplit = format.bits == 8 && !dot.takesWholeBytes;
    Values sums(rows * registers, e.constant(integers, 0));
    if (isSplit)
      sums = addCodes(block, sums, /*lowestBit=*/4, /*width=*/4);
    for (auto [index, sum] : llvm::enumerate(sums))
      sum =
          e.createOrFold<arith::AddIOp>(e.createOrFold<arith::ShLIOp>(sum, e.constant(integers, 4)),
                                        loadOffset(static_cast<int64_t>(index) / registers));
    sums = addCodes(block, sums, /*lowestBit=*/0, isSplit ? 4 : format.bits);

    for (int64_t reg : llvm::seq(registers)) {
      Value scales = loadScales(reg, block), excess = loadExcess(reg, block);
      for (int64_t row : llvm::seq(rows)) {
        Value &result = results[row * registers + reg];
        result = addScaledBlock(e, result, sums[row * registers + reg],
                                loadFromRow(e.getF32Type(), row, block, e.size(format.blockSize)),
                                scales, excess,
                                [&] { return e.make<arith::SIToFPOp>(floats, loadOffset(row)); });
      }
    }
    return results;
  }

  /// Returns `code - zeroPoint` as floats, for the code that starts at bit `position` of each lane.
  /// ORing a code into the mantissa of a power of two saves a shift and a conversion: at bit 4,
  /// code 9 turns 2^19 into 2^19 + 9. That power is then subtracted with the zero point.
  Value centerCodes(Value codes, int64_t position, Value zeroPoints) {
    int64_t shift = position % 16;
    float power = std::ldexp(1.0F, static_cast<int>(23 - shift));
    Value field = e.make<arith::AndIOp>(shiftDown(codes, position - shift),
                                        e.constant(integers, ((1 << format.bits) - 1) << shift));
    Value raised = e.make<arith::BitcastOp>(
        floats, e.make<arith::OrIOp>(field, e.constant(integers, llvm::bit_cast<int32_t>(power))));
    Value base = e.constant(floats, power);
    if (parameters.zeroPointType && parameters.zeroPointType.isF32())
      return e.make<arith::SubFOp>(e.make<arith::SubFOp>(raised, base), zeroPoints);
    return e.make<arith::SubFOp>(raised, e.make<arith::AddFOp>(base, zeroPoints));
  }

  Values addFloatBlock(const Index &block, const Values &initial) {
    Values scales, zeroPoints;
    for (int64_t reg : llvm::seq(registers)) {
      scales.push_back(loadScales(reg, block));
      zeroPoints.push_back(loadZeroPoints(reg, block));
    }
    int64_t codesInTuple = kCodeTupleBytes * 8 / format.bits;
    return e.loop(e.size(0), e.size(tuples), 1, initial, [&](const Index &tuple, Values sums) {
      prefetch(operands.codes, tuples, block, tuple, 1);
      auto codes = llvm::map_to_vector(llvm::seq(registers),
                                       [&](int64_t reg) { return loadCodes(reg, block, tuple); });
      for (int64_t k : llvm::seq(codesInTuple)) {
        auto weights = llvm::map_to_vector(llvm::seq(registers), [&](int64_t reg) {
          return e.make<arith::MulFOp>(centerCodes(codes[reg], k * format.bits, zeroPoints[reg]),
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

  const PackedInstructions &dot;
  const PackedRows &lhs;
  /// `registers` counts those of one row of the tile.
  int64_t rows, registers;
};

class PackedTileEmitter final : public TileEmitter {
public:
  PackedTileEmitter(Emitter &e, const ProductSetup &setup, const PackedInstructions &dot)
      : TileEmitter(e, setup), dot(dot) {}

  void multiply(const TileRows &tile, const Strip &strip, const TileOperands &given) override {
    weights.emplace(e, setup, strip);
    callMicrokernel(tile.height, given);
  }

private:
  /// These microkernels are long, so there is one only for each power of two. A tile of 7 rows
  /// calls those for 4, 2 and 1.
  void callMicrokernel(const Index &height, const TileOperands &given) override {
    auto callFrom = [&](const Index &first, int64_t rows) {
      const Dim &rowStride = given.layout.rowStride;
      callForRows(rows, {e.advance(given.lhs, e.getI8Type(), first * rowStride), e.size(rowStride),
                         e.advance(given.sums, e.getF32Type(), first * given.sumsStride)});
    };
    auto keepBits = [&](int64_t mask) {
      return Index(e, e.make<arith::AndIOp>(height, e.size(mask)));
    };
    if (setup.heights.front() >= kMostRows)
      e.loop(e.size(0), keepBits(-kMostRows), kMostRows,
             [&](const Index &first) { callFrom(first, kMostRows); });
    for (int64_t part = kMostRows / 2; part > 0; part /= 2)
      if (llvm::any_of(setup.heights, [&](int64_t each) { return each & part; }))
        e.when(keepBits(part).isEqual(part), [&] { callFrom(keepBits(-2 * part), part); });
  }

  void callForRows(int64_t rows, PackedRows lhs) {
    const PackedFormat &format = *setup.panels.packed;
    std::string kind = llvm::formatv("blocks_{0}_{1}_{2}x{3}", format.isInteger ? "i8" : "f32",
                                     format.bits, rows, setup.panels.tile.getColumns());
    PackedOperands operands = *weights;
    callShared(
        e, kind, kind + describePackedWeights(setup) + " " + std::to_string(setup.sumsStride),
        operands.listAfter({&lhs.start, &lhs.stride, &lhs.sums}),
        [&](Emitter &inner) { PackedMicrokernel(inner, setup, dot, rows, lhs, operands).emit(); });
  }

  const PackedInstructions &dot;
  /// Those of the current strip.
  std::optional<PackedOperands> weights;
};

class PackedDot final : public Multiplier {
public:
  PackedDot(int64_t lanes, Tile tile, PackedInstructions instructions)
      : Multiplier({Geometry::Lhs::I8,
                    lanes,
                    kCodeTupleBytes,
                    {tile},
                    /*unroll=*/1,
                    /*hasEachHeight=*/false}),
        instructions(instructions) {}

  /// The microkernel prefetches the next strip by itself.
  bool prefetches() const override { return false; }

  std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const override {
    return std::make_unique<PackedTileEmitter>(e, setup, instructions);
  }

private:
  PackedInstructions instructions;
};

} // namespace

std::shared_ptr<const Multiplier> qc::makePackedDot(int64_t lanes, Tile tile,
                                                    PackedInstructions instructions) {
  return std::make_shared<PackedDot>(lanes, tile, instructions);
}
