#include "Calibrate/Lanes.h"

#include <cstring>

using namespace mlir::qc;
using namespace mlir::qc::quantizer;

#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static void addTerms(Lanes &sum, const float *factors, int64_t stride, const Lanes *terms,
                     int64_t count) {
  using Vector = float __attribute__((vector_size(sizeof(Lanes))));
  Vector total, term;
  std::memcpy(&total, sum.data(), sizeof total);
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(&term, terms[i].data(), sizeof term);
    total += factors[i * stride] * term;
  }
  std::memcpy(sum.data(), &total, sizeof total);
}

void quantizer::accumulate(Lanes &sum, const float *factors, int64_t stride, const Lanes *terms,
                           int64_t count) {
  addTerms(sum, factors, stride, terms, count);
}
