/* One step for many states: puts their runs into batches, and has the model do each batch. */

#include "append.h"
#include "batch.h"

#include <stdlib.h>

typedef struct planned_run {
  qc_appending_t *appending;
  size_t at, chunk;
} planned_run_t;

/* The context keeps this, so that a step can pause. */
struct qc_stepping {
  qc_appending_t *appendings;
  size_t count, capacity;
  /* The appends before this one have done all their runs. */
  size_t first_unfinished;
  /* The batch that is under way, and where its logits go. */
  planned_run_t runs[QC_MAX_BATCH_RUNS];
  size_t run_count;
  qc_tensor_t output;
  /* Holds the logits of a batch of several runs. */
  qc_late_slot_t logits;
};

void qc_free_stepping(qc_context_t *context) {
  if (context->stepping) {
    free(context->stepping->appendings);
    free(context->stepping->logits.data);
  }
  free(context->stepping);
  qc_free_batch(context);
}

static qc_status_t fail_for_memory(qc_context_t *context) {
  return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate the memory for a step");
}

static bool has_room(const qc_context_t *context, size_t chunk) {
  const qc_batch_t *batch = context->batch;
  return batch->count < QC_MAX_BATCH_RUNS &&
         (size_t)batch->offsets[batch->count] + chunk <= QC_MAX_BATCH_TOKENS;
}

/* Adds the next runs of one state to the batch, if they may join it. Sets `is_full` if no other
 * state's may. */
static qc_status_t plan_runs(qc_context_t *context, qc_appending_t *appending, bool *is_full) {
  const qc_generator_t *generator = &context->model->tables->generator;
  qc_stepping_t *stepping = context->stepping;
  qc_state_t *state = appending->state;
  for (size_t at = state->computed, chunk = 0; !*is_full; at += chunk) {
    chunk = qc_choose_chunk(appending, at);
    bool follows = at > state->computed, is_first = stepping->run_count == 0;
    bool stays_alone = generator->batching == QC_BATCH_NO_RUNS ||
                       (generator->batching == QC_BATCH_LATER_RUNS && at == 0);
    /* A chunk of a prompt fills the products' tiles by itself. */
    if ((follows && (chunk != 1 || !generator->chains_runs)) ||
        (!is_first && (stays_alone || !has_room(context, chunk))))
      return QC_OK;
    qc_status_t status = qc_set_up_run(context, state, at, chunk);
    if (!status && generator->batching != QC_BATCH_NO_RUNS) {
      const qc_tensor_t *inputs = state->memory.inputs;
      status = qc_bind_sizes(context, inputs, context->model->tables->inputs.count, 1);
      /* The arena has room for the broadcast inputs of one run. */
      stays_alone |= context->broadcast_bytes > 0;
      if (status || (stays_alone && !is_first))
        return status;
      if (!qc_add_run(context, inputs, state->memory.buffers, follows))
        return fail_for_memory(context);
    }
    if (status)
      return status;
    stepping->runs[stepping->run_count++] = (planned_run_t){appending, at, chunk};
    *is_full = stays_alone || !has_room(context, 1);
  }
  return QC_OK;
}

/* The batch is empty if the step has no run left. */
static qc_status_t plan_batch(qc_context_t *context) {
  qc_stepping_t *stepping = context->stepping;
  stepping->run_count = 0;
  if (!qc_start_batch(context))
    return fail_for_memory(context);
  qc_status_t status = QC_OK;
  bool is_full = false;
  for (size_t i = stepping->first_unfinished; !status && !is_full && i < stepping->count; ++i) {
    if (qc_find_next_run(&stepping->appendings[i]))
      status = plan_runs(context, &stepping->appendings[i], &is_full);
    else if (i == stepping->first_unfinished)
      ++stepping->first_unfinished;
  }
  return status;
}

static uint32_t count_milliseconds_until(int64_t deadline) {
  int64_t left = deadline - qc_now_in_milliseconds();
  return left > 0 ? (uint32_t)left : 0;
}

/* Outside its loops, a batch has the inputs and the states of its first run. */
static qc_status_t start_batch(qc_context_t *context, int64_t deadline, int *finished) {
  qc_stepping_t *stepping = context->stepping;
  const planned_run_t *first = stepping->runs;
  qc_sequence_memory_t *memory = &first->appending->state->memory;
  qc_status_t status = qc_set_up_run(context, first->appending->state, first->at, first->chunk);
  if (status)
    return status;
  stepping->output = memory->logits;
  if (stepping->run_count > 1) {
    stepping->output.bytes *= stepping->run_count;
    if (!qc_reserve_late(context, &stepping->logits, stepping->output.bytes, false))
      return fail_for_memory(context);
    stepping->output.data = stepping->logits.data;
  }
  context->states = memory->buffers;
  size_t inputs = context->model->tables->inputs.count;
  return deadline == QC_NO_DEADLINE
             ? qc_context_run(context, memory->inputs, inputs, &stepping->output, 1)
             : qc_context_run_for(context, memory->inputs, inputs, &stepping->output, 1,
                                  count_milliseconds_until(deadline), finished);
}

