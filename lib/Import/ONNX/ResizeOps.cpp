// Resize and Upsample: the sizes of the result, and where in the input each position lies.

#include "OperatorTable.h"

#include "quantc/Builder/Resampling.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

namespace {

// In the order of the attributes' choices.
enum class Mapping : uint8_t {
  HalfPixel,
  Symmetric,
  PyTorch,
  AlignCorners,
  Asymmetric,
  ForNearest,
  Crop
};
enum class Rounding : uint8_t { PreferFloor, PreferCeil, Floor, Ceil };

struct ResizedAxis {
  int64_t axis;
  Dim from, to = 0;
  /// The scale is unset where it is the ratio of two open sizes.
  std::optional<double> scale = std::nullopt;
  double cropStart = 0, cropEnd = 1;
};

class Resizer {
public:
  explicit Resizer(Node &node)
      : node(node),
        filter(static_cast<Filter>(node.getChoice("mode", {"nearest", "linear", "cubic"}))),
        mapping(static_cast<Mapping>(node.getChoice(
            "coordinate_transformation_mode",
            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
             "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}))),
        rounding(static_cast<Rounding>(node.getChoice(
            "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}))),
        cubicSlope(node.getFloat("cubic_coeff_a", -0.75F)),
        outsideValue(node.getFloat("extrapolation_value", 0)), antialias(node.getFlag("antialias")),
        excludesOutside(node.getFlag("exclude_outside")) {
    if (node.getOpset() < 11)
      mapping = Mapping::Asymmetric;
  }

  bool crops() const { return mapping == Mapping::Crop; }

  Value resize(Value x, ArrayRef<ResizedAxis> axes) {
    if (llvm::all_of(axes, [](const ResizedAxis &along) { return along.from == along.to; }))
      return x;
    for (const ResizedAxis &along : axes)
      changeOfShape = changeOfShape + Dim::max(along.to - along.from, along.from - along.to);
    SmallVector<ResampledAxis> resampled;
    for (const ResizedAxis &along : axes)
      if (changes(along))
        resampled.push_back(locateSources(along));
    Type element = getElementTypeOrSelf(x);
    bool rounds = element.isInteger() && filter != Filter::Nearest && !resampled.empty();
    // An f32 holds integers of up to 16 bits with room for their fractions.
    Type wide = getByteWidth(element) > 2 ? node.getBuilder().getF64Type() : node.getF32Type();
    Value samples = rounds ? node.cast(x, wide) : x;
    Expr result(node, resample(node, samples, resampled, {filter, cubicSlope, excludesOutside}));
    if (rounds)
      result = makeWhole(result).cast(element);
    for (const ResizedAxis &along : axes) {
      if (!crops() || !changes(along))
        continue;
      Expr source = getSourcePositions(along);
      Expr isInside = (source >= 0) & (source <= real(along.from - 1));
      result = select(source.with(alongAxis(node, isInside, along.axis, getRank(x))), result,
                      outsideValue);
    }
    return result;
  }

private:
  Expr real(const Dim &size) { return Expr(node, node.sizeScalar(size)).cast(node.getF32Type()); }
  Expr count(const Dim &size) { return Expr(node, node.iota(size)).cast(node.getF32Type()); }

  /// ONNX Runtime rounds only with `antialias`, and otherwise truncates. A sum that rounding errors
  /// have left just short of a whole number counts as that number.
  Expr makeWhole(Expr x) const {
    constexpr double kTolerance = 0x1p-12;
    Expr nearest = x.apply<RoundOp>();
    return antialias ? nearest : select(abs(x - nearest) < kTolerance, nearest, x);
  }

  /// ONNX Runtime copies a tensor whose shape stays, and an axis whose scale is 1. With
  /// `antialias` it copies each axis whose size stays.
  Expr getSourcePositions(const ResizedAxis &along) {
    Expr mapped = mapPositions(along);
    Dim change = along.scale && !antialias ? changeOfShape : along.to - along.from;
    // At a scale of 1, the other mappings are the identity anyway.
    bool mayCopy = along.scale ? *along.scale > 1 && *along.scale < 2
                               : mapping == Mapping::ForNearest || crops();
    if (!mayCopy || (change - 1).isKnownNonNegative())
      return mapped;
    return select(equal(Expr(node, node.sizeScalar(change)), 0), count(along.to), mapped);
  }

  Expr mapPositions(const ResizedAxis &along) {
    Expr target = count(along.to), from = real(along.from), to = real(along.to);
    Expr scale = along.scale ? to.with(node.scalarLike(to, *along.scale)) : to / from;
    Expr centered = (target + 0.5) / scale - 0.5;
    switch (mapping) {
    case Mapping::HalfPixel:
      return centered;
    case Mapping::Symmetric:
      return from * 0.5 * (1 - to / (scale * from)) + centered;
    case Mapping::PyTorch:
      return select(to > 1, centered, 0);
    case Mapping::AlignCorners:
      return select(to > 1, target * (from - 1) / (to - 1), 0);
    case Mapping::Asymmetric:
      return target / scale;
    case Mapping::ForNearest:
      return (target + 0.5) / scale;
    case Mapping::Crop:
      Expr offset = target * (along.cropEnd - along.cropStart) * (from - 1) / (to - 1);
      return select(to > 1, (from - 1) * along.cropStart + offset,
                    (from - 1) * ((along.cropStart + along.cropEnd) / 2) + target);
    }
    llvm_unreachable("unknown mapping");
  }

  static bool changes(const ResizedAxis &along) {
    return along.from != along.to || along.scale.value_or(1) != 1;
  }

  Rounding getRounding(const ResizedAxis &along) const {
    if (node.getOpset() >= 11)
      return rounding;
    return along.scale < 1 ? Rounding::Ceil : Rounding::Floor;
  }

  Expr round(Expr source, const ResizedAxis &along) const {
    Rounding mode = getRounding(along);
    if (mode == Rounding::Floor || mode == Rounding::Ceil)
      return mode == Rounding::Floor ? floor(source) : ceiling(source);
    // ONNX Runtime treats a fraction this close to a half as exactly a half.
    constexpr double kTolerance = 1e-6;
    Expr below = floor(source);
    double turn = mode == Rounding::PreferFloor ? 0.5 + kTolerance : 0.5 - kTolerance;
    return select(source - below > turn, below + 1, below);
  }

  std::optional<WholeFactor> findWholeFactor(const ResizedAxis &along) const {
    int64_t factor = along.scale ? std::llround(*along.scale)
                                 : Dim::floorDiv(along.to, along.from).getConstant().value_or(0);
    auto scale = static_cast<double>(factor);
    if (factor < 2 || along.to != along.from * factor || along.scale.value_or(scale) != scale)
      return std::nullopt;
    bool isCentered =
        llvm::is_contained({Mapping::HalfPixel, Mapping::Symmetric, Mapping::PyTorch}, mapping);
    if (filter != Filter::Nearest) {
      if (!isCentered && mapping != Mapping::Asymmetric)
        return std::nullopt;
      return WholeFactor{factor, isCentered ? 0.5 / scale - 0.5 : 0};
    }
    Rounding mode = getRounding(along);
    bool repeats = isCentered ? mode == Rounding::PreferFloor || mode == Rounding::PreferCeil
                              : mode == Rounding::Floor && (mapping == Mapping::Asymmetric ||
                                                            mapping == Mapping::ForNearest);
    return repeats ? std::optional(WholeFactor{factor}) : std::nullopt;
  }

  ResampledAxis locateSources(const ResizedAxis &along) {
    Expr source = getSourcePositions(along);
    ResampledAxis result = {along.axis, filter == Filter::Nearest ? round(source, along) : source,
                            findWholeFactor(along)};
    if (!antialias)
      return result;
    if (along.scale) {
      double step = 1 / std::clamp(*along.scale, 1e-6, 1.0);
      result.step = node.scalarLike(source, step);
      result.stepBound = std::llround(std::ceil(step));
    } else {
      Expr from = real(along.from);
      result.step = from / real(along.to);
      result.stepBound = Dim::max(Dim::floorDiv(along.from + along.to - 1, along.to), 1);
    }
    return result;
  }

  Node &node;
  Filter filter;
  Mapping mapping;
  Rounding rounding;
  double cubicSlope, outsideValue;
  bool antialias, excludesOutside;
  /// Zero only if every axis keeps its size.
  Dim changeOfShape;
};

} // namespace

/// Whether the factor was rounded from a fraction such as 7/10 or 1/300. The formula for a larger
/// numerator would be right only for short axes.
static bool hasSmallNumerator(float factor) {
  constexpr int kMaxNumerator = 8;
  return llvm::any_of(llvm::seq_inclusive(1, kMaxNumerator), [&](double numerator) {
    return static_cast<float>(numerator / std::round(numerator / factor)) == factor;
  });
}

/// `floor(size * factor)`, multiplied in float as by ONNX Runtime: 90 times 1.3 is then 116. The
/// result is late unless a formula provably gives the same.
static Dim scaleSize(Node &node, const Dim &size, float factor) {
  if (std::optional<int64_t> constant = size.getConstant())
    return static_cast<int64_t>(static_cast<float>(*constant) * factor);
  if (auto whole = static_cast<uint64_t>(factor); factor == std::floor(factor)) {
    constexpr int64_t kMaxExact = 1 << std::numeric_limits<float>::digits;
    if (whole > 1)
      node.require(kMaxExact - size * static_cast<int64_t>(whole >> llvm::countr_zero(whole)),
                   "the axis is too long to be scaled in float");
    return size * static_cast<int64_t>(whole);
  }
  Expr real = Expr(node, node.sizeScalar(size)).cast(node.getF32Type());
  Value scaled = (real * factor).cast(node.getI64Type());
  std::optional<Dims> formula =
      hasSmallNumerator(factor) ? node.getBuilder().sizes.evaluate(scaled) : std::nullopt;
  return formula ? formula->front() : node.bindSize(scaled, "resized");
}

static LogicalResult applyScales(Node &node, MutableArrayRef<ResizedAxis> axes,
                                 ArrayRef<double> scales) {
  for (auto [along, scale] : llvm::zip(axes, scales)) {
    // The specification scales the cropped region, but ONNX's reference and ONNX Runtime scale the
    // whole axis.
    auto factor = static_cast<float>(scale);
    if (!node.check(factor > 1e-6 && factor < 1e6, "a scale is outside 1e-6 to 1e6"))
      return failure();
    along.scale = scale;
    along.to = scaleSize(node, along.from, factor);
  }
  return success();
}

static LogicalResult applySizes(Node &node, MutableArrayRef<ResizedAxis> axes, ArrayRef<Dim> sizes,
                                size_t policy) {
  for (auto [along, size] : llvm::zip(axes, sizes)) {
    node.requireAtLeast(size, 0);
    along.to = size;
    std::optional<int64_t> from = along.from.getConstant(), to = size.getConstant();
    if (from > 0 && to)
      along.scale = static_cast<double>(*to) / static_cast<double>(from.value_or(1));
    else if (policy != 0)
      return node.emitError()
             << "keeping the aspect ratio needs constant sizes; --dim can fix them";
  }
  if (policy == 0 || axes.empty())
    return success();
  auto [least, most] = std::minmax_element(axes.begin(), axes.end(),
                                           [](auto &a, auto &b) { return a.scale < b.scale; });
  double scale = (policy == 1 ? least : most)->scale.value_or(1);
  for (ResizedAxis &along : axes) {
    along.scale = scale;
    along.to = std::llround(scale * static_cast<double>(evaluateDim(along.from, {})));
  }
  return success();
}

static LogicalResult importResize(Node &node) {
  Value result = node[0];
  Resizer resizer(node);
  size_t policy =
      node.getChoice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  FailureOr<SmallVector<int64_t>> listed =
      node.normalizeAxes(node.getInts("axes"), getRank(result));
  FailureOr<SmallVector<double>> scales = node.getConstantNumbers(node.getOpset() < 11 ? 1 : 2);
  FailureOr<SmallVector<double>> crop =
      resizer.crops() ? node.getConstantNumbers(1) : SmallVector<double>();
  FailureOr<Dims> sizes = node.getInput(3) ? node.getSizes(3) : Dims();
  if (failed(listed) || failed(scales) || failed(crop) || failed(sizes))
    return failure();
  if (listed->empty())
    *listed = llvm::to_vector(llvm::seq(getRank(result)));
  size_t count = listed->size();
  if (std::max(scales->size(), sizes->size()) != count || scales->size() + sizes->size() != count ||
      (resizer.crops() && crop->size() != 2 * count))
    return node.emitError() << "expected either scales or sizes, and any region, for " << count
                            << " axes";

  std::vector<ResizedAxis> axes;
  for (auto [index, axis] : llvm::enumerate(*listed)) {
    ResizedAxis &along = axes.emplace_back(ResizedAxis{axis, getDims(result)[axis]});
    if (resizer.crops())
      std::tie(along.cropStart, along.cropEnd) = std::pair((*crop)[index], (*crop)[count + index]);
  }
  if (failed(sizes->empty() ? applyScales(node, axes, *scales)
                            : applySizes(node, axes, *sizes, policy)))
    return failure();
  return node.setOutput(resizer.resize(result, axes));
}

static LogicalResult importUpsample(Node &node) {
  if (!node.check(node.getOpset() < 11, "Resize replaces this operator from opset 10 on"))
    return failure();
  Resizer resizer(node);
  FailureOr<SmallVector<double>> scales = node.getOpset() < 9
                                              ? llvm::to_vector_of<double>(node.getFloats("scales"))
                                              : node.getConstantNumbers(1);
  if (failed(scales) ||
      !node.check(llvm::size(*scales) == getRank(node[0]), "expected a scale for each axis"))
    return failure();
  std::vector<ResizedAxis> axes;
  for (int64_t axis : llvm::seq(getRank(node[0])))
    axes.push_back({axis, getDims(node[0])[axis]});
  if (failed(applyScales(node, axes, *scales)))
    return failure();
  return node.setOutput(resizer.resize(node[0], axes));
}

void onnx_import::registerResizeOps(OperatorTable &table) {
  table.add("Resize", Opsets{10}, Inputs{1, 4}, importResize,
            "`scales` and `roi` must be constant");
  table.add("Upsample", Opsets{7}, Inputs{1, 2}, importUpsample, "`scales` must be constant");
}
