#include "PackedStrip.h"

#include "CodeTables.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;
using Array = BlockParameters::Array;

static_assert(kCodePanelColumns == kPanelColumns);

static constexpr int64_t kMostStepCodes = 32, kWordBytes = 4;

template <typename Parameters>
static auto listArrays(Parameters &all) {
  return std::array{&all.scales, &all.subScales, &all.offsets, &all.subOffsets, &all.zeroPoints};
}

PackedOperands::PackedOperands(Emitter &e, const ProductSetup &setup, const Strip &strip)
    : codes(strip.panels), parameters(setup.blockParameters),
      blocks(e.size(setup.panels.getIterations())) {
  const Panels &panels = setup.panels;
  Index firstPanel = strip.number * panels.tile.panels;
  Index inStack = strip.earlierPanels ? firstPanel + Index(e, strip.earlierPanels) : firstPanel;
  for (Array *array : listArrays(parameters))
    if (array->start && !array->isShared())
      array->start = e.advance(
          array->start, array->element,
          inStack * (Dim::ceilDiv(panels.getIterations(), array->blocks) * kCodePanelColumns));
  lastPanel = e.size(Dim::ceilDiv(panels.columns, kCodePanelColumns) - 1) - firstPanel;
}

SmallVector<Value *> PackedOperands::listAfter(ArrayRef<Value *> others) {
  SmallVector<Value *> all(others);
  all.append({&codes, &blocks, &lastPanel});
  for (Array *array : listArrays(parameters))
    all.push_back(&array->start);
  return all;
}

std::string qc::describePackedWeights(const ProductSetup &setup) {
  const PackedFormat &format = *setup.panels.packed;
  std::string key = llvm::formatv(" {0} {1} {2} {3}", format.bits, format.blockSize,
                                  format.isInteger, format.isUnsigned);
  for (const Array *array : listArrays(setup.blockParameters))
    key += array->start ? " " + getElementName(array->element) + "/" + std::to_string(array->blocks)
                        : " -";
  for (float entry : format.table)
    key += " " + std::to_string(llvm::bit_cast<uint32_t>(entry));
  return key;
}

SmallVector<Factor, 3> qc::listFactors(const ProductSetup &setup) {
  SmallVector<Factor, 3> factors = {Factor::Scale};
  if (setup.blockParameters.zeroPoints.start)
    factors.push_back(Factor::ZeroPoint);
  if (setup.blockParameters.offsets.start)
    factors.push_back(Factor::Offset);
  return factors;
}

static Value locateRowFactor(Emitter &e, const PackedFormat &format, Value start, Factor factor) {
  return e.advance(start, e.getI8Type(),
                   e.size(format.blockSize + llvm::to_underlying(factor) * kWordBytes));
}

Value qc::loadRowCentering(Emitter &e, const PackedFormat &format, Value start) {
  return e.load(e.getI32Type(), locateRowFactor(e, format, start, Factor::ZeroPoint));
}

Value qc::loadRowFactor(Emitter &e, const PackedFormat &format, Value start, Factor factor) {
  if (factor == Factor::ZeroPoint)
    return e.make<arith::SIToFPOp>(e.getF32Type(), loadRowCentering(e, format, start));
  return e.load(e.getF32Type(), locateRowFactor(e, format, start, factor));
}

Value qc::addScaledBlock(Emitter &e, Value result, Value sum, ArrayRef<Factor> factors,
                         ArrayRef<Value> ofRow, ArrayRef<Value> ofColumns) {
  auto addProduct = [&](Factor wanted, Value to) {
    for (auto [factor, left, right] : llvm::zip_equal(factors, ofRow, ofColumns))
      if (factor == wanted)
        to = e.make<math::FmaOp>(left, right, to);
    return to;
  };
  sum = addProduct(Factor::ZeroPoint, e.make<arith::SIToFPOp>(result.getType(), sum));
  Value scale = e.make<arith::MulFOp>(ofRow.front(), ofColumns.front());
  return addProduct(Factor::Offset, e.make<math::FmaOp>(sum, scale, result));
}

StripReader::StripReader(Emitter &e, const ProductSetup &setup)
    : e(e), setup(setup), format(*setup.panels.packed), lanes(setup.panels.geometry->lanes),
      registers(setup.panels.tile.getColumns() / lanes),
      steps(format.blockSize / std::gcd(format.blockSize, kMostStepCodes)),
      stepTuples(format.blockSize / steps / kCodeTupleBytes), byte(e.getI8Type()),
      floats(VectorType::get(lanes, e.getF32Type())),
      integers(VectorType::get(lanes, e.getI32Type())),
      bytes(VectorType::get(lanes * kCodeTupleBytes, byte)) {}

PackedStrip::PackedStrip(Emitter &e, const ProductSetup &setup, const PackedOperands &operands)
    : StripReader(e, setup), operands(operands), parameters(operands.parameters),
      tuples(format.countTuples(format.blockSize)), blocks(e, operands.blocks) {}

