#include "batch.h"
#include "step_contexts.h"

#include <stdlib.h>
#include <string.h>

bool qc_start_batch(qc_context_t *context) {
  qc_leave_batch_loop(context);
  if (!context->batch)
    context->batch = calloc(1, sizeof *context->batch);
  if (!context->batch)
    return false;
  context->batch->count = 0;
  ++context->batch->version;
  return true;
}

static bool copy_sizes(const qc_context_t *context, qc_run_sizes_t *sizes) {
  size_t bytes = context->model->tables->sizes.count * sizeof *sizes->list;
  if (!sizes->list)
    sizes->list = malloc(bytes);
  if (sizes->list)
    memcpy(sizes->list, context->sizes, bytes);
  return sizes->list != NULL;
}

bool qc_add_run(qc_context_t *context, const qc_tensor_t *inputs, char *const *states,
                bool follows) {
  const qc_tables_t *tables = context->model->tables;
  qc_batch_t *batch = context->batch;
  qc_batched_run_t *run = &batch->runs[batch->count];
  if (!run->inputs)
    run->inputs = (char **)calloc(tables->inputs.count, sizeof *run->inputs);
  if (!run->inputs || !copy_sizes(context, &run->shared) ||
      (context->threads > 1 && !copy_sizes(context, &run->alone)))
    return false;
  for (size_t i = 0; i < tables->inputs.count; ++i)
    run->inputs[i] = inputs[i].data;
  run->states = states;
  run->follows = follows;
  batch->offsets[batch->count + 1] =
      batch->offsets[batch->count] + inputs[tables->generator.new_tokens].shape[0];
  ++batch->count;
  return true;
}

void qc_free_batch(qc_context_t *context) {
  qc_leave_batch_loop(context);
  for (size_t i = 0; context->batch && i < QC_MAX_BATCH_RUNS; ++i) {
    qc_batched_run_t *run = &context->batch->runs[i];
    free((void *)run->inputs);
    free(run->shared.list);
    free(run->alone.list);
  }
  free(context->batch);
}

void qc_leave_batch_loop(qc_context_t *context) {
  qc_batch_t *batch = context->batch;
  if (!batch || !batch->outer_sizes)
    return;
  context->sizes = batch->outer_sizes;
  context->inputs = batch->outer_inputs;
  context->states = batch->runs[0].states;
  batch->outer_sizes = NULL;
  /* What a step has changed concerns only its own run. */
  batch->size_changes = context->size_changes;
}

/* Keeps the sizes that come from the run's inputs, and takes the batch's others. Returns false if
 * a size overflows. */
static bool update_sizes(const qc_context_t *context, const qc_loop_record_t *loop, size_t index,
                         qc_run_sizes_t *sizes, size_t threads) {
  const qc_batch_t *batch = context->batch;
  if (sizes->version == batch->version)
    return true;
  sizes->version = batch->version;
  const qc_array_t list = context->model->tables->sizes;
  const qc_size_rule_t *rules = qc_table_at(context->model, list.offset);
  for (size_t id = 0; id < list.count; ++id)
    if (rules[id].op == QC_SIZE_LATE || rules[id].op == QC_SIZE_BATCH_RUNS ||
        rules[id].op == QC_SIZE_BATCH_TOKENS)
      sizes->list[id] = batch->outer_sizes[id];
  sizes->list[loop->threads] = (int64_t)threads;
  sizes->list[loop->counter] = (int64_t)index;
  sizes->list[loop->start] = batch->offsets[index];
  sizes->list[loop->length] = batch->offsets[index + 1] - batch->offsets[index];
  return qc_compute_sizes(context->model, sizes->list);
}

static void enter_run(qc_context_t *context, const qc_batch_t *batch, const qc_loop_record_t *loop,
                      size_t index, int64_t *sizes) {
  context->sizes = sizes;
  /* Only the first run can have inputs that are broadcast, which the context has then copied. */
  context->inputs = index == 0 ? batch->outer_inputs : batch->runs[index].inputs;
  context->states = batch->runs[index].states;
  context->next_instruction = loop->body;
}

/* The end of the runs that belong to the same sequence as run `first`. */
static size_t find_sequence_end(const qc_batch_t *batch, size_t first) {
  size_t end = first + 1;
  while (end < batch->count && batch->runs[end].follows)
    ++end;
  return end;
}

/* The sequences whose steps one thread each does. */
typedef struct short_sequences {
  qc_context_t *owner;
  const qc_loop_record_t *loop;
  uint64_t loop_number;
  size_t first_runs[QC_MAX_BATCH_RUNS];
} short_sequences_t;

