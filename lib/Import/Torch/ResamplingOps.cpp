// Upsampling and adaptive pooling. Positions are computed in float32 and in PyTorch's order, since
// the nearest element depends on how they round.

#include "Call.h"

#include "quantc/Builder/Resampling.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

static constexpr double kMaxScale = 1e6;

namespace {
struct Upsampling {
  Filter filter;
  /// For `Filter::Nearest`: whether it measures from the centers of the elements.
  bool isExact;
  bool antialias, alignsCorners;
};
} // namespace

/// PyTorch computes the positions in float64 where it interpolates a float64 tensor.
static Type getPositionType(Call &call, const Upsampling &mode) {
  Type own = call["self"].getElement();
  return own.isF64() && mode.filter != Filter::Nearest ? own : call.getF32Type();
}

static Expr toReal(Call &call, const Dim &size, Type type) {
  return Expr(call, call.sizeScalar(size)).cast(type);
}

/// The distance in the input between two positions of the result.
static Expr getStep(Call &call, const Upsampling &mode, const Dim &from, const Dim &to,
                    std::optional<double> scale) {
  Type type = getPositionType(call, mode);
  Expr input = toReal(call, from, type), output = toReal(call, to, type);
  if (mode.alignsCorners) {
    Expr span = input - 1;
    return select(output > 1, span / max(output - 1, 1), 0);
  }
  if (!scale)
    return input / output;
  // Some kernels disregard the scale where the sizes are equal, or one is twice the other.
  Expr step = input.with(call.scalarLike(input, 1 / *scale));
  bool isPlain2d = mode.filter == Filter::Nearest && !mode.isExact && getRank(call["self"]) == 4;
  if (isPlain2d)
    step = select(equal(output, input * 2), 0.5, step);
  return isPlain2d || mode.filter == Filter::Linear || mode.antialias
             ? select(equal(output, input), 1, step)
             : step;
}

static std::optional<WholeFactor> findWholeFactor(const Upsampling &mode, const Dim &from,
                                                  const Dim &to, std::optional<double> scale) {
  int64_t factor = scale ? std::llround(*scale) : Dim::floorDiv(to, from).getConstant().value_or(0);
  auto real = static_cast<double>(factor);
  if (factor < 1 || to != from * factor || scale.value_or(real) != real ||
      (mode.alignsCorners && factor != 1))
    return std::nullopt;
  // A step that float32 rounds down, as it does 1 / 41, picks some elements once too often.
  if (mode.filter == Filter::Nearest && !mode.isExact && static_cast<float>(1 / real) < 1 / real)
    return std::nullopt;
  return WholeFactor{factor, 0.5 / real - 0.5};
}

static ResampledAxis locateSources(Call &call, const Upsampling &mode, int64_t axis, const Dim &to,
                                   std::optional<double> scale) {
  Dim from = getDims(call["self"])[axis];
  Expr step = getStep(call, mode, from, to, scale);
  Expr target = Expr(call, call.iota(to)).cast(step.getElement());
  ResampledAxis along = {axis, {}, findWholeFactor(mode, from, to, scale)};
  if (mode.filter == Filter::Nearest)
    along.sources = floor((mode.isExact ? target + 0.5 : target) * step);
  else
    along.sources =
        mode.alignsCorners && !mode.antialias ? target * step : (target + 0.5) * step - 0.5;
  if (mode.antialias) {
    int64_t ends = mode.alignsCorners ? 1 : 0;
    along.step = step;
    along.stepBound = scale && !mode.alignsCorners
                          ? Dim(std::llround(std::ceil(1 / *scale)))
                          : Dim::max(Dim::floorDiv(from + to - 2 * ends - 1, to - ends), 1);
  }
  return along;
}

/// `scales` is empty, or has an entry for each of the sizes.
static Object upsample(Call &call, const Upsampling &mode, ArrayRef<Dim> sizes,
                       ArrayRef<std::optional<double>> scales) {
  Value x = call["self"];
  SmallVector<ResampledAxis> axes;
  for (auto [axis, to] : llvm::zip(getPositionAxes(x), sizes)) {
    call.requireAtLeast(getDims(x)[axis], 1);
    call.requireAtLeast(to, 1);
    ResampledAxis along =
        locateSources(call, mode, axis, to, scales.empty() ? std::nullopt : scales[axis - 2]);
    if (!along.whole || along.whole->factor != 1)
      axes.push_back(along);
  }
  Value result =
      resample(call, x, axes, {mode.filter, mode.antialias ? -0.5 : -0.75, mode.antialias});
  const std::optional<QParams> &qparams = call.getCell("self").qparams;
  if (qparams && mode.filter != Filter::Nearest)
    return call.roundImplicitly(result, *qparams);
  return std::make_shared<Cell>(Cell{result, qparams});
}

