// Convolution and pooling.

#include "OperatorTable.h"

#include "quantc/Builder/WindowPositions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

namespace {
enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };
} // namespace

static AutoPad getAutoPad(Node &node) {
  // Some exporters write an empty string.
  size_t choice = node.getChoice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  return static_cast<AutoPad>(choice % 4);
}

/// A list attribute of a fixed length, whose elements lie in `[least, Window::kLimit)`.
static SmallVector<int64_t> getBoundedInts(Node &node, StringRef name, size_t count,
                                           int64_t least) {
  SmallVector<int64_t> values = node.getInts(name);
  bool inRange =
      llvm::all_of(values, [&](int64_t each) { return each >= least && each < Window::kLimit; });
  if (!node.check((values.empty() || values.size() == count) && inRange,
                  "expected " + Twine(count) + " " + name + ", each at least " + Twine(least)) ||
      values.empty())
    values.assign(count, least);
  return values;
}

static void sharePadding(Dim &before, Dim &after, const Dim &total, bool favoursEnd) {
  (favoursEnd ? before : after) = Dim::floorDiv(total, 2);
  (favoursEnd ? after : before) = total - Dim::floorDiv(total, 2);
}

/// Pads an axis for `auto_pad = SAME_UPPER` or `SAME_LOWER`, as ONNX Runtime does. A pool pads as
/// if it had no dilation. Where the windows leave positions over, up to half of them are cut from
/// the start, by a rounding that depends on the mode and on the operator.
static void padToSame(Dim &before, Dim &after, const Dim &size, const Window &window,
                      bool favoursEnd, bool isPool) {
  int64_t span = isPool ? window.size : window.getSpan();
  Dim missing = (Dim::ceilDiv(size, window.step) - 1) * window.step + span - size;
  sharePadding(before, after, Dim::max(missing, 0), favoursEnd);
  int64_t spared = (favoursEnd ? 0 : 1) + (isPool ? 0 : 1);
  if (window.step - span - spared >= 2)
    before = before - Dim::max(Dim::floorDiv(0 - missing - spared, 2), 0);
  if (span != window.getSpan())
    after = missing - before;
}

/// Windows of these sizes, over positions of the sizes `extents`.
static FailureOr<WindowGeometry> getSlidingOver(Node &node, ArrayRef<Dim> extents,
                                                ArrayRef<int64_t> sizes, bool isPool = false) {
  size_t rank = sizes.size();
  SmallVector<int64_t> steps = getBoundedInts(node, "strides", rank, 1);
  SmallVector<int64_t> dilations = getBoundedInts(node, "dilations", rank, 1);
  SmallVector<int64_t> pads = getBoundedInts(node, "pads", 2 * rank, 0);
  AutoPad mode = getAutoPad(node);

  WindowGeometry sliding;
  for (size_t i = 0; i < rank; ++i) {
    Window window = sliding.windows.emplace_back(Window{sizes[i], steps[i], dilations[i]});
    if (!node.check(window.isValid(), "expected a kernel of constant, positive sizes"))
      return failure();
    Dim &before = sliding.before.emplace_back(mode == AutoPad::NotSet ? pads[i] : 0);
    Dim &after = sliding.after.emplace_back(mode == AutoPad::NotSet ? pads[rank + i] : 0);
    if (mode < AutoPad::SameUpper)
      continue;
    node.check(!isPool || window.dilation == 1 || window.step <= window.size ||
                   !node.getFlag("ceil_mode"),
               "SAME padding is not defined for ceil_mode, dilation and a stride above the kernel");
    padToSame(before, after, extents[i], window, mode == AutoPad::SameUpper, isPool);
  }
  // Without dilation, the padding of the SAME modes leaves nothing to round.
  sliding.roundsUp = isPool && node.getFlag("ceil_mode") &&
                     (mode < AutoPad::SameUpper || *llvm::max_element(dilations) > 1);
  return sliding;
}

/// Without weights, the sizes of the windows are the attribute `kernel_shape`.
static FailureOr<WindowGeometry> getSliding(Node &node, Value x, Value weights = {}) {
  if (!node.checkRank(x, 3, 5, "an input") ||
      (weights && !node.checkRank(weights, getRank(x), getRank(x), "weights")) ||
      !node.check(weights || node.hasAttr("kernel_shape"), "attribute 'kernel_shape' is missing"))
    return failure();
  size_t rank = getRank(x) - 2;
  SmallVector<int64_t> sizes = getBoundedInts(node, "kernel_shape", rank, 1);
  if (weights)
    sizes.assign(cast<ShapedType>(weights.getType()).getShape().drop_front(2));
  Dims dims = getDims(x);
  return getSlidingOver(node, ArrayRef(dims).drop_front(2), sizes, /*isPool=*/!weights);
}

