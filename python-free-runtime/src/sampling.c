/* Chooses a token from logits. It uses only operations that IEEE 754 defines, so each processor and
 * each libc makes the same choice. */

#include "context.h"
#include "processor.h"
#include "state.h"

#include <stdlib.h>
#include <string.h>

typedef struct candidate {
  float weight;
  uint32_t token;
} candidate_t;

/* Returns the first position that has the largest logit. NaN never wins against a number. */
static size_t find_best(const float *logits, size_t count) {
  size_t best = 0;
  float highest = -__builtin_inff();
  for (size_t i = 0; i < count; ++i) {
    if (logits[i] > highest) {
      highest = logits[i];
      best = i;
    }
  }
  return best;
}

/* e^x for x up to zero, as 2^n * e^r with Taylor's series in r. NaN gives zero. */
static float exponential(float x) {
  if (!(x > -80))
    return 0;
  int32_t n = (int32_t)(x * 1.44269504F - 0.5F);
  float r = x - (float)n * 0.693359375F + (float)n * 2.12194440e-4F;
  float series =
      1 + r * (1 + r * (1.F / 2 + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r / 720)))));
  uint32_t bits = (uint32_t)(n + 127) << 23;
  float power = 0;
  memcpy(&power, &bits, sizeof power);
  return series * power;
}

