#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

static float getEpsilon(Node &node, float fallback = 1e-5F) {
  // A float64 input is computed in float64, whatever `stash_type` says.
  if (node[0].getElement().isF64())
    node.getInt("stash_type", 1);
  else
    node.requireDefault("stash_type", 1);
  return node.getFloat("epsilon", fallback);
}

static LogicalResult importLayerNormalization(Node &node) {
  Expr x = node[0];
  FailureOr<int64_t> axis = node.getAxis(-1, getRank(x));
  if (failed(axis))
    return failure();
  float epsilon = getEpsilon(node);
  Value result = scaleAndShift(layerNorm(x, *axis, epsilon), node[1], node.getInput(2));
  if (node.getOutputCount() == 1)
    return node.setOutput(result);
  auto axes = llvm::to_vector(llvm::seq(*axis, getRank(x)));
  Expr average = mean(x, axes), centered = x - average;
  Expr inverse = 1 / sqrt(mean(centered * centered, axes) + epsilon);
  Type stash = node.getElementType(node.getInt("stash_type", 1)).value_or(x.getElement());
  return node.setOutputs({result, average.cast(stash), inverse.cast(stash)});
}

static LogicalResult importRMSNormalization(Node &node) {
  FailureOr<int64_t> axis = node.getAxis(-1, getRank(node[0]));
  if (failed(axis))
    return failure();
  return node.setOutput(rmsNorm(node[0], *axis, getEpsilon(node)) * node[1]);
}

static LogicalResult importBatchNormalization(Node &node) {
  if (node.getOpset() < 7 && !node.getFlag("is_test"))
    return node.emitError() << "training mode needs opset 14; export the model in evaluation mode";
  float epsilon = getEpsilon(node), momentum = node.getFloat("momentum", 0.9F);
  Expr x = node[0];
  // Some exporters set `spatial` to 0, but still give the statistics for each channel.
  if (!node.getFlag("spatial", true) && getRank(node[1]) > 1)
    return node.setOutput(scaleAndShift((x - node[3]) / sqrt(node[4] + epsilon), node[1], node[2]));
  if (!node.getFlag("training_mode"))
    return node.setOutput(batchNorm(x, node[1], node[2], node[3], node[4], epsilon));
  if (!node.checkRank(x, 2, kMaxRank, "an input"))
    return failure();
  SmallVector<int64_t> axes = getPositionAxes(x);
  axes.push_back(0);
  Expr centered = x - mean(x, axes);
  Expr average(node, dropAxes(node, mean(x, axes), axes));
  Expr variance(node, dropAxes(node, mean(centered * centered, axes), axes));
  auto blend = [&](Expr old, Expr now) { return old * momentum + now * (1 - momentum); };
  return node.setOutputs({batchNorm(x, node[1], node[2], average, variance, epsilon),
                          blend(node[3], average), blend(node[4], variance)});
}

static LogicalResult importInstanceNormalization(Node &node) {
  if (!node.checkRank(node[0], 2, kMaxRank, "an input"))
    return failure();
  Expr normal = groupNorm(node[0], getDims(node[0])[1], getEpsilon(node));
  return node.setOutput(scaleAndShiftChannels(normal, node[1], node[2]));
}

static LogicalResult importGroupNormalization(Node &node) {
  int64_t groups = node.getInt("num_groups", 0);
  if (!node.checkRank(node[0], 2, kMaxRank, "an input") ||
      !node.check(groups > 0, "num_groups must be positive"))
    return failure();
  Expr normal = groupNorm(node[0], groups, getEpsilon(node));
  if (node.getOpset() >= 21)
    return node.setOutput(scaleAndShiftChannels(normal, node[1], node[2]));
  Expr grouped(node, splitAxis(node, normal, 1, groups));
  return node.setOutput(
      node.reshape(scaleAndShiftChannels(grouped, node[1], node[2]), getDims(normal)));
}

static LogicalResult importLpNormalization(Node &node) {
  Expr x = node[0];
  FailureOr<int64_t> axis = node.getAxis(-1, getRank(x));
  int64_t order = node.getInt("p", 2);
  if (failed(axis) || !node.check(order == 1 || order == 2, "p must be 1 or 2"))
    return failure();
  Expr norm =
      order == 1 ? reduce(abs(x), Combiner::Add, *axis) : sqrt(reduce(x * x, Combiner::Add, *axis));
  return node.setOutput(select(equal(norm, 0), 0, x / norm));
}

static LogicalResult importLRN(Node &node) {
  Expr x = node[0];
  Window window = {node.getInt("size", 0)};
  if (!node.checkRank(x, 2, kMaxRank, "an input") ||
      !node.check(window.isValid(), "size must be positive"))
    return failure();
  Dims before(getRank(x), 0), after = before;
  before[1] = (window.size - 1) / 2;
  after[1] = window.size / 2;
  Expr windows(node, node.create<WindowOp>(pad(node, x * x, before, after), 1, window));
  Expr average(node, dropAxes(node, mean(windows, 2), 2));
  Expr base = average * node.getFloat("alpha", 1e-4F) + node.getFloat("bias", 1);
  return node.setOutput(x * exp(log(base) * -node.getFloat("beta", 0.75F)));
}

