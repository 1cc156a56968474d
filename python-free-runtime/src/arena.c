/* The memory of a run, which the context or its caller owns. */

#include "context.h"

#include <stdlib.h>

static qc_status_t lay_out(qc_context_t *context, size_t *bytes_per_thread, size_t *total) {
  const qc_variant_t *variant = context->variant;
  const qc_dispatch_t *dispatches = qc_table_at(context->model, variant->dispatches.offset);
  *bytes_per_thread = 0;
  for (size_t i = 0; i < variant->dispatches.count; ++i)
    if (context->sizes[dispatches[i].scratch] > 0 &&
        (size_t)context->sizes[dispatches[i].scratch] > *bytes_per_thread)
      *bytes_per_thread = qc_align_up((size_t)context->sizes[dispatches[i].scratch]);

  bool overflow = __builtin_mul_overflow(*bytes_per_thread, context->threads, total);
  const qc_size_id_t *slots = qc_table_at(context->model, variant->slots.offset);
  for (size_t i = 0; i < variant->slots.count; ++i) {
    context->slot_offsets[i] = *total;
    overflow |=
        __builtin_add_overflow(*total, qc_align_up((size_t)context->sizes[slots[i]]), total);
  }
  context->broadcast_offset = *total;
  overflow |= __builtin_add_overflow(*total, context->broadcast_bytes, total);
  if (overflow || __builtin_add_overflow(*total, QC_ALIGNMENT - 1 + QC_OVERREAD, total))
    return qc_fail(context, QC_OUT_OF_RESOURCES, "these inputs need more memory than can exist");
  return QC_OK;
}

qc_status_t qc_scratch_bytes(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                             size_t *bytes) {
  if (qc_bind_sizes(context, inputs, input_count, context->model->tables->outputs.count))
    return QC_INVALID_ARGUMENT;
  size_t bytes_per_thread = 0;
  return lay_out(context, &bytes_per_thread, bytes);
}

void qc_set_scratch(qc_context_t *context, void *scratch, size_t bytes) {
  context->is_paused = context->has_ended = false;
  qc_free_late(context);
  if (!context->borrows_memory)
    free(context->memory);
  context->memory = scratch;
  context->memory_bytes = scratch ? bytes : 0;
  context->borrows_memory = scratch != NULL;
}

qc_status_t qc_prepare_arena(qc_context_t *context, qc_arena_t *arena) {
  size_t total = 0;
  if (lay_out(context, &arena->bytes_per_thread, &total))
    return QC_OUT_OF_RESOURCES;
  if (total > context->memory_bytes) {
    if (context->borrows_memory)
      return qc_fail(context, QC_OUT_OF_RESOURCES,
                     "these inputs need %zu bytes of scratch memory, but it has %zu", total,
                     context->memory_bytes);
    free(context->memory);
    context->memory = malloc(total);
    context->memory_bytes = context->memory ? total : 0;
    if (!context->memory)
      return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate %zu bytes", total);
  }
  arena->start = context->memory + -(uintptr_t)context->memory % QC_ALIGNMENT;
  return QC_OK;
}