/* Draw number `counter` of SplitMix64, in [0, 1). Neighbouring seeds give unrelated draws. */
static double draw(uint64_t seed, uint64_t counter) {
  uint64_t bits = seed;
  for (int turn = 0; turn < 2; ++turn) {
    bits += (turn ? counter + 1 : 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    bits ^= bits >> 31;
  }
  return (double)(int64_t)(bits >> 11) * 0x1p-53;
}

static bool outranks(candidate_t a, candidate_t b) {
  return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
}

static void sift_down(candidate_t *heap, size_t count, size_t at) {
  candidate_t moved = heap[at];
  for (size_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
    child += child + 1 < count && outranks(heap[child + 1], heap[child]);
    if (!outranks(heap[child], moved))
      break;
    heap[at] = heap[child];
  }
  heap[at] = moved;
}

/* Moves the best candidates to the end of the list, until there are `most` or their weights reach
 * `enough`, and returns where they start. A heap spares sorting the whole vocabulary. */
static size_t keep_best(candidate_t *list, size_t count, size_t most, double enough) {
  for (size_t at = count / 2; at-- > 0;)
    sift_down(list, count, at);
  size_t first = count;
  for (double kept = 0; first > 0 && count - first < most && kept < enough;) {
    candidate_t best = list[0];
    list[0] = list[--first];
    sift_down(list, first, 0);
    list[first] = best;
    kept += best.weight;
  }
  return first;
}

static double add_weights(const candidate_t *list, size_t count) {
  double total = 0;
  for (size_t i = 0; i < count; ++i)
    total += list[i].weight;
  return total;
}

/* Draws a candidate, in proportion to its weight. The list is not empty. */
static int64_t choose(candidate_t *list, size_t count, const qc_sampling_t *sampling, float min_p,
                      size_t length) {
  size_t first = 0;
  if (sampling->top_k && sampling->top_k < count)
    first = keep_best(list, count, sampling->top_k, __builtin_inf());
  if (sampling->top_p > 0 && sampling->top_p < 1)
    first += keep_best(list + first, count - first, SIZE_MAX,
                       add_weights(list + first, count - first) * sampling->top_p);
  /* The likeliest token has the weight one. */
  size_t end = first;
  for (size_t i = first; i < count; ++i)
    if (list[i].weight >= min_p)
      list[end++] = list[i];
  count = end;
  double left = draw(sampling->seed, length) * add_weights(list + first, count - first);
  while (first + 1 < count && (left -= list[first].weight) >= 0)
    ++first;
  return list[first].token;
}

static void forbid(float *logits, size_t count, int64_t token) {
  if ((uint64_t)token < count)
    logits[token] = -__builtin_inff();
}

/* Rules out the tokens that the model's configuration forbids here. */
static void apply_configuration(const qc_state_t *state, bool is_first, float *logits,
                                size_t count) {
  const qc_generator_t *generator = &state->model->tables->generator;
  const qc_array_t *sequences = qc_table_at(state->model, generator->forbidden.offset);
  for (size_t i = 0; i < generator->forbidden.count; ++i) {
    const int64_t *tokens = qc_table_at(state->model, sequences[i].offset);
    size_t before = sequences[i].count - 1;
    if (before <= state->length &&
        memcmp(tokens, state->tokens + state->length - before, before * sizeof *tokens) == 0)
      forbid(logits, count, tokens[before]);
  }
  /* A forced token does not count as the reply's first. */
  is_first |= generator->forced_second.count && state->length == 2;
  const int64_t *suppressed = qc_table_at(state->model, generator->suppressed_first.offset);
  for (size_t i = 0; is_first && i < generator->suppressed_first.count; ++i)
    forbid(logits, count, suppressed[i]);
}

/* Starts from the model's own logits, so a token that occurs twice is penalized once. */
static void penalize_repeats(const qc_state_t *state, float penalty, const float *original,
                             float *logits, size_t count) {
  for (size_t i = 0; i < state->length; ++i) {
    int64_t token = state->tokens[i];
    if ((uint64_t)token < count)
      logits[token] = original[token] < 0 ? original[token] * penalty : original[token] / penalty;
  }
}

static void forbid_repeated_ngrams(const qc_state_t *state, size_t size, float *logits,
                                   size_t count) {
  size_t before = size - 1;
  for (size_t last = before; last < state->length; ++last)
    if (memcmp(state->tokens + last - before, state->tokens + state->length - before,
               before * sizeof *state->tokens) == 0)
      forbid(logits, count, state->tokens[last]);
}

static void apply_rules(const qc_state_t *state, const qc_token_rules_t *rules,
                        const float *original, float *logits, size_t count) {
  memcpy(logits, original, count * sizeof *logits);
  if (rules->repetition_penalty != 0)
    penalize_repeats(state, rules->repetition_penalty, original, logits, count);
  if (rules->no_repeat_ngram_size)
    forbid_repeated_ngrams(state, rules->no_repeat_ngram_size, logits, count);
  for (size_t i = 0; rules->allowed && i < count; ++i)
    if (i / 8 >= rules->allowed_bytes || !(rules->allowed[i / 8] >> i % 8 & 1))
      logits[i] = -__builtin_inff();
  apply_configuration(state, rules->is_first, logits, count);
}

static qc_status_t sample_logits(const float *logits, size_t count, const qc_sampling_t *sampling,
                                 const qc_token_rules_t *rules, size_t length, int64_t *token) {
  size_t best = find_best(logits, count), possible = 0;
  if ((rules->allowed || rules->no_repeat_ngram_size) && !(logits[best] > -__builtin_inff()))
    return QC_INVALID_ARGUMENT;
  bool is_greedy = !sampling || sampling->temperature == 0;
  candidate_t *list = is_greedy ? NULL : malloc(count * sizeof *list);
  if (!is_greedy && !list)
    return QC_OUT_OF_RESOURCES;

  for (size_t i = 0; list && i < count; ++i) {
    list[possible] =
        (candidate_t){exponential((logits[i] - logits[best]) / sampling->temperature), (uint32_t)i};
    possible += list[possible].weight > 0;
  }
  *token = possible ? choose(list, possible, sampling, rules->min_p, length) : (int64_t)best;
  free(list);
  return QC_OK;
}

static bool is_share(float value) { return value >= 0 && value <= 1; }

qc_status_t qc_sample_with(const qc_state_t *state, const qc_sampling_t *sampling,
                           const qc_token_rules_t *rules, int64_t *token) {
  size_t count = 0;
  const float *logits = qc_logits(state, &count);
  if (!logits || (sampling && !(sampling->temperature >= 0 && is_share(sampling->top_p))) ||
      !(rules->repetition_penalty >= 0 && is_share(rules->min_p)))
    return QC_INVALID_ARGUMENT;
  const qc_generator_t *generator = &state->model->tables->generator;
  if (generator->forced_second.count && state->length == 1) {
    *token = *(const int64_t *)qc_table_at(state->model, generator->forced_second.offset);
    return QC_OK;
  }
  bool has_rules = generator->forbidden.count || generator->suppressed_first.count ||
                   rules->repetition_penalty != 0 || rules->no_repeat_ngram_size || rules->allowed;
  float *ruled = has_rules ? malloc(count * sizeof *ruled) : NULL;
  if (has_rules && !ruled)
    return QC_OUT_OF_RESOURCES;

  uint64_t callers_mode = qc_enter_float_mode();
  if (ruled)
    apply_rules(state, rules, logits, ruled, count);
  qc_status_t status =
      sample_logits(ruled ? ruled : logits, count, sampling, rules, state->length, token);
  qc_restore_float_mode(callers_mode);
  free(ruled);
  return status;
}

qc_status_t qc_sample(const qc_state_t *state, const qc_sampling_t *sampling, int64_t *token) {
  return qc_sample_with(state, sampling, &(qc_token_rules_t){0}, token);
}
