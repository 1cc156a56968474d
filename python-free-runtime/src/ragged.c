/* Ragged loops. Their steps are independent, so each thread can do whole steps alone.
 *
 * An innermost loop has few dispatches in a step, and its lengths tell how long each takes. The
 * threads divide its short steps, and then share the dispatches of the long ones. A step of an
 * outer loop may be a whole model. Each thread takes one after another, until one finds none left.
 * The others then stop at the next instruction, and all threads finish those steps together.
 */

#include "step_contexts.h"

#include <string.h>

/* One execution of a loop. */
typedef struct steps {
  qc_context_t *context;
  const qc_loop_record_t *loop;
  const qc_instruction_t *instruction;
  const int64_t *offsets;
  int64_t count;
  /* These are set if the threads share the loop. */
  qc_shared_steps_t *shared;
  uint64_t number;
} steps_t;

static steps_t find_steps(qc_context_t *context, const qc_instruction_t *instruction) {
  const qc_loop_record_t *loop = qc_loop_of(context, instruction);
  return (steps_t){context, loop, instruction, qc_locate(context, loop->offsets),
                   .count = context->sizes[loop->count]};
}

static int64_t get_length(const steps_t *steps, int64_t step) {
  return steps->offsets[step + 1] - steps->offsets[step];
}

static bool has_valid_offsets(const steps_t *steps) {
  if (steps->count < 0 || steps->offsets[0] != 0 ||
      steps->offsets[steps->count] != steps->context->sizes[steps->loop->total])
    return false;
  for (int64_t step = 0; step < steps->count; ++step)
    if (steps->offsets[step + 1] < steps->offsets[step])
      return false;
  return true;
}

/* Returns false if a size overflows. */
static bool enter_step(qc_context_t *context, const steps_t *steps, int64_t step, int64_t length) {
  context->sizes[steps->loop->counter] = step;
  context->sizes[steps->loop->start] = steps->offsets[step];
  context->sizes[steps->loop->length] = length;
  context->next_instruction = steps->loop->body;
  return qc_update_sizes(context, steps->instruction->dependents);
}

/* Returns false if a size overflows. */
static bool set_threads(qc_context_t *context, const steps_t *steps, qc_pool_t *pool,
                        size_t threads) {
  context->pool = pool;
  context->threads = threads;
  context->sizes[steps->loop->threads] = (int64_t)threads;
  return qc_update_sizes(context, steps->loop->dependents_of_threads);
}

/* Returns false if memory is short, or if a size overflows. */
static bool prepare(qc_step_context_t *own, const steps_t *steps) {
  qc_context_t *owner = steps->context;
  qc_context_t *context = &own->context;
  if (context->loop_number == steps->number)
    return true;
  if (!qc_join_owner(context, owner, steps->number))
    return false;
  memcpy(context->sizes, owner->sizes, owner->model->tables->sizes.count * sizeof *owner->sizes);
  if (set_threads(context, steps, NULL, 1))
    return true;
  context->loop_number = 0;
  return false;
}

/* A kernel for the pool. There is a task for each position and one for each step, so the threads
 * get about equal lengths. A step belongs to the range that holds its first task. */
static int32_t run_short_steps(const int64_t *unused, void *const *arguments, void *scratch,
                               int64_t begin, int64_t end) {
  (void)unused;
  const steps_t *steps = arguments[0];
  qc_step_context_t *own = scratch;
  int64_t step = 0;
  for (int64_t after = steps->count; step < after;) {
    int64_t middle = step + (after - step) / 2;
    if (steps->offsets[middle] + middle < begin)
      step = middle + 1;
    else
      after = middle;
  }
  for (; steps->offsets[step] + step < end; ++step) {
    int64_t length = get_length(steps, step);
    if (length >= steps->context->least_long_step)
      continue;
    if (!prepare(own, steps) || !enter_step(&own->context, steps, step, length))
      return 1;
    while (own->context.next_instruction != steps->loop->end)
      if (qc_step(&own->context))
        return 1;
  }
  return 0;
}

/* The cycles of all steps, as if they had equal lengths. Zero if that overflows. */
static int64_t estimate_cost(qc_context_t *context, const steps_t *steps) {
  if (!enter_step(context, steps, 0, steps->offsets[steps->count] / steps->count))
    return 0;
  int64_t cost = qc_estimate_step(context, steps->loop, context->sizes);
  return __builtin_mul_overflow(cost, steps->count, &cost) ? 0 : cost;
}

/* Has the threads do the short steps, and sets `least_long_step`. A step is long if it would keep
 * one thread busy for much of the loop, and has enough work for all. Returns false if the steps are
 * still to do. That includes a failure, which then recurs with the message that one thread gives.
 */
static bool share_short_steps(qc_context_t *context, steps_t *steps) {
  int64_t threads = (int64_t)context->threads, total = steps->offsets[steps->count], tasks = 0;
  if (steps->count < 2 || __builtin_add_overflow(total, steps->count, &tasks))
    return false;
  int64_t cost = estimate_cost(context, steps);
  if (cost <= 0)
    return false;
  steps->shared = qc_get_shared_steps(context);
  if (!steps->shared)
    return false;
  int64_t half_a_share = total / (2 * threads),
          enough = threads * QC_MIN_SHARE_COST / (cost / tasks + 1);
  context->least_long_step = (half_a_share > enough ? half_a_share : enough) + 1;
  steps->number = ++steps->shared->loops;
  qc_job_t job = {.kernel = run_short_steps,
                  .arguments = (void *[]){steps},
                  .scratch = (char *)steps->shared->contexts,
                  .scratch_bytes = sizeof(qc_step_context_t),
                  .tasks = tasks,
                  .cost = cost};
  return qc_pool_run(context->pool, &job, 1);
}

