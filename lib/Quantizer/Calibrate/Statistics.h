// Summaries of the values that calibration sees. None grows with their number.

#ifndef QUANTC_LIB_QUANTIZER_STATISTICS_H
#define QUANTC_LIB_QUANTIZER_STATISTICS_H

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

/// Of each position of the last axis, which has `count`, or of all values if `count` is 1.
std::vector<Moments> measureChannels(const Tensor &values, int64_t count);

/// The values `(n - zeroPoint) * scale`, for `n` from 0 to kSteps.
struct Grid {
  static constexpr int64_t kSteps = 255, kMiddle = 128;

  /// The finest that spans the range, which holds zero.
  static Grid spanning(double low, double high);
  /// The finest with its zero in the middle.
  static Grid centered(double magnitude);
  double getLow() const { return static_cast<double>(-zeroPoint) * scale; }
  double getHigh() const { return static_cast<double>(kSteps - zeroPoint) * scale; }

  float scale = 1.0F / kSteps;
  int64_t zeroPoint = kMiddle;
};

/// A grid, and the mean squared error of the values on it.
struct Fit {
  Grid grid;
  double error = 0;
};

class Histogram {
public:
  /// The range holds zero and every value.
  Histogram(float low, float high);

  void add(float x) {
    // Zero lies on every grid.
    if (x != 0)
      ++bins[std::clamp(static_cast<int64_t>((x - low) * binsPerUnit), int64_t{0}, kBins - 1)];
    ++count;
  }
  /// The squared error of clipping counts `clipWeight` times.
  Fit fit(const RangeRule &rule, bool isCentered, double clipWeight = 1) const;

private:
  static constexpr int64_t kBins = 4096;

  /// What a range leaves out on one side.
  struct Tail {
    double end, count, squaredExcess;
  };
  Tail cutAt(double end, bool isAbove) const;
  /// The ends that the rule allows on one side.
  SmallVector<Tail> listTails(const RangeRule &rule, bool isAbove) const;
  double getCenter(int64_t bin) const {
    return low + (static_cast<double>(bin) + 0.5) / binsPerUnit;
  }

  float low, high;
  double binsPerUnit;
  int64_t count = 0;
  std::vector<int64_t> bins = std::vector<int64_t>(kBins);
};

/// How coarse a grid is if each row is scaled to fill it, for a few places of its zero.
class RowRanges {
public:
  /// The range holds zero.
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
