// The attention operators and causal convolutions of ONNX Runtime's decoders.

#include "OperatorTable.h"

#include "quantc/Builder/Control.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

static std::optional<double> getScale(Node &node) {
  float scale = node.getFloat("scale", 0);
  return scale == 0 ? std::nullopt : std::optional<double>(scale);
}

/// ONNX Runtime reads a matrix that is wider than it needs as if its elements lay in rows of
/// `width`.
static Value narrowRows(Node &node, Value matrix, const Dim &width) {
  Dims dims = getDims(matrix);
  if (width == dims[1])
    return matrix;
  node.requireAtLeast(dims[1], width);
  Value used = node.create<SliceOp>(mergeAxes(node, matrix, 0, 2), 0, Dim(0), dims[0] * width);
  return node.reshape(used, {dims[0], width});
}

/// The tables are the inputs from `first` on, and `positions` is `[batch, length]`. Without a
/// number of `pairs`, as many are turned as the tables are wide.
static Value rotateAt(Node &node, Value x, Value positions, size_t first, bool isInterleaved,
                      const Dim &pairs = 0) {
  SmallVector<Value> factors;
  for (size_t table : {first, first + 1}) {
    if (!node.check(node.getInput(table) != nullptr, "a rotary table is missing") ||
        !node.checkRank(node[table], 2, 2, "a rotary table"))
      return x;
    Value rows = pairs == 0 ? node[table] : narrowRows(node, node[table], pairs);
    factors.push_back(node.create<GatherOp>(rows, positions, 0));
  }
  return rotate(node, x, factors[0], factors[1], isInterleaved);
}

/// `[batch, length]`, from each row's first position.
static Expr countFrom(Node &node, Value starts, const Dim &length) {
  Expr firsts = Expr(node, alongAxis(node, starts, 0, 2)).cast(node.getI64Type());
  return firsts + firsts.with(node.iota(length));
}

static LogicalResult importRotaryEmbedding(Node &node) {
  node.requireDefault("is_packed_batching", 0);
  node.getFloat("scale", 1); // ONNX Runtime does not use it either.
  int64_t heads = node.getInt("num_heads", 0), turned = node.getInt("rotary_embedding_dim", 0);
  if (!node.checkRank(node[0], 3, 4, "an input") || !node.checkRank(node[1], 0, 2, "positions") ||
      !node.checkRank(node[2], 2, 2, "a rotary table") ||
      !node.check(turned >= 0 && turned % 2 == 0, "rotary_embedding_dim must be even"))
    return failure();
  Value x = node[0];
  if (getRank(x) == 3)
    x = splitHeads(node, x, heads ? heads : Dim::floorDiv(getDims(x)[2], getDims(node[2])[1] * 2));
  Value positions = getRank(node[1]) == 2 ? node[1] : countFrom(node, node[1], getDims(x)[2]);
  x = rotateAt(node, x, positions, 2, node.getFlag("interleaved"), turned / 2);
  return node.setOutput(getRank(node[0]) == 3 ? joinHeads(node, x) : x);
}

/// Which pairs are turned by a token's height, and which by its width. Its time turns the others.
/// The three take consecutive sections, or else take turns until a section is used up.
static std::pair<Expr, Expr> assignPairs(Node &node, ArrayRef<int64_t> sections, bool takeTurns) {
  Expr pair(node, node.iota(llvm::sum_of(sections)));
  auto isBelow = [&](int64_t end) { return pair < pair.with(node.sizeScalar(end)); };
  if (!takeTurns) {
    Expr isTime = isBelow(sections[0]), isBeforeWidth = isBelow(sections[0] + sections[1]);
    return {isBeforeWidth ^ isTime, pair >= pair.with(node.sizeScalar(sections[0] + sections[1]))};
  }
  Expr turn = pair - pair / 3 * 3;
  return {equal(turn, 1) & isBelow(3 * sections[1]), equal(turn, 2) & isBelow(3 * sections[2])};
}