/// `floor(size * scale)`, as it comes out in doubles.
static Dim scaleSize(Call &call, const Dim &size, double scale) {
  if (std::optional<int64_t> constant = size.getConstant())
    return static_cast<int64_t>(std::min(static_cast<double>(*constant) * scale, 0x1p62));
  if (scale == std::floor(scale))
    return size * std::llround(scale);
  Expr factor(call, call.program.toCell(call, Object(scale))->value);
  std::optional<Dims> scaled =
      call.getBuilder().sizes.evaluateWhole(floor(toReal(call, size, call.getF32Type()) * factor));
  call.check(scaled.has_value(), "how an open size rounds with this scale factor differs from size "
                                 "to size; pass the result's size instead, or fix the input's");
  return scaled ? scaled->front() : size;
}

static bool checkScale(Call &call, double scale) {
  return call.check(scale > 1 / kMaxScale && scale < kMaxScale, "a scale is outside 1e-6 to 1e6");
}

/// Reads `output_size` or `scale_factors`, of which one value serves every axis.
static LogicalResult readTarget(Call &call, Dims &sizes,
                                SmallVector<std::optional<double>> &scales) {
  if (!call.checkRank(call["self"], 3, 5, "an input"))
    return failure();
  Dims dims = getDims(call["self"]);
  size_t count = dims.size() - 2;
  sizes = call.getSizes("output_size");
  ArrayRef<Object> factors = call.get("scale_factors").getItems();
  size_t given = sizes.size() + factors.size();
  if (!call.check(sizes.empty() != factors.empty() && (given == 1 || given == count),
                  "expected either sizes or scale factors for " + Twine(count) + " axes"))
    return failure();
  for (size_t axis = 0; axis < count && !factors.empty(); ++axis) {
    double scale = factors[axis % given].getNumber().value_or(0);
    if (!checkScale(call, scale))
      return failure();
    scales.push_back(scale);
    sizes.push_back(scaleSize(call, dims[axis + 2], scale));
  }
  sizes.resize(count, Dim(sizes.front()));
  return success();
}

/// `name` is that of an operator, or of a mode.
static Upsampling getMode(StringRef name, bool antialias, bool alignsCorners) {
  if (name.contains("nearest"))
    return {Filter::Nearest, name.contains("exact"), false, false};
  Filter filter = name.contains("linear")  ? Filter::Linear
                  : name.contains("cubic") ? Filter::Cubic
                                           : Filter::Lanczos;
  return {filter, false, antialias, alignsCorners};
}

static Upsampling getOperatorMode(Call &call) {
  return getMode(call.name, call.name.ends_with("_aa"), call.getFlag("align_corners"));
}

static Object upsampleByLists(Call &call) {
  Dims sizes;
  SmallVector<std::optional<double>> scales;
  if (failed(readTarget(call, sizes, scales)))
    return {};
  return upsample(call, getOperatorMode(call), sizes, scales);
}

/// The sizes are given, and a scale for an axis only places the samples.
static Object upsampleToSizes(Call &call) {
  Dims sizes = call.getSizes("output_size");
  if (!call.checkRank(call["self"], 3, 5, "an input") ||
      !call.checkRank(call["self"], llvm::size(sizes) + 2, llvm::size(sizes) + 2, "an input"))
    return {};
  SmallVector<std::optional<double>> scales;
  for (StringRef parameter : {"scale_0", "scale_1", "scale_2"}) {
    double scale = call.getFloat(parameter);
    if (scale > 0 && !checkScale(call, scale))
      return {};
    scales.push_back(scale > 0 ? std::optional(scale) : std::nullopt);
  }
  return upsample(call, getOperatorMode(call), sizes, scales);
}

