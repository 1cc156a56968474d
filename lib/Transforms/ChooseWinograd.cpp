#include "quantc/Dialect/Generation.h"
#include "quantc/Dialect/Winograd.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Interpreter/Winograd.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_CHOOSEWINOGRADPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// The lines and pixels of the result.
static Dims getPictureDims(ConvOp op) {
  return Dims(ArrayRef<Dim>(getDims(op)).drop_front().drop_back());
}

/// A result's rounding depends on whether its position is even. Where a generator's tokens lie
/// along a picture, that would change with the cut of a prompt.
static bool isSound(ConvOp op, bool isInGenerator) {
  return fitsWinograd(op) && (!isInGenerator || product(getPictureDims(op)).getConstant()) &&
         evaluateConstant(op.getRhs());
}

/// The batch plays no part here, so that a picture has the same bits in any batch.
static bool pays(ConvOp op) {
  // The transforms take as long as the products of so narrow a layer.
  constexpr int64_t kFewestChannels = 16, kFewestColumns = 8;
  // With fewer patches a layer waits for its weights, which are 16/9 as large when transformed.
  constexpr int64_t kFewestPatches = 16;
  ArrayRef<int64_t> weights = op.getRhs().getType().getShape();
  Dim patches = 1;
  for (const Dim &side : getPictureDims(op)) {
    if ((side - winograd::kPatch).isKnownNegative())
      return false;
    patches = patches * Dim::ceilDiv(side, winograd::kPatch);
  }
  return weights.back() >= kFewestChannels && weights.front() >= kFewestColumns &&
         !(patches - kFewestPatches).isKnownNegative();
}

namespace {

struct ChooseWinograd final : qc::impl::ChooseWinogradPassBase<ChooseWinograd> {
  void runOnOperation() override {
    bool isInGenerator = isGenerator(getOperation());
    getOperation().walk([&](ConvOp op) {
      op.setWinograd((op.getWinograd() || pays(op)) && isSound(op, isInGenerator));
    });
  }
};

} // namespace
