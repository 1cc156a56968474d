#include "Calibrate/Gram.h"

#include "llvm/ADT/Sequence.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc::quantizer;

/// This many rows of two panels fit the L1 cache.
static constexpr int64_t kBatchRows = 64;

Gram::Gram(int64_t width) : width(width) {
  for (int64_t first = 0; first < width; first += kLanes)
    panels.emplace_back(width - first);
}

void Gram::add(int64_t count, function_ref<void(int64_t, MutableArrayRef<float>)> fill) {
  int64_t panelCount = llvm::size(panels), height = std::min(count, kBatchRows);
  std::vector<Lanes> batch(panelCount * height);
  std::vector<float> values(panelCount * kLanes);
  for (int64_t first = 0; first < count; first += height) {
    int64_t taken = std::min(height, count - first);
    for (int64_t row : llvm::seq(taken)) {
      fill(first + row, MutableArrayRef(values).take_front(width));
      for (int64_t panel : llvm::seq(panelCount))
        std::copy_n(&values[panel * kLanes], kLanes, batch[panel * height + row].begin());
    }
    for (int64_t panel : llvm::seq(panelCount))
      for (int64_t i = panel * kLanes; i < width; ++i)
        accumulate(panels[panel][i - panel * kLanes], &batch[i / kLanes * height][i % kLanes],
                   kLanes, &batch[panel * height], taken);
  }
  rows += count;
}

// With H = L * D * transpose(L), the error is the sum over k of D[k] * (e[k] + sum over j > k of
// L[j][k] * e[j])^2. Going from the last input to the first, each rounding can thus make one term
// as small as the grid allows. This is GPTQ, in the form that needs no inverse.
ErrorFeedback Gram::factor(double damping) const {
  // The weights of large inputs are rounded first, while many others can still make up for them.
  auto inputs = llvm::to_vector(llvm::seq(width));
  llvm::sort(inputs, [&](int64_t a, int64_t b) {
    return std::pair(get(a, a), a) < std::pair(get(b, b), b);
  });
  // An input that is zero in the samples may not stay so, and must not take large corrections.
  double typical = get(inputs[width / 2], inputs[width / 2]);
  double floor = std::max(typical, 1e-6 * get(inputs.back(), inputs.back()));
  // Scaling the diagonal to 1 keeps every step within the precision of float.
  std::vector<double> norms, leastPivots;
  for (int64_t input : inputs) {
    double added = damping * std::max<double>(get(input, input), floor) + 1e-30;
    norms.push_back(std::sqrt(get(input, input) + added));
    leastPivots.push_back(added / (get(input, input) + added));
  }

  // Row k of transpose(L) is row k of each panel.
  std::vector<std::vector<Lanes>> upper;
  for (int64_t first = 0; first < width; first += kLanes)
    upper.emplace_back(std::min(first + kLanes, width));
  auto at = [&](int64_t k, int64_t j) -> float & { return upper[j / kLanes][k][j % kLanes]; };
  std::vector<float> pivots(width), factors(width);
  ErrorFeedback feedback = {{inputs.rbegin(), inputs.rend()},
                            std::vector<float>(width * (width - 1) / 2)};
  for (int64_t k : llvm::seq(width)) {
    at(k, k) = 1;
    for (int64_t j = k + 1; j < width; ++j)
      at(k, j) = static_cast<float>(get(inputs[k], inputs[j]) / (norms[k] * norms[j]));
    for (int64_t i : llvm::seq(k))
      factors[i] = -pivots[i] * at(i, k);
    for (std::vector<Lanes> &panel : llvm::drop_begin(upper, k / kLanes))
      accumulate(panel[k], factors.data(), 1, panel.data(), k);
    pivots[k] = std::max(at(k, k), static_cast<float>(leastPivots[k]));
    int64_t step = width - 1 - k;
    for (int64_t j = k + 1; j < width; ++j) {
      at(k, j) /= pivots[k];
      feedback.shares[step * (step - 1) / 2 + width - 1 - j] =
          static_cast<float>(at(k, j) * norms[j] / norms[k]);
    }
  }
  return feedback;
}
