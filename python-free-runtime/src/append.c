/* Cuts new tokens into runs of the model, and keeps the caches and states true to the tokens. */

#include "state.h"

#include <inttypes.h>
#include <string.h>

static qc_status_t check_tokens(qc_context_t *context, const qc_state_t *state,
                                const int64_t *tokens, size_t count) {
  size_t most = qc_context_length(state->model);
  if (count > most - state->length)
    return qc_fail(context, QC_INVALID_ARGUMENT,
                   "the context is full: it holds %zu tokens, and has %zu before these %zu", most,
                   state->length, count);
  int64_t vocabulary = state->memory.logits.shape[0];
  for (size_t i = 0; i < count; ++i)
    if (tokens[i] < 0 || tokens[i] >= vocabulary)
      return qc_fail(context, QC_INVALID_ARGUMENT,
                     "token %" PRId64 " is outside the vocabulary, whose size is %" PRId64,
                     tokens[i], vocabulary);
  return QC_OK;
}

/* The last switch that a sequence of this length has passed, or zero. */
static size_t find_switch(const qc_state_t *state, size_t length) {
  const qc_array_t list = qc_generator_of(state)->switches;
  const int64_t *switches = qc_table_at(state->model, list.offset);
  size_t passed = 0;
  for (size_t i = 0; i < list.count && (size_t)switches[i] < length; ++i)
    passed = (size_t)switches[i];
  return passed;
}

/* Goes back to the last token after which the caches and states can go on. */
static void drop_stale_work(qc_state_t *state) {
  if (state->computed > state->length)
    state->computed = state->length;
  /* A position may have been computed from later tokens of its run, which a rewind has dropped. */
  while (!qc_generator_of(state)->is_causal && state->computed > 0 &&
         !state->run_ends[state->computed])
    --state->computed;
  size_t passed = find_switch(state, state->goal);
  if (passed != state->passed_switch || state->computed < passed) {
    state->computed = 0;
    memset(state->run_ends, false, state->length + 1);
  }
  state->passed_switch = passed;
  if (state->memory.snapshots.count > 0)
    state->computed = qc_rewind_snapshots(&state->memory.snapshots, state->computed);
}

/* The number of tokens for the next run. */
static size_t choose_chunk(const qc_state_t *state) {
  const qc_generator_t *generator = qc_generator_of(state);
  size_t at = state->computed;
  size_t end =
      at + (size_t)(at == 0 ? generator->first_prefill_chunk : generator->later_prefill_chunk);
  /* Where the runs' lengths matter, the tokens that a rewind has left run as they did before, and
   * as if nothing had ever followed them. */
  if (!generator->is_causal && at < state->length && state->length > state->passed_switch) {
    size_t earlier_end = at + 1;
    while (earlier_end < state->length && !state->run_ends[earlier_end])
      ++earlier_end;
    end = earlier_end < end ? earlier_end : end;
  }
  /* The model tells from the length of each run which side of the switch it is on. */
  if (end <= state->passed_switch)
    end = state->passed_switch + 1;
  return (end < state->goal ? end : state->goal) - at;
}

/* A run reads the replaced states from the latest snapshot, and writes them into the next. */
static bool locate_buffers(qc_state_t *state) {
  qc_sequence_memory_t *memory = &state->memory;
  char *next = memory->snapshots.count > 0 ? qc_reserve_snapshot(&memory->snapshots) : NULL;
  for (size_t i = 0; i < qc_generator_of(state)->states.count; ++i) {
    const qc_storage_t *storage = &memory->storage[i];
    char **pair = &memory->buffers[2 * i];
    if (qc_state_records(state)[i].kind != QC_STATE_REPLACED) {
      pair[0] = storage->data;
    } else if (next) {
      pair[0] = qc_latest_snapshot(&memory->snapshots) + storage->offset;
      pair[1] = next + storage->offset;
    } else {
      return false;
    }
  }
  return true;
}

/* Goes on with the run that has paused, or else starts the next. */
static qc_status_t run_chunk(qc_context_t *context, qc_state_t *state, int64_t deadline,
                             int *finished) {
  int64_t left = deadline == QC_NO_DEADLINE ? 0 : deadline - qc_now_in_milliseconds();
  uint32_t milliseconds = left > 0 ? (uint32_t)left : 0;
  if (state->paused_in)
    return qc_context_resume(context, milliseconds, finished);
  const qc_generator_t *generator = qc_generator_of(state);
  qc_sequence_memory_t *memory = &state->memory;
  if (!locate_buffers(state))
    return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate %zu bytes for the states",
                   memory->snapshots.bytes);
  memory->inputs[generator->new_tokens] =
      qc_list_tokens(state->tokens + state->computed, choose_chunk(state));
  memory->inputs[generator->earlier_tokens] = qc_list_tokens(state->tokens, state->computed);
  size_t inputs = state->model->tables->inputs.count;
  return deadline == QC_NO_DEADLINE
             ? qc_context_run(context, memory->inputs, inputs, &memory->logits, 1)
             : qc_context_run_for(context, memory->inputs, inputs, &memory->logits, 1, milliseconds,
                                  finished);
}

static qc_status_t run_chunks(qc_context_t *context, qc_state_t *state, int64_t deadline,
                              int *finished) {
  qc_sequence_memory_t *memory = &state->memory;
  while (state->computed < state->goal) {
    context->states = memory->buffers;
    qc_status_t status = run_chunk(context, state, deadline, finished);
    context->states = NULL;
    state->paused_in = *finished ? NULL : context;
    if (status || !*finished)
      return status;
    size_t chunk = (size_t)memory->inputs[qc_generator_of(state)->new_tokens].shape[0];
    memset(state->run_ends + state->computed + 1, false, chunk);
    state->computed += chunk;
    state->run_ends[state->computed] = true;
    if (memory->snapshots.count > 0)
      qc_commit_snapshot(&memory->snapshots, state->computed);
  }
  state->length = state->goal;
  state->has_logits = true;
  return QC_OK;
}

static qc_status_t append_until(qc_context_t *context, qc_state_t *state, const int64_t *tokens,
                                size_t count, int64_t deadline, int *finished) {
  *finished = 1;
  qc_status_t status = qc_check_owner(context, state);
  if (!status && !state->memory.logits.data)
    status = qc_set_inputs(context, state, NULL, 0);
  if (!status)
    status = check_tokens(context, state, tokens, count);
  if (status || count == 0)
    return status;
  state->has_logits = false;
  state->paused_in = NULL;
  state->goal = state->length + count;
  drop_stale_work(state);
  memmove(state->tokens + state->length, tokens, count * sizeof *tokens);
  return run_chunks(context, state, deadline, finished);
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
      context->outputs[0] != state->memory.logits.data)
    return qc_fail(context, QC_INVALID_ARGUMENT, "no append to this state is paused");
  return run_chunks(context, state, qc_now_in_milliseconds() + milliseconds, finished);
}
