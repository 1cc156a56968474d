// Operators that read images at positions which are computed in the run. Each neighbour of the
// positions is one gather of whole pixels, so the channels are last in between.

#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

namespace {

// In the order of GridSample's choices.
enum class Kernel : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

/// One neighbour of each position. The weight and the mask are optional.
struct Tap {
  Expr index;
  Value weight, isInside;
};

class Sampler {
public:
  /// `images` is `[batch, channels, positions...]`.
  Sampler(Node &node, Value images, Kernel kernel, Outside outside, bool alignsCorners = false)
      : node(node), images(images), kernel(kernel), outside(outside), alignsCorners(alignsCorners) {
  }

  /// Combines the weighted neighbours of positions, which are in pixels and have one tensor for
  /// each axis. They broadcast with the numbers of their images. The result has the channels last.
  Expr sample(Expr imageNumbers, ArrayRef<Expr> positions, Combiner combiner = Combiner::Add);

private:
  SmallVector<Tap> findTaps(Expr position, const Dim &size);

  Node &node;
  Value images;
  Kernel kernel;
  Outside outside;
  bool alignsCorners;
};

} // namespace

/// Positions and weights are f32, unless the operator's input or grid is f64.
static Type getRealType(Node &node) {
  auto isDouble = [](Value input) { return getElementTypeOrSelf(input).isF64(); };
  return llvm::any_of(node.getInputs(), isDouble) ? node.getBuilder().getF64Type()
                                                  : node.getF32Type();
}

static Expr toReal(Node &node, const Dim &size) {
  return Expr(node, node.sizeScalar(size)).cast(getRealType(node));
}

/// 0, 1, 2 and so on as floats, along an axis of a tensor of this rank.
static Expr countAlong(Node &node, const Dim &size, int64_t axis, int64_t rank) {
  return Expr(node, alongAxis(node, node.iota(size), axis, rank)).cast(getRealType(node));
}

static Expr appendAxis(Node &node, Value x) {
  return {node, replaceAxes(node, x, getRank(x), getRank(x), Dim(1))};
}

static Value takeSlice(Node &node, Value x, int64_t axis, int64_t index) {
  return dropAxes(node, node.create<SliceOp>(x, axis, Dim(index), Dim(1)), axis);
}

SmallVector<Tap> Sampler::findTaps(Expr position, const Dim &size) {
  constexpr double kSlope = -0.75;
  Expr last = toReal(node, size - 1);
  // Positions are clamped, since those further out give the same result, and an infinite one has no
  // fractional part.
  if (outside != Outside::Reflection)
    position = min(max(position, -3), last + 3);
  SmallVector<Tap> taps;
  auto add = [&](Expr index, Value weight) {
    Value isInside;
    if (outside == Outside::Zeros)
      isInside = (index >= 0) & (index <= last);
    if (outside == Outside::Reflection) {
      Expr period = toReal(node, alignsCorners ? Dim::max(size * 2 - 2, 1) : size * 2);
      index = index - floor(index / period) * period;
      index = min(index, period - (alignsCorners ? 0 : 1) - index);
    }
    Expr whole = index.cast(node.getI64Type());
    taps.push_back({min(max(whole, 0), whole.with(node.sizeScalar(size - 1))), weight, isInside});
  };
  Expr below = floor(position), fraction = position - below;
  if (kernel == Kernel::Nearest) {
    add(position.apply<RoundOp>(), {});
  } else if (kernel == Kernel::Linear) {
    add(below, 1 - fraction);
    add(below + 1, fraction);
  } else {
    for (int offset : {-1, 0, 1, 2}) {
      Expr d = abs(fraction - offset);
      Expr weight = offset == 0 || offset == 1 ? (d * (kSlope + 2) - (kSlope + 3)) * d * d + 1
                                               : (((d - 5) * d + 8) * d - 4) * kSlope;
      add(below + offset, weight);
    }
  }
  return taps;
}

