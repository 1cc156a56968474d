/* Ragged loops. Their steps are independent, so each thread can do whole steps alone. */

#include "context.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum {
  /* What an instruction costs besides its kernel, in cycles. */
  INSTRUCTION_COST = 100,
  /* A step with less work for each thread gains little if the threads share its dispatches. */
  MIN_SHARE_COST = 32000
};

/* The context in which one thread does steps. It has its own sizes, and its own memory for the
 * buffers of the loop's body. */
struct qc_step_context {
  alignas(QC_CACHE_LINE_BYTES) qc_context_t context;
  /* The owner's `shared_loops` when the sizes were last copied. */
  uint64_t loop_number;
};

/* One execution of a loop. */
typedef struct steps {
  const qc_context_t *context;
  const qc_ragged_loop_t *loop;
  const qc_instruction_t *instruction;
  const int64_t *offsets;
  int64_t count;
} steps_t;

static steps_t find_steps(const qc_context_t *context, const qc_instruction_t *instruction) {
  const qc_ragged_loop_t *loop =
      (const qc_ragged_loop_t *)qc_table_at(context->model, context->variant->loops.offset) +
      instruction->loop;
  return (steps_t){context, loop, instruction, qc_locate(context, loop->offsets),
                   context->sizes[loop->count]};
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

/* Returns false if memory is short, or if a size overflows. */
static bool prepare(qc_step_context_t *own, const steps_t *steps) {
  const qc_context_t *owner = steps->context;
  qc_context_t *context = &own->context;
  if (own->loop_number == owner->shared_loops)
    return true;
  context->model = owner->model;
  context->variant = owner->variant;
  if (!qc_allocate_tables(context))
    return false;
  context->owner = owner;
  context->threads = 1;
  context->slot_offsets = owner->slot_offsets;
  context->inputs = owner->inputs;
  context->outputs = owner->outputs;
  context->states = owner->states;
  /* It takes no scratch memory from the arena, whose shares suit the tasks of several threads. */
  context->arena = (qc_arena_t){.start = owner->arena.start};
  memcpy(context->sizes, owner->sizes, owner->model->tables->sizes.count * sizeof *owner->sizes);
  context->sizes[steps->loop->threads] = 1;
  if (!qc_update_sizes(context, steps->loop->dependents_of_threads))
    return false;
  own->loop_number = owner->shared_loops;
  return true;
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
  const qc_model_t *model = context->model;
  const qc_instruction_t *instructions = qc_table_at(model, context->variant->instructions.offset);
  const qc_dispatch_t *dispatches = qc_table_at(model, context->variant->dispatches.offset);
  int64_t cost = (int64_t)(steps->loop->end - steps->loop->body) * INSTRUCTION_COST;
  bool overflow = !enter_step(context, steps, 0, steps->offsets[steps->count] / steps->count);
  for (size_t i = steps->loop->body; i < steps->loop->end; ++i)
    if (instructions[i].action == QC_DO_DISPATCH)
      overflow |= __builtin_add_overflow(
          cost, context->sizes[dispatches[instructions[i].dispatch].cost], &cost);
  return overflow || __builtin_mul_overflow(cost, steps->count, &cost) ? 0 : cost;
}

/* Has the threads do the short steps, and sets `least_long_step`. A step is long if it would keep
 * one thread busy for much of the loop, and has enough work for all. Returns false if the steps are
 * still to do. That includes a failure, which then recurs with the message that one thread gives.
 */
static bool share_short_steps(qc_context_t *context, steps_t *steps) {
  int64_t threads = (int64_t)context->threads, total = steps->offsets[steps->count], tasks = 0;
  /* An observer is told when each kernel ends, so with one they run one after another. */
  if (threads == 1 || context->observer || steps->count < 2 ||
      __builtin_add_overflow(total, steps->count, &tasks))
    return false;
  int64_t cost = estimate_cost(context, steps);
  if (cost <= 0)
    return false;
  if (!context->step_contexts) {
    size_t bytes = context->threads * sizeof(qc_step_context_t);
    context->step_contexts = aligned_alloc(alignof(qc_step_context_t), bytes);
    if (!context->step_contexts)
      return false;
    memset(context->step_contexts, 0, bytes);
  }
  int64_t half_a_share = total / (2 * threads),
          enough = threads * MIN_SHARE_COST / (cost / tasks + 1);
  context->least_long_step = (half_a_share > enough ? half_a_share : enough) + 1;
  ++context->shared_loops;
  qc_job_t job = {.kernel = run_short_steps,
                  .arguments = (void *[]){steps},
                  .scratch = (char *)context->step_contexts,
                  .scratch_bytes = sizeof(qc_step_context_t),
                  .tasks = tasks,
                  .cost = cost};
  return qc_pool_run(context->pool, &job, 1);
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
  if (steps.loop->is_innermost && !share_short_steps(context, &steps))
    context->least_long_step = 0;
  return go_on(context, &steps, 0);
}

qc_status_t qc_continue_ragged_loop(qc_context_t *context, const qc_instruction_t *instruction) {
  steps_t steps = find_steps(context, instruction);
  return go_on(context, &steps, context->sizes[steps.loop->counter] + 1);
}

void qc_visit_step_contexts(qc_context_t *context, void (*visit)(qc_context_t *)) {
  for (size_t i = 0; context->step_contexts && i < context->threads; ++i)
    if (context->step_contexts[i].context.late_slots)
      visit(&context->step_contexts[i].context);
}
