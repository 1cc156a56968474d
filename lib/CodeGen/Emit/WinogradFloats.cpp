// Winograd's algorithm for floats. The compiler has transformed the weights.

#include "WinogradKernel.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using namespace mlir::qc::winograd;

namespace {

class FloatEmitter : public WinogradEmitter {
public:
  FloatEmitter(NestEmitter &e, plan::WinogradOp op, const Multiplier &multiplier)
      : WinogradEmitter(e, op, multiplier, kLanes),
        floats(VectorType::get(e.target.floatMultiplier->geometry.lanes, e.getF32Type())) {}

protected:
  void transformPatch(PatchInputs pixels, const Index &patch) override {
    Dim nextBlock = Access::of(op.getInput()).strides.end()[-2] * (kPatch * maxPatches);
    e.loop(e.size(0), e.size(channels), floats.getNumElements(), [&](const Index &channel) {
      // Of a patch's pixels, only the last two of the last two lines are new.
      if (op.getSchedule().getPrefetchRows())
        for (int64_t pixel : {10, 11, 14, 15})
          e.prefetch(pixels(pixel, channel + nextBlock));
      winograd::transformInputs(
          TermArithmetic{e}, [&](int64_t pixel) { return e.load(floats, pixels(pixel, channel)); },
          [&](int64_t term, Value factors) {
            e.store(factors, inputs.at(term, patch * rowLength + channel));
          });
    });
  }

  Planes prepareWeights(const Block &block) override {
    Access all = Access::of(op.getPanels());
    Index strip = block.firstColumn / columns * panels.getStripElements();
    return {e, all.element, e.advance(e.getAddress(all, block.outer), all.element, strip),
            *panels.getMatrixElements().getConstant()};
  }

  /// After the last term comes the first term of the next strip, or else of the first strip.
  std::pair<Value, int64_t> findNextWeights(const Block &block, const Index &term) override {
    int64_t elements = *panels.getStripElements().getConstant();
    Value isLast = term.isEqual(kTerms - 1);
    Block next = block;
    next.firstColumn = {e, e.select(isLast,
                                    (block.firstColumn + columns) % (panels.getStrips() * columns),
                                    block.firstColumn)};
    Planes weights = prepareWeights(next);
    return {weights.at((term + 1) % kTerms, e.size(0)), elements * getByteWidth(weights.element)};
  }

  Emitter::Values finishPatch(const Block &, const Index &patch, const Index &column) override {
    return transformSums([&](int64_t term) { return loadSums(term, patch, column); });
  }

  /// The type of one register.
  VectorType floats;
};

} // namespace

void codegen::emitWinogradOfFloats(NestEmitter &e, plan::WinogradOp op) {
  FloatEmitter(e, op, *e.target.floatMultiplier).emit();
}