/// A token of a picture has three positions: a time, a height and a width.
static LogicalResult importMultimodalRotaryEmbedding(Node &node) {
  node.requireDefault("is_packed_batching", 0);
  SmallVector<int64_t> sections = node.getInts("mrope_section");
  auto isCount = [](int64_t size) { return size >= 0 && size <= INT32_MAX; };
  if (!node.checkRank(node[0], 3, 4, "an input") || !node.checkRank(node[1], 3, 3, "positions") ||
      !node.checkRank(node[2], 2, 2, "a rotary table") ||
      !node.checkRank(node[3], 2, 2, "a rotary table") ||
      !node.check(node.getFloat("scale", 1) == 1, "a scale is not supported") ||
      !node.check(sections.size() == 3 && llvm::all_of(sections, isCount) &&
                      llvm::sum_of(sections) > 0,
                  "mrope_section must be three numbers of pairs"))
    return failure();
  int64_t pairs = llvm::sum_of(sections), heads = node.getInt("num_heads", 0);
  int64_t turned = node.getInt("rotary_embedding_dim", 0);
  Value x = node[0];
  if (getRank(x) == 3)
    x = splitHeads(node, x, heads ? heads : Dim::floorDiv(getDims(x)[2], 2 * pairs));
  node.requireEqual(turned ? turned : getDims(x)[3], 2 * pairs);

  auto [byHeight, byWidth] = assignPairs(node, sections, node.getFlag("mrope_layout"));
  SmallVector<Value> positions = split(node, node[1], 0, {1, 1, 1}), factors;
  for (Value table : {node[2], node[3]}) {
    node.requireEqual(getDims(table)[1], pairs);
    auto lookUp = [&](size_t axis) {
      return Expr(node, node.create<GatherOp>(table, dropAxes(node, positions[axis], 0), 0));
    };
    Expr time = lookUp(0), height = lookUp(1), width = lookUp(2);
    factors.push_back(select(byWidth, width, select(byHeight, height, time)));
  }
  x = rotate(node, x, factors[0], factors[1], node.getFlag("interleaved"));
  return node.setOutput(getRank(node[0]) == 3 ? joinHeads(node, x) : x);
}

namespace {

class GroupedAttention {
public:
  explicit GroupedAttention(Node &node)
      : node(node), heads(node.getInt("num_heads", 0)), groups(node.getInt("kv_num_heads", 0)) {}

  LogicalResult run() {
    for (StringRef name : {"qk_output", "kv_cache_bit_width"})
      node.requireDefault(name, 0);
    for (StringRef name : {"k_quant_type", "v_quant_type"})
      node.getChoice(name, {"NONE"});
    // These belong to the inputs for norms, which the operator table refuses.
    for (StringRef name : {"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"})
      node.getFloat(name, 0);
    FailureOr<Dims> total = node.getSizes(TotalLength);
    if (failed(total) || !node.check(total->size() == 1, "expected one total length") ||
        !node.check(groups > 0 && heads > 0 && heads <= INT32_MAX && heads % groups == 0,
                    "num_heads must be a multiple of kv_num_heads") ||
        !node.check(node.getInput(LastPositions) != nullptr, "seqlens_k is missing") ||
        failed(splitInputs()))
      return failure();
    Dims dims = getDims(queries);
    Value given = mergeAxes(node, node[LastPositions], 0, getRank(node[LastPositions]));
    lasts = node.cast(node.conform(given, dims[0]), node.getI64Type());
    dims = getDims(queries);
    // A first prompt is padded on the right, and so starts at zero in each row.
    starts = max(Expr(node, lasts) + Expr(node, node.sizeScalar(1 - dims[2])), 0);
    positions = countFrom(node, starts, dims[2]);

    bool isInterleaved = node.getFlag("rotary_interleaved");
    if (node.getFlag("do_rotary")) {
      if (node.getInput(PositionIds) && !node.checkRank(node[PositionIds], 2, 2, "positions"))
        return failure();
      Value at = node.getInput(PositionIds) ? readPositionIds(total->front()) : positions;
      queries = rotateAt(node, queries, at, Cosines, isInterleaved);
      if (!sharesCache)
        keys = rotateAt(node, keys, at, Cosines, isInterleaved);
    }
    Results cache = extendCache(node.getBuilder().update(total->front()));
    if (failed(cache))
      return failure();
    auto takeUsed = [&](Value all) {
      return node.create<SliceOp>(all, 2, Dim(0), node.getBuilder().update(total->front()));
    };
    Value used = takeUsed(cache->front());
    return node.setOutputs({attend(used, takeUsed(cache->back())), cache->front(), cache->back()});
  }

