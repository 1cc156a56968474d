#include "Round/WeightBlocks.h"

#include "Round/Codes.h"
#include "quantc/Interpreter/MappedFiles.h"
#include "llvm/Support/ThreadPool.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr int64_t kBlockSize = 32;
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
static float searchScale(ArrayRef<float> weights, const float *importance) {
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

/// In more bits a search gains too little for its time, so the largest weight just fits.
static float fitScale(ArrayRef<float> weights, float highestCode) {
  float largest = 0;
  for (float weight : weights)
    largest = std::max(largest, std::fabs(weight));
  return std::max(largest / highestCode, kMinScale);
}

/// Rounds a scale to a bf16, which takes half the space and has the same range. The codes are
/// chosen afterwards, so this costs no accuracy, as long as a fitted one clips nothing.
static float shortenScale(float scale, bool roundsUp) {
  constexpr uint32_t kDroppedBits = 0xffff;
  uint32_t bits = llvm::bit_cast<uint32_t>(scale) + (roundsUp ? kDroppedBits : kDroppedBits / 2);
  return llvm::bit_cast<float>(bits & ~kDroppedBits);
}

static WeightGrid chooseGrid(const Tensor &weights, int64_t bits, ArrayRef<float> importance) {
  bool searches = bits == 4;
  auto highest = static_cast<float>(llvm::maxIntN(bits));
  WeightGrid grid = {searches ? kLowestCode : -highest, highest, kBlockSize};
  std::vector<float> row(importance.size());
  for (int64_t start = 0; start < weights.size(); start += llvm::size(row)) {
    for (auto [k, weight] : llvm::enumerate(row))
      weight = weights.getFloat(start + static_cast<int64_t>(k));
    for (size_t first = 0; first < row.size(); first += kBlockSize) {
      ArrayRef<float> block = ArrayRef(row).drop_front(first).take_front(kBlockSize);
      float scale = searches ? searchScale(block, &importance[first]) : fitScale(block, highest);
      grid.scales.push_back(shortenScale(scale, /*roundsUp=*/!searches));
    }
  }
  return grid;
}

/// Without statistics each row is rounded alone, so only a slab of them is held as floats.
static std::shared_ptr<const BlockWeights>
roundMatrix(const Layer &layer, int64_t bits, const InputStatistics *statistics, double damping) {
  constexpr int64_t kSlabWeights = 1 << 16;
  ArrayRef<int64_t> shape = layer.weights->getShape();
  BlockWeights::Format format = {shape[0], shape[1], bits, kBlockSize};
  Builder builder(layer.op);
  Type byte = builder.getIntegerType(8, /*isSigned=*/false);
  Tensor codes(byte, shape), scales(builder.getF32Type(), format.columns * format.getBlocks());
  // One zero point for all blocks spares the kernel a load, and the file a byte for each block.
  int middle = 1 << (bits - 1);
  std::vector<float> importance = findImportance(statistics, format.depth);
  int64_t slabRows = statistics ? format.columns : llvm::divideCeilSigned(kSlabWeights, shape[1]);
  auto roundSlab = [&](int64_t first) {
    Tensor weights = getSmoothedWeights(layer, first, std::min(slabRows, format.columns - first));
    WeightGrid grid = chooseGrid(weights, bits, importance);
    for (auto [index, scale] : llvm::enumerate(grid.scales))
      scales.setFloat(first * format.getBlocks() + static_cast<int64_t>(index), scale);
    llvm::transform(chooseCodes(weights, grid, statistics, damping).getBytes(),
                    &codes.getMutableBytes()[first * format.depth],
                    [&](char code) { return static_cast<char>(code + middle); });
  };
  llvm::DefaultThreadPool threads;
  for (int64_t first = 0; first < format.columns; first += slabRows)
    threads.async(roundSlab, first);
  threads.wait();
  releaseMappedPages();
  Tensor zeroPoint(byte, 1);
  zeroPoint.setInt(0, middle);
  return std::make_shared<const BlockWeights>(format, BlockWeights::packCodes(format, codes),
                                              scales, zeroPoint);
}

static bool isLookup(const Layer *layer) { return isa<GatherOp>(layer->op); }

/// Rounds the weights that all of `layers` have in common.
static void roundWeights(ArrayRef<Layer *> layers, int64_t bits) {
  const InputStatistics *statistics = nullptr;
  for (const Layer *layer : layers)
    statistics = statistics ? statistics : layer->statistics.get();
  auto blocks = roundMatrix(*layers.front(), bits, statistics,
                            llvm::any_of(layers, isLookup) ? kTiedDamping : kDamping);
  for (Layer *layer : layers) {
    layer->blocks = blocks;
    layer->statistics = nullptr;
  }
}

static ArrayRef<float> getFactors(const Layer &layer) {
  return layer.lhs ? ArrayRef<float>(layer.lhs->smoothing.factors) : ArrayRef<float>();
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
      const Layer &other = *groups[group].front();
      return areSameWeights(*other.weights, *layer.weights) &&
             getFactors(other) == getFactors(layer);
    });
    if (same == known.end()) {
      same = &known.emplace_back(groups.size());
      groups.emplace_back();
    }
    groups[*same].push_back(&layer);
    releaseMappedPages();
  }
  return groups;
}

/// Whether no other product reads what follows from this one.
static bool isLastProduct(Operation *product) {
  SetVector<Operation *> later(llvm::from_range, product->getUsers());
  for (size_t next = 0; next < later.size(); ++next) {
    if (isa<ProductOpInterface>(later[next]))
      return false;
    later.insert_range(
        (isa<YieldOp>(later[next]) ? later[next]->getParentOp() : later[next])->getUsers());
  }
  return true;
}

/// Whether the layer is a language model's head, which gives a score for each row of a table. No
/// later layer averages its errors away.
static bool scoresVocabulary(const QuantConfig &config, const Layer &layer) {
  auto hasSameRows = [&](const Layer &table) {
    return isLookup(&table) && table.weights->getShape()[0] == layer.weights->getShape()[0];
  };
  return layer.lhs && llvm::any_of(config.layers, hasSameRows) && isLastProduct(layer.op);
}

LogicalResult quantizer::roundToBlocks(QuantConfig &config, int64_t bits, ModelRunner &runner) {
  // A table of positions or of rotations is small, and every token suffers from its error.
  constexpr double kSmallTableShare = 0.02;
  // In 4 bits a head adds a third of a model's divergence from float. In 6 it adds almost none.
  constexpr int64_t kHeadBits = 6;
  // Each token reads the whole head. Widening a tied one of this share slows decoding by a tenth.
  constexpr double kLargeHeadShare = 1.0 / 6;
  std::vector<SmallVector<Layer *>> groups = groupByWeights(config);
  double total = 0;
  for (ArrayRef<Layer *> group : groups)
    total += static_cast<double>(group.front()->weights->size());
  return runner.forEachStep("rounding weights", "matrix", groups.size(), [&](size_t index) {
    ArrayRef<Layer *> group = groups[index];
    double share = static_cast<double>(group.front()->weights->size()) / total;
    if (llvm::all_of(group, isLookup) && share < kSmallTableShare) {
      for (Layer *layer : group)
        layer->reasonForFloat = "a table this small adds more error than it saves space";
      return success();
    }
    bool isWider =
        (share <= kLargeHeadShare || llvm::none_of(group, isLookup)) &&
        llvm::any_of(group, [&](const Layer *layer) { return scoresVocabulary(config, *layer); });
    roundWeights(group, isWider ? std::max(bits, kHeadBits) : bits);
    return success();
  });
}
