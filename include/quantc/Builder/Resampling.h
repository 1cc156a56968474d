// Resizing along axes. Each framework has its own rules for where in the input a position of the
// result lies, so the importers compute those positions and this takes the samples.

#ifndef QUANTC_BUILDER_RESAMPLING_H
#define QUANTC_BUILDER_RESAMPLING_H

#include "quantc/Builder/Compositions.h"

namespace mlir::qc::compose {

enum class Filter : uint8_t { Nearest, Linear, Cubic, Lanczos };

struct Interpolation {
  Filter filter;
  double cubicSlope = -0.75;
  /// Whether neighbours beyond the edge have no weight. Otherwise they repeat the edge.
  bool excludesOutside = false;
};

/// An enlargement that puts position `i` of the result at `first + i / factor` of the input, where
/// `first` lies in (-1, 0]. With `Filter::Nearest`, it repeats each element `factor` times.
struct WholeFactor {
  int64_t factor;
  double first = 0;
};

struct ResampledAxis {
  int64_t axis;
  /// A list of floats: where in the input each position of the result lies. For `Filter::Nearest`
  /// they are whole numbers.
  Value sources;
  /// Set if `sources` is such an enlargement. Nearest and linear filters then need no gather.
  std::optional<WholeFactor> whole = std::nullopt;
  /// For antialiasing: the distance between two neighbouring sources, as a float scalar. If it is
  /// more than 1, the filter is widened by that factor.
  Value step = {};
  /// A whole number that is at least the step, and at least 1.
  Dim stepBound = 1;
};

/// Only `Filter::Nearest` takes other elements than floats.
Value resample(Composer &c, Value x, ArrayRef<ResampledAxis> axes, const Interpolation &how);

} // namespace mlir::qc::compose

#endif
