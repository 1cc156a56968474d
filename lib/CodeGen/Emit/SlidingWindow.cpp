// A depthwise convolution of bytes, whose window slides along a line with all sums in registers.
// Each step loads the columns that enter the window, and adds them to the sums of every pixel whose
// window holds them. That completes the first of those sums, which goes straight to the epilogue.
// With three taps and a step of 1:
//
//     step p loads column p + 2    sum[p] += tap 2    sum[p + 1] += tap 1    sum[p + 2] = tap 0

#include "Kernels.h"
#include "quantc/Emitter/Shuffles.h"
#include "quantc/Target/ByteTuples.h"
#include "quantc/Target/Multiplier.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

namespace {

class SlidingEmitter {
public:
  SlidingEmitter(NestEmitter &e, plan::DepthwiseOp op)
      : e(e), op(op), input(Access::of(op.getInput())), weights(Access::of(op.getWeights())),
        groups(op, plan::LineGroups::kMostPacked), pixelAxis(e.shape.size() - 2),
        pixelStride(input.strides[pixelAxis]), tapStride(op.getStrides().toDims().back()),
        lanes(e.target.floatMultiplier->geometry.lanes) {
    step = pixelStride.divideExactly(tapStride).value_or(0).getConstant().value_or(0);
    if (step <= 0)
      step = groups.taps;
  }

  /// A step is unrolled, and its sums must fit the registers.
  bool suits() const {
    constexpr int64_t kMostDots = 24;
    return !weights.element.isF32() && groups.count * groups.taps <= kMostDots &&
           countFittingLanes() >= kLanes;
  }

  void emit() {
    plan::ScheduleAttr schedule = *op.getSchedule();
    int64_t taskPixels = schedule.getBlockRows();
    int64_t taskChannels = schedule.getSweep() * schedule.getTilePanels() * kPanelColumns;
    int64_t widest = std::gcd(taskChannels, countFittingLanes());
    const Dim &pixels = e.shape[pixelAxis], &channels = e.shape.back();
    Dims grid(ArrayRef(e.shape).drop_back(2));
    grid.append({Dim::ceilDiv(pixels, taskPixels), Dim::ceilDiv(channels, taskChannels)});
    e.forEachTask(grid, [&](SmallVector<Index> point) {
      point[pixelAxis] = point[pixelAxis] * taskPixels;
      Index begin = point.back() * taskChannels;
      e.forEachVector({begin, (begin + taskChannels).min(channels), channels, widest},
                      [&](const Index &channel, Value mask) {
                        point.back() = channel;
                        slide({point, pixelAxis + 1, mask},
                              (point[pixelAxis] + taskPixels).min(pixels));
                      });
    });
  }

private:
  /// By how many pixels a step is ahead when it loads the column for this tap.
  int64_t getLead(int64_t tap) const { return (groups.taps - 1 - tap) / step; }
  /// Up to four registers for each pixel, such that the sums leave room for a column and for the
  /// epilogue.
  int64_t countFittingLanes() const {
    // Only AVX2 has 16 registers.
    int64_t room = lanes == 8 ? 10 : 20;
    return lanes * std::min<int64_t>(llvm::bit_floor<uint32_t>(room / (getLead(0) + 1)), 4);
  }
  int64_t countRegisters() const { return e.getLanes() / lanes; }

