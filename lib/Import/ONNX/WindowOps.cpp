// Convolution and pooling.

#include "OperatorTable.h"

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

/// Without weights, the sizes of the windows are the attribute `kernel_shape`.
static FailureOr<Sliding> getSliding(Node &node, Value x, Value weights = {}) {
  if (!node.checkRank(x, 3, 5, "an input") ||
      (weights && !node.checkRank(weights, getRank(x), getRank(x), "weights")) ||
      !node.check(weights || node.hasAttr("kernel_shape"), "attribute 'kernel_shape' is missing"))
    return failure();
  size_t rank = getRank(x) - 2;
  SmallVector<int64_t> sizes = getBoundedInts(node, "kernel_shape", rank, 1);
  if (weights)
    sizes.assign(cast<ShapedType>(weights.getType()).getShape().drop_front(2));
  SmallVector<int64_t> steps = getBoundedInts(node, "strides", rank, 1);
  SmallVector<int64_t> dilations = getBoundedInts(node, "dilations", rank, 1);
  SmallVector<int64_t> pads = getBoundedInts(node, "pads", 2 * rank, 0);
  AutoPad mode = getAutoPad(node);

  Sliding sliding;
  for (size_t i = 0; i < rank; ++i) {
    Window window = sliding.windows.emplace_back(Window{sizes[i], steps[i], dilations[i]});
    if (!node.check(window.isValid(), "expected a kernel of constant, positive sizes"))
      return failure();
    Dim &before = sliding.before.emplace_back(mode == AutoPad::NotSet ? pads[i] : 0);
    Dim &after = sliding.after.emplace_back(mode == AutoPad::NotSet ? pads[rank + i] : 0);
    Dim size = getDims(x)[2 + i];
    Dim reach = (Dim::ceilDiv(size, window.step) - 1) * window.step + window.getSpan();
    if (mode >= AutoPad::SameUpper)
      sharePadding(before, after, Dim::max(reach - size, 0), mode == AutoPad::SameUpper);
  }
  sliding.roundsUp = !weights && node.getFlag("ceil_mode") && mode == AutoPad::NotSet;
  return sliding;
}

static int64_t getGroups(Node &node) { return std::max<int64_t>(node.getInt("group", 1), 1); }

Value onnx_import::convolve(Node &node, Value x, Value weights, Value bias, Value zeroPoint,
                            Value weightZeroPoint) {
  FailureOr<Sliding> sliding = getSliding(node, x, weights);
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
  FailureOr<Sliding> sliding = getSliding(node, node[0], node[1]);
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
      sliding->after[i] = sliding->after[i] + Dim::min(surplus, 0);
    }
    sliding->after[i] = sliding->after[i] - extra[i];
  }
  return node.setOutput(
      convolveTransposed(node, node[0], node[1], node.getInput(2), *sliding, getGroups(node)));
}

Value onnx_import::averagePool(Node &node, Value x) {
  FailureOr<Sliding> sliding = getSliding(node, x);
  return failed(sliding)
             ? x
             : compose::averagePool(node, x, *sliding, node.getFlag("count_include_pad"));
}

static LogicalResult importAveragePool(Node &node) {
  return node.setOutput(averagePool(node, node[0]));
}

static LogicalResult importMaxPool(Node &node) {
  node.getFlag("storage_order"); // Concerns only the indices.
  FailureOr<Sliding> sliding = getSliding(node, node[0]);
  if (failed(sliding))
    return failure();
  return node.setOutput(maxPool(node, node[0], *sliding));
}

static LogicalResult importGlobalAveragePool(Node &node) {
  return node.setOutput(mean(node[0], getPositionAxes(node[0])));
}

static LogicalResult importGlobalMaxPool(Node &node) {
  return node.setOutput(reduce(node[0], Combiner::Max, getPositionAxes(node[0])));
}

void onnx_import::registerWindowOps(OperatorTable &table) {
  table.add("AveragePool", Opsets{7}, Inputs{1}, importAveragePool);
  table.add("Conv", Opsets{1}, Inputs{2, 3}, importConv);
  table.add("ConvInteger", Opsets{10}, Inputs{2, 4}, importConvInteger);
  table.add("ConvTranspose", Opsets{1}, Inputs{2, 3}, importConvTranspose);
  table.add("GlobalAveragePool", Opsets{1}, Inputs{1}, importGlobalAveragePool);
  table.add("GlobalMaxPool", Opsets{1}, Inputs{1}, importGlobalMaxPool);
  table.add("MaxPool", Opsets{1}, Inputs{1}, importMaxPool, "No `Indices`");
}
