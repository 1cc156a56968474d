#include "PackedStrip.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

static_assert(kCodePanelColumns == kPanelColumns);

PackedOperands::PackedOperands(Emitter &e, const ProductSetup &setup, const Strip &strip)
    : codes(strip.panels), zeroPoints(setup.blockParameters.zeroPoints),
      blocks(e.size(setup.panels.getIterations())) {
  const Panels &panels = setup.panels;
  const BlockParameters &parameters = setup.blockParameters;
  Index firstPanel = strip.number * panels.tile.panels;
  Index firstParameter = firstPanel * (panels.getIterations() * kCodePanelColumns);
  scales = e.advance(parameters.scales, e.getF32Type(), firstParameter);
  if (zeroPoints && !parameters.sharesZeroPoint)
    zeroPoints = e.advance(zeroPoints, parameters.zeroPointType, firstParameter);
  lastPanel = e.size(Dim::ceilDiv(panels.columns, kCodePanelColumns) - 1) - firstPanel;
}

SmallVector<Value *> PackedOperands::listAfter(ArrayRef<Value *> others) {
  SmallVector<Value *> all(others);
  all.append({&codes, &scales, &zeroPoints, &blocks, &lastPanel});
  return all;
}

std::string qc::describePackedWeights(const ProductSetup &setup) {
  const PackedFormat &format = *setup.panels.packed;
  const BlockParameters &parameters = setup.blockParameters;
  return llvm::formatv(" {0} {1} {2} {3}", format.bits, format.blockSize,
                       parameters.sharesZeroPoint,
                       parameters.zeroPointType ? getElementName(parameters.zeroPointType) : "");
}

Value qc::addScaledBlock(Emitter &e, Value result, Value sum, Value rowScale, Value scales,
                         Value excess, function_ref<Value()> loadOffset) {
  sum = e.make<arith::SIToFPOp>(result.getType(), sum);
  if (excess)
    sum = e.make<math::FmaOp>(excess, loadOffset(), sum);
  return e.make<math::FmaOp>(sum, e.make<arith::MulFOp>(rowScale, scales), result);
}

PackedStrip::PackedStrip(Emitter &e, const ProductSetup &setup, const PackedOperands &operands)
    : e(e), setup(setup), format(*setup.panels.packed), parameters(setup.blockParameters),
      operands(operands), lanes(setup.panels.geometry->lanes),
      tuples(format.blockSize * format.bits / 8 / kCodeTupleBytes), blocks(e, operands.blocks),
      byte(e.getI8Type()), floats(VectorType::get(lanes, e.getF32Type())),
      integers(floats.clone(e.getI32Type())),
      bytes(VectorType::get(lanes * kCodeTupleBytes, byte)) {}

/// The number of a block in the panel that holds register `reg`, counted from the strip's start.
Index PackedStrip::locateBlock(int64_t reg, const Index &block) {
  int64_t panel = reg * lanes / kCodePanelColumns;
  return panel == 0 ? block : Index(e, operands.lastPanel).min(panel) * blocks + block;
}

Value PackedStrip::loadParameters(Value start, Type element, int64_t reg, const Index &block) {
  Index at = locateBlock(reg, block) * kCodePanelColumns + reg * lanes % kCodePanelColumns;
  return e.load(floats.clone(getRegisterType(element)), e.advance(start, element, at));
}

Value PackedStrip::loadScales(int64_t reg, const Index &block) {
  return loadParameters(operands.scales, e.getF32Type(), reg, block);
}

Value PackedStrip::loadZeroPoints(int64_t reg, const Index &block) {
  Type element = parameters.zeroPointType;
  if (!element)
    return e.constant(floats, getMiddleCode());
  Value zeros = parameters.sharesZeroPoint
                    ? e.splat(e.load(getRegisterType(element), operands.zeroPoints), lanes)
                    : loadParameters(operands.zeroPoints, element, reg, block);
  return element.isF32() ? zeros : e.make<arith::UIToFPOp>(floats, zeros);
}

Value PackedStrip::loadExcess(int64_t reg, const Index &block) {
  if (!parameters.zeroPointType)
    return {};
  return e.make<math::FmaOp>(loadZeroPoints(reg, block), e.constant(floats, 1 / getMiddleCode()),
                             e.constant(floats, -1));
}

Value PackedStrip::loadCodes(int64_t reg, const Index &block, const Index &tuple) {
  Index at = (locateBlock(reg, block) * tuples + tuple) * kPanelTupleBytes +
             reg * lanes % kCodePanelColumns * kCodeTupleBytes;
  return e.load(integers, e.advance(operands.codes, byte, at));
}

Value PackedStrip::shiftDown(Value codes, int64_t distance) {
  return e.createOrFold<arith::ShRUIOp>(codes, e.constant(integers, static_cast<double>(distance)));
}

Value PackedStrip::takeField(Value codes, int64_t shift, int64_t width) {
  return e.make<arith::AndIOp>(e.make<vector::BitCastOp>(bytes, shiftDown(codes, shift)),
                               e.constant(bytes, (1 << width) - 1));
}

Values PackedStrip::unpack(int64_t reg, const Index &block, const Index &step) {
  int64_t count = kStepCodes * format.bits / 8 / kCodeTupleBytes;
  if (reg == 0) {
    prefetch(operands.codes, tuples, block, step * count, count);
    prefetch(operands.scales, 1, block, e.size(0), 1);
  }
  Values centered;
  for (int64_t tuple : llvm::seq(count)) {
    Value codes = loadCodes(reg, block, step * count + tuple);
    for (int64_t shift = 0; shift < 8; shift += format.bits)
      centered.push_back(e.make<arith::SubIOp>(takeField(codes, shift, format.bits),
                                               e.constant(bytes, getMiddleCode())));
  }
  return centered;
}

void PackedStrip::prefetch(Value start, int64_t lines, const Index &block, const Index &first,
                           int64_t count) {
  int64_t panels = setup.panels.tile.panels;
  Index ahead = blocks * (panels * lines) + (block * lines + first) * panels;
  for (int64_t line : llvm::seq(count * panels))
    e.prefetch(e.advance(start, byte, (ahead + line) * kPanelTupleBytes));
}
