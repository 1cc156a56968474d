/* Inputs that come with size 1 where the model broadcasts them. They are repeated before the first
 * kernel, so the kernels are those for equal sizes, and a run with equal sizes pays nothing. */

#include "context.h"

#include <string.h>

static bool needs_broadcast(const qc_context_t *context, const qc_port_record_t *port,
                            const qc_tensor_t *input) {
  for (size_t axis = 0; port->broadcast_axes && axis < port->rank; ++axis)
    if (input->shape[axis] != context->sizes[port->shape[axis]])
      return context->sizes[port->bytes] != 0;
  return false;
}

static size_t slot_bytes(const qc_context_t *context, const qc_port_record_t *port) {
  return qc_align_up((size_t)context->sizes[port->bytes]);
}

bool qc_plan_broadcasts(qc_context_t *context, const qc_tensor_t *inputs) {
  const qc_array_t list = context->model->tables->inputs;
  const qc_port_record_t *ports = qc_table_at(context->model, list.offset);
  size_t *total = &context->broadcast_bytes;
  *total = 0;
  for (size_t i = 0; i < list.count; ++i)
    if (needs_broadcast(context, &ports[i], &inputs[i]) &&
        __builtin_add_overflow(*total, slot_bytes(context, &ports[i]), total))
      return false;
  return true;
}

/* Fills `bytes` at `to` with the axes from `axis` on, and returns the end of what it read. */
static const char *repeat(const qc_context_t *context, const qc_port_record_t *port,
                          const qc_tensor_t *input, size_t axis, const char *from, char *to,
                          size_t bytes) {
  if (port->broadcast_axes >> axis == 0) {
    memcpy(to, from, bytes);
    return from + bytes;
  }
  size_t count = (size_t)context->sizes[port->shape[axis]], part = bytes / count;
  for (size_t i = 0; i < count; ++i) {
    if (i < (size_t)input->shape[axis])
      from = repeat(context, port, input, axis + 1, from, to + i * part, part);
    else
      memcpy(to + i * part, to, part);
  }
  return from;
}

void qc_broadcast_inputs(qc_context_t *context, char *arena, const qc_tensor_t *inputs) {
  const qc_array_t list = context->model->tables->inputs;
  const qc_port_record_t *ports = qc_table_at(context->model, list.offset);
  char *copy = arena + context->broadcast_offset;
  for (size_t i = 0; i < list.count; ++i) {
    if (!needs_broadcast(context, &ports[i], &inputs[i]))
      continue;
    repeat(context, &ports[i], &inputs[i], 0, inputs[i].data, copy,
           (size_t)context->sizes[ports[i].bytes]);
    context->inputs[i] = copy;
    copy += slot_bytes(context, &ports[i]);
  }
}
