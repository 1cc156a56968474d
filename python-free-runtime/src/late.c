/* The memory for tensors whose sizes a run learns only as it goes. */

#include "context.h"

#include <stdlib.h>
#include <string.h>

/* A slot of up to this size is kept for the next run, however little that needs. */
enum { ALWAYS_KEPT_BYTES = 8 << 20 };

static void release(qc_late_slot_t *slot) {
  free(slot->data);
  *slot = (qc_late_slot_t){0};
}

bool qc_reserve_late(qc_context_t *context, qc_late_slot_t *slot, size_t bytes,
                     bool keeps_content) {
  if (bytes > PTRDIFF_MAX / 2)
    return false;
  if (!slot->data || bytes > slot->capacity) {
    /* Growing by half keeps the cost of a loop's results linear in its steps. */
    size_t grown = slot->capacity + slot->capacity / 2;
    size_t capacity = qc_align_up(bytes > grown ? bytes : grown);
    if (!keeps_content)
      release(slot);
    char *data = aligned_alloc(QC_ALIGNMENT, capacity + QC_OVERREAD);
    if (!data)
      return false;
    if (slot->data)
      memcpy(data, slot->data, slot->bytes);
    release(slot);
    *slot = (qc_late_slot_t){.data = data, .capacity = capacity};
  }
  slot->bytes = bytes;
  slot->loop_number = context->loop_number;
  if (bytes > context->largest_late_need)
    context->largest_late_need = bytes;
  return true;
}

void qc_publish_late(qc_context_t *context, const qc_late_slot_t *slot, size_t output) {
  const qc_port_record_t *ports =
      qc_table_at(context->model, context->model->tables->outputs.offset);
  context->outputs[output] = slot->data;
  /* Every NaN in an output has the same bits. A kernel sees to that where it writes an output, but
   * the one that filled this slot did not know that it would become one. */
  if (ports[output].type == QC_F32) {
    uint32_t *bits = (uint32_t *)slot->data;
    for (size_t i = 0; i < slot->bytes / sizeof *bits; ++i)
      bits[i] = (bits[i] & INT32_MAX) > 0x7f800000 ? 0x7fc00000 : bits[i];
  } else if (ports[output].type == QC_F64) {
    uint64_t *bits = (uint64_t *)slot->data;
    for (size_t i = 0; i < slot->bytes / sizeof *bits; ++i)
      bits[i] = (bits[i] & INT64_MAX) > 0x7ff0000000000000 ? 0x7ff8000000000000 : bits[i];
  }
}

void qc_free_late(qc_context_t *context) {
  qc_visit_step_contexts(context, qc_free_late);
  for (size_t i = 0; context->late_slots && i <= context->variant->late_slots; ++i)
    release(&context->late_slots[i]);
}

void qc_trim_late(qc_context_t *context) {
  qc_visit_step_contexts(context, qc_trim_late);
  for (size_t i = 0; i <= context->variant->late_slots; ++i)
    if (context->late_slots[i].capacity > ALWAYS_KEPT_BYTES &&
        context->late_slots[i].capacity / 4 > context->largest_late_need)
      release(&context->late_slots[i]);
  context->largest_late_need = 0;
}
