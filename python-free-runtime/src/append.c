/* Cuts new tokens into runs of the model, and keeps the caches and states true to the tokens. */

#include "append.h"

#include "caches.h"

#include <inttypes.h>
#include <string.h>

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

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

qc_status_t qc_check_append(qc_context_t *context, const qc_append_t *append) {
  if (!append->state)
    return qc_fail(context, QC_INVALID_ARGUMENT, "an append has no state");
  qc_status_t status = qc_check_owner(context, append->state);
  if (!status && !append->state->memory.logits.data)
    status = qc_set_inputs(context, append->state, NULL, 0);
  if (status)
    return status;
  if (append->logit_rows > append->count)
    return qc_fail(context, QC_INVALID_ARGUMENT, "%zu tokens cannot give %zu rows of logits",
                   append->count, append->logit_rows);
  if (append->logit_rows > 0 && !append->logits)
    return qc_fail(context, QC_INVALID_ARGUMENT, "there is no memory for the rows of logits");
  return check_tokens(context, append->state, append->tokens, append->count);
}

/* Goes back to the last token after which the caches and states can go on. */
static void drop_stale_work(qc_state_t *state, size_t length) {
  state->computed = qc_find_run_end(state, length);
  size_t passed = qc_find_switch(state, state->goal);
  if (passed != state->passed_switch || state->computed < passed) {
    state->computed = 0;
    memset(state->run_ends, false, length + 1);
  }
  state->passed_switch = passed;
  state->computed = qc_find_start(state, length);
  qc_rewind_snapshots(&state->memory.snapshots, state->computed);
  if (state->computed == 0)
    qc_empty_caches(state);
}

/* Crossing a switch computes the whole sequence again. So where the scored tokens cross one, each
 * of them is a goal of its own. */
static void set_goal(qc_appending_t *appending) {
  qc_state_t *state = appending->state;
  size_t next = larger(appending->first_scored, appending->reached + 1);
  bool crosses = qc_find_switch(state, next) != qc_find_switch(state, appending->final_length);
  state->goal = crosses ? next : appending->final_length;
  drop_stale_work(state, appending->reached);
}

qc_appending_t qc_open_append(const qc_append_t *append) {
  qc_state_t *state = append->state;
  size_t final_length = state->length + append->count;
  qc_appending_t appending = {state, final_length, final_length + 1 - larger(append->logit_rows, 1),
                              append->logit_rows > 0 ? append->logits : NULL, state->length};
  state->has_logits = false;
  state->paused_in = NULL;
  set_goal(&appending);
  memmove(state->tokens + state->length, append->tokens, append->count * sizeof *append->tokens);
  return appending;
}

bool qc_find_next_run(qc_appending_t *appending) {
  const qc_state_t *state = appending->state;
  if (state->computed == appending->final_length)
    return false;
  if (state->computed == state->goal) {
    appending->reached = state->goal;
    set_goal(appending);
  }
  return true;
}

size_t qc_choose_chunk(const qc_appending_t *appending, size_t at) {
  const qc_state_t *state = appending->state;
  const qc_generator_t *generator = qc_generator_of(state);
  size_t length = appending->reached;
  size_t end =
      at + (size_t)(at == 0 ? generator->first_prefill_chunk : generator->later_prefill_chunk);
  /* Where the runs' lengths matter, the tokens that a rewind has left run as they did before, and
   * as if nothing had ever followed them. */
  if (!generator->is_causal && at < length && length > state->passed_switch) {
    size_t earlier_end = at + 1;
    while (earlier_end < length && !state->run_ends[earlier_end])
      ++earlier_end;
    end = smaller(earlier_end, end);
  }
  /* The model tells from the length of each run which side of the switch it is on. */
  end = larger(end, state->passed_switch + 1);
  size_t next_scored = larger(appending->first_scored, larger(length, at) + 1);
  return smaller(smaller(end, next_scored), state->goal) - at;
}

/* A run reads the replaced states from the latest snapshot, and writes them into the next. */
static bool locate_buffers(qc_state_t *state) {
  qc_sequence_memory_t *memory = &state->memory;
  char *next = memory->snapshots.count > 0 ? qc_reserve_snapshot(&memory->snapshots) : NULL;
  for (size_t i = 0; i < qc_generator_of(state)->states.count; ++i) {
    const qc_storage_t *storage = &memory->storage[i];
    char **pair = &memory->buffers[2 * i];
    if (qc_state_records(state)[i].kind != QC_STATE_REPLACED) {
      pair[0] = memory->pages.data + storage->offset;
    } else if (next) {
      pair[0] = qc_latest_snapshot(&memory->snapshots) + storage->offset;
      pair[1] = next + storage->offset;
    } else {
      return false;
    }
  }
  return true;
}

qc_status_t qc_set_up_run(qc_context_t *context, qc_state_t *state, size_t at, size_t chunk) {
  const qc_generator_t *generator = qc_generator_of(state);
  qc_sequence_memory_t *memory = &state->memory;
  if (!locate_buffers(state))
    return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate %zu bytes for the states",
                   memory->snapshots.bytes);
  qc_prepare_caches(state, at, at + chunk);
  memory->inputs[generator->new_tokens] = qc_list_tokens(state->tokens + at, chunk);
  memory->inputs[generator->earlier_tokens] = qc_list_tokens(state->tokens, at);
  return QC_OK;
}

void qc_commit_run(const qc_appending_t *appending, size_t chunk, const float *logits) {
  qc_state_t *state = appending->state;
  qc_sequence_memory_t *memory = &state->memory;
  memset(state->run_ends + state->computed + 1, false, chunk);
  size_t end = state->computed += chunk;
  state->run_ends[end] = true;
  if (memory->snapshots.count > 0)
    qc_commit_snapshot(&memory->snapshots, end);

  size_t bytes = memory->logits.bytes;
  if (appending->logits && end >= appending->first_scored && end > appending->reached)
    memcpy((char *)appending->logits + (end - appending->first_scored) * bytes, logits, bytes);
  if (end == appending->final_length && logits != memory->logits.data)
    memcpy(memory->logits.data, logits, bytes);
}
