/* The choice of tokens, and the functions behind the API's. runtime.h says what those do. */

#ifndef QUANTC_RUNTIME_SAMPLING_H
#define QUANTC_RUNTIME_SAMPLING_H

#include "logits.h"
#include "state.h"

/* The tokens before a choice. They may be ahead of any state's, or behind. */
typedef struct qc_history {
  const qc_model_t *model;
  const int64_t *tokens;
  size_t length;
} qc_history_t;

static inline size_t qc_vocabulary_of(const qc_state_t *state) {
  return (size_t)state->memory.logits.shape[0];
}

bool qc_are_rules_valid(const qc_token_rules_t *rules);
bool qc_is_sampling_valid(const qc_sampling_t *sampling);
bool qc_is_end_token(const qc_token_rules_t *rules, int64_t token);

/* Whether the caller's rules can forbid a token here, and so perhaps all. */
bool qc_rules_can_forbid(qc_history_t history, const qc_token_rules_t *rules);

/* Returns the logits under the rules and the model's configuration: `logits` itself if nothing
 * applies, or else the workspace's `ruled`, which `logits` may be too. Overwrites `weights`. */
const float *qc_apply_rules(const qc_workspace_t *workspace, qc_history_t history,
                            const qc_token_rules_t *rules, const float *logits);

/* Sets `ruled` to zero for these tokens, and to minus infinity for all others. */
void qc_force_tokens(const qc_workspace_t *workspace, const int64_t *tokens, size_t count);

/* The next two need the mode of qc_enter_float_mode. Returns false if the rules leave no token. */
bool qc_choose(const qc_workspace_t *workspace, qc_history_t history, const qc_sampling_t *sampling,
               const qc_token_rules_t *rules, const float *logits, int64_t *token);
void qc_score(const qc_workspace_t *workspace, const float *logits, int64_t token, size_t top_count,
              qc_score_t *scores);

/* Writes a guess at the next tokens after the reply's own, and returns their number. `rows` is the
 * number of tokens that the step has without any draft. */
size_t qc_write_draft(const qc_context_t *context, const qc_reply_t *reply, size_t rows);
/* Notes whether a draft would have begun with `token`, which is about to follow the reply. */
void qc_learn_from_choice(qc_reply_t *reply, int64_t token);

qc_status_t qc_sample(const qc_state_t *state, const qc_sampling_t *sampling, int64_t *token);
qc_status_t qc_sample_with(const qc_state_t *state, const qc_sampling_t *sampling,
                           const qc_token_rules_t *rules, int64_t *token);
qc_status_t qc_score_logits(const float *logits, size_t count, int64_t token, size_t top_count,
                            qc_score_t *scores);
qc_status_t qc_advance(qc_context_t *context, qc_reply_t *const *replies, size_t count);
qc_status_t qc_create_beams(const qc_state_t *state, const qc_beam_options_t *options,
                            qc_beams_t **created);
void qc_destroy_beams(qc_beams_t *search);
qc_status_t qc_advance_beams(qc_context_t *context, qc_beams_t *search, int *finished);
const int64_t *qc_read_beam(const qc_beams_t *search, size_t rank, size_t *count, float *score);

#endif
