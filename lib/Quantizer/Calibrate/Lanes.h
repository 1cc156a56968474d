// The one loop in which the quantizer's linear algebra spends its time.

#ifndef QUANTC_LIB_QUANTIZER_CALIBRATE_LANES_H
#define QUANTC_LIB_QUANTIZER_CALIBRATE_LANES_H

#include <array>
#include <cstdint>

namespace mlir::qc::quantizer {

inline constexpr int64_t kLanes = 64;

/// One row of a panel, which is a matrix of kLanes columns.
struct alignas(64) Lanes : std::array<float, kLanes> {};

/// Adds `factors[i * stride] * terms[i]` for each `i` below `count`, in order. Lanes are
/// independent and nothing is fused, so vectors of any width give the same bits.
void accumulate(Lanes &sum, const float *factors, int64_t stride, const Lanes *terms,
                int64_t count);

} // namespace mlir::qc::quantizer

#endif
