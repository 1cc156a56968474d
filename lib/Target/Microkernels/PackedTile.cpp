#include "PackedTile.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

SmallVector<ByteField, 2> qc::listFields(const PackedFormat &format,
                                         const PackedInstructions &dot) {
  int64_t width = format.getUnpackedBits();
  if (width < 8 || dot.wholeBytes == WholeBytes::Unsigned)
    return {{0, width}};
  if (dot.wholeBytes == WholeBytes::Signed)
    return {{0, width, /*isCentered=*/true}};
  return {{4, 4}, {0, 4}};
}

/// The number of instructions that a partial sum of 16 bits can take without overflow. Each adds
/// two products.
static int64_t countTuplesInWords(ByteField field) {
  int64_t largest = 2 * ((int64_t{1} << field.width) - 1) * static_cast<int64_t>(kLargestBlockByte);
  return static_cast<int64_t>(llvm::bit_floor<uint64_t>(INT16_MAX / largest));
}

namespace {
struct RegisterFile {
  int64_t count, bits;
};
} // namespace

static bool isX86(Emitter &e) {
  return e.getLibrary().getMachine().architecture == Architecture::X86_64;
}

static RegisterFile getRegisterFile(Emitter &e) {
  if (!isX86(e))
    return {32, 128};
  return e.getLibrary().getMachine().features & QC_FEATURE_AVX512 ? RegisterFile{32, 512}
                                                                  : RegisterFile{16, 256};
}

/// Passes a sum through an empty `asm`, which LLVM can neither move nor see through. It would
/// otherwise finish one sum after another, and spill all the operands that they share.
static Value keepInOrder(Emitter &e, Value sum) {
  auto type = cast<VectorType>(sum.getType());
  if (type.getNumElements() * type.getElementTypeBitWidth() > getRegisterFile(e).bits)
    return sum;
  return LLVM::InlineAsmOp::create(
             e, TypeRange(type), ValueRange(sum),
             {e.getNamedAttr("asm_string", e.getStringAttr("")),
              e.getNamedAttr("constraints", e.getStringAttr(isX86(e) ? "=v,0" : "=w,0")),
              e.getNamedAttr("has_side_effects", e.getUnitAttr())})
      .getResult(0);
}

namespace {

/// Each list of sums here has one value for each register of the tile, row by row.
class PackedTile {
public:
  PackedTile(StripReader &weights, const PackedInstructions &dot, const PackedRows &rows)
      : e(weights.e), weights(weights), format(weights.format), dot(dot), rows(rows),
        registers(weights.registers) {}

  void emit(Value blocks) {
    // The larger tiles spill.
    e.alignStack();
    int64_t count = rows.count * registers, kept = countKeptResults();
    Value zeros = e.constant(weights.floats, 0);
    for (int64_t index : llvm::seq(kept, count))
      e.store(zeros, locateResult(index));
    Values results = e.loop(
        e.size(0), {e, blocks}, 1, Values(kept, zeros), [&](const Index &block, ValueRange old) {
          weights.prefetchParameters(block);
          return format.isInteger ? addIntegerBlock(block, old) : addFloatBlock(block, old);
        });
    for (int64_t index : llvm::seq(kept))
      e.store(results[index], locateResult(index));
  }

private:
  /// The results that fit the registers beside a block's sums and operands. The others are updated
  /// in memory, since LLVM would spill them several times in each block.
  int64_t countKeptResults() const {
    int64_t count = rows.count * registers;
    if (!format.isInteger)
      return count;
    constexpr int64_t kTemporaries = 6;
    int64_t operands = registers + (dot.tuplesInLoad > 1 ? rows.count : 0) + kTemporaries;
    int64_t sums = count * llvm::size(listFields(format, dot));
    return std::clamp<int64_t>(getRegisterFile(e).count - sums - operands, 0, count);
  }