  /// Computes one vector of channels, for the pixels from the first point's up to `end`.
  void slide(const Points &first, const Index &end) {
    NestEmitter::Known perChannel;
    for (plan::LoadOp load : e.nest.getOps<plan::LoadOp>())
      if (Access::of(load.getView()).strides[pixelAxis] == 0)
        e.evaluate(load, first, perChannel);
    Value result = op, start = e.constant(e.getVectorType(e.getI32Type()), 0);
    // The sums start from their bias, which saves adding it.
    if (auto add = result.hasOneUse() ? dyn_cast<AddOp>(*result.user_begin()) : nullptr;
        add && perChannel.contains(add.getRhs())) {
      result = add;
      start = perChannel[add.getRhs()];
    }
    // On AArch64 a copy between registers takes a vector pipe, and a load does not.
    bool avoidsCopies = e.target.machine.architecture == Architecture::AArch64;
    Value stored = avoidsCopies ? e.allocate(e.getI32Type(), e.getLanes()) : Value();
    if (stored)
      e.store(start, stored);
    auto getFresh = [&] {
      Value all = stored ? e.make<LLVM::LoadOp>(start.getType(), stored, QC_ALIGNMENT,
                                                /*isVolatile=*/true)
                         : start;
      return llvm::map_to_vector(llvm::seq(countRegisters()), [&](int64_t index) {
        return takeLanes(e, all, index * lanes, lanes);
      });
    };

    // The steps before the first pixel's only begin sums.
    Values pending;
    for (int64_t early = getLead(0); early > 0; --early) {
      pending.append(getFresh());
      addColumns(first.first, early, pending);
    }
    // Two pending pixels swap their registers in each step, so a loop of two steps needs no copy.
    // For that, the new sum must start only once the epilogue has freed a register.
    bool swaps = avoidsCopies && getLead(0) == 2;
    auto emitStep = [&](const Index &pixel, ValueRange old) {
      Points points = first;
      points.first[pixelAxis] = pixel;
      Values sums(old);
      if (!swaps)
        sums.append(getFresh());
      SmallVector<Term> late = addColumns(points.first, /*early=*/0, sums);
      NestEmitter::Known known = perChannel;
      known[result] = joinLanes(e, ArrayRef(sums).take_front(countRegisters()));
      e.finishPoints(points, std::move(known));
      if (swaps)
        sums.append(getFresh());
      for (const Term &term : late)
        add(term, sums);
      return Values(ArrayRef(sums).drop_front(countRegisters()));
    };
    e.loop(first.first[pixelAxis], end, swaps ? 2 : 1, pending,
           [&](const Index &pixel, ValueRange old) {
             Values next = emitStep(pixel, old);
             if (!swaps)
               return next;
             return e.loop(
                 e.size(0), (end - pixel + -1).min(1), 1, next,
                 [&](const Index &, ValueRange sums) { return emitStep(pixel + 1, sums); });
           });
  }

  /// The operands of one dot instruction. `sum` counts registers.
  struct Term {
    int64_t sum;
    Value tuples, weights;
  };

  void add(const Term &term, MutableArrayRef<Value> sums) {
    Value factors = e.load(term.tuples.getType(), term.weights);
    sums[term.sum] = e.target.byteDot(e, sums[term.sum], term.tuples, factors);
  }

  /// Does the step that comes `early` pixels before the point's. `sums` has the registers of the
  /// point's pixel, and then those of the following ones. Returns the terms for which it has none.
  SmallVector<Term> addColumns(ArrayRef<Index> point, int64_t early, MutableArrayRef<Value> sums) {
    Value window = e.getAddress(input, point), firstWeights = e.getAddress(weights, point);
    SmallVector<Term> left;
    for (int64_t group : llvm::seq(groups.count)) {
      std::map<Dim, Values> columns;
      for (int64_t tap : llvm::reverse(llvm::seq(groups.taps))) {
        int64_t pixel = getLead(tap) - early;
        if (pixel < 0)
          continue;
        Dim offset = pixelStride * pixel + tapStride * tap;
        Values &tuples = columns[offset];
        if (tuples.empty())
          tuples = loadColumn(e.advance(window, input.element, e.size(offset)), group);
        for (int64_t index : llvm::seq(countRegisters())) {
          Dim position = e.shape.back() * (group * groups.taps + tap) + index * lanes;
          Term term = {pixel * countRegisters() + index, tuples[index],
                       e.advance(firstWeights, weights.element, e.size(position))};
          term.sum < llvm::size(sums) ? add(term, sums) : left.push_back(term);
        }
      }
    }
    return left;
  }

  /// One column of a group of lines, as registers of tuples.
  Values loadColumn(Value top, int64_t group) {
    RowLayout layout = getLineLayout(op);
    Values bytes;
    for (int64_t line :
         llvm::seq(group * groups.size, std::min((group + 1) * groups.size, groups.lines)))
      bytes.push_back(
          e.load(e.getVectorType(e.getI8Type()),
                 e.advance(top, input.element, layout.getSegmentOffset(e, e.size(line)))));
    return joinIntoTuples(e, e.target, bytes);
  }

  NestEmitter &e;
  plan::DepthwiseOp op;
  Access input, weights;
  plan::LineGroups groups;
  size_t pixelAxis;
  Dim pixelStride, tapStride;
  /// The sums in one register.
  int64_t lanes;
  /// The columns that enter the window at each pixel. That is all of them if none is shared.
  int64_t step;
};

} // namespace

RowLayout codegen::getLineLayout(plan::DepthwiseOp op) {
  RowLayout layout = {0, op.getWindow().toDims(), op.getStrides().toDims()};
  layout.segmentShape.pop_back();
  layout.segmentStrides.pop_back();
  return layout;
}

bool codegen::suitsSlidingWindow(NestEmitter &e, plan::DepthwiseOp op) {
  return SlidingEmitter(e, op).suits();
}

void codegen::emitSlidingWindow(NestEmitter &e, plan::DepthwiseOp op) {
  SlidingEmitter(e, op).emit();
}
