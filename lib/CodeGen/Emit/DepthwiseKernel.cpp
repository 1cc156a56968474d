// A depthwise convolution. The lanes lie along the channels, and a few neighbouring pixels are
// summed together, so that each input is loaded and converted once for all the windows that hold
// it. The sums are floats, unless the weights are packed for a dot instruction. Floats may also be
// in narrow groups of channels, for which a product would leave most of its tile empty.

#include "Kernels.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "quantc/Target/ByteTuples.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// A tile of more pixels than this also has code for half as many, for the end of a line.
static constexpr int64_t kNarrowTile = 7;
/// A line of up to this many taps is unrolled. A longer one is a loop over runs of kRunTaps.
static constexpr int64_t kMaxUnrolledTaps = 81, kRunTaps = 32;
/// A float holds the sum of this many products of bytes exactly, since that is below 2^24.
static constexpr int64_t kMaxExactTaps = (1 << 24) / (255 * 255);

namespace {

class DepthwiseEmitter {
public:
  DepthwiseEmitter(NestEmitter &e, plan::DepthwiseOp op)
      : e(e), op(op), input(Access::of(op.getInput())), weights(Access::of(op.getWeights())),
        isPacked(!weights.element.isF32()),
        groups(op, isPacked ? plan::LineGroups::kMostPacked : 1), members(op.getGroup()),
        pixelAxis(e.shape.size() - 2), pixels(e.shape[pixelAxis]), channels(e.shape.back()),
        oneRegister(VectorType::get(e.target.floatMultiplier->geometry.lanes, weights.element)),
        element(getElementTypeOrSelf(op.getType())), tilePixels(op.getSchedule()->getTileRows()),
        taskPixels(op.getSchedule()->getBlockRows()),
        taskChannels(op.getSchedule()->getSweep() * op.getSchedule()->getTilePanels() *
                     kPanelColumns),
        sums(e.allocate(element, 2 * tilePixels * taskChannels)) {}

  void emit() {
    Dims grid(ArrayRef(e.shape).drop_back(2));
    grid.append({Dim::ceilDiv(pixels, taskPixels), Dim::ceilDiv(channels, taskChannels)});
    e.forEachTask(grid, [&](SmallVector<Index> point) {
      point.back() = point.back() * taskChannels;
      Index begin = point[pixelAxis] * taskPixels, end = (begin + taskPixels).min(pixels);
      e.loop(begin, end, tilePixels, [&](const Index &pixel) {
        point[pixelAxis] = pixel;
        Index height = (end - pixel).min(tilePixels);
        sumTile(point, height);
        e.finishTile(point, height, getSums(e.size(0)), taskChannels);
      });
    });
  }

private:
  /// The last tile of a line starts earlier so that it is whole. The buffer of sums has room for
  /// those repeated pixels before the tile's own.
  Value getSums(const Index &pixel) {
    return e.advance(sums, element, (pixel + tilePixels) * taskChannels);
  }

  /// A line of open length may be shorter than a tile, and so needs code for fewer pixels too.
  void sumTile(ArrayRef<Index> corner, const Index &height) {
    auto sumInSteps = [&](int64_t count) {
      e.loop(e.size(0), height, count, [&](const Index &at) {
        SmallVector<Index> start(corner);
        start[pixelAxis] = (corner[pixelAxis] + at).min(pixels - count);
        sumPixels(start, count, getSums(start[pixelAxis] - corner[pixelAxis]));
      });
    };
    if (pixels.getConstant() >= tilePixels)
      return sumInSteps(tilePixels);
    int64_t narrow = tilePixels > kNarrowTile && tilePixels % 2 == 0 ? tilePixels / 2 : tilePixels;
    auto sumNarrow = [&] {
      e.when(
          e.size(pixels).isLess(e.size(narrow)), [&] { sumInSteps(1); },
          [&] { sumInSteps(narrow); });
    };
    if (narrow == tilePixels)
      return sumNarrow();
    e.when(height.isEqual(tilePixels), [&] { sumInSteps(tilePixels); }, sumNarrow);
  }

