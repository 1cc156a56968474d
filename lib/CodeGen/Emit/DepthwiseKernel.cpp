// A depthwise convolution. The lanes lie along the channels, and a few neighbouring pixels are
// summed together, so that each input is loaded and converted once for all the windows that hold
// it.

#include "Kernels.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// Their sums, their inputs and one weight fit 16 registers. It also divides the usual map sizes.
static constexpr int64_t kTilePixels = 7;
static constexpr int64_t kTaskPixels = 16 * kTilePixels, kTaskChannels = 128;

namespace {

class DepthwiseEmitter {
public:
  DepthwiseEmitter(NestEmitter &e, plan::DepthwiseOp op)
      : e(e), op(op), input(Access::of(op.getInput())), weights(Access::of(op.getWeights())),
        pixelAxis(e.shape.size() - 2), pixels(e.shape[pixelAxis]), channels(e.shape.back()),
        tilePixels(std::clamp<int64_t>(pixels.getConstant().value_or(kTilePixels), 1, kTilePixels)),
        floats(VectorType::get(e.target.floatMultiplier->geometry.lanes, e.getF32Type())),
        element(getElementTypeOrSelf(op.getType())),
        sums(e.allocate(element, tilePixels * kTaskChannels)) {}

  void emit() {
    Dims grid(ArrayRef(e.shape).drop_back(2));
    grid.append({Dim::ceilDiv(pixels, kTaskPixels), Dim::ceilDiv(channels, kTaskChannels)});
    e.forEachTask(grid, [&](SmallVector<Index> point) {
      point.back() = point.back() * kTaskChannels;
      Index begin = point[pixelAxis] * kTaskPixels, end = (begin + kTaskPixels).min(pixels);
      e.loop(begin, end, tilePixels, [&](const Index &pixel) {
        point[pixelAxis] = pixel;
        emitTile(point, (end - pixel).min(tilePixels));
      });
    });
  }

private:
  /// The last tile of a line is moved back to be whole, and its first pixels are summed in vain.
  void emitTile(SmallVector<Index> point, const Index &height) {
    Index pixel = point[pixelAxis];
    Index first(e, e.make<arith::MaxSIOp>(pixel.min(pixels - tilePixels), e.size(0)));
    auto sumFrom = [&](const Index &start, int64_t count) {
      SmallVector<Index> corner = point;
      corner[pixelAxis] = start;
      sumPixels(corner, count, getSums(start - first));
    };
    if (pixels.getConstant())
      sumFrom(first, tilePixels);
    else
      e.when(
          e.size(pixels).isLess(e.size(tilePixels)),
          [&] { e.loop(e.size(0), e.size(pixels), 1, [&](const Index &at) { sumFrom(at, 1); }); },
          [&] { sumFrom(first, tilePixels); });
    e.finishTile(point, height, getSums(pixel - first), kTaskChannels);
  }

  Value getSums(const Index &pixel) { return e.advance(sums, element, pixel * kTaskChannels); }

  /// Sums `count` pixels from `corner` on, for the task's channels.
  void sumPixels(ArrayRef<Index> corner, int64_t count, Value results) {
    Dims lines = op.getWindow().toDims(), lineStrides = op.getStrides().toDims();
    int64_t taps = *lines.pop_back_val().getConstant();
    Dim tapStride = lineStrides.pop_back_val();
    Index width = (e.size(channels) - corner.back()).min(kTaskChannels);
    Value start = e.getAddress(input, corner), firstWeights = e.getAddress(weights, corner);
    e.loop(e.size(0), width, floats.getNumElements(), [&](const Index &channel) {
      Values totals =
          e.loop(e.size(0), e.size(product(lines)), 1, Values(count, e.constant(floats, 0)),
                 [&](const Index &line, ValueRange old) {
                   Index offset = RowLayout{0, lines, lineStrides}.getSegmentOffset(e, line);
                   return addLine(
                       e.advance(start, input.element, offset + channel),
                       e.advance(firstWeights, e.getF32Type(), line * (channels * taps) + channel),
                       taps, tapStride, old);
                 });
      for (auto [pixel, total] : llvm::enumerate(totals))
        e.store(element.isF32() ? total : e.make<arith::FPToSIOp>(floats.clone(element), total),
                e.advance(results, element, channel + static_cast<int64_t>(pixel) * kTaskChannels));
    });
  }

  /// Adds the taps of one line of the window, in order.
  Values addLine(Value line, Value lineWeights, int64_t taps, const Dim &tapStride, Values totals) {
    std::map<Dim, Value> loaded;
    for (int64_t tap : llvm::seq(taps)) {
      Value factors =
          e.load(floats, e.advance(lineWeights, e.getF32Type(), e.size(channels * tap)));
      for (auto [pixel, total] : llvm::enumerate(totals)) {
        Dim offset = input.strides[pixelAxis] * static_cast<int64_t>(pixel) + tapStride * tap;
        Value &values = loaded[offset];
        if (!values)
          values = loadAsFloats(e.advance(line, input.element, e.size(offset)));
        total = e.make<math::FmaOp>(values, factors, total);
      }
    }
    return totals;
  }

  Value loadAsFloats(Value address) {
    Value values = e.load(floats.clone(getRegisterType(input.element)), address);
    if (input.element.isF32())
      return values;
    return isUnsigned(input.element) ? e.make<arith::UIToFPOp>(floats, values)
                                     : e.make<arith::SIToFPOp>(floats, values);
  }

  NestEmitter &e;
  plan::DepthwiseOp op;
  Access input, weights;
  size_t pixelAxis;
  Dim pixels, channels;
  int64_t tilePixels;
  /// One register.
  VectorType floats;
  Type element;
  Value sums;
};

} // namespace

void codegen::emitAnchor(NestEmitter &e, plan::DepthwiseOp op) { DepthwiseEmitter(e, op).emit(); }
