#include "logits.h"

#include "quantc/abi.h"

#include <float.h>
#include <stdlib.h>

/* The C compiler splits these into the processor's own vectors, lane for lane. */
enum { LANES = 8, BLOCK = 32 };
typedef float floats_t __attribute__((ext_vector_type(LANES)));
typedef int32_t integers_t __attribute__((ext_vector_type(LANES)));
typedef float block_t __attribute__((ext_vector_type(BLOCK)));
typedef bool block_bits_t __attribute__((ext_vector_type(BLOCK)));
typedef float summands_t __attribute__((ext_vector_type(2 * LANES)));
typedef double sums_t __attribute__((ext_vector_type(2 * LANES)));

/* The runtime is built for the oldest processors. So a pass is written once, as an inlined
 * function, and compiled again within one that may use AVX2. */
#define INLINED static inline __attribute__((always_inline))
#ifdef __x86_64__
#define WITH_AVX2 static __attribute__((target("avx2")))
#else
#define WITH_AVX2 static
#endif

static const double ln_2 = 0.6931471805599453;

bool qc_create_workspace(qc_workspace_t *workspace, size_t count, uint32_t features) {
  *workspace = (qc_workspace_t){.count = count, .features = features};
  workspace->candidates = malloc((count + 1) * (sizeof(qc_candidate_t) + 2 * sizeof(float)));
  if (!workspace->candidates)
    return false;
  workspace->ruled = (float *)(workspace->candidates + count);
  workspace->weights = workspace->ruled + count;
  return true;
}

void qc_destroy_workspace(qc_workspace_t *workspace) { free(workspace->candidates); }

static bool has_avx2(const qc_workspace_t *workspace) {
  return workspace->features & QC_FEATURE_AVX2;
}

static qc_candidate_t make_candidate(float value, size_t token) {
  /* The addition makes both zeros equal. */
  value += 0;
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  bits = bits >> 31 ? ~bits : bits | 1U << 31;
  return (uint64_t)bits << 32 | ~(uint32_t)token;
}

double qc_add_candidates(const qc_candidate_t *list, size_t count) {
  double total = 0;
  for (size_t i = 0; i < count; ++i)
    total += qc_value_of(list[i]);
  return total;
}

/* Moves some of the largest candidates to the front, and returns their number. The pivot is the
 * median of three different ones, or the larger of two, so it never moves all. */
static size_t partition(qc_candidate_t *list, size_t count) {
  qc_candidate_t a = list[count / 4], b = list[count / 2], c = list[3 * count / 4];
  qc_candidate_t high = a > b ? a : b, low = a > b ? b : a;
  qc_candidate_t pivot = c > high || count == 2 ? high : c > low ? c : low;
  size_t front = 0;
  for (size_t i = 0; i < count; ++i) {
    qc_candidate_t moved = list[i];
    list[i] = list[front];
    list[front] = moved;
    front += moved >= pivot;
  }
  return front;
}

/* Quickselect. The last one to keep is always within [begin, end). */
size_t qc_keep_largest(qc_candidate_t *list, size_t count, size_t most, double enough) {
  size_t begin = 0, end = count;
  for (double kept = 0; end - begin > 1;) {
    size_t front = partition(list + begin, end - begin);
    double sum = enough < QC_INFINITY ? kept + qc_add_candidates(list + begin, front) : 0;
    if (begin + front >= most || sum >= enough) {
      end = begin + front;
    } else {
      begin += front;
      kept = sum;
    }
  }
  return end;
}

INLINED size_t find_top(const qc_workspace_t *workspace, const float *values, float least,
                        size_t most) {
  qc_candidate_t *list = workspace->candidates;
  size_t count = workspace->count, found = 0, at = 0;
  for (; at + BLOCK <= count; at += BLOCK) {
    block_t block;
    memcpy(&block, values + at, sizeof block);
    block_bits_t passing = __builtin_convertvector(block >= least, block_bits_t);
    uint32_t bits = 0;
    memcpy(&bits, &passing, sizeof bits);
    if (!bits)
      continue;
    for (; bits; bits &= bits - 1) {
      size_t token = at + (size_t)__builtin_ctz(bits);
      list[found++] = make_candidate(values[token], token);
    }
    /* The bar rises, so that few of the later values pass it. */
    if (found / 2 >= most) {
      found = qc_keep_largest(list, found, most, QC_INFINITY);
      least = qc_value_of(list[found - 1]);
    }
  }
  for (; at < count; ++at)
    if (values[at] >= least)
      list[found++] = make_candidate(values[at], at);
  return found > most ? qc_keep_largest(list, found, most, QC_INFINITY) : found;
}

WITH_AVX2 size_t find_top_with_avx2(const qc_workspace_t *workspace, const float *values,
                                    float least, size_t most) {
  return find_top(workspace, values, least, most);
}

size_t qc_find_top(const qc_workspace_t *workspace, const float *values, float least, size_t most) {
  if (most == 0)
    return 0;
  return has_avx2(workspace) ? find_top_with_avx2(workspace, values, least, most)
                             : find_top(workspace, values, least, most);
}

static int compare_falling(const void *first, const void *second) {
  qc_candidate_t a = *(const qc_candidate_t *)first, b = *(const qc_candidate_t *)second;
  return (a < b) - (a > b);
}

size_t qc_rank_top(const qc_workspace_t *workspace, const float *values, size_t most) {
  size_t found = qc_find_top(workspace, values, -FLT_MAX, most);
  qsort(workspace->candidates, found, sizeof *workspace->candidates, compare_falling);
  return found;
}

