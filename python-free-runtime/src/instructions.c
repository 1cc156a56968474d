/* What each instruction of a variant does. */

#include "batch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static char *locate_late(const qc_context_t *context, size_t index) {
  while (context->late_slots[index].loop_number != context->loop_number)
    context = context->owner;
  return context->late_slots[index].data;
}

void *qc_locate(const qc_context_t *context, size_t position) {
  const qc_argument_t *argument =
      (const qc_argument_t *)qc_table_at(context->model, context->variant->arguments.offset) +
      position;
  char *start = NULL;
  if (argument->place == QC_IN_ARENA)
    start = context->arena.start + context->slot_offsets[argument->index];
  else if (argument->place == QC_IN_WEIGHTS)
    start = (char *)context->model->weights + argument->index;
  else if (argument->place == QC_IN_STATE)
    start = context->states[argument->index];
  else if (argument->place == QC_IN_LATE)
    start = locate_late(context, argument->index);
  else
    start = (argument->place == QC_IN_INPUT ? context->inputs : context->outputs)[argument->index];
  /* An empty tensor may have a null pointer, to which C can add nothing. */
  return start ? start + context->sizes[argument->offset] : NULL;
}

static qc_status_t fail_for_memory(qc_context_t *context, qc_offset_t node, int64_t bytes) {
  return qc_fail(context, QC_OUT_OF_RESOURCES, "%s: cannot allocate %" PRId64 " bytes",
                 qc_string_at(context->model, node), bytes);
}

static qc_job_t make_job(qc_context_t *context, const qc_dispatch_t *dispatch) {
  void **arguments = context->arguments + dispatch->first_argument;
  for (size_t i = 0; i < dispatch->argument_count; ++i)
    arguments[i] = qc_locate(context, dispatch->first_argument + i);
  return (qc_job_t){.kernel = context->model->kernels[dispatch->kernel],
                    .sizes = context->sizes,
                    .arguments = arguments,
                    .scratch = context->arena.start,
                    .scratch_bytes = context->arena.bytes_per_thread,
                    .tasks = context->sizes[dispatch->tasks],
                    .cost = context->sizes[dispatch->cost]};
}

/* A late size can ask for more scratch memory than the arena has. Returns false if it cannot
 * be allocated. */
static bool enlarge_scratch(qc_context_t *context, int64_t needed, qc_job_t *jobs, size_t count) {
  qc_late_slot_t *slot = &context->late_slots[context->variant->late_slots];
  size_t each = qc_align_up((size_t)needed), total = 0;
  if (__builtin_mul_overflow(each, context->threads, &total) ||
      !qc_reserve_late(context, slot, total, false))
    return false;
  for (size_t i = 0; i < count; ++i) {
    jobs[i].scratch = slot->data;
    jobs[i].scratch_bytes = each;
  }
  return true;
}

static qc_status_t run_dispatches(qc_context_t *context, const qc_instruction_t *instruction) {
  const qc_model_t *model = context->model;
  const qc_dispatch_t *first =
      (const qc_dispatch_t *)qc_table_at(model, context->variant->dispatches.offset) +
      instruction->dispatch;
  /* An observer is told when each kernel ends, so with one they run one after another. */
  size_t count = context->threads > 1 && !context->observer ? instruction->followers + 1 : 1;
  context->next_instruction += count - 1;
  qc_job_t jobs[QC_MAX_TOGETHER];
  const qc_dispatch_t *neediest = first;
  for (size_t i = 0; i < count; ++i) {
    jobs[i] = make_job(context, &first[i]);
    if (context->sizes[first[i].scratch] > context->sizes[neediest->scratch])
      neediest = &first[i];
  }
  int64_t needed = context->sizes[neediest->scratch];
  if (needed > (int64_t)context->arena.bytes_per_thread &&
      !enlarge_scratch(context, needed, jobs, count))
    return fail_for_memory(context, neediest->name, needed);
  if (!qc_pool_run(context->pool, jobs, count))
    return qc_fail(context, QC_INVALID_ARGUMENT, "%s", qc_string_at(model, first->failure));
  if (context->observer)
    context->observer(context->observers_user,
                      &(qc_kernel_report_t){
                          qc_string_at(model, first->name), context->sizes[first->int8_macs],
                          context->sizes[first->float_macs], context->sizes[first->int16_macs]});
  return QC_OK;
}