  Value locateResult(int64_t index) {
    int64_t offset =
        index / registers * weights.setup.sumsStride + index % registers * weights.lanes;
    return e.advance(rows.sums, e.getF32Type(), e.size(offset));
  }

  /// Prefetches this tile's share of the next strip's codes, for one of a block's equal `parts`.
  /// The processor's own prefetching stops at each page.
  void prefetch(const Index &block, const Index &part, int64_t parts) {
    if (!rows.prefetch)
      return;
    Index stride(e, rows.prefetchStride);
    int64_t lines = format.countTuples(format.blockSize) / parts * weights.setup.panels.tile.panels;
    auto fetchLines = [&](const Index &ahead, int64_t sharers) {
      for (int64_t line : llvm::seq(llvm::divideCeilSigned(lines, sharers)))
        e.prefetch(e.advance(rows.prefetch, weights.byte, ahead + line * kPanelTupleBytes));
    };
    int64_t streams = rows.prefetchStreams;
    if (streams == 0)
      return fetchLines(block * stride + part * ((stride + (parts - 1)) / parts), rows.fewestTiles);
    for (int64_t stream : llvm::seq(streams))
      fetchLines((block * parts + part) * (lines * kPanelTupleBytes / streams) + stride * stream,
                 streams);
  }

  /// The sums of the rows' bytes times the unpacked codes less the center.
  Values sumBlock(const Index &block) {
    SmallVector<ByteField, 2> fields = listFields(format, dot);
    Values sums(rows.count * registers, e.constant(weights.integers, 0));
    // To add the row's `-center * sum(bytes)` subtracts the center from each code.
    auto center = [&] {
      if (fields.front().isCentered || format.isUnsigned)
        return;
      for (int64_t row : llvm::seq(rows.count)) {
        Value term = e.splat(loadRowCentering(e, format, locate(row, block)), weights.lanes);
        for (Value &sum : MutableArrayRef(sums).slice(row * registers, registers))
          sum = e.createOrFold<arith::AddIOp>(sum, term);
      }
    };
    // That is free as the start of a dot instruction's sums. Beside partial sums it would take
    // registers, so there it comes last.
    bool centersFirst = !dot.widen && fields.size() == 1;
    if (centersFirst)
      center();
    for (ByteField field : fields) {
      if (field.shift != fields.front().shift)
        for (Value &sum : sums)
          sum = e.make<arith::ShLIOp>(
              sum, e.constant(weights.integers, static_cast<double>(field.width)));
      sums = e.loop(e.size(0), e.size(weights.steps), 1, sums, [&](const Index &step, Values old) {
        return addStep(block, step, field, std::move(old));
      });
    }
    if (!centersFirst)
      center();
    return sums;
  }

  /// Takes and returns the results that are kept in registers, which are the first ones.
  Values addIntegerBlock(const Index &block, Values kept) {
    Values sums = sumBlock(block);
    SmallVector<Factor, 3> factors = listFactors(weights.setup);
    SmallVector<Values> ofColumns(registers);
    for (int64_t reg : llvm::seq(registers))
      for (Factor factor : factors)
        ofColumns[reg].push_back(weights.loadFactor(reg, block, factor));
    for (int64_t row : llvm::seq(rows.count)) {
      Values ofRow = llvm::map_to_vector(factors, [&](Factor factor) {
        if (factor != Factor::ZeroPoint)
          return e.splat(loadRowFactor(e, format, locate(row, block), factor), weights.lanes);
        Value whole = e.splat(loadRowCentering(e, format, locate(row, block)), weights.lanes);
        return e.make<arith::SIToFPOp>(weights.floats, whole);
      });
      for (int64_t reg : llvm::seq(registers)) {
        int64_t index = row * registers + reg;
        auto addTo = [&](Value result) {
          return addScaledBlock(e, result, sums[index], factors, ofRow, ofColumns[reg]);
        };
        if (index < llvm::size(kept))
          kept[index] = addTo(kept[index]);
        else
          e.store(addTo(e.load(weights.floats, locateResult(index))), locateResult(index));
      }
    }
    return kept;
  }

