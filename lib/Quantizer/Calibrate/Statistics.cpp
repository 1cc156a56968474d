#include "Calibrate/Statistics.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// A narrower range counts as constant. Its scale would underflow in a product of scales.
static constexpr double kMinRange = 1e-15;

/// Rounding errors are spread evenly over a step.
static double getRoundingError(double squaredStep) { return squaredStep / 12; }

std::vector<Moments> quantizer::measureChannels(const Tensor &values, int64_t count) {
  // An array for each quantity lets the loop become vector code.
  constexpr int64_t kLanesOfOneChannel = 64;
  int64_t width = count == 1 ? kLanesOfOneChannel : count;
  std::vector<float> lows(width, INFINITY), highs(width, -INFINITY), row(width);
  std::vector<double> sums(width), squares(width);
  for (int64_t start = 0; start < values.size(); start += width) {
    int64_t length = std::min(width, values.size() - start);
    std::memcpy(row.data(), &values.getBytes()[start * sizeof(float)], length * sizeof(float));
    for (int64_t i = 0; i < length; ++i) {
      lows[i] = std::min(lows[i], float{row[i]});
      highs[i] = std::max(highs[i], float{row[i]});
    }
    for (int64_t i = 0; i < length; ++i) {
      sums[i] += row[i];
      squares[i] += static_cast<double>(row[i]) * row[i];
    }
  }
  std::vector<Moments> channels(count);
  for (int64_t i : llvm::seq(width)) {
    int64_t seen = (values.size() - i + width - 1) / width;
    channels[i % count].add({lows[i], highs[i], static_cast<double>(seen), sums[i], squares[i]});
  }
  return channels;
}

Grid Grid::spanning(double low, double high) {
  if (high - low < kMinRange)
    return centered(1);
  double scale = (high - low) / kSteps;
  return {static_cast<float>(scale), std::lround(-low / scale)};
}

Grid Grid::centered(double magnitude) {
  return {static_cast<float>((magnitude < kMinRange ? 1 : magnitude) / (kSteps - kMiddle)),
          kMiddle};
}

Histogram::Histogram(float low, float high)
    : low(low), high(high), binsPerUnit(kBins / std::max<double>(high - low, kMinRange)) {}

Histogram::Tail Histogram::cutAt(double end, bool isAbove) const {
  Tail tail = {end, 0, 0};
  for (int64_t bin : llvm::seq(kBins)) {
    double excess = isAbove ? getCenter(bin) - end : end - getCenter(bin);
    if (excess > 0) {
      tail.count += static_cast<double>(bins[bin]);
      tail.squaredExcess += static_cast<double>(bins[bin]) * excess * excess;
    }
  }
  return tail;
}

SmallVector<Histogram::Tail> Histogram::listTails(const RangeRule &rule, bool isAbove) const {
  constexpr int kCandidates = 96;
  constexpr double kShrink = 0.96;
  SmallVector<Tail> tails = {cutAt(isAbove ? high : low, isAbove)};
  if (rule.kind == RangeRule::Kind::MinMax)
    return tails;
  while (tails.size() < kCandidates)
    tails.push_back(cutAt(tails.back().end * kShrink, isAbove));
  if (rule.kind == RangeRule::Kind::LeastError)
    return tails;
  double allowed = static_cast<double>(count) * (1 - rule.percentile / 100);
  while (tails.size() > 1 && tails.back().count > allowed)
    tails.pop_back();
  return {tails.back()};
}

Fit Histogram::fit(const RangeRule &rule, bool isCentered, double clipWeight) const {
  auto nonzero = static_cast<double>(llvm::sum_of(bins));
  SmallVector<Tail> lows = listTails(rule, /*isAbove=*/false), highs = listTails(rule, true);
  Fit best = {{}, INFINITY};
  for (const Tail &below : lows) {
    for (const Tail &above : highs) {
      Grid grid = isCentered ? Grid::centered(std::max(-below.end, above.end))
                             : Grid::spanning(below.end, above.end);
      double error = clipWeight * (below.squaredExcess + above.squaredExcess) +
                     (nonzero - below.count - above.count) *
                         getRoundingError(static_cast<double>(grid.scale) * grid.scale);
      if (error < best.error)
        best = {grid, error};
    }
  }
  best.error /= static_cast<double>(std::max<int64_t>(count, 1));
  return best;
}

void RowRanges::add(float low, float high) {
  ++rows;
  for (auto [zeroPoint, total] : llvm::zip(kZeroPoints, squaredSteps)) {
    double step = std::max<double>(low < 0 ? -low / static_cast<double>(zeroPoint) : 0,
                                   high / static_cast<double>(Grid::kSteps - zeroPoint));
    total += step * step;
  }
}

Fit RowRanges::fit() const {
  if (rows == 0)
    return {};
  const auto *best = llvm::min_element(squaredSteps);
  Grid grid;
  grid.zeroPoint = kZeroPoints[best - squaredSteps.begin()];
  return {grid, getRoundingError(*best / static_cast<double>(rows))};
}