  /// Sums `count` pixels from `corner` on, for the task's channels.
  void sumPixels(ArrayRef<Index> corner, int64_t count, Value results) {
    Index width = (e.size(channels) - corner.back()).min(taskChannels);
    Value start = e.getAddress(input, corner), firstWeights = e.getAddress(weights, corner);
    VectorType totalType = outgrowsFloats() ? oneRegister.clone(element) : oneRegister;
    e.loop(e.size(0), width, oneRegister.getNumElements(), [&](const Index &channel) {
      Values totals =
          e.loop(e.size(0), e.size(groups.count), 1, Values(count, e.constant(totalType, 0)),
                 [&](const Index &group, ValueRange old) {
                   Index firstWeight = group * (channels * groups.taps * members) + channel;
                   Index firstInput = channel / members * members;
                   Values lines = findLines(e.advance(start, input.element, firstInput), group);
                   Value lineWeights = e.advance(firstWeights, weights.element, firstWeight);
                   return members == 1 ? addLines(lines, lineWeights, old)
                                       : addAcrossChannels(lines.front(), lineWeights, old);
                 });
      for (auto [pixel, total] : llvm::enumerate(totals))
        e.store(element == totalType.getElementType()
                    ? total
                    : e.make<arith::FPToSIOp>(oneRegister.clone(element), total),
                e.advance(results, element, channel + static_cast<int64_t>(pixel) * taskChannels));
    });
  }

  /// Returns the start of each line of a group. If the last group is short, it reads the window's
  /// last line again, with weights of zero.
  Values findLines(Value window, const Index &group) {
    RowLayout layout = getLineLayout(op);
    return llvm::map_to_vector(llvm::seq(groups.size), [&](int64_t member) {
      Index line = (group * groups.size + member).min(groups.lines - 1);
      return e.advance(window, input.element, layout.getSegmentOffset(e, line));
    });
  }

  /// Whether bytes are summed as floats, and are too many for one float to hold their sum. The
  /// totals are then integers, to which each unrolled run of taps is added.
  bool outgrowsFloats() const {
    return element != weights.element && groups.lines * groups.taps > kMaxExactTaps;
  }

  /// Adds the taps of one group of lines, in order.
  Values addLines(ArrayRef<Value> lines, Value lineWeights, Values totals) {
    auto addFrom = [&](const Index &first, int64_t taps, ValueRange before) {
      Index offset = first * op.getStrides().toDims().back();
      Values starts = llvm::map_to_vector(
          lines, [&](Value line) { return e.advance(line, input.element, offset); });
      Value runWeights = e.advance(lineWeights, weights.element, first * channels);
      if (!outgrowsFloats())
        return addTaps(starts, runWeights, taps, before);
      Values sums =
          addTaps(starts, runWeights, taps, Values(before.size(), e.constant(oneRegister, 0)));
      for (auto [sum, total] : llvm::zip_equal(sums, before))
        sum = e.make<arith::AddIOp>(total, e.make<arith::FPToSIOp>(total.getType(), sum));
      return sums;
    };
    int64_t looped = groups.taps > kMaxUnrolledTaps ? groups.taps / kRunTaps * kRunTaps : 0;
    if (looped > 0)
      totals =
          e.loop(e.size(0), e.size(looped), kRunTaps, totals,
                 [&](const Index &tap, ValueRange old) { return addFrom(tap, kRunTaps, old); });
    return addFrom(e.size(looped), groups.taps - looped, totals);
  }