  enum Input : uint8_t {
    Query,
    Key,
    Values,
    PastKey,
    PastValue,
    LastPositions,
    TotalLength,
    Cosines,
    Sines,
    PositionIds,
    Bias,
    Sinks,
    Count
  };

private:
  LogicalResult splitInputs() {
    if (!node.checkRank(node[Query], 3, 3, "queries") ||
        !node.check(!node.getInput(Key) == !node.getInput(Values) &&
                        !node.getInput(PastKey) == !node.getInput(PastValue),
                    "keys and values must come together"))
      return failure();
    Dims dims = getDims(node[Query]);
    Dim width = Dim::floorDiv(dims[2], node.getInput(Key) ? heads : heads + 2 * groups);
    sharesCache = node.getInput(Key) && node.getInput(PastKey) && getRank(node[Key]) == 3 &&
                  getDims(node[Key])[1] == 0;
    for (Input input : {Key, Values})
      if (node.getInput(input) &&
          (!node.checkRank(node[input], 3, 3, "keys and values") ||
           failed(node.conformInput(input, {dims[0], sharesCache ? 0 : dims[1], width * groups}))))
        return failure();
    for (Input input : {PastKey, PastValue})
      if (node.getInput(input) &&
          (!node.checkRank(node[input], 4, 4, "a past") ||
           failed(node.conformInput(input, {dims[0], groups, getDims(node[PastKey])[2], width}))))
        return failure();
    SmallVector<Value> parts(node.getInputs().take_front(3));
    if (!node.getInput(Key))
      parts = split(node, node[Query], 2, {width * heads, width * groups, width * groups});
    queries = splitHeads(node, parts[0], heads);
    keys = splitHeads(node, parts[1], groups);
    values = splitHeads(node, parts[2], groups);
    return success();
  }

  /// For a first prompt, ONNX Runtime counts on from the very first element, in every row.
  Value readPositionIds(const Dim &total) {
    Dim count = getDims(queries)[2];
    Expr given = Expr(node, narrowRows(node, node[PositionIds], count)).cast(node.getI64Type());
    Value firstRow = node.create<SliceOp>(given, 0, Dim(0), Dim(1));
    Expr counted = countFrom(node, node.create<SliceOp>(firstRow, 1, Dim(0), Dim(1)), count);
    Expr earlier(node, node.sizeScalar(node.getBuilder().update(total) - count));
    return select(equal(earlier, 0), counted, given);
  }

  /// The new positions usually follow the past. But rows may differ in length, and the past may be
  /// a buffer with room to spare.
  Results extendCache(const Dim &total) {
    Dim count = getDims(keys)[2];
    bool mayEvict = node.getFlag("sliding_window_cache");
    if (!node.getInput(PastKey)) {
      node.require(count - total, "without a past, the total length must be that of the input");
      return SmallVector<Value>{keys, values};
    }
    Dim past = getDims(node[PastKey])[2], length = node.getBuilder().sizes.max(past, total);
    if (sharesCache) {
      node.require(past - total, "without new keys, the past must hold the total length");
      return SmallVector<Value>{node[PastKey], node[PastValue]};
    }
    if (mayEvict)
      node.require(past + count - total,
                   "the cache must hold all earlier positions, since quantc evicts none");
    auto forBoth = [&](function_ref<Value(Value, Value)> extend) -> Results {
      Value first = extend(node[PastKey], keys);
      return SmallVector<Value>{first, extend(node[PastValue], values)};
    };
    auto append = [&](Value old, Value fresh) {
      return node.reshape(concat(node, {old, fresh}, 2), getDims(withSize(old, 2, length)));
    };
    auto overwrite = [&](Value old, Value fresh) {
      old = pad(node, old, Dims(4, 0), {0, 0, length - past, 0});
      Value rows = alongAxis(node, node.iota(getDims(old)[0]), 0, 2);
      Value changed = scatterAt(node, swapAxes(node, old, 1, 2), {rows, positions},
                                swapAxes(node, fresh, 1, 2), Combiner::Replace);
      return swapAxes(node, changed, 1, 2);
    };
    Expr gaps = abs(Expr(node, starts) - Expr(node, node.sizeScalar(past)));
    Expr misfit =
        reduce(gaps, Combiner::Add, 0) + abs(gaps.with(node.sizeScalar(length - past - count)));
    return branch(
        node, equal(misfit, 0), [&] { return forBoth(append); },
        [&] { return forBoth(overwrite); });
  }

