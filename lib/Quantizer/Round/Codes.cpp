#include "Round/Codes.h"

#include "llvm/Support/ThreadPool.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr float kLargestPair = 128;
/// A Gram matrix of few rows shows spurious correlations. So the damping grows by this much times
/// the ratio of inputs to rows.
static constexpr double kDampingForFewRows = 0.25;

namespace {

class WeightRounder {
public:
  WeightRounder(const Tensor &weights, const WeightGrid &grid)
      : codes(IntegerType::get(weights.getElementType().getContext(), 8), weights.getShape()),
        weights(weights), grid(grid), rows(weights.getShape().front()),
        depth(weights.size() / rows), blocks(llvm::divideCeilSigned(depth, grid.blockSize)),
        bytes(reinterpret_cast<int8_t *>(codes.getMutableBytes().data())) {}

  void roundToNearest() {
    for (int64_t row : llvm::seq(rows)) {
      for (int64_t block : llvm::seq(blocks)) {
        float scale = grid.scales[row * blocks + block];
        int64_t first = row * depth + block * grid.blockSize;
        for (int64_t i : llvm::seq(first, std::min(first + grid.blockSize, (row + 1) * depth)))
          bytes[i] = static_cast<int8_t>(
              roundWithin(weights.getFloat(i) / scale, grid.lowest, grid.highest));
      }
    }
  }

  void roundWithFeedback(const InputStatistics::Part &part, int64_t groups, double damping) {
    int64_t width = llvm::size(part.positions), groupRows = rows / groups;
    ErrorFeedback feedback =
        part.gram.factor(damping + kDampingForFewRows * static_cast<double>(width) /
                                       static_cast<double>(part.gram.getRows()));
    int64_t start = part.group * groupRows, end = start + groupRows;
    for (int64_t first = start + kLanes; first < end; first += kLanes)
      threads.async(
          [&, first] { roundRows(part, feedback, first, std::min(kLanes, end - first)); });
    roundRows(part, feedback, start, std::min(kLanes, groupRows));
    threads.wait();
  }

  Tensor codes;

private:
  /// Rounds `lanes` rows of weights at once, each in one lane of the vectors.
  void roundRows(const InputStatistics::Part &part, const ErrorFeedback &feedback, int64_t first,
                 int64_t lanes) {
    int64_t width = llvm::size(part.positions);
    std::vector<Lanes> exact(width), errors(width);
    for (int64_t lane : llvm::seq(lanes))
      for (auto [input, position] : llvm::zip(exact, part.positions))
        input[lane] = weights.getFloat((first + lane) * depth + position);
    for (int64_t step : llvm::seq(width)) {
      int64_t input = feedback.order[step], position = part.positions[input];
      Lanes wanted = exact[input];
      accumulate(wanted, feedback.getShares(step), 1, errors.data(), step);
      SmallVector<int64_t, 2> partners = findPartners(position);
      int64_t block = position / grid.blockSize;
      for (int64_t lane : llvm::seq(lanes)) {
        float scale = grid.scales[(first + lane) * blocks + block];
        int8_t *row = bytes + (first + lane) * depth;
        float code = roundWithinPairLimit(wanted[lane] / scale, row, partners);
        row[position] = static_cast<int8_t>(code);
        errors[step][lane] = exact[input][lane] - code * scale;
      }
    }
  }

  SmallVector<int64_t, 2> findPartners(int64_t position) const {
    SmallVector<int64_t, 2> partners;
    if (grid.pairStride && position > 0 && (position - 1) % *grid.pairStride == 0)
      partners.push_back(position - 1);
    if (grid.pairStride && position + 1 < depth && position % *grid.pairStride == 0)
      partners.push_back(position + 1);
    return partners;
  }

  /// Rounds `x` so that its sum with each partner stays within kLargestPair. A partner that is yet
  /// to be rounded is 0, so the later of the two enforces the bound.
  float roundWithinPairLimit(float x, const int8_t *row, ArrayRef<int64_t> partners) const {
    float lowest = grid.lowest, highest = grid.highest;
    for (int64_t partner : partners) {
      lowest = std::max(lowest, -kLargestPair - static_cast<float>(row[partner]));
      highest = std::min(highest, kLargestPair - static_cast<float>(row[partner]));
    }
    return roundWithin(x, lowest, highest);
  }

  const Tensor &weights;
  const WeightGrid &grid;
  int64_t rows, depth, blocks;
  int8_t *bytes;
  llvm::DefaultThreadPool threads;
};

} // namespace

/// False if the layer never ran, or its inputs overflowed.
static bool isUsable(const InputStatistics::Part &part) {
  return part.gram.getRows() > 0 &&
         llvm::all_of(llvm::seq(llvm::size(part.positions)),
                      [&](int64_t i) { return std::isfinite(part.gram.get(i, i)); });
}

Tensor quantizer::chooseCodes(const Tensor &weights, const WeightGrid &grid,
                              const InputStatistics *statistics, double damping) {
  WeightRounder rounder(weights, grid);
  if (!statistics || !llvm::all_of(statistics->getParts(), isUsable)) {
    rounder.roundToNearest();
    return rounder.codes;
  }
  for (const InputStatistics::Part &part : statistics->getParts())
    rounder.roundWithFeedback(part, statistics->getGroups(), damping);
  return rounder.codes;
}
