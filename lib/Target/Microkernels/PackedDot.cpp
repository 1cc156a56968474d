#include "PackedDot.h"

#include "Microkernel.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

static_assert(kCodePanelColumns == kPanelColumns);

/// The bytes that hold one tuple of each column of a panel, which is one cache line.
static constexpr int64_t kTupleBytes = kCodePanelColumns * kCodeTupleBytes;
/// A partial sum of 16 bits can take this many instructions on codes of 4 bits without overflow.
static constexpr int64_t kStepsInWords = 8;

namespace {

/// The arguments of the microkernel.
struct PackedOperands {
  /// The tile's first row, as `plan.pack_rows` stores it, and the bytes from one row to the next.
  Value rows, rowStride;
  /// These point at the strip's first panel.
  Value codes, scales, zeroPoints;
  /// The number of blocks in a row.
  Value blocks;
  /// The matrix's last panel, counted from the strip's first. A tile that reaches past it reads
  /// that panel again, and the epilogue ignores those sums.
  Value lastPanel;
  Value sums;
};

/// Each list of sums here has one value for each register of the tile, row by row.
class PackedMicrokernel {
public:
  PackedMicrokernel(Emitter &e, const ProductSetup &setup, const PackedInstructions &dot,
                    int64_t rows, const PackedOperands &operands)
      : e(e), setup(setup), format(*setup.panels.packed), parameters(setup.blockParameters),
        dot(dot), operands(operands), lanes(setup.panels.geometry->lanes), rows(rows),
        registers(setup.panels.tile.getColumns() / lanes),
        tuples(format.blockSize * format.bits / 8 / kCodeTupleBytes), blocks(e, operands.blocks),
        byte(e.getI8Type()), floats(VectorType::get(lanes, e.getF32Type())),
        integers(floats.clone(e.getI32Type())),
        bytes(VectorType::get(lanes * kCodeTupleBytes, byte)) {}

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
      e.store(sums[index], e.advance(operands.sums, e.getF32Type(), e.size(offset)));
    }
  }

