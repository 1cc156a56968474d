#include "step_contexts.h"

#include <stdlib.h>
#include <string.h>

/* What an instruction costs besides its kernel, in cycles. */
enum { INSTRUCTION_COST = 100 };

qc_shared_steps_t *qc_get_shared_steps(qc_context_t *context) {
  while (context->owner)
    context = context->owner;
  if (!context->shared_steps) {
    size_t bytes = sizeof(qc_shared_steps_t) + 2 * context->threads * sizeof(qc_step_context_t);
    context->shared_steps = aligned_alloc(alignof(qc_shared_steps_t), bytes);
    if (context->shared_steps)
      memset(context->shared_steps, 0, bytes);
  }
  return context->shared_steps;
}

bool qc_join_owner(qc_context_t *context, qc_context_t *owner, uint64_t loop_number) {
  context->model = owner->model;
  context->variant = owner->variant;
  if (!qc_allocate_tables(context))
    return false;
  context->owner = owner;
  context->pool = NULL;
  context->threads = 1;
  context->slot_offsets = owner->slot_offsets;
  context->inputs = owner->inputs;
  context->outputs = owner->outputs;
  context->states = owner->states;
  /* It takes no scratch memory from the arena, whose shares suit the tasks of several threads. */
  context->arena = (qc_arena_t){.start = owner->arena.start};
  context->loop_number = loop_number;
  return true;
}

int64_t qc_estimate_step(const qc_context_t *context, const qc_loop_record_t *loop,
                         const int64_t *sizes) {
  const qc_model_t *model = context->model;
  const qc_instruction_t *instructions = qc_table_at(model, context->variant->instructions.offset);
  const qc_dispatch_t *dispatches = qc_table_at(model, context->variant->dispatches.offset);
  int64_t cost = (int64_t)(loop->end - loop->body) * INSTRUCTION_COST;
  for (size_t i = loop->body; i < loop->end; ++i)
    if (instructions[i].action == QC_DO_DISPATCH &&
        __builtin_add_overflow(cost, sizes[dispatches[instructions[i].dispatch].cost], &cost))
      return 0;
  return cost;
}

void qc_visit_step_contexts(qc_context_t *context, void (*visit)(qc_context_t *)) {
  for (size_t i = 0; context->shared_steps && i < 2 * context->threads; ++i)
    if (context->shared_steps->contexts[i].context.late_slots)
      visit(&context->shared_steps->contexts[i].context);
}
