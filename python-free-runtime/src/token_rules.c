/* Changes logits as the caller's rules and the model's configuration ask. */

#include "sampling.h"

#include <float.h>

static bool is_finite(float value) { return value >= -FLT_MAX && value <= FLT_MAX; }

bool qc_are_rules_valid(const qc_token_rules_t *rules) {
  for (size_t i = 0; i < rules->bias_count; ++i)
    if (!(rules->biases[i].bias <= FLT_MAX))
      return false;
  return rules->repetition_penalty >= 0 && rules->min_p >= 0 && rules->min_p <= 1 &&
         is_finite(rules->presence_penalty) && is_finite(rules->frequency_penalty);
}

bool qc_is_end_token(const qc_token_rules_t *rules, int64_t token) {
  for (size_t i = 0; i < rules->end_count; ++i)
    if (rules->end_tokens[i] == token)
      return true;
  return false;
}

static bool has_token(const qc_workspace_t *workspace, int64_t token) {
  return (uint64_t)token < workspace->count;
}

static void forbid(const qc_workspace_t *workspace, const int64_t *tokens, size_t count) {
  for (size_t i = 0; i < count; ++i)
    if (has_token(workspace, tokens[i]))
      workspace->ruled[tokens[i]] = -QC_INFINITY;
}

void qc_force_tokens(const qc_workspace_t *workspace, const int64_t *tokens, size_t count) {
  qc_apply_mask(workspace, NULL, 0);
  for (size_t i = 0; i < count; ++i)
    if (has_token(workspace, tokens[i]))
      workspace->ruled[tokens[i]] = 0;
}

/* Forbids the last of the tokens if the history ends with the others. */
static void forbid_completing(const qc_workspace_t *workspace, qc_history_t history,
                              const int64_t *tokens, size_t count) {
  size_t before = count - 1;
  if (before <= history.length &&
      memcmp(tokens, history.tokens + history.length - before, before * sizeof *tokens) == 0)
    forbid(workspace, tokens + before, 1);
}

static void apply_configuration(const qc_workspace_t *workspace, qc_history_t history,
                                size_t reply_start) {
  const qc_model_t *model = history.model;
  const qc_generator_t *generator = &model->tables->generator;
  const qc_array_t *sequences = qc_table_at(model, generator->forbidden.offset);
  for (size_t i = 0; i < generator->forbidden.count; ++i)
    forbid_completing(workspace, history, qc_table_at(model, sequences[i].offset),
                      sequences[i].count);
  qc_array_t forced = generator->forced_second, suppressed = generator->suppressed_first;
  /* A forced token does not count as the reply's first. */
  if (history.length == reply_start || (forced.count && history.length == 2))
    forbid(workspace, qc_table_at(model, suppressed.offset), suppressed.count);
  if (forced.count && history.length == 1)
    qc_force_tokens(workspace, qc_table_at(model, forced.offset), 1);
}

/* All are computed before any is stored, so a token that occurs twice is penalized once. */
static void penalize_repeats(const qc_workspace_t *workspace, qc_history_t history, float penalty) {
  float *logits = workspace->ruled, *penalized = workspace->weights;
  const int64_t *end = history.tokens + history.length;
  for (const int64_t *token = history.tokens; token < end; ++token)
    penalized[*token] = logits[*token] < 0 ? logits[*token] * penalty : logits[*token] / penalty;
  for (const int64_t *token = history.tokens; token < end; ++token)
    logits[*token] = penalized[*token];
}

static void penalize_reply(const qc_workspace_t *workspace, qc_history_t history,
                           const qc_token_rules_t *rules) {
  float *counts = workspace->weights;
  for (size_t i = rules->reply_start; i < history.length; ++i)
    counts[history.tokens[i]] = 0;
  for (size_t i = rules->reply_start; i < history.length; ++i)
    ++counts[history.tokens[i]];
  for (size_t i = rules->reply_start; i < history.length; ++i) {
    int64_t token = history.tokens[i];
    if (counts[token] > 0)
      workspace->ruled[token] -= counts[token] * rules->frequency_penalty + rules->presence_penalty;
    counts[token] = 0;
  }
}

static bool allows_more_than_ends(const qc_workspace_t *workspace, const qc_token_rules_t *rules) {
  for (size_t i = 0; i < workspace->count && i / 8 < rules->allowed_bytes; ++i)
    if (rules->allowed[i / 8] >> i % 8 & 1 && !qc_is_end_token(rules, (int64_t)i))
      return true;
  return false;
}

bool qc_rules_can_forbid(qc_history_t history, const qc_token_rules_t *rules) {
  return rules->allowed || rules->no_repeat_ngram_size || rules->bias_count ||
         history.length < rules->min_length;
}

const float *qc_apply_rules(const qc_workspace_t *workspace, qc_history_t history,
                            const qc_token_rules_t *rules, const float *logits) {
  const qc_generator_t *generator = &history.model->tables->generator;
  bool penalizes_reply = rules->presence_penalty != 0 || rules->frequency_penalty != 0;
  if (!generator->forbidden.count && !generator->suppressed_first.count &&
      !generator->forced_second.count && rules->repetition_penalty == 0 && !penalizes_reply &&
      !qc_rules_can_forbid(history, rules))
    return logits;

  if (logits != workspace->ruled)
    memcpy(workspace->ruled, logits, workspace->count * sizeof *logits);
  for (size_t i = 0; i < rules->bias_count; ++i)
    if (has_token(workspace, rules->biases[i].token))
      workspace->ruled[rules->biases[i].token] += rules->biases[i].bias;
  if (rules->repetition_penalty != 0)
    penalize_repeats(workspace, history, rules->repetition_penalty);
  if (penalizes_reply)
    penalize_reply(workspace, history, rules);
  size_t size = rules->no_repeat_ngram_size;
  for (size_t first = 0; size > 0 && size <= history.length - first; ++first)
    forbid_completing(workspace, history, history.tokens + first, size);
  if (rules->allowed)
    qc_apply_mask(workspace, rules->allowed, rules->allowed_bytes);
  /* A grammar that is complete allows only an end, however short the reply is. */
  if (history.length < rules->min_length &&
      (!rules->allowed || allows_more_than_ends(workspace, rules)))
    forbid(workspace, rules->end_tokens, rules->end_count);
  apply_configuration(workspace, history, rules->reply_start);
  return workspace->ruled;
}