/// Reduces `count` bins along an axis. They cover it, and overlap unless `count` divides it.
static Value reduceBins(Call &call, Value x, int64_t axis, const Dim &count, bool takesMaximum) {
  constexpr int64_t kMaxSlicedBins = 8;
  Dim size = getDims(x)[axis];
  auto summarize = [&](Value bins, int64_t along) {
    return takesMaximum ? reduce({call, bins}, Combiner::Max, along) : mean({call, bins}, along);
  };
  call.requireAtLeast(count, 1);
  if (count == 1)
    return summarize(x, axis);
  if (Dim width = Dim::floorDiv(size, count); width.getConstant() > 0 && width * count == size) {
    int64_t span = width.getConstant().value_or(1);
    Value bins = call.create<WindowOp>(x, axis, Window{span, span});
    return replaceAxes(call, summarize(bins, axis + 1), axis, axis + 2, count);
  }
  if (int64_t few = count.getConstant().value_or(0); few > 0 && few <= kMaxSlicedBins) {
    auto bins = llvm::map_to_vector(llvm::seq(few), [&](int64_t bin) -> Value {
      Dim first = Dim::floorDiv(size * bin, few), end = Dim::ceilDiv(size * (bin + 1), few);
      return summarize(call.create<SliceOp>(x, axis, first, end - first), axis);
    });
    return concat(call, bins, axis);
  }
  // Each bin gathers as many elements as the widest has. A narrower one repeats its last.
  Expr bin(call, alongAxis(call, call.iota(count), 0, 2));
  Expr input(call, call.sizeScalar(size)), output(call, call.sizeScalar(count));
  Expr first = bin * input / output, last = ((bin + 1) * input - 1) / output;
  Expr positions = first + first.with(call.iota(Dim::floorDiv(size - 1, count) + 2));
  Expr bins(call, call.create<GatherOp>(x, min(positions, last), axis));
  if (takesMaximum)
    return dropAxes(call, summarize(bins, axis + 1), axis + 1);
  auto align = [&](Expr table) {
    return table.with(replaceAxes(call, table, 2, 2, Dims(getRank(x) - axis - 1, 1)));
  };
  Expr total = reduce(select(align(positions <= last), bins, 0), Combiner::Add, axis + 1);
  return dropAxes(call, total / align(last - first + 1).cast(total.getElement()), axis + 1);
}

static Value poolAdaptively(Call &call, ArrayRef<Dim> counts, bool takesMaximum) {
  Value result = call["self"];
  if (!call.checkRank(result, llvm::size(counts) + 1, llvm::size(counts) + 2, "an input"))
    return result;
  int64_t axis = getRank(result);
  for (const Dim &count : llvm::reverse(counts))
    result = reduceBins(call, result, --axis, count, takesMaximum);
  return result;
}

static Object applyAdaptivePool(Call &call) {
  Dims counts = call.getSizes("output_size");
  if (counts.size() == 1)
    counts.resize(call.name[call.name.find_first_of("123")] - '0', Dim(counts.front()));
  bool takesMaximum = call.name.contains("max");
  Value result = poolAdaptively(call, counts, takesMaximum);
  return takesMaximum ? Object(List{result, {}}) : result;
}

/// What TorchScript makes of `interpolate`. Unlike Python's, it disregards `antialias`, and places
/// the samples by the sizes unless it is told not to recompute the scale.
static Object interpolate(Call &call) {
  StringRef name = call.getString("mode");
  Dims sizes;
  SmallVector<std::optional<double>> scales;
  if (!call.check(llvm::is_contained({"nearest", "nearest-exact", "linear", "bilinear", "trilinear",
                                      "bicubic", "area"},
                                     name),
                  "the mode '" + name + "' is not supported") ||
      failed(readTarget(call, sizes, scales)))
    return {};
  if (name == "area") {
    Value result = poolAdaptively(call, sizes, /*takesMaximum=*/false);
    const std::optional<QParams> &qparams = call.getCell("self").qparams;
    return qparams ? call.roundImplicitly(result, *qparams) : result;
  }
  if (call.get("recompute_scale_factor").getInt() != 0)
    scales.clear();
  return upsample(call, getMode(name, /*antialias=*/false, call.getFlag("align_corners")), sizes,
                  scales);
}

void torch_import::registerResamplingOps(OperatorTable &table) {
  StringRef nearest = "upsample_nearest1d upsample_nearest2d upsample_nearest3d "
                      "_upsample_nearest_exact1d _upsample_nearest_exact2d "
                      "_upsample_nearest_exact3d";
  StringRef blending = "upsample_linear1d upsample_bilinear2d upsample_trilinear3d "
                       "upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa "
                       "_upsample_lanczos2d_aa";
  table.add(nearest,
            "Tensor self, size[] output_size, float? scale_0=None, float? scale_1=None, "
            "float? scale_2=None, int align_corners=0",
            upsampleToSizes, Sharing::Custom);
  table.add(nearest,
            "Tensor self, size?[] output_size, float?[] scale_factors, int align_corners=0",
            upsampleByLists, Sharing::Custom);
  table.add(blending,
            "Tensor self, size[] output_size, int align_corners, float? scale_0=None, "
            "float? scale_1=None, float? scale_2=None",
            upsampleToSizes, Sharing::Custom);
  table.add(blending, "Tensor self, size?[] output_size, int align_corners, float?[] scale_factors",
            upsampleByLists, Sharing::Custom);
  table.add("__interpolate",
            "Tensor self, size?[] output_size=None, float?[] scale_factors=None, str mode=nearest, "
            "int? align_corners=None, int? recompute_scale_factor=None, int antialias=0",
            interpolate, Sharing::Custom);
  table.add("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
            "_adaptive_avg_pool3d",
            "Tensor self, size[] output_size", applyAdaptivePool, Sharing::Requantized);
  table.add("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
            "Tensor self, size[] output_size", applyAdaptivePool, Sharing::QParams);
}