  /// Adds the first `taps` taps of some lines, with no loop.
  Values addTaps(ArrayRef<Value> lines, Value lineWeights, int64_t taps, Values totals) {
    Dim tapStride = op.getStrides().toDims().back();
    std::map<Dim, Value> loaded;
    for (int64_t tap : llvm::seq(taps)) {
      Value address = e.advance(lineWeights, weights.element, e.size(channels * tap));
      Value factors = e.load(isPacked ? getTupleType() : oneRegister, address);
      for (auto [pixel, total] : llvm::enumerate(totals)) {
        Dim offset = input.strides[pixelAxis] * static_cast<int64_t>(pixel) + tapStride * tap;
        Value &values = loaded[offset];
        if (!values)
          values = loadInputs(lines, offset);
        total = isPacked ? e.target.byteDot(e, total, values, factors)
                         : e.make<math::FmaOp>(values, factors, total);
      }
    }
    return totals;
  }

  /// Adds the taps of one line, and at each the channels of every lane's group.
  Values addAcrossChannels(Value line, Value lineWeights, ValueRange initial) {
    Dim tapStride = op.getStrides().toDims().back();
    return e.loop(e.size(0), e.size(groups.taps), 1, initial, [&](const Index &tap, Values totals) {
      for (int64_t member : llvm::seq(members)) {
        Index row = tap * members + member;
        Value factors = e.load(oneRegister, e.advance(lineWeights, element, row * channels));
        for (auto [pixel, total] : llvm::enumerate(totals)) {
          Index offset = tap * tapStride + input.strides[pixelAxis] * static_cast<int64_t>(pixel);
          total = e.make<math::FmaOp>(loadMember(e.advance(line, element, offset), member), factors,
                                      total);
        }
      }
      return totals;
    });
  }

  /// Gives each lane the same member of its own group.
  Value loadMember(Value firstGroup, int64_t member) {
    int64_t lanes = oneRegister.getNumElements();
    if (members >= lanes)
      return e.splat(e.load(element, e.advance(firstGroup, element, e.size(member))), lanes);
    Value values = e.load(oneRegister, firstGroup);
    return e.make<vector::ShuffleOp>(values, values,
                                     llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) {
                                       return lane / members * members + member;
                                     }));
  }

  VectorType getTupleType() const {
    return VectorType::get(oneRegister.getNumElements() * plan::LineGroups::kMostPacked,
                           e.getI8Type());
  }

  Value loadInputs(ArrayRef<Value> lines, const Dim &offset) {
    Values values = llvm::map_to_vector(lines, [&](Value line) {
      return e.load(oneRegister.clone(getRegisterType(input.element)),
                    e.advance(line, input.element, e.size(offset)));
    });
    if (isPacked)
      return joinIntoTuples(e, e.target, values).front();
    if (input.element.isF32())
      return values.front();
    return isUnsigned(input.element) ? e.make<arith::UIToFPOp>(oneRegister, values.front())
                                     : e.make<arith::SIToFPOp>(oneRegister, values.front());
  }

  NestEmitter &e;
  plan::DepthwiseOp op;
  Access input, weights;
  bool isPacked;
  plan::LineGroups groups;
  /// The number of channels that each result sums.
  int64_t members;
  size_t pixelAxis;
  Dim pixels, channels;
  /// The type of a register of weights, and of one of sums.
  VectorType oneRegister;
  Type element;
  int64_t tilePixels, taskPixels, taskChannels;
  Value sums;
};

} // namespace

LogicalResult codegen::checkSchedule(plan::DepthwiseOp op, const Target &target) {
  if (!op.getSchedule())
    return op.emitOpError("has no schedule; run plan-schedule-products");
  bool hasDot = target.byteDot && op.getInput().getType().getElement() ==
                                      target.int8Multiplier->geometry.getLhsType(op.getContext());
  if (!op.getWeights().getType().getElement().isF32() && !hasDot)
    return op.emitOpError() << "has packed weights that " << target.name << " cannot multiply";
  return success();
}

void codegen::emitAnchor(NestEmitter &e, plan::DepthwiseOp op) {
  if (suitsSlidingWindow(e, op))
    return emitSlidingWindow(e, op);
  DepthwiseEmitter(e, op).emit();
}
