// Winograd's algorithm for floats, which are multiplied as they are or rounded to 16 bits. The
// compiler has transformed the weights.

#include "Kernels.h"
#include "RowRounding.h"
#include "WinogradKernel.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using namespace mlir::qc::winograd;
using Values = Emitter::Values;

namespace {

class FloatEmitter : public WinogradEmitter {
public:
  FloatEmitter(NestEmitter &e, plan::WinogradOp op, const Multiplier &multiplier)
      : WinogradEmitter(e, op, multiplier,
                        std::lcm(kLanes, multiplier.getReadLength(/*hasLhsZeroPoint=*/false))),
        floats(VectorType::get(lanes, e.getF32Type())) {}

protected:
  /// Gives `write` a register of each term's factors. The lanes that a mask hides are zeros.
  void transformChannels(PatchInputs pixels, const Index &channel, Value mask,
                         function_ref<void(int64_t term, Value factors)> write) {
    // Of a patch's pixels, only the last two of the last two lines are new.
    Dim nextBlock = Access::of(op.getInput()).strides.end()[-2] * (kPatch * maxPatches);
    if (op.getSchedule().getPrefetchRows())
      for (int64_t pixel : {10, 11, 14, 15})
        e.prefetch(pixels(pixel, channel + nextBlock));
    winograd::transformInputs(
        TermArithmetic{e},
        [&](int64_t pixel) {
          Value x = e.load(floats, pixels(pixel, channel));
          return mask ? e.select(mask, x, e.constant(floats, 0)) : x;
        },
        write);
  }

  /// The type of one register.
  VectorType floats;

private:
  void transformPatch(PatchInputs pixels, const Index &patch) override {
    e.loop(e.size(0), e.size(channels), lanes, [&](const Index &channel) {
      transformChannels(pixels, channel, /*mask=*/nullptr, [&](int64_t term, Value factors) {
        e.store(factors, inputs.at(term, patch * rowLength + channel));
      });
    });
  }

  /// Fills the last tile with zeros, since what lies there might be subnormal, and slow.
  void finishInputs(const Block &block) override {
    Index end = (block.patches + (tile.rows - 1)) / tile.rows * (tile.rows * rowLength);
    e.loop(block.patches * rowLength, end, lanes, [&](const Index &at) {
      for (int64_t term : llvm::seq(kTerms))
        e.store(e.constant(floats, 0), inputs.at(term, at));
    });
  }

  Planes locateWeights(const Block &block, const Index &strip) {
    Access all = Access::of(op.getPanels());
    Value start =
        e.advance(e.getAddress(all, block.outer), all.element, strip * panels.getStripElements());
    return {e, all.element, start, *panels.getMatrixElements().getConstant()};
  }

  Planes prepareWeights(const Block &block) override {
    return locateWeights(block, block.firstStrip);
  }

  /// After a sweep's last strip comes its first strip in the next term. After the last term comes
  /// the first term of the next sweep, or else of the first.
  std::pair<Value, int64_t> findNextWeights(const Block &block, const Index &term,
                                            const Index &strip) override {
    Value goesOn = (strip + 1).isLess(block.strips);
    Value restart =
        e.select(term.isEqual(kTerms - 1), (block.firstStrip + block.strips) % panels.getStrips(),
                 block.firstStrip);
    Planes weights =
        locateWeights(block, {e, e.select(goesOn, block.firstStrip + strip + 1, restart)});
    return {weights.at({e, e.select(goesOn, term, (term + 1) % kTerms)}, e.size(0)),
            *panels.getStripElements().getConstant() * getByteWidth(weights.element)};
  }

  Values finishPatch(const Block &, const SumPosition &at) override {
    return transformSums([&](int64_t term) { return loadSums(term, at); });
  }
};

/// Each of a patch's 16 rows has a scale of its own, and one vector holds them all. Finding them is
/// a long chain of dependent instructions, so a patch is rounded only after the next is
/// transformed.
class Int16Emitter final : public FloatEmitter {
public:
  Int16Emitter(NestEmitter &e, plan::WinogradOp op)
      : FloatEmitter(e, op, *e.target.int16Multiplier), m{e},
        unrounded(reservePlanes(e.getF32Type(), 2 * rowLength)),
        rowScales(reserve(maxPatches * kTerms * int64_t{sizeof(float)})),
        rowFactors(reserve(maxPatches * kTerms * int64_t{sizeof(float)})),
        squares(e, e.getF32Type()), rounder(e, kLimits, channels) {}

private:
  static constexpr RowLimits kLimits = getLhsLimits(Int16Scales::PerColumn);
  static_assert(kTerms == kLanes && kLimits.l1 == 0 && kLimits.peak == 0);