  Values addFloatBlock(const Index &block, const Values &initial) {
    StripReader::LoadWeights load = weights.startFloatBlock(block);
    int64_t runCodes = format.getRunCodes();
    int64_t runs = format.blockSize / runCodes;
    return e.loop(e.size(0), e.size(runs), 1, initial, [&](const Index &run, Values sums) {
      prefetch(block, run, runs);
      for (int64_t code : llvm::seq(runCodes)) {
        auto columns = llvm::map_to_vector(llvm::seq(registers),
                                           [&](int64_t reg) { return load(reg, run, code); });
        for (int64_t row : llvm::seq(rows.count)) {
          Value at = e.advance(locate(row, block), e.getF32Type(), run * runCodes + code);
          Value left = e.splat(e.load(e.getF32Type(), at), weights.lanes);
          for (auto [sum, weight] : llvm::zip(llvm::drop_begin(sums, row * registers), columns))
            sum = e.make<math::FmaOp>(left, weight, sum);
        }
      }
      return sums;
    });
  }

  /// The sums of one row share no operands.
  Value pin(Value sum) { return rows.count > 1 ? keepInOrder(e, sum) : sum; }

  Value locate(int64_t row, const Index &block) {
    return e.advance(rows.start, weights.byte,
                     Index(e, rows.stride) * row + block * format.getRowBlockBytes());
  }

  /// Broadcasts one of a step's tuples. `loaded` holds the row's last load.
  Value loadTuple(int64_t row, const Index &block, const Index &step, int64_t tuple,
                  Value &loaded) {
    int64_t lane = tuple % dot.tuplesInLoad;
    if (lane == 0)
      loaded =
          e.load(VectorType::get(dot.tuplesInLoad, e.getI32Type()),
                 e.advance(locate(row, block), e.getI32Type(), step * weights.stepTuples + tuple));
    Value spread =
        e.make<vector::ShuffleOp>(loaded, loaded, SmallVector<int64_t>(weights.lanes, lane));
    return e.make<vector::BitCastOp>(weights.bytes, spread);
  }

  /// Adds the products of one field of a step's codes.
  Values addStep(const Index &block, const Index &step, ByteField field, Values sums) {
    if (field.shift == 0)
      prefetch(block, step, weights.steps);
    int64_t atOnce =
        dot.widen ? std::min(countTuplesInWords(field), weights.stepTuples) : weights.stepTuples;
    Values loaded(rows.count);
    for (int64_t first = 0; first < weights.stepTuples; first += atOnce) {
      Values partial = dot.widen ? Values(sums.size()) : sums;
      for (int64_t tuple : llvm::seq(first, first + atOnce)) {
        auto columns = llvm::map_to_vector(llvm::seq(registers), [&](int64_t reg) {
          return weights.loadField(reg, block, step, tuple, field);
        });
        for (int64_t row : llvm::seq(rows.count)) {
          Value left = loadTuple(row, block, step, tuple, loaded[row]);
          for (auto [sum, codes] : llvm::zip(llvm::drop_begin(partial, row * registers), columns))
            sum = pin(dot.accumulate(e, sum, codes, left));
        }
      }
      for (auto [sum, part] : llvm::zip_equal(sums, partial))
        sum = dot.widen ? pin(dot.widen(e, sum, part)) : part;
    }
    return sums;
  }

  Emitter &e;
  StripReader &weights;
  const PackedFormat &format;
  const PackedInstructions &dot;
  const PackedRows &rows;
  int64_t registers;
};

} // namespace

void qc::emitPackedTile(StripReader &weights, const PackedInstructions &dot, const PackedRows &rows,
                        Value blocks) {
  PackedTile(weights, dot, rows).emit(blocks);
}