/* A kernel for the pool, with a task for each sequence. */
static int32_t run_short_sequences(const int64_t *unused, void *const *arguments, void *scratch,
                                   int64_t begin, int64_t end) {
  (void)unused;
  const short_sequences_t *sequences = arguments[0];
  const qc_batch_t *batch = sequences->owner->batch;
  qc_context_t *context = &((qc_step_context_t *)scratch)->context;
  if (!qc_join_owner(context, sequences->owner, sequences->loop_number))
    return 1;
  int64_t *own_sizes = context->sizes;
  qc_status_t status = QC_OK;
  for (int64_t task = begin; task < end; ++task) {
    size_t first = sequences->first_runs[task], after = find_sequence_end(batch, first);
    for (size_t index = first; index < after; ++index) {
      enter_run(context, batch, sequences->loop, index, batch->runs[index].alone.list);
      while (!status && context->next_instruction != sequences->loop->end)
        status = qc_step(context);
    }
  }
  context->sizes = own_sizes;
  return status != QC_OK;
}

/* Has the threads divide the sequences, except those that would keep one of them busy for much
 * longer than its share. Returns false if all steps are still to do. That includes a failure, which
 * then recurs with the message that one thread gives. */
static bool share_short_sequences(qc_context_t *context, const qc_loop_record_t *loop) {
  qc_batch_t *batch = context->batch;
  double costs[QC_MAX_BATCH_RUNS] = {0}, total = 0;
  for (size_t index = 0, first = 0; index < batch->count; ++index) {
    qc_batched_run_t *run = &batch->runs[index];
    if (!update_sizes(context, loop, index, &run->alone, 1))
      return false;
    double cost = (double)qc_estimate_step(context, loop, run->alone.list);
    first = run->follows ? first : index;
    costs[first] += cost;
    total += cost;
  }
  qc_shared_steps_t *shared = qc_get_shared_steps(context);
  if (!shared)
    return false;
  short_sequences_t sequences = {context, loop, .loop_number = ++shared->loops};
  qc_job_t job = {.kernel = run_short_sequences,
                  .arguments = (void *[]){&sequences},
                  .scratch = (char *)shared->contexts,
                  .scratch_bytes = sizeof(qc_step_context_t)};
  double threads = (double)context->threads;
  for (size_t index = 0; index < batch->count; ++index) {
    qc_batched_run_t *run = &batch->runs[index];
    run->is_short = run->follows ? run[-1].is_short
                                 : costs[index] <= 1.25 * total / threads ||
                                       costs[index] <= threads * QC_MIN_SHARE_COST;
    if (run->is_short && !run->follows) {
      sequences.first_runs[job.tasks++] = index;
      job.cost += costs[index] < INT32_MAX ? (int64_t)costs[index] : INT32_MAX;
    }
  }
  return job.tasks > 1 && qc_pool_run(context->pool, &job, 1);
}

/* Goes to the first step from `index` on that is still to do, or past the loop. */
static qc_status_t go_on(qc_context_t *context, const qc_loop_record_t *loop, size_t index) {
  qc_batch_t *batch = context->batch;
  while (index < batch->count && batch->runs[index].is_short)
    ++index;
  if (index == batch->count) {
    qc_leave_batch_loop(context);
    context->next_instruction = loop->end + 1;
    return QC_OK;
  }
  qc_run_sizes_t *sizes = &batch->runs[index].shared;
  if (!update_sizes(context, loop, index, sizes, context->threads))
    return qc_fail(context, QC_INVALID_ARGUMENT, "a size does not fit 64 bits");
  enter_run(context, batch, loop, index, sizes->list);
  return QC_OK;
}

qc_status_t qc_start_batch_loop(qc_context_t *context, const qc_instruction_t *instruction) {
  const qc_loop_record_t *loop = qc_loop_of(context, instruction);
  qc_batch_t *batch = context->batch;
  batch->version += batch->size_changes != context->size_changes;
  batch->outer_sizes = context->sizes;
  batch->outer_inputs = context->inputs;
  /* An observer is told when each kernel ends, so with one they run one after another. */
  bool may_share =
      context->threads > 1 && !context->observer && find_sequence_end(batch, 0) < batch->count;
  if (!may_share || !share_short_sequences(context, loop))
    for (size_t i = 0; i < batch->count; ++i)
      batch->runs[i].is_short = false;
  return go_on(context, loop, 0);
}

qc_status_t qc_continue_batch_loop(qc_context_t *context, const qc_instruction_t *instruction) {
  const qc_loop_record_t *loop = qc_loop_of(context, instruction);
  return go_on(context, loop, (size_t)context->sizes[loop->counter] + 1);
}
