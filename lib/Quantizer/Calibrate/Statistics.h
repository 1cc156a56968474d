// Summaries of the values that calibration sees. None grows with their number.

#ifndef QUANTC_LIB_QUANTIZER_CALIBRATE_STATISTICS_H
#define QUANTC_LIB_QUANTIZER_CALIBRATE_STATISTICS_H

#include "quantc/Quantizer/Quantizer.h"

#include <cmath>

namespace mlir::qc::quantizer {

struct Moments {
  void add(float x) {
    low = std::min(low, x);
    high = std::max(high, x);
    count += 1;
    sum += x;
    squares += static_cast<double>(x) * x;
  }
  void add(const Moments &other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
    count += other.count;
    sum += other.sum;
    squares += other.squares;
  }
  double getMean() const { return sum / count; }
  double getVariance() const { return std::max(squares / count - getMean() * getMean(), 0.0); }

  float low = INFINITY, high = -INFINITY;
  double count = 0, sum = 0, squares = 0;
};

/// Returns the moments of each of the `count` channels on the last axis, or of all values together
/// if `count` is 1.
std::vector<Moments> measureChannels(const Tensor &values, int64_t count);

/// The values `(n - zeroPoint) * scale`, for `n` from 0 to kSteps.
struct Grid {
  static constexpr int64_t kSteps = 255, kMiddle = 128;

  /// The finest grid that covers the range, which must include zero.
  static Grid spanning(double low, double high);
  /// The finest symmetric grid that covers `magnitude`.
  static Grid centered(double magnitude);
  double getLow() const { return static_cast<double>(-zeroPoint) * scale; }
  double getHigh() const { return static_cast<double>(kSteps - zeroPoint) * scale; }

  float scale = 1.0F / kSteps;
  int64_t zeroPoint = kMiddle;
};

/// The nearest whole number within the bounds, which are whole and small. Unlike `std::rint`, this
/// becomes vector code on any processor.
inline float roundWithin(float x, float lowest, float highest) {
  constexpr float kNoFractionLeft = 1.5F * (1 << 23);
  return (std::min(std::max(lowest, x), highest) + kNoFractionLeft) - kNoFractionLeft;
}

/// A grid, and the mean squared error of the values on it.
struct Fit {
  Grid grid;
  double error = 0;
};

class Histogram {
public:
  /// The range must include zero and every value that will be added.
  Histogram(float low, float high);

  void add(float x) {
    // Zero is exact on every grid, so it adds no error.
    if (x != 0)
      ++bins[std::clamp(static_cast<int64_t>((x - low) * binsPerUnit), int64_t{0}, kBins - 1)];
    ++count;
  }
  /// Chooses a grid by the rule. The squared error of clipping counts `clipWeight` times.
  Fit fit(const RangeRule &rule, bool isCentered, double clipWeight = 1) const;

private:
  static constexpr int64_t kBins = 4096;

  /// The values that a range clips on one side.
  struct Tail {
    double end, count, squaredExcess;
  };
  Tail cutAt(double end, bool isAbove) const;
  /// Lists the candidate ends of the range on one side.
  SmallVector<Tail> listTails(const RangeRule &rule, bool isAbove) const;
  double getCenter(int64_t bin) const {
    return low + (static_cast<double>(bin) + 0.5) / binsPerUnit;
  }

  float low, high;
  double binsPerUnit;
  int64_t count = 0;
  std::vector<int64_t> bins = std::vector<int64_t>(kBins);
};

/// Chooses the zero point that gives the least error when each row has a scale of its own.
class RowRanges {
public:
  /// Adds one row's range, which must include zero.
  void add(float low, float high);
  Fit fit() const;
  int64_t getCount() const { return rows; }

private:
  static constexpr std::array<int64_t, 10> kZeroPoints = {0, 8, 16, 32, 64, 96, 128, 160, 192, 224};

  std::array<double, kZeroPoints.size()> squaredSteps = {};
  int64_t rows = 0;
};

} // namespace mlir::qc::quantizer

#endif
