// ONNX Runtime's mixtures of experts.

#include "OperatorTable.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

namespace {

/// The numbers of the inputs that describe one layer of the experts.
struct LayerInputs {
  size_t weights, biases;
  /// These are zero if the weights are floats.
  size_t scales = 0, zeroPoints = 0;
};

/// Each token goes through the two layers of its `k` best experts. A third layer may gate the
/// first.
class Mixture {
public:
  Mixture(Node &node, ArrayRef<LayerInputs> layers) : node(node), layers(layers) {}

  /// `shares` may replace the probabilities, with which the experts' results are weighed.
  LogicalResult import(Value shares = {}) {
    node.requireDefault("use_sparse_mixer", 0);
    node.requireDefault("swiglu_limit_after_activation", 0);
    if (!node.checkRank(node[0], 2, 3, "an input") ||
        !node.checkRank(node[1], 2, 2, "the router's scores"))
      return failure();
    Value tokens = mergeAxes(node, node[0], 0, getRank(node[0]) - 1);
    // Conforming an input may change the expression for the number of tokens.
    auto perToken = [&](Dims sizes) {
      sizes.insert(sizes.begin(), getDims(tokens).front());
      return sizes;
    };
    Dim k = node.getInt("k", 1);
    experts = getDims(node[1]).back().getConstant().value_or(0);
    if (!node.check((k - 1).isKnownNonNegative() && (experts - k).isKnownNonNegative(),
                    "expected a constant number of experts, and k from 1 to that"))
      return failure();

    Expr scores(node, node.conform(node[1], perToken({experts})));
    chosen = topPositions(node, scores, 1, k, /*largest=*/true);
    Value table = shares ? node.conform(shares, perToken({experts})) : softmax(scores, 1, 2);
    Expr weights(node, gatherAt(node, table, indicesAlongAxis(node, table, chosen, 1)));
    if (node.getFlag("normalize_routing_weights"))
      weights = weights / reduce(weights, Combiner::Add, 1);

    Dim width = getDims(tokens).back();
    Value rows = broadcast(node, replaceAxes(node, tokens, 1, 1, Dim(1)), perToken({k, width}));
    Expr results = applyLayer(1, activate(rows));
    results = results * results.with(replaceAxes(node, weights, 2, 2, Dim(1)));
    Value sums = node.conform(reduce(results, Combiner::Add, 1), perToken({1, width}));
    return node.setOutput(node.reshape(sums, getDims(node[0])));
  }

private:
  Expr activate(Value rows) {
    enum Activation : uint8_t { Relu, Gelu, Silu, Identity, Swiglu, Geglu };
    enum Fusion : uint8_t { Apart, Interleaved, Joined };
    size_t activation =
        node.getChoice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu", "geglu"});
    int64_t fusion = node.getInt("swiglu_fusion", Apart);
    float alpha = node.getFloat("activation_alpha", 1), beta = node.getFloat("activation_beta", 0);
    float limit = node.getFloat("swiglu_limit", INFINITY);
    bool hasThirdLayer = node.getInput(layers[2].weights) != nullptr;
    bool isFused = activation >= Swiglu && !hasThirdLayer;

    Expr gates = applyLayer(0, rows), linear = hasThirdLayer ? applyLayer(2, rows) : Expr(1);
    if (!node.check(isFused ? fusion == Interleaved || fusion == Joined
                            : fusion == Apart || !hasThirdLayer,
                    "a gated activation needs either a third layer, or a swiglu_fusion of 1 or 2"))
      return gates;
    if (isFused) {
      Dim half = Dim::floorDiv(getDims(gates).back(), 2);
      node.requireEqual(half * 2, getDims(gates).back());
      int64_t step = fusion == Interleaved ? 2 : 1;
      linear = gates.with(node.create<SliceOp>(gates, 2, step == 2 ? Dim(1) : half, half, step));
      gates = gates.with(node.create<SliceOp>(gates, 2, Dim(0), half, step));
    }
    if (activation == Swiglu) {
      if (limit != INFINITY) {
        gates = min(gates, limit);
        linear = max(min(linear, limit), -limit);
      }
      return gates * sigmoid(gates * alpha) * (linear + beta);
    }
    Expr active = activation == Relu       ? max(gates, 0)
                  : activation == Silu     ? gates * sigmoid(gates)
                  : activation == Identity ? gates
                                           : geluByTanh(gates);
    return isFused || hasThirdLayer ? active * linear : active;
  }