  Value attend(Value allKeys, Value allValues) {
    Dims dims = getDims(queries);
    Dim length = getDims(allKeys)[2];
    auto forEachQuery = [&](Value x) {
      return broadcast(node, x, {dims[0], heads, dims[2], getDims(x).back()});
    };
    Expr scores = attentionScores(node, queries, shareHeads(node, allKeys, heads), getScale(node));
    if (float cap = node.getFloat("softcap", 0); cap > 0)
      scores = tanh(scores / cap) * cap;
    if (node.getInput(Bias) && node.checkRank(node[Bias], 4, 4, "a bias"))
      scores =
          scores + scores.with(forEachQuery(node.create<SliceOp>(node[Bias], 3, Dim(0), length)));

    Expr own(node, node.reshape(positions, {dims[0], 1, dims[2], 1}));
    // No query sees the padding of its row, not even one that is padding itself.
    Expr newest(node, alongAxis(node, lasts, 0, 4));
    int64_t window = node.getInt("local_window_size", -1);
    if (node.getFlag("causal", true))
      newest = min(own, newest);
    else
      node.check(window < 0, "a local window needs causal attention");
    Expr others(node, node.iota(length)), isSeen = others <= newest;
    Expr tooOld = window >= 0 ? own - own.with(node.sizeScalar(window)) : own;
    if (window >= 0)
      isSeen = isSeen & (others > tooOld);
    scores = select(isSeen, scores, -HUGE_VAL);

    // A sink is one more score, which has no value.
    bool hasSinks = node.getInt("smooth_softmax", 0) == 1 || node.getInput(Sinks);
    if (hasSinks) {
      Value sinks = node.getInput(Sinks) ? node[Sinks] : node.scalarLike(scores, 0);
      scores = scores.with(concat(node, {forEachQuery(alongAxis(node, sinks, 1, 4)), scores}, 3));
    }
    Value weights = node.create<SliceOp>(softmax(scores, 3, 4), 3, Dim(hasSinks ? 1 : 0), length);
    Expr result(node, matmul(node, weights, shareHeads(node, allValues, heads)));
    // A window that holds no key gives zeros.
    if (window >= 0)
      result = select(tooOld < newest, result, 0);
    return joinHeads(node, result);
  }

  Node &node;
  int64_t heads, groups;
  Value queries, keys, values;
  /// Whether there are no new keys, since another layer has put them into the past.
  bool sharesCache = false;
  /// Where the new tokens start and end in each row, and the position of each.
  Value starts, lasts, positions;
};

} // namespace

static LogicalResult importGroupQueryAttention(Node &node) { return GroupedAttention(node).run(); }

static LogicalResult importMultiHeadAttention(Node &node) {
  enum Input : uint8_t { Query, Key, Values, Biases, Mask, ScoreBias, PastKey, PastValue };
  int64_t heads = node.getInt("num_heads", 0);
  // An input of rank 5 is `[batch, length, heads, parts, width]`, and holds the next ones too.
  SmallVector<Value> parts;
  for (Value input : node.getInputs().take_front(Biases)) {
    if (input && getRank(input) == 5)
      for (Value part : split(node, input, 3, Dims(Biases - parts.size(), 1)))
        parts.push_back(mergeAxes(node, part, 2, 5));
    else if (input && parts.size() < Biases)
      parts.push_back(input);
  }
  if (!node.check(parts.size() == Biases, "expected queries, keys and values") ||
      !node.checkRank(parts[Query], 3, 3, "queries") ||
      (node.getInput(Mask) && !node.checkRank(node[Mask], 1, 3, "a mask")) ||
      (node.getInput(Biases) && !node.checkRank(node[Biases], 1, 1, "a bias")))
    return failure();
  Dim start = 0;
  for (auto [index, part] : llvm::enumerate(parts)) {
    if (!node.checkRank(part, 3, 4, "keys and values"))
      return failure();
    if (getRank(part) == 3) {
      Dim width = getDims(part).back();
      Value bias =
          node.getInput(Biases) ? node.create<SliceOp>(node[Biases], 0, start, width) : Value();
      part = splitHeads(node, scaleAndShift({node, part}, {}, bias), heads);
      start = start + width;
    }
    if (Value past = index == Query ? Value() : node.getInput(PastKey + index - Key))
      part = concat(node, {past, part}, 2);
    if (getRank(part) != 4)
      return failure();
  }
  Expr scores = attentionScores(node, parts[Query], parts[Key], getScale(node));
  Dims dims = getDims(scores);
  scores = scaleAndShift(scores, {}, node.getInput(ScoreBias));
  float filter = node.getFloat("mask_filter_value", -10000);
  if (node.getInput(Mask))
    scores = scores + select(decodeMask(node, node[Mask], dims[0], dims[3]), 0, filter);
  if (node.getFlag("unidirectional")) {
    // In ONNX Runtime the first query stands right after the past, but the last sees every key.
    Dim past = node.getInput(PastKey) ? getDims(node[PastKey])[2] : 0;
    Expr isSeen = keyOffsets(node, dims[2], dims[3]) <= Expr(node, node.sizeScalar(past));
    if (dims[3] != past + dims[2])
      isSeen = isSeen | equal(Expr(node, alongAxis(node, node.iota(dims[2]), 0, 2)),
                              Expr(node, node.sizeScalar(dims[2] - 1)));
    scores = applyMask(scores, isSeen);
  }
  return node.setOutputs({joinHeads(node, matmul(node, softmax(scores, 3, 4), parts[Values])),
                          parts[Key], parts[Values]});
}