static void commit_batch(const qc_stepping_t *stepping) {
  const float *logits = stepping->output.data;
  for (size_t i = 0; i < stepping->run_count; ++i, logits += stepping->output.shape[0])
    qc_commit_run(stepping->runs[i].appending, stepping->runs[i].chunk, logits);
}

static qc_status_t run_batches(qc_context_t *context, bool is_paused, int64_t deadline,
                               int *finished) {
  qc_stepping_t *stepping = context->stepping;
  qc_status_t status = QC_OK;
  context->is_stepping = true;
  for (; !status && *finished; is_paused = false) {
    status = is_paused ? QC_OK : plan_batch(context);
    if (status || stepping->run_count == 0)
      break;
    status = is_paused ? qc_resume(context, count_milliseconds_until(deadline), finished)
                       : start_batch(context, deadline, finished);
    if (!status && *finished)
      commit_batch(stepping);
  }
  context->is_stepping = false;
  for (size_t i = 0; i < stepping->count; ++i) {
    qc_state_t *state = stepping->appendings[i].state;
    state->paused_in = *finished ? NULL : context;
    if (!status && *finished) {
      state->length = state->goal;
      state->has_logits = true;
    }
  }
  return status;
}

static qc_status_t check_appends(qc_context_t *context, const qc_append_t *appends, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    qc_status_t status = qc_check_append(context, &appends[i]);
    if (status)
      return status;
    for (size_t earlier = 0; earlier < i; ++earlier)
      if (appends[earlier].state == appends[i].state)
        return qc_fail(context, QC_INVALID_ARGUMENT, "appends %zu and %zu have the same state",
                       earlier, i);
  }
  return QC_OK;
}

static bool reserve_appendings(qc_context_t *context, size_t count) {
  if (!context->stepping)
    context->stepping = calloc(1, sizeof *context->stepping);
  qc_stepping_t *stepping = context->stepping;
  if (!stepping)
    return false;
  stepping->count = stepping->first_unfinished = 0;
  if (count > stepping->capacity) {
    free(stepping->appendings);
    stepping->appendings = calloc(count, sizeof *stepping->appendings);
    stepping->capacity = stepping->appendings ? count : 0;
  }
  return count <= stepping->capacity;
}

static qc_status_t append_until(qc_context_t *context, const qc_append_t *appends, size_t count,
                                int64_t deadline, int *finished) {
  *finished = 1;
  qc_status_t status = check_appends(context, appends, count);
  if (status)
    return status;
  context->is_paused = false;
  if (!reserve_appendings(context, count))
    return fail_for_memory(context);
  qc_stepping_t *stepping = context->stepping;
  for (size_t i = 0; i < count; ++i)
    if (appends[i].count > 0)
      stepping->appendings[stepping->count++] = qc_open_append(&appends[i]);
  return run_batches(context, false, deadline, finished);
}

qc_status_t qc_append_all(qc_context_t *context, const qc_append_t *appends, size_t count) {
  int finished = 0;
  return append_until(context, appends, count, QC_NO_DEADLINE, &finished);
}

qc_status_t qc_append_all_for(qc_context_t *context, const qc_append_t *appends, size_t count,
                              uint32_t milliseconds, int *finished) {
  return append_until(context, appends, count, qc_now_in_milliseconds() + milliseconds, finished);
}

qc_status_t qc_append(qc_context_t *context, qc_state_t *state, const int64_t *tokens,
                      size_t count) {
  return qc_append_all(context, &(qc_append_t){state, tokens, .count = count}, 1);
}

/* Whether `state` is part of a paused step, and none of that step's states has changed. */
static bool can_resume(const qc_context_t *context, const qc_state_t *state) {
  const qc_stepping_t *stepping = context->stepping;
  bool is_part = false;
  for (size_t i = 0; stepping && i < stepping->count; ++i)
    is_part |= stepping->appendings[i].state == state;
  if (!is_part || !context->is_paused)
    return false;
  for (size_t i = 0; i < stepping->count; ++i)
    if (stepping->appendings[i].state->paused_in != context)
      return false;
  return true;
}

qc_status_t qc_resume_append(qc_context_t *context, qc_state_t *state, uint32_t milliseconds,
                             int *finished) {
  *finished = 1;
  if (qc_check_owner(context, state))
    return QC_INVALID_ARGUMENT;
  if (!can_resume(context, state))
    return qc_fail(context, QC_INVALID_ARGUMENT, "no append to this state is paused");
  return run_batches(context, true, qc_now_in_milliseconds() + milliseconds, finished);
}