static int64_t getGroups(Node &node) { return std::max<int64_t>(node.getInt("group", 1), 1); }

Value onnx_import::convolve(Node &node, Value x, Value weights, Value bias, Value zeroPoint,
                            Value weightZeroPoint) {
  FailureOr<WindowGeometry> sliding = getSliding(node, x, weights);
  if (failed(sliding))
    return x;
  return compose::convolve(node, x, weights, bias, *sliding, getGroups(node), zeroPoint,
                           weightZeroPoint);
}

static LogicalResult importConv(Node &node) {
  return node.setOutput(convolve(node, node[0], node[1], node.getInput(2)));
}

static LogicalResult importConvInteger(Node &node) {
  Value zeroPoint = getProductZeroPoint(node, node[0], node.getInput(2));
  Value weightZeroPoint = getProductZeroPoint(node, node[1], node.getInput(3));
  return node.setOutput(convolve(node, node[0], node[1], {}, zeroPoint, weightZeroPoint));
}

static LogicalResult importConvTranspose(Node &node) {
  FailureOr<WindowGeometry> sliding = getSliding(node, node[0], node[1]);
  if (failed(sliding))
    return failure();
  size_t rank = sliding->windows.size();
  SmallVector<int64_t> extra = getBoundedInts(node, "output_padding", rank, 0);
  SmallVector<int64_t> wanted = node.getInts("output_shape");
  if (!node.check(wanted.empty() || wanted.size() >= rank, "output_shape is too short"))
    return failure();
  AutoPad mode = getAutoPad(node);
  for (size_t i = 0; i < rank; ++i) {
    const Window &window = sliding->windows[i];
    Dim size = getDims(node[0])[2 + i];
    Dim full = (size - 1) * window.step + window.getSpan() + extra[i];
    if (!wanted.empty() || mode >= AutoPad::SameUpper) {
      Dim surplus = full - (wanted.empty() ? size * window.step : wanted[wanted.size() - rank + i]);
      sharePadding(sliding->before[i], sliding->after[i], Dim::max(surplus, 0),
                   mode == AutoPad::SameUpper);
      // As in ONNX Runtime, only `output_shape` lengthens the result.
      if (!wanted.empty())
        sliding->after[i] = sliding->after[i] + Dim::min(surplus, 0);
    }
    sliding->after[i] = sliding->after[i] - extra[i];
  }
  return node.setOutput(
      convolveTransposed(node, node[0], node[1], node.getInput(2), *sliding, getGroups(node)));
}

Value onnx_import::averagePool(Node &node, Value x, bool countsOverhang) {
  FailureOr<WindowGeometry> sliding = getSliding(node, x);
  if (failed(sliding))
    return x;
  bool countsPadding = node.getFlag("count_include_pad");
  if (!countsOverhang || !countsPadding || !sliding->roundsUp)
    return compose::averagePool(node, x, *sliding, countsPadding);
  double area = 1;
  for (const Window &window : sliding->windows)
    area *= static_cast<double>(window.size);
  return Expr(node, sumPool(node, x, *sliding)) / area;
}

static LogicalResult importAveragePool(Node &node) {
  return node.setOutput(averagePool(node, node[0]));
}

static LogicalResult importMaxPool(Node &node) {
  bool countsColumnsFirst = node.getFlag("storage_order");
  FailureOr<WindowGeometry> sliding = getSliding(node, node[0]);
  if (failed(sliding))
    return failure();
  Value largest = maxPool(node, node[0], *sliding);
  if (!node.wantsOutput(1))
    return node.setOutput(largest);
  Dims dims = getDims(node[0]);
  Expr positions(node, node.reshape(maxPoolPositions(node, node[0], *sliding), getDims(largest)));
  if (countsColumnsFirst) {
    Expr rest = std::exchange(positions, {node, node.sizeScalar(0)});
    for (const Dim &each : llvm::reverse(llvm::drop_begin(dims, 2))) {
      Expr size(node, node.sizeScalar(each));
      positions = positions * size + modulo(rest, size, /*floors=*/false);
      rest = rest / size;
    }
  }
  // The indices are positions in the whole flattened tensor, not in one channel.
  Dims planes(dims.size(), 1);
  llvm::copy(ArrayRef(dims).take_front(2), planes.begin());
  Expr plane(node, node.reshape(node.iota(product(planes)), planes));
  Expr area(node, node.sizeScalar(product(ArrayRef(dims).drop_front(2))));
  return node.setOutputs({largest, plane * area + positions});
}

