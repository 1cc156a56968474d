#include "Codes.h"

#include "llvm/Support/ThreadPool.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

static constexpr float kLargestPair = 128;
/// Few rows show correlations that are not there. So the damping grows by this much, times the
/// number of inputs for each row that was seen.
static constexpr double kDoubt = 0.25;

namespace {

class Coder {
public:
  Coder(const Tensor &weights, const Codebook &codebook)
      : codes(IntegerType::get(weights.getElementType().getContext(), 8), weights.getShape()),
        weights(weights), codebook(codebook), rows(weights.getShape().front()),
        depth(weights.size() / rows), blocks(llvm::divideCeilSigned(depth, codebook.blockSize)),
        bytes(reinterpret_cast<int8_t *>(codes.getMutableBytes().data())) {}

  void roundToNearest() {
    for (int64_t row : llvm::seq(rows)) {
      for (int64_t block : llvm::seq(blocks)) {
        float scale = codebook.scales[row * blocks + block];
        int64_t first = row * depth + block * codebook.blockSize;
        for (int64_t i : llvm::seq(first, std::min(first + codebook.blockSize, (row + 1) * depth)))
          bytes[i] = static_cast<int8_t>(
              roundWithin(weights.getFloat(i) / scale, codebook.lowest, codebook.highest));
      }
    }
  }

  void roundWithFeedback(const InputStatistics::Part &part, int64_t groups, double damping) {
    int64_t width = llvm::size(part.positions), groupRows = rows / groups;
    Feedback feedback = part.gram.factor(damping + kDoubt * static_cast<double>(width) /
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
  /// Each lane is a row of weights.
  void roundRows(const InputStatistics::Part &part, const Feedback &feedback, int64_t first,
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
      int64_t block = position / codebook.blockSize;
      for (int64_t lane : llvm::seq(lanes)) {
        float scale = codebook.scales[(first + lane) * blocks + block];
        int8_t *row = bytes + (first + lane) * depth;
        float code = roundBeside(wanted[lane] / scale, row, partners);
        row[position] = static_cast<int8_t>(code);
        errors[step][lane] = exact[input][lane] - code * scale;
      }
    }
  }

  SmallVector<int64_t, 2> findPartners(int64_t position) const {
    SmallVector<int64_t, 2> partners;
    if (codebook.pairStride && position > 0 && (position - 1) % *codebook.pairStride == 0)
      partners.push_back(position - 1);
    if (codebook.pairStride && position + 1 < depth && position % *codebook.pairStride == 0)
      partners.push_back(position + 1);
    return partners;
  }

  /// A partner that is yet to be rounded is 0, so the later of the two keeps their sum in bounds.
  float roundBeside(float x, const int8_t *row, ArrayRef<int64_t> partners) const {
    float lowest = codebook.lowest, highest = codebook.highest;
    for (int64_t partner : partners) {
      lowest = std::max(lowest, -kLargestPair - static_cast<float>(row[partner]));
      highest = std::min(highest, kLargestPair - static_cast<float>(row[partner]));
    }
    return roundWithin(x, lowest, highest);
  }

  const Tensor &weights;
  const Codebook &codebook;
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

Tensor quantizer::chooseCodes(const Tensor &weights, const Codebook &codebook,
                              const InputStatistics *statistics, double damping) {
  Coder coder(weights, codebook);
  if (!statistics || !llvm::all_of(statistics->getParts(), isUsable)) {
    coder.roundToNearest();
    return coder.codes;
  }
  for (const InputStatistics::Part &part : statistics->getParts())
    coder.roundWithFeedback(part, statistics->getGroups(), damping);
  return coder.codes;
}