static qc_status_t refuse(qc_context_t *context, const qc_instruction_t *instruction) {
  return qc_fail(context, QC_INVALID_ARGUMENT, "%s",
                 qc_string_at(context->model, instruction->message));
}

static qc_status_t check(qc_context_t *context, const qc_instruction_t *instruction) {
  if (context->sizes[instruction->size] >= 0)
    return QC_OK;
  refuse(context, instruction);
  const qc_pair_t *shown = qc_table_at(context->model, instruction->pairs.offset);
  for (size_t i = 0; i < instruction->pairs.count; ++i) {
    size_t used = strlen(context->error);
    (void)snprintf(context->error + used, sizeof context->error - used, "; %s is %" PRId64,
                   qc_string_at(context->model, shown[i].second), context->sizes[shown[i].first]);
  }
  return QC_INVALID_ARGUMENT;
}

/* Returns false if a size is out of range. */
static bool set_sizes(qc_context_t *context, const qc_instruction_t *instruction) {
  int64_t *sizes = context->sizes;
  ++context->size_changes;
  if (instruction->action == QC_DO_SET_SIZES) {
    const qc_pair_t *pairs = qc_table_at(context->model, instruction->pairs.offset);
    for (size_t i = 0; i < instruction->pairs.count; ++i)
      sizes[pairs[i].first] = sizes[pairs[i].second];
  } else {
    const char *source = qc_locate(context, instruction->argument);
    int64_t value = *source != 0;
    if (instruction->action == QC_DO_READ_SIZE)
      memcpy(&value, source, sizeof value);
    if (value < 0)
      return false;
    sizes[instruction->size] = value;
  }
  return qc_update_sizes(context, instruction->dependents);
}

qc_status_t qc_step(qc_context_t *context) {
  const qc_instruction_t *instruction =
      (const qc_instruction_t *)qc_table_at(context->model, context->variant->instructions.offset) +
      context->next_instruction++;
  qc_late_slot_t *slots = context->late_slots;
  switch (instruction->action) {
  case QC_DO_DISPATCH:
    return run_dispatches(context, instruction);
  case QC_DO_JUMP_UNLESS:
    if (context->sizes[instruction->size] <= 0)
      context->next_instruction = instruction->destination;
    return QC_OK;
  case QC_DO_CHECK:
    return check(context, instruction);
  case QC_DO_ALLOCATE:
  case QC_DO_GROW:
    return qc_reserve_late(context, &slots[instruction->slot],
                           (size_t)context->sizes[instruction->size],
                           instruction->action == QC_DO_GROW)
               ? QC_OK
               : fail_for_memory(context, instruction->message, context->sizes[instruction->size]);
  case QC_DO_SWAP: {
    qc_late_slot_t first = slots[instruction->slot];
    slots[instruction->slot] = slots[instruction->other_slot];
    slots[instruction->other_slot] = first;
    return QC_OK;
  }
  case QC_DO_PUBLISH:
    qc_publish_late(context, &slots[instruction->slot], instruction->output);
    return QC_OK;
  case QC_DO_FIRST_STEP:
    return qc_start_ragged_loop(context, instruction);
  case QC_DO_NEXT_STEP:
    return qc_continue_ragged_loop(context, instruction);
  case QC_DO_FIRST_RUN:
    return qc_start_batch_loop(context, instruction);
  case QC_DO_NEXT_RUN:
    return qc_continue_batch_loop(context, instruction);
  default:
    return set_sizes(context, instruction) ? QC_OK : refuse(context, instruction);
  }
}
