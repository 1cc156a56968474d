#include "HalfStrips.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// The pass over a strip takes about 0.4 times as long as a tile. Widening in registers adds only
/// 2% to each tile on Zen 3, though more where it shares its pipes with the multiplications.
static constexpr int64_t kFewTiles = 12;

bool HalfStrips::pays(plan::TiledProductOp op, const ProductSetup &setup) {
  return setup.panels.narrow && !setup.hasFewColumns &&
         plan::Access::of(op.getPanels()).getPlace() == plan::Place::Weights &&
         !(kFewTiles - setup.blockTiles).isKnownNonNegative();
}

HalfStrips::HalfStrips(Emitter &e, const Multiplier &multiplier, ProductSetup setup,
                       const Dim &offset)
    : e(e), half(setup.panels.narrow), stripElements(setup.panels.getStripElements()),
      floats(e.advance(setup.scratch, e.getI8Type(), e.size(offset))) {
  setup.panels.narrow = nullptr;
  tiles = multiplier.start(e, setup);
}

Value HalfStrips::areWidenedFor(const Index &tileCount) {
  return e.size(kFewTiles).isLess(tileCount);
}

Value HalfStrips::locate(const Index &slot) {
  return e.advance(floats, e.getF32Type(), slot * stripElements);
}

void HalfStrips::widen(const Index &tileCount, Value strip, const Index &slot) {
  auto halves = VectorType::get(kPanelColumns, getMemoryType(half));
  e.when(areWidenedFor(tileCount), [&] {
    Value target = locate(slot);
    e.loop(e.size(0), e.size(stripElements), kPanelColumns, [&](const Index &at) {
      e.store(e.widenHalves(e.load(halves, e.advance(strip, half, at)), half),
              e.advance(target, e.getF32Type(), at));
    });
  });
}

TileOperands HalfStrips::redirect(TileOperands operands, const Index &slot) {
  operands.panels = locate(slot);
  return operands;
}
