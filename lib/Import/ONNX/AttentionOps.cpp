#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

/// Lengthens a mask's last axis with positions that are masked.
static Expr extendMask(Node &node, Expr mask, const Dim &length) {
  if (!node.checkRank(mask, 1, 4, "a mask"))
    return mask;
  Dims none(getRank(mask), 0), missing = none;
  missing.back() = length - getDims(mask).back();
  node.requireAtLeast(missing.back(), 0);
  bool isFloat = isReal(mask.getElement());
  return mask.with(
      pad(node, mask, none, missing, Border::Fill, node.scalarLike(mask, isFloat ? -HUGE_VAL : 0)));
}

static Expr maskByPosition(Node &node, Expr scores, const Dim &pastLength) {
  Dims dims = getDims(scores);
  Expr start(node, node.sizeScalar(pastLength));
  if (node.getInput(6)) {
    Expr lengths(node, alongAxis(node, node[6], 0, 4));
    scores = applyMask(scores, Expr(node, node.iota(dims[3])) < lengths);
    start = lengths - Expr(node, node.sizeScalar(dims[2]));
  }
  Expr offsets = keyOffsets(node, dims[2], dims[3]) - start;
  auto number = [&](int64_t value) { return Expr(node, node.sizeScalar(value)); };
  if (node.getFlag("is_causal"))
    scores = applyMask(scores, offsets <= 0);
  if (int64_t left = node.getInt("left_window_size", -1); left >= 0)
    scores = applyMask(scores, offsets >= number(-left));
  if (int64_t right = node.getInt("right_window_size", -1); right >= 0)
    scores = applyMask(scores, offsets <= number(right));
  return scores;
}

static LogicalResult importAttention(Node &node) {
  if (FailureOr<Type> precision = node.getElementType(node.getInt("softmax_precision", 1));
      failed(precision) ||
      !node.check(isReal(*precision), "softmax_precision must be a float type"))
    return failure();
  std::array<Value, 3> qkv;
  for (auto [index, x] : llvm::enumerate(qkv)) {
    int64_t heads = node.getInt(index == 0 ? "q_num_heads" : "kv_num_heads", 0);
    if (!node.checkRank(node[index], 3, 4, "queries, keys and values"))
      return failure();
    x = getRank(node[index]) == 3 ? splitHeads(node, node[index], heads) : node[index];
    if (index > 0 && node.getInput(3 + index))
      x = concat(node, {node[3 + index], x}, 2);
    if (getRank(x) != 4)
      return failure();
  }
  auto [queries, keys, values] = qkv;
  Dim heads = getDims(queries)[1], length = getDims(keys)[2];

  std::optional<double> scale;
  if (node.hasAttr("scale"))
    scale = node.getFloat("scale", 1);
  Expr raw = attentionScores(node, queries, shareHeads(node, keys, heads), scale);
  float cap = node.getFloat("softcap", 0);
  Expr capped = cap > 0 ? tanh(raw / cap) * cap : raw;
  Expr masked = node.getInput(3) ? applyMask(capped, extendMask(node, node[3], length)) : capped;
  masked = maskByPosition(node, masked, node.getInput(4) ? getDims(node[4])[2] : 0);
  Expr weights = maskedSoftmax(masked);
  Value result = matmul(node, weights, shareHeads(node, values, heads));

  std::array<Value, 4> stages = {raw, capped, masked, weights};
  auto stage = static_cast<uint64_t>(node.getInt("qk_matmul_output_mode", 0));
  if (!node.check(stage < stages.size(), "qk_matmul_output_mode must be 0 to 3"))
    return failure();
  return node.setOutputs(
      {getRank(node[0]) == 3 ? joinHeads(node, result) : result, keys, values, stages[stage]});
}

static LogicalResult importRotaryEmbedding(Node &node) {
  int64_t heads = node.getInt("num_heads", 0), tableRank = node.getInput(3) ? 2 : 3;
  if (!node.checkRank(node[0], 3, 4, "an input") ||
      !node.checkRank(node[1], tableRank, tableRank, "cosines") ||
      !node.checkRank(node[2], tableRank, tableRank, "sines") ||
      (node.getInput(3) && !node.checkRank(node[3], 2, 2, "positions")))
    return failure();
  Value x = getRank(node[0]) == 3 ? splitHeads(node, node[0], heads) : node[0];
  Dim turned = node.getInt("rotary_embedding_dim", 0);
  Dim pairs = Dim::floorDiv(turned == 0 ? getDims(x).back() : turned, 2);
  auto getFactors = [&](Value table) {
    table = node.conform(table, getDims(withSize(table, tableRank - 1, pairs)));
    return node.getInput(3) ? node.create<GatherOp>(table, node[3], 0) : table;
  };
  Value cosines = getFactors(node[1]), sines = getFactors(node[2]);
  Value result = rotate(node, x, cosines, sines, node.getFlag("interleaved"));
  return node.setOutput(getRank(node[0]) == 3 ? joinHeads(node, result) : result);
}

