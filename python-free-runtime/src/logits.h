/* Passes over one number for each token of the vocabulary. They use only operations that IEEE 754
 * defines, in a fixed order, so each processor and each libc gives the same bits. */

#ifndef QUANTC_RUNTIME_LOGITS_H
#define QUANTC_RUNTIME_LOGITS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define QC_INFINITY __builtin_inff()

/* A token with its logit or weight. Candidates compare as their values do, and of two with the
 * same value the lower token is the larger. */
typedef uint64_t qc_candidate_t;

static inline int64_t qc_token_of(qc_candidate_t candidate) { return ~(uint32_t)candidate; }

static inline float qc_value_of(qc_candidate_t candidate) {
  uint32_t bits = (uint32_t)(candidate >> 32);
  bits = bits >> 31 ? bits & INT32_MAX : ~bits;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* The memory for one choice at a time. Each list has room for `count` tokens. */
typedef struct qc_workspace {
  size_t count;
  /* The QC_FEATURE_* that may be used. They change only the speed. */
  uint32_t features;
  qc_candidate_t *candidates;
  float *ruled, *weights;
} qc_workspace_t;

/* Returns false if memory is short. */
bool qc_create_workspace(qc_workspace_t *workspace, size_t count, uint32_t features);
void qc_destroy_workspace(qc_workspace_t *workspace);

/* Fills `candidates` with the `most` largest values that are at least `least`, in no order, and
 * returns their number. NaN is never among them. */
size_t qc_find_top(const qc_workspace_t *workspace, const float *values, float least, size_t most);

/* As qc_find_top for all values above minus infinity, but the largest comes first. */
size_t qc_rank_top(const qc_workspace_t *workspace, const float *values, size_t most);

/* Moves the largest candidates to the front, until there are `most` or their values add up to
 * `enough`, and returns their number. The smallest of them comes last. The list is not empty. */
size_t qc_keep_largest(qc_candidate_t *list, size_t count, size_t most, double enough);

double qc_add_candidates(const qc_candidate_t *list, size_t count);

/* Sets `weights` to e^((logit - highest) / temperature). NaN gives zero. */
void qc_weigh(const qc_workspace_t *workspace, const float *logits, float highest,
              float temperature);

/* Adds those of the weights [begin, end) that are at least `least`. */
double qc_add_weights(const qc_workspace_t *workspace, size_t begin, size_t end, float least);

/* A log-probability is (logit - highest) - log_total. */
typedef struct qc_normalizer {
  float highest, log_total;
} qc_normalizer_t;

/* Overwrites `candidates` and `weights`. */
qc_normalizer_t qc_find_normalizer(const qc_workspace_t *workspace, const float *logits);

static inline float qc_normalize(qc_normalizer_t normalizer, float logit) {
  return (logit - normalizer.highest) - normalizer.log_total;
}

/* Sets `ruled` to the log-probabilities of `logits`, which may be `ruled` itself. */
void qc_log_softmax(const qc_workspace_t *workspace, const float *logits);

/* Sets `ruled` to minus infinity wherever the bit of `allowed` is missing or clear. */
void qc_apply_mask(const qc_workspace_t *workspace, const uint8_t *allowed, size_t bytes);

/* `base` is at least one. */
double qc_power(double base, double exponent);

#endif
