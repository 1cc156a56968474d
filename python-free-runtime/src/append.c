/* Cuts new tokens into runs of the model, and keeps the cache true to the tokens. */

#include "context.h"
#include "state.h"

#include <inttypes.h>
#include <string.h>

static const qc_generator_t *generator_of(const qc_state_t *state) {
  return &state->model->tables->generator;
}

static qc_status_t check_tokens(qc_context_t *context, const qc_state_t *state,
                                const int64_t *tokens, size_t count) {
  size_t most = qc_context_length(state->model);
  if (count > most - state->length)
    return qc_fail(context, QC_INVALID_ARGUMENT,
                   "the context is full: it holds %zu tokens, and has %zu before these %zu", most,
                   state->length, count);
  int64_t vocabulary = state->outputs[QC_LOGITS].shape[0];
  for (size_t i = 0; i < count; ++i)
    if (tokens[i] < 0 || tokens[i] >= vocabulary)
      return qc_fail(context, QC_INVALID_ARGUMENT,
                     "token %" PRId64 " is outside the vocabulary, whose size is %" PRId64,
                     tokens[i], vocabulary);
  return QC_OK;
}

/* The last switch that a sequence of this length has passed, or zero. */
static size_t find_switch(const qc_state_t *state, size_t length) {
  const qc_array_t list = generator_of(state)->switches;
  const int64_t *switches = qc_table_at(state->model, list.offset);
  size_t passed = 0;
  for (size_t i = 0; i < list.count && (size_t)switches[i] < length; ++i)
    passed = (size_t)switches[i];
  return passed;
}

/* Drops the positions that the sequence cannot go on from. */
static void trim_cache(qc_state_t *state) {
  if (state->cached > state->length)
    state->cached = state->length;
  /* A position may have been computed from later tokens of its run, which a rewind has dropped. */
  while (!generator_of(state)->is_causal && state->cached > 0 && !state->run_ends[state->cached])
    --state->cached;
  size_t passed = find_switch(state, state->goal);
  if (passed != state->passed_switch || state->cached < passed)
    state->cached = 0;
  state->passed_switch = passed;
}

static size_t choose_piece(const qc_state_t *state) {
  const qc_generator_t *generator = generator_of(state);
  size_t at = state->cached;
  size_t end = at + (size_t)(at == 0 ? generator->first_piece : generator->later_piece);
  /* The tokens that a rewind has left run as if nothing had ever followed them. */
  if (!generator->is_causal && at < state->length && end > state->length &&
      state->length > state->passed_switch)
    end = state->length;
  /* The model tells from the length of each run which side of the switch it is on. */
  if (end <= state->passed_switch)
    end = state->passed_switch + 1;
  return (end < state->goal ? end : state->goal) - at;
}

/* Goes on with the piece that has paused, or else starts the next. */
static qc_status_t run_piece(qc_context_t *context, qc_state_t *state, int64_t deadline,
                             int *finished) {
  int64_t left = deadline == QC_NO_DEADLINE ? 0 : deadline - qc_now_in_milliseconds();
  uint32_t milliseconds = left > 0 ? (uint32_t)left : 0;
  if (state->paused_in)
    return qc_context_resume(context, milliseconds, finished);
  size_t inputs = state->model->tables->inputs.count, outputs = state->model->tables->outputs.count;
  state->inputs[QC_NEW_TOKENS] = qc_list_tokens(state->tokens + state->cached, choose_piece(state));
  state->inputs[QC_EARLIER_TOKENS] = qc_list_tokens(state->tokens, state->cached);
  return deadline == QC_NO_DEADLINE
             ? qc_context_run(context, state->inputs, inputs, state->outputs, outputs)
             : qc_context_run_for(context, state->inputs, inputs, state->outputs, outputs,
                                  milliseconds, finished);
}

static qc_status_t run_pieces(qc_context_t *context, qc_state_t *state, int64_t deadline,
                              int *finished) {
  while (state->cached < state->goal) {
    qc_status_t status = run_piece(context, state, deadline, finished);
    state->paused_in = *finished ? NULL : context;
    if (status || !*finished)
      return status;
    size_t piece = (size_t)state->inputs[QC_NEW_TOKENS].shape[0];
    memset(state->run_ends + state->cached + 1, false, piece);
    state->cached += piece;
    state->run_ends[state->cached] = true;
  }
  state->length = state->goal;
  state->has_logits = true;
  return QC_OK;
}

static qc_status_t append_until(qc_context_t *context, qc_state_t *state, const int64_t *tokens,
                                size_t count, int64_t deadline, int *finished) {
  *finished = 1;
  qc_status_t status = qc_check_owner(context, state);
  if (!status && !state->outputs[QC_LOGITS].data)
    status = qc_set_inputs(context, state, NULL, 0);
  if (!status)
    status = check_tokens(context, state, tokens, count);
  if (status || count == 0)
    return status;
  state->has_logits = false;
  state->paused_in = NULL;
  state->goal = state->length + count;
  trim_cache(state);
  memmove(state->tokens + state->length, tokens, count * sizeof *tokens);
  return run_pieces(context, state, deadline, finished);
}

qc_status_t qc_append(qc_context_t *context, qc_state_t *state, const int64_t *tokens,
                      size_t count) {
  int finished = 0;
  return append_until(context, state, tokens, count, QC_NO_DEADLINE, &finished);
}

qc_status_t qc_append_for(qc_context_t *context, qc_state_t *state, const int64_t *tokens,
                          size_t count, uint32_t milliseconds, int *finished) {
  return append_until(context, state, tokens, count, qc_now_in_milliseconds() + milliseconds,
                      finished);
}

qc_status_t qc_resume_append(qc_context_t *context, qc_state_t *state, uint32_t milliseconds,
                             int *finished) {
  *finished = 1;
  if (qc_check_owner(context, state))
    return QC_INVALID_ARGUMENT;
  if (state->paused_in != context || !context->is_paused ||
      context->outputs[QC_LOGITS] != state->outputs[QC_LOGITS].data)
    return qc_fail(context, QC_INVALID_ARGUMENT, "no append to this state is paused");
  return run_pieces(context, state, qc_now_in_milliseconds() + milliseconds, finished);
}