/// A mask of rank 1 holds each row's end position, and optionally then each row's start.
Expr onnx_import::decodeMask(Node &node, Value mask, const Dim &batch, const Dim &length) {
  Expr given = Expr(node, mask).cast(node.getI64Type());
  if (getRank(mask) > 1)
    return given.with(replaceAxes(node, given, 1, 1, Dims(4 - getRank(mask), 1))) > 0;
  Expr positions(node, node.iota(length));
  auto perRow = [&](Value list) { return Expr(node, alongAxis(node, list, 0, 4)); };
  if (getDims(mask).front() != batch * 2) {
    node.requireEqual(getDims(mask).front(), batch);
    return positions < perRow(given);
  }
  SmallVector<Value> bounds = split(node, given, 0, {batch, batch});
  Expr isBeforeEnd = positions < perRow(bounds[0]);
  return isBeforeEnd & (positions >= perRow(bounds[1]));
}

/// ONNX Runtime's attention, with its projections. Optional inputs may be null.
static LogicalResult importProjectedAttention(Node &node, Value x, Value weights, Value mask,
                                              Value past, Value bias) {
  node.requireDefault("do_rotary", 0);
  node.requireDefault("past_present_share_buffer", 0);
  node.getInt("rotary_embedding_dim", 0);
  if (!node.checkRank(x, 3, 3, "an input") || !node.checkRank(weights, 2, 2, "weights") ||
      (mask && !node.checkRank(mask, 1, 3, "a mask")) ||
      (past && !node.checkRank(past, 5, 5, "a past")))
    return failure();
  Dims widths = llvm::to_vector_of<Dim, 4>(node.getInts("qkv_hidden_sizes"));
  if (widths.empty())
    widths.assign(3, Dim::floorDiv(getDims(weights).back(), 3));
  if (!node.check(widths.size() == 3, "expected three qkv_hidden_sizes"))
    return failure();
  Value projected = scaleAndShift({node, matmul(node, x, weights)}, {}, node.getInput(2));
  SmallVector<Value> qkv = split(node, projected, getRank(projected) - 1, widths);
  for (Value &part : qkv)
    part = splitHeads(node, part, node.getInt("num_heads", 0));
  if (past)
    for (auto [part, earlier] : llvm::zip(llvm::drop_begin(qkv), split(node, past, 0, {1, 1})))
      part = concat(node, {dropAxes(node, earlier, 0), part}, 2);

  float scale = node.getFloat("scale", 0), filter = node.getFloat("mask_filter_value", -10000);
  Expr scores = attentionScores(node, qkv[0], qkv[1],
                                scale == 0 ? std::nullopt : std::optional<double>(scale));
  Dims dims = getDims(scores);
  scores = scaleAndShift(scores, {}, bias);
  if (mask)
    scores = scores + select(decodeMask(node, mask, dims[0], dims[3]), 0, filter);
  if (node.getFlag("unidirectional"))
    scores = applyMask(scores, keyOffsets(node, dims[2], dims[3]) <=
                                   Expr(node, node.sizeScalar(dims[3] - dims[2])));
  Value result = joinHeads(node, matmul(node, softmax(scores, 3, 4), qkv[2]));
  if (!node.wantsOutput(1))
    return node.setOutput(result);
  for (Value &part : qkv)
    part = replaceAxes(node, part, 0, 0, Dim(1));
  return node.setOutputs({result, concat(node, ArrayRef(qkv).drop_front(), 0)});
}

static LogicalResult importMicrosoftAttention(Node &node) {
  return importProjectedAttention(node, node[0], node[1], node.getInput(3), node.getInput(4),
                                  node.getInput(5));
}

static LogicalResult importQAttention(Node &node) {
  Value x = dequantize(node, node[0], node[3], node.getInput(6));
  Value weights = dequantize(node, node[1], node[4], node.getInput(7), 1);
  return importProjectedAttention(node, x, weights, node.getInput(5), node.getInput(8), {});
}

void onnx_import::registerAttentionOps(OperatorTable &table) {
  table.add("Attention", Opsets{23}, Inputs{3, 7}, importAttention);
  table.add("RotaryEmbedding", Opsets{23}, Inputs{3, 4}, importRotaryEmbedding);
  StringRef limit = "`do_rotary`, `past_present_share_buffer` and a mask of rank 4 are refused";
  table.addMicrosoft("Attention", Inputs{2, 6}, importMicrosoftAttention, limit);
  table.addMicrosoft("QAttention", Inputs{5, 9}, importQAttention, limit);
}
