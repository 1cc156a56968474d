/* Chooses a token from logits, and gives log-probabilities. Nothing sorts the vocabulary. */

#include "sampling.h"

#include "processor.h"

#include <float.h>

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

/* Lays the weights of at least `least` end to end, by token, and finds the one at `share`. */
static int64_t pick_by_token(const qc_workspace_t *workspace, float least, double share,
                             int64_t best) {
  enum { STRIDE = 512 };
  size_t count = workspace->count, at = 0;
  double left = share * qc_add_weights(workspace, 0, count, least);
  for (; at + STRIDE < count; at += STRIDE) {
    double sum = qc_add_weights(workspace, at, at + STRIDE, least);
    if (left < sum)
      break;
    left -= sum;
  }
  int64_t token = best;
  for (; at < count && left >= 0; ++at) {
    if (workspace->weights[at] >= least) {
      left -= workspace->weights[at];
      token = (int64_t)at;
    }
  }
  return token;
}

/* The same for the candidates, from the lightest to the heaviest. */
static int64_t pick_by_weight(qc_candidate_t *list, size_t count, float least, double share) {
  size_t kept = 0;
  for (size_t i = 0; i < count; ++i)
    if (qc_value_of(list[i]) >= least)
      list[kept++] = list[i];
  double total = qc_add_candidates(list, kept);
  return qc_token_of(list[qc_keep_largest(list, kept, SIZE_MAX, total - share * total) - 1]);
}

/* Lists the fewest candidates whose weights reach `top_p` of the total. */
static size_t find_nucleus(const qc_workspace_t *workspace, float top_p) {
  size_t count = workspace->count;
  double total = qc_add_weights(workspace, 0, count, 0), enough = total * top_p;
  /* All weights below this add up to less than may be left out. A higher bar usually holds too. */
  float safe = (float)((total - enough) / (double)(int64_t)count / 2), least = 256 * safe;
  while (least > safe && qc_add_weights(workspace, 0, count, least) < enough)
    least /= 16;
  size_t found = qc_find_top(workspace, workspace->weights, least, SIZE_MAX);
  return qc_keep_largest(workspace->candidates, found, SIZE_MAX, enough);
}

/* The best token has the weight one, so no rule here leaves the list empty. */
static int64_t pick(const qc_workspace_t *workspace, const qc_sampling_t *sampling, float min_p,
                    double share, int64_t best) {
  qc_candidate_t *list = workspace->candidates;
  float least = min_p > FLT_MIN ? min_p : FLT_MIN;
  bool has_top_p = sampling->top_p > 0 && sampling->top_p < 1;
  size_t count = sampling->top_k;
  /* One more shows whether `top_k` leaves out any token that is possible. */
  if (count > 0 && count < workspace->count &&
      qc_find_top(workspace, workspace->weights, FLT_MIN, count + 1) > count) {
    count = qc_keep_largest(list, count + 1, count, QC_INFINITY);
    if (has_top_p)
      count = qc_keep_largest(list, count, count, qc_add_candidates(list, count) * sampling->top_p);
  } else if (has_top_p) {
    count = find_nucleus(workspace, sampling->top_p);
  } else {
    return pick_by_token(workspace, least, share, best);
  }
  return pick_by_weight(list, count, least, share);
}

bool qc_choose(const qc_workspace_t *workspace, qc_history_t history, const qc_sampling_t *sampling,
               const qc_token_rules_t *rules, const float *logits, int64_t *token) {
  logits = qc_apply_rules(workspace, history, rules, logits);
  *token = 0;
  if (!qc_find_top(workspace, logits, -FLT_MAX, 1))
    return !qc_rules_can_forbid(history, rules);
  *token = qc_token_of(workspace->candidates[0]);
  float highest = logits[*token];
  if (sampling && sampling->temperature > 0 && highest < QC_INFINITY) {
    qc_weigh(workspace, logits, highest, sampling->temperature);
    *token = pick(workspace, sampling, rules->min_p, draw(sampling->seed, history.length), *token);
  }
  return true;
}

void qc_score(const qc_workspace_t *workspace, const float *logits, int64_t token, size_t top_count,
              qc_score_t *scores) {
  qc_normalizer_t normalizer = qc_find_normalizer(workspace, logits);
  *scores++ = (qc_score_t){token, qc_normalize(normalizer, logits[token])};
  size_t found = qc_rank_top(workspace, logits, top_count);
  for (size_t i = 0; i < found; ++i) {
    qc_candidate_t next = workspace->candidates[i];
    scores[i] = (qc_score_t){qc_token_of(next), qc_normalize(normalizer, qc_value_of(next))};
  }
  for (size_t i = found; i < top_count; ++i)
    scores[i] = (qc_score_t){-1, -QC_INFINITY};
}

bool qc_is_sampling_valid(const qc_sampling_t *sampling) {
  return sampling->temperature >= 0 && sampling->top_p >= 0 && sampling->top_p <= 1;
}

qc_status_t qc_sample_with(const qc_state_t *state, const qc_sampling_t *sampling,
                           const qc_token_rules_t *rules, int64_t *token) {
  size_t count = 0;
  const float *logits = qc_logits(state, &count);
  if (!logits || (sampling && !qc_is_sampling_valid(sampling)) || !qc_are_rules_valid(rules))
    return QC_INVALID_ARGUMENT;
  qc_workspace_t workspace;
  if (!qc_create_workspace(&workspace, count, 0))
    return QC_OUT_OF_RESOURCES;
  uint64_t callers_mode = qc_enter_float_mode();
  qc_history_t history = {state->model, state->tokens, state->length};
  bool has_chosen = qc_choose(&workspace, history, sampling, rules, logits, token);
  qc_restore_float_mode(callers_mode);
  qc_destroy_workspace(&workspace);
  return has_chosen ? QC_OK : QC_INVALID_ARGUMENT;
}

qc_status_t qc_sample(const qc_state_t *state, const qc_sampling_t *sampling, int64_t *token) {
  return qc_sample_with(state, sampling, &(qc_token_rules_t){0}, token);
}

qc_status_t qc_score_logits(const float *logits, size_t count, int64_t token, size_t top_count,
                            qc_score_t *scores) {
  if (count > UINT32_MAX || (uint64_t)token >= count)
    return QC_INVALID_ARGUMENT;
  qc_workspace_t workspace;
  if (!qc_create_workspace(&workspace, count, 0))
    return QC_OUT_OF_RESOURCES;
  uint64_t callers_mode = qc_enter_float_mode();
  qc_score(&workspace, logits, token, top_count, scores);
  qc_restore_float_mode(callers_mode);
  qc_destroy_workspace(&workspace);
  return QC_OK;
}
