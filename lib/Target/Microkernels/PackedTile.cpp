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

/// Passes a sum through an empty `asm`, which LLVM can neither move nor see through. It would
/// otherwise finish one sum after another, and spill all the operands that they share.
static Value keepInOrder(Emitter &e, Value sum) {
  const Machine &machine = e.getLibrary().getMachine();
  bool isX86 = machine.architecture == Architecture::X86_64;
  int64_t registerBits = !isX86 ? 128 : machine.features & QC_FEATURE_AVX512 ? 512 : 256;
  auto type = cast<VectorType>(sum.getType());
  if (type.getNumElements() * type.getElementTypeBitWidth() > registerBits)
    return sum;
  return LLVM::InlineAsmOp::create(
             e, TypeRange(type), ValueRange(sum),
             {e.getNamedAttr("asm_string", e.getStringAttr("")),
              e.getNamedAttr("constraints", e.getStringAttr(isX86 ? "=v,0" : "=w,0")),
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
    Values zeros(rows.count * registers, e.constant(weights.floats, 0));
    Values results =
        e.loop(e.size(0), {e, blocks}, 1, zeros, [&](const Index &block, ValueRange old) {
          weights.prefetchBlock(block);
          return format.isInteger ? addIntegerBlock(block, old) : addFloatBlock(block, old);
        });
    for (int64_t index : llvm::seq(rows.count * registers)) {
      int64_t offset =
          index / registers * weights.setup.sumsStride + index % registers * weights.lanes;
      e.store(results[index], e.advance(rows.sums, e.getF32Type(), e.size(offset)));
    }
  }

private:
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

  Values addIntegerBlock(const Index &block, Values results) {
    Values sums = sumBlock(block);
    SmallVector<Factor, 3> factors = listFactors(weights.setup);
    for (int64_t reg : llvm::seq(registers)) {
      Values ofColumns = llvm::map_to_vector(
          factors, [&](Factor factor) { return weights.loadFactor(reg, block, factor); });
      for (int64_t row : llvm::seq(rows.count)) {
        Values ofRow = llvm::map_to_vector(factors, [&](Factor factor) {
          if (factor != Factor::ZeroPoint)
            return e.splat(loadRowFactor(e, format, locate(row, block), factor), weights.lanes);
          Value whole = e.splat(loadRowCentering(e, format, locate(row, block)), weights.lanes);
          return e.make<arith::SIToFPOp>(weights.floats, whole);
        });
        Value &result = results[row * registers + reg];
        result = addScaledBlock(e, result, sums[row * registers + reg], factors, ofRow, ofColumns);
      }
    }
    return results;
  }

  Values addFloatBlock(const Index &block, const Values &initial) {
    StripReader::LoadWeights load = weights.startFloatBlock(block);
    int64_t runCodes = format.getRunCodes();
    Index runs = e.size(format.blockSize / runCodes);
    return e.loop(e.size(0), runs, 1, initial, [&](const Index &run, Values sums) {
      weights.prefetchRun(block, run);
      for (int64_t code : llvm::seq(runCodes)) {
        auto columns = llvm::map_to_vector(llvm::seq(registers),
                                           [&](int64_t reg) { return load(reg, run, code); });
        for (int64_t row : llvm::seq(rows.count)) {
          Value left = loadFromRow(e.getF32Type(), row, block, run * runCodes + code);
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

  /// Broadcasts one element of a row's block.
  Value loadFromRow(Type element, int64_t row, const Index &block, const Index &number) {
    return e.splat(e.load(element, e.advance(locate(row, block), element, number)), weights.lanes);
  }

  /// Adds the products of one field of a step's codes.
  Values addStep(const Index &block, const Index &step, ByteField field, Values sums) {
    if (field.shift == 0)
      weights.prefetchStep(block, step);
    int64_t atOnce =
        dot.widen ? std::min(countTuplesInWords(field), weights.stepTuples) : weights.stepTuples;
    for (int64_t first = 0; first < weights.stepTuples; first += atOnce) {
      Values partial = dot.widen ? Values(sums.size()) : sums;
      for (int64_t tuple : llvm::seq(first, first + atOnce)) {
        auto columns = llvm::map_to_vector(llvm::seq(registers), [&](int64_t reg) {
          return weights.loadField(reg, block, step, tuple, field);
        });
        for (int64_t row : llvm::seq(rows.count)) {
          Value left = e.make<vector::BitCastOp>(
              weights.bytes,
              loadFromRow(e.getI32Type(), row, block, step * weights.stepTuples + tuple));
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
