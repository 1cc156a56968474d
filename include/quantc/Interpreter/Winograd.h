// Winograd's F(2 x 2, 3 x 3), which finds a patch of 2 x 2 results with 16 multiplications for each
// channel, in place of 36. Along one axis, for inputs d and weights g:
//
//     term   of the inputs   of the weights       results
//     0      d0 - d2         g0                   (m0 + m1) + m2
//     1      d1 + d2         (g0 + g2 + g1) / 2   (m1 - m2) - m3
//     2      d2 - d1         (g0 + g2 - g1) / 2
//     3      d1 - d3         g2
//
// where each m is the product of a term's two factors. Doing so along both axes gives 16 terms.
// Summed over the channels, each term is a product of matrices, with a row for each patch. The
// first result does not read d3, nor the second d0, so each depends only on its own window.
//
// The interpreter and the code generator share these transforms, and so their order of operations.

#ifndef QUANTC_INTERPRETER_WINOGRAD_H
#define QUANTC_INTERPRETER_WINOGRAD_H

#include "quantc/Interpreter/Tensor.h"

#include <array>

namespace mlir::qc::winograd {

/// The sides of a window, of a patch and of a patch's inputs, and the number of terms.
inline constexpr int64_t kWindow = 3, kPatch = 2, kSide = 4, kTerms = kSide * kSide;

/// Applies `transform` to each line of a square, and then to each column. The callbacks take
/// positions in row-major order.
template <int64_t From, int64_t To, typename Transform, typename Read, typename Write>
[[gnu::always_inline]] inline void transformSquare(Transform transform, Read read, Write write) {
  using Number = decltype(read(0));
  std::array<std::array<Number, From>, To> columns;
#pragma GCC unroll 4
  for (int64_t line = 0; line < From; ++line) {
    std::array<Number, From> given;
#pragma GCC unroll 4
    for (int64_t column = 0; column < From; ++column)
      given[column] = read(line * From + column);
    std::array<Number, To> results = transform(given);
#pragma GCC unroll 4
    for (int64_t column = 0; column < To; ++column)
      columns[column][line] = results[column];
  }
#pragma GCC unroll 4
  for (int64_t column = 0; column < To; ++column) {
    std::array<Number, To> results = transform(columns[column]);
#pragma GCC unroll 4
    for (int64_t line = 0; line < To; ++line)
      write(line * To + column, results[line]);
  }
}

/// From 4 x 4 inputs to their factors of the terms. `m` has `add` and `sub`.
template <typename Arithmetic, typename Read, typename Write>
void transformInputs(const Arithmetic &m, Read read, Write write) {
  transformSquare<kSide, kSide>(
      [&](const auto &d) {
        return std::array{m.sub(d[0], d[2]), m.add(d[1], d[2]), m.sub(d[2], d[1]),
                          m.sub(d[1], d[3])};
      },
      read, write);
}

/// From 3 x 3 weights to their factors of the terms. `m` also has `whole` and `half`. For integers
/// these return twice as much, so that the results are four times too large.
template <typename Arithmetic, typename Read, typename Write>
void transformWeights(const Arithmetic &m, Read read, Write write) {
  transformSquare<kWindow, kSide>(
      [&](const auto &g) {
        auto ends = m.add(g[0], g[2]);
        return std::array{m.whole(g[0]), m.half(m.add(ends, g[1])), m.half(m.sub(ends, g[1])),
                          m.whole(g[2])};
      },
      read, write);
}

/// From the sums of the terms to 2 x 2 results.
template <typename Arithmetic, typename Read, typename Write>
void transformSums(const Arithmetic &m, Read read, Write write) {
  transformSquare<kSide, kPatch>(
      [&](const auto &s) {
        return std::array{m.add(m.add(s[0], s[1]), s[2]), m.sub(m.sub(s[1], s[2]), s[3])};
      },
      read, write);
}

/// From floats `[columns, 3, 3, channels]` to their factors `[terms, columns, channels]`.
Tensor transformWeights(const Tensor &weights);

} // namespace mlir::qc::winograd

#endif
