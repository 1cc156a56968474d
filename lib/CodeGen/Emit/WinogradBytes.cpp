// Winograd's algorithm for bytes. The factors fit 16 bits, so all is exact.
//
// Transformed weights take 32 bytes for 9. So they are not stored: each task makes those of its
// strip, and shares that work among its patches.

#include "Kernels.h"
#include "WinogradKernel.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using namespace mlir::qc::winograd;

namespace {

/// Doubles all factors of the weights along each axis, so that none is a fraction.
struct DoublingArithmetic : TermArithmetic {
  Value whole(Value weight) const { return add(weight, weight); }
  Value half(Value weight) const { return weight; }
};

class ByteEmitter final : public WinogradEmitter {
public:
  ByteEmitter(NestEmitter &e, plan::WinogradOp op, const Multiplier &multiplier)
      : WinogradEmitter(e, op, multiplier, 2 * multiplier.geometry.lanes),
        words(VectorType::get(2 * geometry.lanes, e.getI16Type())),
        weights(reservePlanes(e.getI16Type(), channels * columns)), excess(e.constant(words, 0)) {
    if (op.getLhsZeroPoint()) {
      Value start = e.load(e.getI8Type(), e.getAddress(Access::of(op.getLhsZeroPoint()), {}));
      start = e.splat(e.make<arith::ExtUIOp>(e.getI16Type(), start), words.getNumElements());
      excess = e.make<arith::MulIOp>(start, e.constant(words, 4));
    }
  }

private:
  void transformPatch(PatchInputs pixels, const Index &patch) override {
    // Only the term that adds four inputs changes when each has the zero point subtracted.
    constexpr int64_t kAddingTerm = kSide + 1;
    TermArithmetic m{e};
    e.loop(e.size(0), e.size(channels), words.getNumElements(), [&](const Index &channel) {
      winograd::transformInputs(
          m,
          [&](int64_t pixel) {
            Value bytes = e.load(words.clone(e.getI8Type()), pixels(pixel, channel));
            return e.make<arith::ExtUIOp>(words, bytes);
          },
          [&](int64_t term, Value factors) {
            e.store(term == kAddingTerm ? m.sub(factors, excess) : factors,
                    inputs.at(term, patch * rowLength + channel));
          });
    });
  }

  Value getStrip(const Block &block) {
    Value matrix = e.getAddress(Access::of(op.getPanels()), block.outer);
    return e.advance(matrix, e.getI8Type(),
                     block.firstStrip * (kWindow * kWindow * channels * columns));
  }

  /// Each tuple of four bytes gives two tuples of two words.
  Planes prepareWeights(const Block &block) override {
    constexpr int64_t kTupleBytes = 4;
    Value strip = getStrip(block);
    auto halves = VectorType::get(geometry.lanes * kTupleBytes, e.getI8Type());
    e.loop(e.size(0), e.size(columns), geometry.lanes, [&](const Index &column) {
      Index panel = column / kPanelColumns * (kPanelColumns * channels);
      Index inPanel = column % kPanelColumns;
      e.loop(e.size(0), e.size(channels), kTupleBytes, [&](const Index &channel) {
        Index from = panel * (kWindow * kWindow) + channel * kPanelColumns + inPanel * kTupleBytes;
        for (int64_t half : llvm::seq<int64_t>(2)) {
          Index to = panel + (channel + 2 * half) * kPanelColumns + inPanel * 2;
          transformWeights(
              DoublingArithmetic{{e}},
              [&](int64_t tap) {
                Index offset = from + tap * channels * kPanelColumns;
                return widenHalf(e.load(halves, e.advance(strip, e.getI8Type(), offset)), half);
              },
              [&](int64_t term, Value factors) { e.store(factors, weights.at(term, to)); });
        }
      });
    });
    return weights;
  }

  /// The first or the last two bytes of each tuple, as words. Putting each into both halves of its
  /// word, and shifting, moves no byte out of its tuple, which is what processors do fastest.
  Value widenHalf(Value tuples, int64_t half) {
    auto order = llvm::map_to_vector(llvm::seq(2 * words.getNumElements()), [&](int64_t byte) {
      return byte / 4 * 4 + 2 * half + byte % 4 / 2;
    });
    Value twice =
        e.make<vector::BitCastOp>(words, e.make<vector::ShuffleOp>(tuples, tuples, order));
    return e.make<arith::ShRSIOp>(twice, e.constant(words, 8));
  }

  /// Each term takes an equal part of the next strip.
  std::pair<Value, int64_t> findNextWeights(const Block &block, const Index &term,
                                            const Index &) override {
    int64_t share = kWindow * kWindow * channels * columns / kTerms;
    return {e.advance(getStrip(block), e.getI8Type(), (term + kTerms) * share), share};
  }

  Emitter::Values finishPatch(const Block &, const SumPosition &at) override {
    Emitter::Values results = transformSums([&](int64_t term) { return loadSums(term, at); });
    for (Value &fourfold : results)
      fourfold = e.make<arith::ShRSIOp>(fourfold, e.constant(fourfold.getType(), 2));
    return results;
  }

  /// The type of one register of 16-bit factors.
  VectorType words;
  Planes weights;
  /// Four times the zero point.
  Value excess;
};

} // namespace

void codegen::emitWinogradOfBytes(NestEmitter &e, plan::WinogradOp op) {
  ByteEmitter(e, op, *e.target.int16Multiplier).emit();
}