  Value locateUnrounded(const Index &patch, const Index &term, const Index &channel) const {
    return unrounded.at(term, patch % 2 * rowLength + channel);
  }

  auto loadFrom(const Index &patch) {
    return [this, patch](const Index &term, const Index &channel, Value) {
      return e.load(e.getVectorType(e.getF32Type()), locateUnrounded(patch, term, channel));
    };
  }

  /// The mask of a register's channels that exist, or null if all do.
  Value findChannels(const Index &first) {
    if (channels % kLanes == 0)
      return {};
    return takeLanes(e, e.firstLanes(e.size(channels) - first), /*first=*/0, lanes, /*step=*/1);
  }

  /// Channel `c` adds its square to lane `c % kLanes`. With narrower registers, each pass takes the
  /// channels of some lanes.
  void transformPatch(PatchInputs pixels, const Index &patch) override {
    e.loop(e.size(0), e.size(kLanes), lanes, [&](const Index &lane) {
      Values totals = e.loop(
          e.size(0), e.size(channels), kLanes, Values(kTerms, e.constant(floats, 0)),
          [&](const Index &first, ValueRange before) {
            Values sums = before;
            Index channel = first + lane;
            transformChannels(pixels, channel, findChannels(channel), [&](int64_t term, Value x) {
              e.store(x, locateUnrounded(patch, e.size(term), channel));
              sums[term] = m.fma(x, x, sums[term]);
            });
            return sums;
          });
      for (int64_t term : llvm::seq(kTerms))
        squares.setFrom(e.size(term), lane, totals[term]);
    });
    RowNorms<Value> norms;
    norms.l2 = e.make<math::SqrtOp>(squares.reduce([&](Value a, Value b) { return m.add(a, b); }));
    auto [scales, factors] = rounder.chooseScales(e.size(kTerms), loadFrom(patch), norms);
    e.store(scales, e.advance(rowScales, e.getF32Type(), patch * kTerms));
    e.store(factors, e.advance(rowFactors, e.getF32Type(), patch * kTerms));
    e.when(e.size(0).isLess(patch), [&] { roundPatch(patch + -1); });
  }

  void finishInputs(const Block &block) override { roundPatch(block.patches + -1); }

  void roundPatch(const Index &patch) {
    rounder.applyFactors(e.size(kTerms), e.advance(rowFactors, e.getF32Type(), patch * kTerms),
                         loadFrom(patch),
                         [&](const Index &term, const Index &channel, Value, Value codes) {
                           e.store(codes, inputs.at(term, patch * rowLength + channel));
                         });
  }

  Values finishPatch(const Block &block, const SumPosition &at) override {
    Type f32 = e.getF32Type();
    // The scales of one panel's columns lie together, term by term.
    Index column = (block.firstStrip + at.strip) * columns + at.column;
    Value columnScales =
        e.advance(e.getAddress(Access::of(op.getScales()), block.outer), f32,
                  column / kPanelColumns * (kTerms * kPanelColumns) + column % kPanelColumns);
    return transformSums([&](int64_t term) {
      Value ofRow = e.load(f32, e.advance(rowScales, f32, at.patch * kTerms + term));
      Value ofColumns = e.load(floats, e.advance(columnScales, f32, e.size(term * kPanelColumns)));
      return m.mul(e.make<arith::SIToFPOp>(floats, loadSums(term, at)),
                   m.mul(e.splat(ofRow, lanes), ofColumns));
    });
  }

  VectorArithmetic m;
  /// The rows of the last two patches, padded with zeros.
  Planes unrounded;
  /// For each patch of a block, a float for each term.
  Value rowScales, rowFactors;
  RowTotals squares;
  RowRounder rounder;
};

} // namespace

void codegen::emitWinogradOfFloats(NestEmitter &e, plan::WinogradOp op) {
  if (op.getScales())
    return Int16Emitter(e, op).emit();
  FloatEmitter(e, op, *e.target.floatMultiplier).emit();
}