/// A depthwise convolution of `[batch, channels, length]`, which sees only earlier positions. Its
/// state is the last of those, and is zeros if there is none.
static LogicalResult importCausalConv(Node &node) {
  enum Input : uint8_t { Values, Weights, Biases, Past };
  node.requireDefault("ndim", 1);
  for (StringRef name : {"state_window", "state_update_capacity"})
    node.requireDefault(name, 0);
  node.requireDefault("state_channels_last", -1);
  bool hasChannelsLast = node.getFlag("channels_last");
  std::string activation = node.getString("activation", "none");
  if (!node.checkRank(node[Values], 3, 3, "an input") ||
      !node.checkRank(node[Weights], 3, 3, "weights") ||
      (node.getInput(Past) && !node.checkRank(node[Past], 3, 3, "a state")) ||
      !node.check(llvm::is_contained({"none", "silu", "swish"}, StringRef(activation)),
                  "activation must be none, silu or swish"))
    return failure();
  auto shape = node.toConstants(getDims(node[Weights]), "the weights' shape");
  if (failed(shape))
    return failure();
  Window window = {shape->back(), /*step=*/1, node.getInt("dilation", 1)};
  if (!node.check(window.isValid() && shape->front() > 0,
                  "expected a positive kernel and dilation"))
    return failure();

  auto reorder = [&](Value x) { return hasChannelsLast ? swapAxes(node, x, 1, 2) : x; };
  Value x = reorder(node[Values]);
  Dim kept = window.getSpan() - 1;
  Value past = node.getInput(Past) ? reorder(node[Past]) : node.scalarLike(x, 0);
  Dims pastDims = getDims(withSize(x, 2, kept));
  past = node.getInput(Past) ? node.conform(past, pastDims) : broadcast(node, past, pastDims);
  Value all = concat(node, {past, x}, 2);
  Expr y(node, convolve(node, all, node[Weights], node.getInput(Biases), {{window}, {0}, {0}},
                        /*groups=*/shape->front()));
  if (activation != "none")
    y = y * sigmoid(y);
  Value present = node.create<SliceOp>(all, 2, getDims(all)[2] - kept, kept);
  return node.setOutputs({reorder(y), reorder(present)});
}

void onnx_import::registerDecoderOps(OperatorTable &table) {
  table.addMicrosoft("CausalConvWithState", Inputs{2, 4}, importCausalConv,
                     "More than one axis of positions, and a `state_window`, are refused");
  table.addMicrosoft(
      "GroupQueryAttention", Inputs{1, GroupedAttention::Count}, importGroupQueryAttention,
      "A quantized cache, norms of queries and keys, and `query_seqlens` are refused. "
      "So is a run that would evict from a `sliding_window_cache`");
  table.addMicrosoft("MultiHeadAttention", Inputs{1, 8}, importMultiHeadAttention,
                     "A buffer that the past and the present share is refused");
  table.addMicrosoft("MRotaryEmbedding", Inputs{4}, importMultimodalRotaryEmbedding);
  table.addMicrosoft("RotaryEmbedding", Inputs{4}, importRotaryEmbedding);
}