/* e^x for x up to zero, as 2^n * e^r with Taylor's series in r. Seeded draws depend on each bit. */
INLINED void weigh_lanes(const float *logits, float *weights, size_t count, float highest,
                         float temperature) {
  floats_t x = 0;
  memcpy(&x, logits, count * sizeof *logits);
  x = (x - highest) / temperature;
  integers_t is_in_range = x > -80;
  x = (floats_t)((integers_t)x & is_in_range);
  integers_t n = __builtin_convertvector(x * 1.44269504F - 0.5F, integers_t);
  floats_t whole = __builtin_convertvector(n, floats_t);
  floats_t r = x - whole * 0.693359375F + whole * 2.12194440e-4F;
  floats_t series =
      1 + r * (1 + r * (1.F / 2 + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r / 720)))));
  floats_t result = series * (floats_t)((n + 127) << 23 & is_in_range);
  memcpy(weights, &result, count * sizeof *weights);
}

INLINED void weigh(const qc_workspace_t *workspace, const float *logits, float highest,
                   float temperature) {
  float *weights = workspace->weights;
  size_t count = workspace->count, at = 0;
  for (; at + LANES <= count; at += LANES)
    weigh_lanes(logits + at, weights + at, LANES, highest, temperature);
  weigh_lanes(logits + at, weights + at, count - at, highest, temperature);
}

WITH_AVX2 void weigh_with_avx2(const qc_workspace_t *workspace, const float *logits, float highest,
                               float temperature) {
  weigh(workspace, logits, highest, temperature);
}

void qc_weigh(const qc_workspace_t *workspace, const float *logits, float highest,
              float temperature) {
  if (has_avx2(workspace))
    weigh_with_avx2(workspace, logits, highest, temperature);
  else
    weigh(workspace, logits, highest, temperature);
}

INLINED double add_weights(const float *weights, size_t count, float least) {
  sums_t sums = 0;
  size_t at = 0;
  for (; at + 2 * (size_t)LANES <= count; at += 2 * (size_t)LANES) {
    summands_t summands;
    memcpy(&summands, weights + at, sizeof summands);
    sums += __builtin_convertvector(summands >= least ? summands : 0, sums_t);
  }
  double total = 0;
  for (int lane = 0; lane < 2 * LANES; ++lane)
    total += sums[lane];
  for (; at < count; ++at)
    total += weights[at] >= least ? weights[at] : 0;
  return total;
}

WITH_AVX2 double add_weights_with_avx2(const float *weights, size_t count, float least) {
  return add_weights(weights, count, least);
}

double qc_add_weights(const qc_workspace_t *workspace, size_t begin, size_t end, float least) {
  const float *weights = workspace->weights + begin;
  return has_avx2(workspace) ? add_weights_with_avx2(weights, end - begin, least)
                             : add_weights(weights, end - begin, least);
}

/* For x from one up: x is 2^n * m, and ln(m) is 2 * atanh((m - 1) / (m + 1)). */
static double logarithm(double x) {
  double halvings = 0, series = 0;
  while (x > 1.5) {
    x /= 2;
    ++halvings;
  }
  double ratio = (x - 1) / (x + 1);
  for (int power = 23; power > 0; power -= 2)
    series = series * ratio * ratio + 1.0 / power;
  return halvings * ln_2 + 2 * ratio * series;
}

double qc_power(double base, double exponent) {
  /* No float is beyond e^200, nor below its inverse. */
  double x = exponent * logarithm(base), scale = 1, series = 1;
  x = x > 200 ? 200 : x < -200 ? -200 : x;
  int n = (int)(x / ln_2);
  for (int i = 0; i < abs(n); ++i)
    scale *= n < 0 ? 0.5 : 2;
  for (int term = 18; term > 0; --term)
    series = 1 + series * (x - n * ln_2) / term;
  return scale * series;
}

qc_normalizer_t qc_find_normalizer(const qc_workspace_t *workspace, const float *logits) {
  if (!qc_find_top(workspace, logits, -FLT_MAX, 1))
    return (qc_normalizer_t){0};
  float highest = qc_value_of(workspace->candidates[0]);
  qc_weigh(workspace, logits, highest, 1);
  double total = qc_add_weights(workspace, 0, workspace->count, 0);
  return (qc_normalizer_t){highest, total > 1 ? (float)logarithm(total) : 0};
}

void qc_log_softmax(const qc_workspace_t *workspace, const float *logits) {
  qc_normalizer_t normalizer = qc_find_normalizer(workspace, logits);
  float *ruled = workspace->ruled;
  size_t count = workspace->count;
  if (logits != ruled)
    memcpy(ruled, logits, count * sizeof *ruled);
  for (size_t i = 0; i < count; ++i)
    ruled[i] = qc_normalize(normalizer, ruled[i]);
}

INLINED void mask_lanes(float *logits, size_t count, uint8_t bits) {
  const integers_t places = {1, 2, 4, 8, 16, 32, 64, 128};
  floats_t lanes = 0;
  memcpy(&lanes, logits, count * sizeof *logits);
  lanes = (places & (int32_t)bits) != 0 ? lanes : -QC_INFINITY;
  memcpy(logits, &lanes, count * sizeof *logits);
}

void qc_apply_mask(const qc_workspace_t *workspace, const uint8_t *allowed, size_t bytes) {
  float *logits = workspace->ruled;
  size_t count = workspace->count, whole = count / LANES;
  for (size_t i = 0; i < whole; ++i)
    mask_lanes(logits + i * LANES, LANES, i < bytes ? allowed[i] : 0);
  mask_lanes(logits + whole * LANES, count % LANES, whole < bytes ? allowed[whole] : 0);
}
