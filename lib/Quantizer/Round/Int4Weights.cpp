#include "Round/Int4Weights.h"

#include "Round/Codes.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr int64_t kBits = 4, kBlockSize = 32;
/// One zero point for all blocks spares the kernel a load, and the file a twentieth of its size.
static constexpr int kZeroPoint = 8;
static constexpr float kLowestCode = -8, kHighestCode = 7;
/// Keeps the product with an activation's scale in the normal range of float.
static constexpr float kMinScale = 1e-18F;
/// A table that is tied to a layer gets more damping. Feedback moves weights away from their
/// values, and a lookup returns each weight as it is.
static constexpr double kDamping = 0.01, kTiedDamping = 0.3;

/// How much the error of each weight of a row counts, from 0 to 1.
static std::vector<float> findImportance(const InputStatistics *statistics, int64_t depth) {
  std::vector<float> squares(depth);
  if (statistics)
    for (const InputStatistics::Part &part : statistics->getParts())
      for (auto [input, position] : llvm::enumerate(part.positions))
        squares[position] = part.gram.get(static_cast<int64_t>(input), static_cast<int64_t>(input));
  if (!llvm::all_of(squares, [](float each) { return std::isfinite(each); }))
    llvm::fill(squares, 0);
  std::vector<float> sorted = squares;
  llvm::sort(sorted);
  // An input that is small in the samples may not stay so.
  double floor = std::max(0.5 * sorted[depth / 2], 1e-6 * sorted.back()) + 1e-30;
  for (float &each : squares)
    each = static_cast<float>((each + floor) / (sorted.back() + floor));
  return squares;
}

/// Tries scales that map the largest weight near the code -8, and refits each to its codes by least
/// squares. There is no code +8, so the scale is negative if that weight is positive.
static float chooseScale(ArrayRef<float> weights, const float *importance) {
  constexpr int kTries = 16;
  constexpr float kFirstCode = -6.75F, kCodeStep = -0.2F;
  float largest =
      *llvm::max_element(weights, [](float a, float b) { return std::fabs(a) < std::fabs(b); });
  if (std::fabs(largest) < kMinScale)
    return kMinScale;
  std::array<float, kTries> products = {}, squares = {};
  for (auto [index, weight] : llvm::enumerate(weights)) {
    float share = weight / largest, counts = importance[index];
    for (int i = 0; i < kTries; ++i) {
      float code = roundWithin(share * (kFirstCode + kCodeStep * static_cast<float>(i)),
                               kLowestCode, kHighestCode);
      products[i] += counts * share * code;
      squares[i] += counts * code * code;
    }
  }
  std::array<float, kTries> explained;
  for (int i = 0; i < kTries; ++i)
    explained[i] = products[i] * products[i] / squares[i];
  int64_t best = llvm::max_element(explained) - explained.begin();
  return largest * (products[best] / squares[best]);
}

/// Rounds the weights that all of `layers` have in common.
static void roundWeights(ArrayRef<Layer *> layers) {
  const Tensor &weights = *layers.front()->weights;
  const InputStatistics *statistics = nullptr;
  bool isLookedUp = false;
  for (const Layer *layer : layers) {
    statistics = statistics ? statistics : layer->statistics.get();
    isLookedUp |= isa<GatherOp>(layer->op);
  }
  BlockWeights::Format format = {weights.getShape()[0], weights.getShape()[1], kBits, kBlockSize};
  std::vector<float> importance = findImportance(statistics, format.depth), row(format.depth);
  WeightGrid grid = {kLowestCode, kHighestCode, kBlockSize};
  Tensor scales(weights.getElementType(), format.columns * format.getBlocks());
  for (int64_t column : llvm::seq(format.columns)) {
    for (int64_t k : llvm::seq(format.depth))
      row[k] = weights.getFloat(column * format.depth + k);
    for (int64_t first = 0; first < format.depth; first += kBlockSize) {
      float scale =
          chooseScale(ArrayRef(row).drop_front(first).take_front(kBlockSize), &importance[first]);
      scales.setFloat(llvm::size(grid.scales), scale);
      grid.scales.push_back(scale);
    }
  }

  Tensor codes = chooseCodes(weights, grid, statistics, isLookedUp ? kTiedDamping : kDamping);
  for (char &code : codes.getMutableBytes())
    code = static_cast<char>(code + kZeroPoint);
  Tensor zeroPoint(Builder(layers.front()->op).getIntegerType(8, /*isSigned=*/false), 1);
  zeroPoint.setInt(0, kZeroPoint);
  auto blocks = std::make_shared<const BlockWeights>(format, BlockWeights::packCodes(format, codes),
                                                     scales, zeroPoint);
  for (Layer *layer : layers) {
    layer->blocks = blocks;
    layer->statistics = nullptr;
  }
}

/// Groups the layers by the contents of their weights. Comparing values would not do, since
/// exporters store a tied table twice, and so do the files of one decoder.
static std::vector<SmallVector<Layer *>> groupByWeights(QuantConfig &config) {
  std::vector<SmallVector<Layer *>> groups;
  std::map<uint64_t, SmallVector<size_t>> groupsByHash;
  for (Layer &layer : config.layers) {
    if (!layer.isQuantized())
      continue;
    ArrayRef<char> bytes = layer.weights->getBytes();
    SmallVector<size_t> &known =
        groupsByHash[llvm::xxh3_64bits(StringRef(bytes.data(), bytes.size()))];
    auto *same = llvm::find_if(known, [&](size_t group) {
      const Tensor &other = *groups[group].front()->weights;
      return other.getShape() == layer.weights->getShape() && other.getBytes() == bytes;
    });
    if (same == known.end()) {
      same = &known.emplace_back(groups.size());
      groups.emplace_back();
    }
    groups[*same].push_back(&layer);
  }
  return groups;
}

LogicalResult quantizer::roundToInt4(QuantConfig &config, ModelRunner &runner) {
  // A table of positions or of rotations is small, and every token suffers from its error.
  constexpr double kSmallTableShare = 0.02;
  for (Layer &layer : config.layers)
    if (layer.isQuantized())
      layer.weights = getSmoothedWeights(layer);
  std::vector<SmallVector<Layer *>> groups = groupByWeights(config);
  double total = 0;
  for (ArrayRef<Layer *> group : groups)
    total += static_cast<double>(group.front()->weights->size());
  return runner.forEachStep("rounding weights", "matrix", groups.size(), [&](size_t index) {
    ArrayRef<Layer *> group = groups[index];
    if (llvm::any_of(group, std::mem_fn(&Layer::lhs)) ||
        static_cast<double>(group.front()->weights->size()) >= kSmallTableShare * total)
      roundWeights(group);
    else
      for (Layer *layer : group)
        layer->reasonForFloat = "a table this small adds more error than it saves space";
    return success();
  });
}
