// Rounding rows to 16 bits. The interpreter and the code generator share the choice of scales.

#ifndef QUANTC_INTERPRETER_INT16_H
#define QUANTC_INTERPRETER_INT16_H

#include "quantc/Dialect/Int16.h"
#include "quantc/Interpreter/Functions.h"
#include "quantc/Interpreter/Tensor.h"

namespace mlir::qc {

/// A row's norms, or a vector of those for several rows. Only those with a limit are needed. A NaN
/// in the row makes each of them NaN.
template <typename Float>
struct RowNorms {
  Float l1 = {}, l2 = {}, peak = {};
};

/// Returns a row's scale, and the factor that turns its elements into codes. `measure(prescale)`
/// gives the norms of the row, with each element multiplied by `prescale` first if that is set.
template <typename Arithmetic, typename Measure>
typename Arithmetic::Pair chooseRowScale(const Arithmetic &m, const RowLimits &limits,
                                         Measure measure) {
  using Float = typename Arithmetic::Float;
  // This keeps a NaN in `first`.
  auto getLarger = [&](Float first, Float second) {
    return m.ifLess(first, second, second, first);
  };
  auto findScale = [&](std::optional<Float> prescale) {
    RowNorms<Float> norms = measure(prescale);
    std::optional<Float> scale;
    for (auto [norm, limit] : {std::pair(norms.l1, limits.l1), std::pair(norms.l2, limits.l2),
                               std::pair(norms.peak, limits.peak)}) {
      if (limit == 0)
        continue;
      Float least = m.mul(norm, m.constant(1 / static_cast<float>(limit)));
      scale = scale ? getLarger(*scale, least) : least;
    }
    return *scale;
  };
  Float zero = m.constant(0), one = m.constant(1), usual = findScale(std::nullopt);
  // Beyond these bounds a norm may have overflowed or underflowed, so the row is measured again.
  Float ifBounded = m.ifLess(usual, m.constant(0x1p45), usual, zero);
  auto measureAgain = [&]() -> typename Arithmetic::Pair {
    Float prescale = m.ifLess(usual, one, m.constant(0x1p80), m.constant(0x1p-80));
    Float scale = m.div(findScale(prescale), prescale);
    // This turns an infinite scale into NaN, so that the codes of its row play no part.
    scale = m.fma(scale, zero, scale);
    Float normal = getLarger(scale, m.constant(std::numeric_limits<float>::min()));
    return {m.ifLess(zero, scale, normal, scale), m.div(one, normal)};
  };
  return m.ifRarelyLess(ifBounded, m.constant(0x1p-55), measureAgain, {usual, m.div(one, usual)});
}

/// The results of `qc.round_rows`.
struct RoundedRows {
  Tensor codes, scales;
};

RoundedRows roundRows(const Tensor &input, const RowLimits &limits);

} // namespace mlir::qc

#endif