/// Normalizes the last axis. The default epsilon is that of ONNX Runtime's fused operators.
static Value normalizeHidden(Node &node, Expr x, Value scale, Value shift) {
  if (!node.checkRank(x, 1, kMaxRank, "an input"))
    return x;
  return scaleAndShift(layerNorm(x, getRank(x) - 1, getEpsilon(node, 1e-12F)), scale, shift);
}

static LogicalResult importSkipLayerNormalization(Node &node) {
  Expr sum = scaleAndShift(node[0] + node[1], {}, node.getInput(4));
  return node.setOutputs({normalizeHidden(node, sum, node[2], node.getInput(3)), {}, {}, sum});
}

/// The quantized form has its five scales from input 8 on, and its zero points after those.
template <bool IsQuantized>
static LogicalResult importEmbedLayerNormalization(Node &node) {
  node.getInt("mask_index_type", 0);
  auto getWeights = [&](size_t index) {
    if (!IsQuantized || !node.getInput(index))
      return node.getInput(index);
    return dequantize(node, node[index], node.getInput(index + 6), node.getInput(index + 11));
  };
  if (!node.checkRank(node[0], 2, 2, "ids"))
    return failure();
  Value positions = IsQuantized ? Value() : node.getInput(8);
  std::array<Value, 3> ids = {node[0], positions ? positions : node.iota(getDims(node[0])[1]),
                              node.getInput(1)};
  SmallVector<Value> rows;
  for (auto [index, each] : llvm::enumerate(ids))
    if (Value table = getWeights(2 + index);
        each && table && node.checkRank(table, 2, 2, "a table"))
      rows.push_back(node.create<GatherOp>(table, each, 0));
  if (!node.check(rows.size() == (ids[2] ? 3 : 2), "a table is missing"))
    return failure();
  Expr sum =
      scaleAndShift(Expr(node, rows[0]) + Expr(node, rows[1]), {}, ids[2] ? rows[2] : Value());

  Type i32 = node.getBuilder().getI32Type();
  Value lengths = broadcast(node, node.scalar(i32, 0), getDims(node[0]).front());
  if (node.getInput(7) && node.checkRank(node[7], 2, 2, "a mask") &&
      succeeded(node.conformInput(7, getDims(node[0]))))
    lengths = dropAxes(node, reduce(equal(node[7], 1).cast(i32), Combiner::Add, 1), 1);
  Value scale = getWeights(5), shift = getWeights(6);
  return node.setOutputs({normalizeHidden(node, sum, scale, shift), lengths, sum});
}

static LogicalResult importMeanVarianceNormalization(Node &node) {
  SmallVector<int64_t> given =
      node.hasAttr("axes") ? node.getInts("axes") : SmallVector<int64_t>{0, 2, 3};
  if (given.empty())
    given = llvm::to_vector(llvm::seq(getRank(node[0])));
  FailureOr<SmallVector<int64_t>> axes = node.normalizeAxes(given, getRank(node[0]));
  if (failed(axes))
    return failure();
  Expr centered = node[0] - mean(node[0], *axes);
  return node.setOutput(centered /
                        (sqrt(mean(centered * centered, *axes)) + node.getFloat("epsilon", 1e-9F)));
}

static LogicalResult importSkipSimplifiedLayerNormalization(Node &node) {
  Expr sum = scaleAndShift(node[0] + node[1], {}, node.getInput(3));
  if (!node.checkRank(sum, 1, kMaxRank, "an input"))
    return failure();
  Expr normal = rmsNorm(sum, getRank(sum) - 1, getEpsilon(node, 1e-12F));
  return node.setOutputs({normal * node[2], {}, {}, sum});
}

void onnx_import::registerNormalizationOps(OperatorTable &table) {
  table.add("BatchNormalization", Opsets{1}, Inputs{5}, importBatchNormalization,
            "Training mode is taken from opset 14 on, and refused before");
  table.add("GroupNormalization", Opsets{18}, Inputs{3}, importGroupNormalization);
  table.add("InstanceNormalization", Opsets{1}, Inputs{3}, importInstanceNormalization);
  // ONNX Runtime's optimizer writes this into models of any opset.
  table.add("LayerNormalization", Opsets{1}, Inputs{2, 3}, importLayerNormalization);
  table.add("LpNormalization", Opsets{1}, Inputs{1}, importLpNormalization);
  table.add("LRN", Opsets{1}, Inputs{1}, importLRN);
  table.add("MeanVarianceNormalization", Opsets{9}, Inputs{1}, importMeanVarianceNormalization);
  table.add("RMSNormalization", Opsets{23}, Inputs{2}, importRMSNormalization);
  table.add("SimplifiedLayerNormalization", Opsets{1}, Inputs{2}, importRMSNormalization,
            "The output `inv_std_var` is refused");
  table.addMicrosoft("EmbedLayerNormalization", Inputs{1, 9}, importEmbedLayerNormalization<false>);
  table.addMicrosoft("QEmbedLayerNormalization", Inputs{1, 18},
                     importEmbedLayerNormalization<true>);
  StringRef limit = "The outputs `mean` and `inv_std_var` are refused";
  table.addMicrosoft("SkipLayerNormalization", Inputs{3, 5}, importSkipLayerNormalization, limit);
  table.addMicrosoft("SkipSimplifiedLayerNormalization", Inputs{3, 4},
                     importSkipSimplifiedLayerNormalization, limit);
}