static qc_step_context_t *get_outer_contexts(const steps_t *steps) {
  return steps->shared->contexts + steps->context->threads;
}

/* Follows one instruction of a step of an outer loop. Returns false if that fails. */
static bool advance_step(qc_step_context_t *own, const steps_t *steps) {
  bool succeeded = own->context.next_instruction == steps->loop->end || !qc_step(&own->context);
  own->is_in_step = own->context.next_instruction != steps->loop->end;
  return succeeded;
}

/* Returns false if a step fails. */
static bool take_steps(qc_step_context_t *own, const steps_t *steps) {
  qc_shared_steps_t *shared = steps->shared;
  while (!atomic_load(&shared->has_run_out)) {
    if (!own->is_in_step) {
      int64_t step = atomic_fetch_add(&shared->next_step, 1);
      if (step >= steps->count) {
        atomic_store(&shared->has_run_out, true);
        break;
      }
      if (!prepare(own, steps) || !enter_step(&own->context, steps, step, get_length(steps, step)))
        return false;
    }
    if (!advance_step(own, steps))
      return false;
    if (qc_is_past_deadline(steps->context))
      break;
  }
  return true;
}

/* A kernel for the pool, with a task for each context of an outer loop. */
static int32_t run_outer_steps(const int64_t *unused, void *const *arguments, void *scratch,
                               int64_t begin, int64_t end) {
  (void)unused;
  (void)scratch;
  const steps_t *steps = arguments[0];
  for (int64_t task = begin; task < end; ++task) {
    if (!take_steps(&get_outer_contexts(steps)[task], steps)) {
      atomic_store(&steps->shared->has_run_out, true);
      return 1;
    }
  }
  return 0;
}

/* Returns false if the loop is to run in order. */
static bool start_outer_loop(qc_context_t *context, steps_t *steps) {
  if (context->owner || steps->count < (int64_t)context->threads)
    return false;
  qc_shared_steps_t *shared = steps->shared = qc_get_shared_steps(context);
  if (!shared)
    return false;
  shared->outer_loop = ++shared->loops;
  atomic_store(&shared->next_step, 0);
  atomic_store(&shared->has_run_out, false);
  for (size_t i = 0; i < context->threads; ++i)
    get_outer_contexts(steps)[i].is_in_step = false;
  context->next_instruction = steps->loop->end;
  return true;
}

/* Works on a shared outer loop until it ends, or the run is to pause. The loop's last instruction
 * calls this again until all is done. Returns false if a step fails. */
static bool continue_outer_loop(qc_context_t *context, steps_t *steps) {
  steps->shared = context->shared_steps;
  steps->number = steps->shared->outer_loop;
  context->next_instruction = steps->loop->end;
  if (!atomic_load(&steps->shared->has_run_out)) {
    qc_job_t job = {.kernel = run_outer_steps,
                    .arguments = (void *[]){steps},
                    .scratch = context->arena.start,
                    .tasks = (int64_t)context->threads,
                    .cost = INT64_MAX};
    return qc_pool_run(context->pool, &job, 1);
  }
  for (size_t i = 0; i < context->threads; ++i) {
    qc_step_context_t *own = &get_outer_contexts(steps)[i];
    if (own->is_in_step && !set_threads(&own->context, steps, context->pool, context->threads))
      return false;
    while (own->is_in_step) {
      if (!advance_step(own, steps))
        return false;
      if (qc_is_past_deadline(context))
        return true;
    }
  }
  context->shares_outer_loop = false;
  context->next_instruction = steps->loop->end + 1;
  return true;
}

/* Goes to the first step from `step` on that is still to do, or past the loop. */
static qc_status_t go_on(qc_context_t *context, const steps_t *steps, int64_t step) {
  while (step < steps->count && steps->loop->is_innermost &&
         get_length(steps, step) < context->least_long_step)
    ++step;
  context->next_instruction = steps->loop->end + 1;
  if (step == steps->count || enter_step(context, steps, step, get_length(steps, step)))
    return QC_OK;
  return qc_fail(context, QC_INVALID_ARGUMENT, "a size does not fit 64 bits");
}

qc_status_t qc_start_ragged_loop(qc_context_t *context, const qc_instruction_t *instruction) {
  steps_t steps = find_steps(context, instruction);
  if (!has_valid_offsets(&steps))
    return qc_fail(context, QC_INVALID_ARGUMENT, "%s",
                   qc_string_at(context->model, instruction->message));
  /* An observer is told when each kernel ends, so with one they run one after another. */
  bool may_share = context->threads > 1 && !context->observer;
  if (steps.loop->is_innermost) {
    if (!may_share || !share_short_steps(context, &steps))
      context->least_long_step = 0;
  } else {
    context->shares_outer_loop = may_share && start_outer_loop(context, &steps);
    if (context->shares_outer_loop)
      return QC_OK;
  }
  return go_on(context, &steps, 0);
}

qc_status_t qc_continue_ragged_loop(qc_context_t *context, const qc_instruction_t *instruction) {
  steps_t steps = find_steps(context, instruction);
  if (steps.loop->is_innermost || !context->shares_outer_loop)
    return go_on(context, &steps, context->sizes[steps.loop->counter] + 1);
  if (continue_outer_loop(context, &steps))
    return QC_OK;
  /* In order, the failure recurs with the message that one thread gives. */
  context->shares_outer_loop = false;
  return go_on(context, &steps, 0);
}