  /// Takes and returns `[tokens, k, width]`.
  Expr applyLayer(size_t number, Value rows) {
    const LayerInputs &inputs = layers[number];
    Value weights = node.getInput(inputs.weights);
    if (!node.check(weights != nullptr, "the experts' weights are missing") ||
        !node.checkRank(weights, 3, 3, "the experts' weights"))
      return {node, rows};
    Dims shape = {experts, getDims(weights)[1], getDims(rows).back()};
    FailureOr<SmallVector<int64_t>> sizes = node.toConstants(shape, "the experts' shape");
    if (failed(sizes))
      return {node, rows};
    Expr results(node, inputs.scales ? multiplyPacked(number, rows, (*sizes)[1], (*sizes)[2])
                                     : node.create<IndexedDenseOp>(
                                           rows, node.conform(weights, shape), chosen));
    if (Value biases = node.getInput(inputs.biases))
      return results + results.with(node.create<GatherOp>(node.conform(biases, {experts, shape[1]}),
                                                          chosen, 0));
    return results;
  }

  /// Without a `block_size`, each column has one scale.
  Value multiplyPacked(size_t number, Value rows, int64_t columns, int64_t depth) {
    constexpr int64_t kIntegerLevel = 4;
    const LayerInputs &inputs = layers[number];
    int64_t bits = node.getInt(llvm::formatv("fc{0}_expert_weight_bits", number + 1).str(),
                               node.getInt("expert_weight_bits", 4));
    int64_t blockSize = node.getInt("block_size", 0);
    if (!node.check(blockSize > 0 || !node.getInput(inputs.zeroPoints),
                    "zero points need a block_size") ||
        !node.check(node.getInput(inputs.scales) != nullptr, "the experts' scales are missing"))
      return rows;
    BlockWeights::Format format = {
        experts * llvm::divideCeilSigned(columns, kCodePanelColumns) * kCodePanelColumns, depth,
        bits, blockSize > 0 ? blockSize : llvm::divideCeilSigned(depth, 16) * 16};
    FailureOr<BlockWeights> weights = readPacked(
        node, format, {inputs.weights, inputs.scales, inputs.zeroPoints, /*areStacks=*/true});
    if (failed(weights))
      return rows;
    ImplicitLocOpBuilder builder(node.getLoc(), node.getBuilder());
    return weights->createIndexedProduct(builder, rows, chosen, columns,
                                         blockSize > 0 &&
                                             node.getInt("accuracy_level", 0) == kIntegerLevel);
  }

  Node &node;
  ArrayRef<LayerInputs> layers;
  int64_t experts = 0;
  /// The experts of each token, `[tokens, k]`.
  Value chosen;
};

} // namespace

static LogicalResult importMoE(Node &node) {
  constexpr std::array<LayerInputs, 3> kLayers = {{{2, 3}, {4, 5}, {6, 7}}};
  return Mixture(node, kLayers).import();
}

static LogicalResult importQMoE(Node &node) {
  constexpr std::array<LayerInputs, 3> kLayers = {{{2, 4, 3, 11}, {5, 7, 6, 12}, {8, 10, 9, 13}}};
  constexpr size_t kShares = 14;
  node.getChoice("quant_type", {"int"});
  node.getInt("accuracy_level", 0);
  node.getInt("fc3_expert_weight_bits", 0); // Exporters also set it if there is no third layer.
  if (!node.check(node.getInt("weights_prepacked", 0) != 1,
                  "the weights are prepacked for CUDA; export the model for the CPU"))
    return failure();
  return Mixture(node, kLayers).import(node.getInput(kShares));
}

/// Adds the result of an expert that all tokens share.
static LogicalResult importGatedAdd(Node &node) {
  return node.setOutput(node[0] + node[1] * node[2]);
}

void onnx_import::registerExpertOps(OperatorTable &table) {
  table.addMicrosoft("GatedAdd", Inputs{3}, importGatedAdd, "A `gate_weight` is refused");
  table.addMicrosoft("MoE", Inputs{3, 8}, importMoE, "`use_sparse_mixer` is refused");
  table.addMicrosoft("QMoE", Inputs{3, 15}, importQMoE,
                     "The weights must be constant integers, and not prepacked for CUDA. "
                     "`use_sparse_mixer` is refused");
}