Expr Sampler::sample(Expr imageNumbers, ArrayRef<Expr> positions, Combiner combiner) {
  SmallVector<Tap> corners = {{imageNumbers, {}, {}}};
  for (auto [axis, position] : llvm::zip(getPositionAxes(images), positions)) {
    Dim size = getDims(images)[axis];
    SmallVector<Tap> taps = findTaps(position, size);
    for (const Tap &corner : std::exchange(corners, {})) {
      Expr start = corner.index * Expr(node, node.sizeScalar(size));
      for (const Tap &tap : taps)
        corners.push_back(
            {start + tap.index,
             corner.weight ? node.combine<MulOp>(corner.weight, tap.weight) : tap.weight,
             corner.isInside ? node.combine<AndOp>(corner.isInside, tap.isInside) : tap.isInside});
    }
  }
  int64_t last = getRank(images) - 1;
  Value pixels = mergeAxes(node, moveAxis(node, images, 1, last), 0, last);
  std::optional<Expr> result;
  for (const Tap &corner : corners) {
    Expr term(node, node.create<GatherOp>(pixels, corner.index, 0));
    if (corner.isInside)
      term = select(appendAxis(node, corner.isInside), term, 0);
    if (corner.weight)
      term = term * appendAxis(node, corner.weight);
    result = !result ? term : combiner == Combiner::Add ? *result + term : max(*result, term);
  }
  return *result;
}

static LogicalResult importGridSample(Node &node) {
  int64_t rank = getRank(node[0]);
  if (!node.checkRank(node[0], 3, 5, "an input") ||
      !node.checkRank(node[1], rank, rank, "a grid") ||
      !node.check(getDims(node[1]).back() == rank - 2,
                  "expected " + Twine(rank - 2) + " coordinates for each position") ||
      failed(node.conformAxis(1, 0, getDims(node[0])[0])))
    return failure();
  // The second names are those from before opset 20.
  auto kernel = static_cast<Kernel>(
      node.getChoice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3);
  auto outside =
      static_cast<Outside>(node.getChoice("padding_mode", {"zeros", "border", "reflection"}));
  bool alignsCorners = node.getFlag("align_corners");
  SmallVector<Expr> positions;
  for (int64_t axis : getPositionAxes(node[0])) {
    // The grid lists the last axis first.
    Expr unit =
        Expr(node, takeSlice(node, node[1], rank - 1, rank - 1 - axis)).cast(getRealType(node)) + 1;
    Expr size = toReal(node, getDims(node[0])[axis]);
    positions.push_back(alignsCorners ? unit * 0.5 * (size - 1) : (unit * size - 1) * 0.5);
  }
  Expr numbers(node, alongAxis(node, node.iota(getDims(node[0])[0]), 0, rank - 1));
  Value images = kernel == Kernel::Nearest ? node[0] : node[0].cast(getRealType(node));
  Expr result = Sampler(node, images, kernel, outside, alignsCorners).sample(numbers, positions);
  return node.setOutput(moveAxis(node, result.cast(node[0].getElement()), rank - 1, 1));
}

static LogicalResult importAffineGrid(Node &node) {
  FailureOr<Dims> sizes = node.getSizes(1);
  if (failed(sizes) || !node.checkRank(node[0], 3, 3, "matrices") ||
      !node.check(sizes->size() == 4 || sizes->size() == 5, "expected 4 or 5 sizes"))
    return failure();
  int64_t rank = llvm::size(*sizes), count = rank - 2;
  Dims dims = getDims(node[0]);
  if (!node.check(dims[1] == count && dims[2] == count + 1,
                  "matrices of shape " + formatDims(dims) + " do not fit the sizes"))
    return failure();
  auto getColumn = [&](int64_t index) {
    return Expr(node, replaceAxes(node, takeSlice(node, node[0], 2, index), 1, 1, Dims(count, 1)));
  };
  bool alignsCorners = node.getFlag("align_corners");
  Expr grid = getColumn(count);
  for (int64_t axis : llvm::seq<int64_t>(2, rank)) {
    const Dim &size = (*sizes)[axis];
    node.requireAtLeast(size, 0);
    Expr twice = countAlong(node, size, axis - 1, rank) * 2;
    // With aligned corners, ONNX Runtime puts a lone position at the far one.
    Expr lone = toReal(node, 2 * node.getBuilder().sizes.isLess(size, 2));
    Expr unit = alignsCorners ? (twice + lone) / toReal(node, Dim::max(size - 1, 1))
                              : (twice + 1) / toReal(node, size);
    grid = grid + (unit - 1) * getColumn(rank - 1 - axis);
  }
  return node.setOutput(grid);
}