static LogicalResult importNhwcMaxPool(Node &node) {
  if (!node.checkRank(node[0], 3, 5, "an input"))
    return failure();
  int64_t last = getRank(node[0]) - 1;
  Value x = moveAxis(node, node[0], last, 1);
  FailureOr<WindowGeometry> sliding = getSliding(node, x);
  if (failed(sliding))
    return failure();
  return node.setOutput(moveAxis(node, maxPool(node, x, *sliding), 1, last));
}

static LogicalResult importMaxUnpool(Node &node) {
  FailureOr<WindowGeometry> sliding = getSliding(node, node[0]);
  if (failed(sliding))
    return failure();
  FailureOr<Dims> dims = node.getInput(2) ? node.getSizes(2) : getDims(node[0]);
  if (failed(dims))
    return failure();
  if (!node.getInput(2))
    for (auto [size, window, before, after] :
         llvm::zip(llvm::drop_begin(*dims, 2), sliding->windows, sliding->before, sliding->after))
      size = (size - 1) * window.step + window.getSpan() - before - after;
  Value zeros = broadcast(node, node.scalarLike(node[0], 0), *dims);
  Value flat = scatterAt(node, node.reshape(zeros, product(*dims)), node.getInput(1), node[0],
                         Combiner::Replace);
  return node.setOutput(node.reshape(flat, *dims));
}

template <bool IsGlobal>
static LogicalResult importLpPool(Node &node) {
  auto order = static_cast<double>(node.getInt("p", 2));
  FailureOr<WindowGeometry> sliding = IsGlobal ? WindowGeometry() : getSliding(node, node[0]);
  if (failed(sliding) || !node.check(order > 0, "p must be positive"))
    return failure();
  Expr powers = power(abs(node[0]), {node, node.scalarLike(node[0], order)});
  Expr sums = IsGlobal ? reduce(powers, Combiner::Add, getPositionAxes(powers))
                       : powers.with(sumPool(node, powers, *sliding));
  return node.setOutput(power(sums, {node, node.scalarLike(sums, 1 / order)}));
}

static LogicalResult importCol2Im(Node &node) {
  FailureOr<Dims> image = node.getSizes(1);
  FailureOr<SmallVector<int64_t>> block = node.getConstantInts(2);
  if (failed(image) || failed(block) || !node.checkRank(node[0], 3, 3, "an input") ||
      !node.check(image->size() == block->size(),
                  "expected a block's size for each of the image's"))
    return failure();
  FailureOr<WindowGeometry> sliding = getSlidingOver(node, *image, *block);
  return failed(sliding) ? failure() : node.setOutput(foldWindows(node, node[0], *image, *sliding));
}

static LogicalResult importGlobalAveragePool(Node &node) {
  return node.setOutput(mean(node[0], getPositionAxes(node[0])));
}

static LogicalResult importGlobalMaxPool(Node &node) {
  return node.setOutput(reduce(node[0], Combiner::Max, getPositionAxes(node[0])));
}

void onnx_import::registerWindowOps(OperatorTable &table) {
  table.add("AveragePool", Opsets{1}, Inputs{1}, importAveragePool);
  table.add("Col2Im", Opsets{18}, Inputs{3}, importCol2Im);
  table.add("Conv", Opsets{1}, Inputs{2, 3}, importConv);
  table.add("ConvInteger", Opsets{10}, Inputs{2, 4}, importConvInteger);
  table.add("ConvTranspose", Opsets{1}, Inputs{2, 3}, importConvTranspose);
  table.add("GlobalAveragePool", Opsets{1}, Inputs{1}, importGlobalAveragePool);
  table.add("GlobalLpPool", Opsets{2}, Inputs{1}, importLpPool</*IsGlobal=*/true>);
  table.add("GlobalMaxPool", Opsets{1}, Inputs{1}, importGlobalMaxPool);
  table.add("LpPool", Opsets{2}, Inputs{1}, importLpPool</*IsGlobal=*/false>);
  table.add("MaxPool", Opsets{1}, Inputs{1}, importMaxPool);
  table.add("MaxUnpool", Opsets{9}, Inputs{2, 3}, importMaxUnpool);
  table.addMicrosoft("NhwcMaxPool", Inputs{1}, importNhwcMaxPool);
}
