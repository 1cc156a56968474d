#include "Calibrate/InputStatistics.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// Sampling more than this many rows for each input of a Gram matrix hardly improves it.
static constexpr int64_t kRowsPerInput = 64;
/// 2^32 over the golden ratio. Steps of this size spread evenly, whatever the data's period.
static constexpr uint32_t kGoldenStep = 0x9e3779b9;

InputStatistics::InputStatistics(ProductOpInterface product, bool isPadded, const Effort &effort)
    : isPadded(isPadded),
      groupChannels(cast<ShapedType>(product.getRhs().getType()).getShape().back()) {
  if (auto conv = dyn_cast<ConvOp>(product.getOperation())) {
    windows = conv.getWindows();
    groups = conv.getGroups();
  }
  int64_t taps = 1;
  for (const Window &window : windows)
    taps *= window.size;
  // The taps of one channel are the most correlated, so they stay in one part where they fit.
  int64_t partTaps = std::min(taps, effort.maxWidth);
  int64_t partCount = llvm::divideCeilSigned(groupChannels, effort.maxWidth / partTaps);
  int64_t partChannels = llvm::divideCeilSigned(groupChannels, partCount);
  wantedRows = std::min(effort.maxRows, kRowsPerInput * partTaps * partChannels);
  for (int64_t group : llvm::seq(groups)) {
    for (int64_t firstTap = 0; firstTap < taps; firstTap += partTaps) {
      for (int64_t first = 0; first < groupChannels; first += partChannels) {
        std::vector<int64_t> positions;
        for (int64_t tap : llvm::seq(firstTap, std::min(firstTap + partTaps, taps)))
          for (int64_t channel : llvm::seq(first, std::min(first + partChannels, groupChannels)))
            positions.push_back(tap * groupChannels + channel);
        parts.push_back({group, positions, Gram(llvm::size(positions))});
      }
    }
  }
}

SmallVector<int64_t> InputStatistics::findTaps(ArrayRef<int64_t> shape, int64_t row) const {
  SmallVector<int64_t> centers(windows.size());
  for (size_t axis : llvm::reverse(llvm::seq(windows.size()))) {
    centers[axis] = row % shape[axis + 1];
    row /= shape[axis + 1];
  }
  SmallVector<int64_t> taps = {row};
  for (auto [window, center, size] : llvm::zip(windows, centers, shape.drop_front())) {
    int64_t start = center - window.getSpan() / 2;
    if (!isPadded)
      start = std::max<int64_t>(std::min(start, size - window.getSpan()), 0);
    SmallVector<int64_t> inner;
    for (int64_t outer : taps) {
      for (int64_t tap : llvm::seq(window.size)) {
        int64_t at = start + tap * window.dilation;
        inner.push_back(outer < 0 || at < 0 || at >= size ? -1 : outer * size + at);
      }
    }
    taps = std::move(inner);
  }
  return taps;
}

void InputStatistics::add(const Tensor &values, const Smoothing &smoothing, int64_t tensorCount) {
  int64_t channels = values.getShape().back(), rows = values.size() / channels;
  int64_t count = std::min(rows, llvm::divideCeilSigned(wantedRows, tensorCount));
  // Sample one row from each of `count` equal intervals.
  std::vector<SmallVector<int64_t>> taps;
  for (int64_t i : llvm::seq(count)) {
    int64_t first = i * rows / count, length = (i + 1) * rows / count - first;
    phase += kGoldenStep;
    taps.push_back(findTaps(values.getShape(), first + (length * phase >> 32)));
  }
  for (Part &part : parts) {
    auto sources = llvm::map_to_vector(part.positions, [&](int64_t position) {
      return std::pair(position / groupChannels,
                       part.group * groupChannels + position % groupChannels);
    });
    part.gram.add(count, [&](int64_t i, MutableArrayRef<float> inputs) {
      for (auto [input, source] : llvm::zip(inputs, sources)) {
        auto [tap, channel] = source;
        int64_t row = taps[i][tap];
        input = row < 0 ? 0 : smoothing.apply(values.getFloat(row * channels + channel), channel);
      }
    });
  }
}