private:
  /// The number of a block in the panel that holds register `reg`, counted from the strip's start.
  Index locateBlock(int64_t reg, const Index &block) {
    int64_t panel = reg * lanes / kCodePanelColumns;
    return panel == 0 ? block : Index(e, operands.lastPanel).min(panel) * blocks + block;
  }

  Value loadParameters(Value start, Type element, int64_t reg, const Index &block) {
    Index at = locateBlock(reg, block) * kCodePanelColumns + reg * lanes % kCodePanelColumns;
    return e.load(floats.clone(getRegisterType(element)), e.advance(start, element, at));
  }

  Value loadZeroPoints(int64_t reg, const Index &block) {
    Type element = parameters.zeroPointType;
    if (!element)
      return e.constant(floats, getMiddleCode());
    Value zeros = parameters.sharesZeroPoint
                      ? e.splat(e.load(getRegisterType(element), operands.zeroPoints), lanes)
                      : loadParameters(operands.zeroPoints, element, reg, block);
    return element.isF32() ? zeros : e.make<arith::UIToFPOp>(floats, zeros);
  }

  Value loadCodes(int64_t reg, const Index &block, const Index &tuple) {
    Index at = (locateBlock(reg, block) * tuples + tuple) * kTupleBytes +
               reg * lanes % kCodePanelColumns * kCodeTupleBytes;
    return e.load(integers, e.advance(operands.codes, byte, at));
  }

  /// Broadcasts the element of a row that lies `offset` bytes into one of its blocks.
  Value loadFromRow(Type element, int64_t row, const Index &block, const Index &offset) {
    Index at = Index(e, operands.rowStride) * row + block * format.getRowBlockBytes() + offset;
    return e.splat(e.load(element, e.advance(operands.rows, byte, at)), lanes);
  }

  /// With few rows all the time goes to memory, and the processor's own prefetching stops at each
  /// page. So each step prefetches as many cache lines of the next strip as it reads of this one.
  /// A block has `lines` lines in each panel, and the step reads `count` of them from `first` on.
  void prefetch(Value start, int64_t lines, const Index &block, const Index &first, int64_t count) {
    int64_t panels = setup.panels.tile.panels;
    Index ahead = blocks * (panels * lines) + (block * lines + first) * panels;
    for (int64_t line : llvm::seq(count * panels))
      e.prefetch(e.advance(start, byte, (ahead + line) * kTupleBytes));
  }

  double getMiddleCode() const { return 1 << (format.bits - 1); }

  Value shiftDown(Value codes, int64_t distance) {
    return e.createOrFold<arith::ShRUIOp>(codes,
                                          e.constant(integers, static_cast<double>(distance)));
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
      Value scales = loadParameters(operands.scales, e.getF32Type(), reg, block), excess;
      if (parameters.zeroPointType)
        excess =
            e.make<math::FmaOp>(loadZeroPoints(reg, block), e.constant(floats, 1 / getMiddleCode()),
                                e.constant(floats, -1));
      for (int64_t row : llvm::seq(rows)) {
        Value sum = e.make<arith::SIToFPOp>(floats, sums[row * registers + reg]);
        if (excess)
          sum = e.make<math::FmaOp>(excess, e.make<arith::SIToFPOp>(floats, loadOffset(row)), sum);
        Value factor = e.make<arith::MulFOp>(
            loadFromRow(e.getF32Type(), row, block, e.size(format.blockSize)), scales);
        Value &result = results[row * registers + reg];
        result = e.make<math::FmaOp>(sum, factor, result);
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
      scales.push_back(loadParameters(operands.scales, e.getF32Type(), reg, block));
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

  Emitter &e;
  const ProductSetup &setup;
  const PackedFormat &format;
  const BlockParameters &parameters;
  const PackedInstructions &dot;
  const PackedOperands &operands;
  /// `registers` counts those of one row of the tile, and `tuples` those of one block.
  int64_t lanes, rows, registers, tuples;
  Index blocks;
  Type byte;
  VectorType floats, integers, bytes;
};

class PackedTileEmitter final : public TileEmitter {
public:
  PackedTileEmitter(Emitter &e, const ProductSetup &setup, const PackedInstructions &dot)
      : TileEmitter(e, setup), dot(dot) {}

  void multiply(const TileRows &tile, const Strip &strip, const TileOperands &given) override {
    const Panels &panels = setup.panels;
    const BlockParameters &parameters = setup.blockParameters;
    Index firstPanel = strip.number * panels.tile.panels;
    Index firstParameter = firstPanel * (panels.getIterations() * kCodePanelColumns);
    scales = e.advance(parameters.scales, e.getF32Type(), firstParameter);
    zeroPoints = parameters.zeroPoints;
    if (zeroPoints && !parameters.sharesZeroPoint)
      zeroPoints = e.advance(zeroPoints, parameters.zeroPointType, firstParameter);
    lastPanel = e.size(Dim::ceilDiv(panels.columns, kCodePanelColumns) - 1) - firstPanel;
    callMicrokernel(tile.height, given);
  }

private:
  /// These microkernels are long, so there is one only for each power of two. A tile of 7 rows
  /// calls those for 4, 2 and 1.
  void callMicrokernel(const Index &height, const TileOperands &given) override {
    for (int64_t part = llvm::bit_floor<uint32_t>(setup.heights.front()); part > 0; part /= 2) {
      if (llvm::none_of(setup.heights, [&](int64_t each) { return each & part; }))
        continue;
      e.when(Index(e, e.make<arith::AndIOp>(height, e.size(part))).isEqual(part), [&] {
        Index first(e, e.make<arith::AndIOp>(height, e.size(-2 * part)));
        const Dim &rowStride = given.layout.rowStride;
        callForRows(part,
                    {e.advance(given.lhs, e.getI8Type(), first * rowStride), e.size(rowStride),
                     given.panels, scales, zeroPoints, given.iterations, lastPanel,
                     e.advance(given.sums, e.getF32Type(), first * given.sumsStride)});
      });
    }
  }

  /// The depth is an argument, so layers of all sizes share the microkernel.
  void callForRows(int64_t rows, PackedOperands operands) {
    const PackedFormat &format = *setup.panels.packed;
    const BlockParameters &parameters = setup.blockParameters;
    std::string kind = llvm::formatv("blocks_{0}_{1}_{2}x{3}", format.isInteger ? "i8" : "f32",
                                     format.bits, rows, setup.panels.tile.getColumns());
    std::string key = llvm::formatv(
        "{0} {1} {2} {3} {4}", kind, format.blockSize, setup.sumsStride, parameters.sharesZeroPoint,
        parameters.zeroPointType ? getElementName(parameters.zeroPointType) : "");
    callShared(
        e, kind, key,
        {&operands.rows, &operands.rowStride, &operands.codes, &operands.scales,
         &operands.zeroPoints, &operands.blocks, &operands.lastPanel, &operands.sums},
        [&](Emitter &inner) { PackedMicrokernel(inner, setup, dot, rows, operands).emit(); });
  }

  const PackedInstructions &dot;
  /// The operands of these names for the current strip.
  Value scales, zeroPoints, lastPanel;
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