/// The panel that holds register `reg`, counted from the strip's first.
Index PackedStrip::getPanel(int64_t reg) {
  int64_t panel = reg * lanes / kCodePanelColumns;
  return panel == 0 ? e.size(0) : Index(e, operands.lastPanel).min(panel);
}

/// One element for each column, as registers hold it.
Value PackedStrip::loadParameters(const Array &array, int64_t reg, const Index &block) {
  Type element = getRegisterType(array.element);
  if (array.isShared())
    return e.splat(e.load(element, array.start), lanes);
  Index count = (blocks + (array.blocks - 1)) / array.blocks;
  Index at = (getPanel(reg) * count + block / array.blocks) * kCodePanelColumns +
             reg * lanes % kCodePanelColumns;
  return e.load(VectorType::get(lanes, element), e.advance(array.start, element, at));
}

Value PackedStrip::loadLevels(const Array &upper, const Array &factors, int64_t reg,
                              const Index &block) {
  Value result = loadParameters(upper, reg, block);
  if (isHalf(upper.element)) {
    result = e.widenHalves(result, upper.element);
  } else if (upper.element.isInteger()) {
    // The bits of 2^(n - 128) are (n - 1) << 23. For 0 and 1 it is subnormal, and they are
    // (n + 1) << 21, which is the larger number only then.
    Value exponents = e.make<arith::ExtUIOp>(integers, result);
    auto place = [&](double addend, double shift) {
      return e.make<arith::ShLIOp>(e.make<arith::AddIOp>(exponents, e.constant(integers, addend)),
                                   e.constant(integers, shift));
    };
    Value normal = place(-1, 23), subnormal = place(1, 21);
    result = e.make<arith::BitcastOp>(floats, e.make<arith::MaxSIOp>(normal, subnormal));
  }
  if (!factors.start)
    return result;
  return e.make<arith::MulFOp>(
      result, e.make<arith::SIToFPOp>(floats, loadParameters(factors, reg, block)));
}

Value PackedStrip::loadZeroPoints(int64_t reg, const Index &block) {
  if (!parameters.zeroPoints.start)
    return e.constant(floats, static_cast<double>(format.getCenter()));
  Value zeros = loadParameters(parameters.zeroPoints, reg, block);
  return parameters.zeroPoints.element.isF32() ? zeros : e.make<arith::UIToFPOp>(floats, zeros);
}

Value PackedStrip::loadFactor(int64_t reg, const Index &block, Factor factor) {
  if (factor == Factor::Scale)
    return loadLevels(parameters.scales, parameters.subScales, reg, block);
  if (factor == Factor::Offset)
    return loadLevels(parameters.offsets, parameters.subOffsets, reg, block);
  return e.make<math::FmaOp>(loadZeroPoints(reg, block),
                             e.constant(floats, 1 / static_cast<double>(format.getCenter())),
                             e.constant(floats, -1));
}

Value PackedStrip::loadTuple(int64_t reg, const Index &block, const Index &tuple) {
  Index at = ((getPanel(reg) * blocks + block) * tuples + tuple) * kPanelTupleBytes +
             reg * lanes % kCodePanelColumns * kCodeTupleBytes;
  return e.load(integers, e.advance(operands.codes, byte, at));
}

/// A negative distance shifts up.
Value PackedStrip::shiftDown(Value words, int64_t distance) {
  Value count = e.constant(integers, static_cast<double>(std::abs(distance)));
  return distance < 0 ? e.make<arith::ShLIOp>(words, count)
                      : e.createOrFold<arith::ShRUIOp>(words, count);
}

/// Moves `width` bits of each byte from one position to another, and clears the others.
Value PackedStrip::takeBits(Value words, int64_t from, int64_t width, int64_t to) {
  // AArch64 can shift bytes, and then needs no mask for their highest bits.
  if (from + width == 8 && to == 0)
    return e.createOrFold<arith::ShRUIOp>(e.make<vector::BitCastOp>(bytes, words),
                                          e.constant(bytes, static_cast<double>(from)));
  return e.make<arith::AndIOp>(e.make<vector::BitCastOp>(bytes, shiftDown(words, from - to)),
                               e.constant(bytes, ((1 << width) - 1) << to));
}

/// `tuple` counts unpacked tuples from the stored tuple `first` on, at which a run starts.
Value PackedStrip::unpackField(int64_t reg, const Index &block, const Index &first, int64_t tuple,
                               ByteField field) {
  int64_t lowBits = format.getLowBits(), codesInByte = 8 / lowBits;
  int64_t firstCode = tuple / codesInByte * codesInByte * kCodeTupleBytes + tuple % codesInByte;
  auto take = [&](BlockFormat::Place place, int64_t from, int64_t width, int64_t to) {
    return takeBits(loadTuple(reg, block, first + place.byte / kCodeTupleBytes), place.shift + from,
                    width, to);
  };
  BlockFormat::Place low = format.locateLowBits(firstCode);
  int64_t subtracted = field.isCentered ? format.getCenter() : 0;
  if (!format.table.empty()) {
    auto entries = llvm::map_to_vector(format.table, [&](float entry) {
      int64_t unpacked = static_cast<int64_t>(entry) + format.getCenter();
      return static_cast<int8_t>((unpacked >> field.shift & ((1 << field.width) - 1)) - subtracted);
    });
    return lookUpCodes(e, ArrayRef<int8_t>(entries), take(low, 0, lowBits, 0));
  }
  // Only codes of 8 bits are multiplied in parts.
  Value codes = take(low, field.shift, std::min(field.width, lowBits), 0);
  if (format.getHighBits())
    codes = e.make<arith::OrIOp>(
        codes, take(format.locateHighBits(firstCode), 0, format.getHighBits(), lowBits));
  return e.createOrFold<arith::SubIOp>(codes, e.constant(bytes, static_cast<double>(subtracted)));
}