static LogicalResult importRoiAlign(Node &node) {
  int64_t samples = node.getInt("sampling_ratio", 0);
  std::array<int64_t, 2> bins = {node.getInt("output_height", 1), node.getInt("output_width", 1)};
  if (!node.checkRank(node[0], 4, 4, "an input") || !node.checkRank(node[1], 2, 2, "regions") ||
      !node.checkRank(node[2], 1, 1, "batch indices") ||
      !node.check(getDims(node[1])[1] == 4, "expected 4 coordinates for each region") ||
      !node.check(
          samples > 0,
          "without a positive sampling_ratio, the number of samples depends on tensor values") ||
      !node.check(std::min(bins[0], bins[1]) > 0, "the output's sizes must be positive") ||
      failed(node.conformAxis(2, 0, getDims(node[1])[0])))
    return failure();
  bool takesMax = node.getChoice("mode", {"avg", "max"}) == 1;
  StringRef modeName = "coordinate_transformation_mode";
  bool shifts = node.getChoice(modeName, {"half_pixel", "output_half_pixel"}) == 0 &&
                (node.getOpset() >= 16 || node.hasAttr(modeName));
  Expr corners = node[1] * node.getFloat("spatial_scale", 1) - (shifts ? 0.5 : 0);

  // The axes are the region, a bin's row and column, and a sample's row and column in the bin.
  constexpr int64_t kRank = 5;
  SmallVector<Expr> positions, areNear;
  for (int64_t side : {0, 1}) {
    auto getCorner = [&](int64_t index) {
      return Expr(node, alongAxis(node, takeSlice(node, corners, 1, index), 0, kRank));
    };
    Expr start = getCorner(1 - side), extent = getCorner(3 - side) - start;
    Expr bin = (shifts ? extent : max(extent, 1)) / static_cast<double>(bins[side]);
    Expr position = start + countAlong(node, bins[side], 1 + side, kRank) * bin;
    position = position + (countAlong(node, samples, 3 + side, kRank) + 0.5) * bin /
                              static_cast<double>(samples);
    Expr size = toReal(node, getDims(node[0])[2 + side]);
    areNear.push_back((position >= -1) & (position <= size));
    positions.push_back(min(max(position, 0), size - 1));
  }
  Value numbers = checkLengths(node, node[2], getDims(node[0])[0] - 1);
  Combiner combiner = takesMax ? Combiner::Max : Combiner::Add;
  Expr values = Sampler(node, node[0], Kernel::Linear, Outside::Border)
                    .sample({node, alongAxis(node, numbers, 0, kRank)}, positions, combiner);
  values = select(appendAxis(node, areNear[0] & areNear[1]), values, 0);
  Value pooled = takesMax ? reduce(values, combiner, {3, 4}) : mean(values, {3, 4});
  return node.setOutput(moveAxis(node, dropAxes(node, pooled, {3, 4}), 3, 1));
}

void onnx_import::registerSamplingOps(OperatorTable &table) {
  table.add("AffineGrid", Opsets{20}, Inputs{2}, importAffineGrid);
  table.add("GridSample", Opsets{16}, Inputs{2}, importGridSample);
  table.add("RoiAlign", Opsets{10}, Inputs{3}, importRoiAlign, "`sampling_ratio` must be positive");
  table.addMicrosoft("GridSample", Inputs{2}, importGridSample);
}
