// Linear attention, and the gates that ONNX Runtime's decoders put around it.

#include "OperatorTable.h"

#include "quantc/Builder/LinearAttention.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

/// The attribute `v_num_heads` is ONNX's. ONNX Runtime counts the values' heads in `kv_num_heads`,
/// and those of the keys follow from their width.
static LogicalResult importLinearAttention(Node &node) {
  enum Input : uint8_t { Queries, Keys, Values, Past, Decays, Rates };
  node.requireDefault("state_window", 0);
  node.getInt("chunk_size", 0); // It changes no result.
  int64_t queryHeads = node.getInt("q_num_heads", 0), heads = node.getInt("kv_num_heads", 0);
  if (int64_t valueHeads = node.getInt("v_num_heads", 0))
    heads = valueHeads;
  enum Rule : uint8_t { GatedDelta, Gated, Delta, Linear };
  size_t rule = node.getChoice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  bool hasDecays = node.getInput(Decays) != nullptr, hasRates = node.getInput(Rates) != nullptr;
  if (!node.check(
          hasDecays == (rule == GatedDelta || rule == Gated) &&
              hasRates == (rule == GatedDelta || rule == Delta),
          "a gated rule needs a decay, a delta rule needs a beta, and no other takes them") ||
      !node.check(std::min(queryHeads, heads) > 0, "expected positive numbers of heads") ||
      !node.check(!node.wantsOutput(2), "the state after each token is not supported"))
    return failure();
  for (Input input : {Queries, Keys, Values, Decays, Rates})
    if (node.getInput(input) && !node.checkRank(node[input], 3, 3, "an input"))
      return failure();

  auto getWidth = [&](Input input) { return getDims(node[input]).back(); };
  int64_t depth = getWidth(Queries).getConstant().value_or(0) / queryHeads;
  if (!node.check(depth > 0, "the queries must have a constant width"))
    return failure();
  LinearAttention attention = {splitHeads(node, node[Queries], queryHeads),
                               splitHeads(node, node[Keys], Dim::floorDiv(getWidth(Keys), depth)),
                               splitHeads(node, node[Values], heads)};
  if (hasDecays)
    attention.decays = splitHeads(node, exp(node[Decays]), heads);
  if (hasRates)
    attention.rates = splitHeads(node, node[Rates], getWidth(Rates));
  attention.state = node.getInput(Past);
  FailureOr<std::pair<Value, Value>> results = attention.create(node);
  if (failed(results))
    return failure();
  float scale = node.getFloat("scale", 0);
  Expr outputs(node, joinHeads(node, results->first));
  return node.setOutputs({outputs * (scale == 0 ? 1 / std::sqrt(depth) : scale), results->second});
}

static LogicalResult importLinearAttentionGate(Node &node) {
  enum Input : uint8_t { Steps, StepBiases, DecayScales, Rates };
  SmallVector<Value> outputs = {node[DecayScales] * softplus(node[Steps] + node[StepBiases])};
  if (node.getInput(Rates))
    outputs.push_back(sigmoid(node[Rates]));
  return node.setOutputs(outputs);
}

/// Each run of as many elements as there are scales is normalized alone.
static LogicalResult importGatedRmsNorm(Node &node) {
  if (!node.checkRank(node[0], 1, kMaxRank - 1, "an input") ||
      !node.checkRank(node[1], 1, 1, "scales"))
    return failure();
  int64_t axis = getRank(node[0]) - 1;
  Dim count = Dim::floorDiv(getDims(node[0]).back(), getDims(node[1]).back());
  Expr heads(node, splitAxis(node, node[0], axis, count));
  heads = rmsNorm(heads, axis + 1, node.getFloat("epsilon", 1e-5F)) * node[1];
  bool isSigmoid = node.getChoice("activation", {"silu", "swish", "sigmoid"}) == 2;
  Expr gates = isSigmoid ? sigmoid(node[2]) : node[2] * sigmoid(node[2]);
  return node.setOutput(gates.with(mergeAxes(node, heads, axis, axis + 2)) * gates);
}

void onnx_import::registerLinearAttentionOps(OperatorTable &table) {
  table.add("LinearAttention", Opsets{27}, Inputs{3, 6}, importLinearAttention,
            "The state after each token is refused");
  table.addMicrosoft("GatedRMSNorm", Inputs{3}, importGatedRmsNorm);
  table.addMicrosoft("LinearAttention", Inputs{3, 6}, importLinearAttention,
                     "A `state_window` is refused");
  table.addMicrosoft("LinearAttentionGate", Inputs{3, 4}, importLinearAttentionGate);
}