Value PackedStrip::loadField(int64_t reg, const Index &block, const Index &step, int64_t tuple,
                             ByteField field) {
  return unpackField(reg, block, step * (tuples / steps), tuple, field);
}

Values PackedStrip::unpack(int64_t reg, const Index &block, const Index &step) {
  if (reg == 0) {
    prefetchStep(block, step);
    prefetchParameters(block);
  }
  return llvm::map_to_vector(llvm::seq(stepTuples), [&](int64_t tuple) {
    return loadField(reg, block, step, tuple, {0, format.getUnpackedBits(), /*isCentered=*/true});
  });
}

/// Returns `code - zeroPoint` as floats, for the code that starts at bit `position` of each lane.
/// ORing a code into the mantissa of a power of two saves a shift and a conversion: at bit 4,
/// code 9 turns 2^19 into 2^19 + 9. That power is then subtracted with the zero point.
Value PackedStrip::centerCodes(Value words, int64_t position, Value zeroPoints) {
  int64_t shift = position % 16;
  float power = std::ldexp(1.0F, static_cast<int>(23 - shift));
  Value field =
      e.make<arith::AndIOp>(shiftDown(words, position - shift),
                            e.constant(integers, ((1 << format.getUnpackedBits()) - 1) << shift));
  Value raised = e.make<arith::BitcastOp>(
      floats, e.make<arith::OrIOp>(field, e.constant(integers, llvm::bit_cast<int32_t>(power))));
  Value base = e.constant(floats, power);
  if (parameters.zeroPoints.start && parameters.zeroPoints.element.isF32())
    return e.make<arith::SubFOp>(e.make<arith::SubFOp>(raised, base), zeroPoints);
  return e.make<arith::SubFOp>(raised, e.make<arith::AddFOp>(base, zeroPoints));
}

Value PackedStrip::loadValues(int64_t reg, const Index &block, const Index &run, int64_t code,
                              Value zeroPoints) {
  Index first = run * format.countTuples(format.getRunCodes());
  int64_t position = code * format.getLowBits();
  if (!holdsBytes(format.table))
    return lookUpCodes(e, format.table, shiftDown(loadTuple(reg, block, first), position));
  if (format.table.empty() && !format.getHighBits())
    return centerCodes(loadTuple(reg, block, first), position, zeroPoints);
  // LLVM merges the unpacking for the four codes that share an unpacked tuple.
  int64_t codesInByte = 8 / format.getLowBits(), lowByte = code / codesInByte;
  Value unpacked =
      unpackField(reg, block, first, lowByte / kCodeTupleBytes * codesInByte + code % codesInByte,
                  {0, format.getUnpackedBits()});
  return centerCodes(e.make<vector::BitCastOp>(integers, unpacked), lowByte % kCodeTupleBytes * 8,
                     zeroPoints);
}

StripReader::LoadWeights PackedStrip::startFloatBlock(const Index &block) {
  Values scales, offsets, zeroPoints;
  for (int64_t reg : llvm::seq(registers)) {
    scales.push_back(loadFactor(reg, block, Factor::Scale));
    offsets.push_back(format.hasOffsets ? loadFactor(reg, block, Factor::Offset) : Value());
    zeroPoints.push_back(loadZeroPoints(reg, block));
  }
  return [=](int64_t reg, const Index &run, int64_t code) {
    Value values = loadValues(reg, block, run, code, zeroPoints[reg]);
    return offsets[reg] ? e.make<math::FmaOp>(values, scales[reg], offsets[reg])
                        : e.make<arith::MulFOp>(values, scales[reg]);
  };
}

void PackedStrip::prefetchStep(const Index &block, const Index &step) {
  int64_t lines = tuples / steps * setup.panels.tile.panels;
  Index ahead = ((blocks + block) * steps + step) * lines;
  for (int64_t line : llvm::seq(lines))
    e.prefetch(e.advance(operands.codes, byte, (ahead + line) * kPanelTupleBytes));
}

void PackedStrip::prefetchParameters(const Index &block) {
  for (const Array *array : listArrays(parameters)) {
    if (!array->start || array->isShared())
      continue;
    int64_t stride = setup.panels.tile.getColumns() * getByteWidth(array->element);
    Index ahead = (blocks + block) / array->blocks * stride;
    for (int64_t at = 0; at < stride; at += kPanelTupleBytes)
      e.prefetch(e.advance(array->start, byte, ahead + at));
  }
}
