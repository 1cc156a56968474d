/* One inference: check the buffers, and follow the instructions. */

#include "context.h"
#include "processor.h"

#include <time.h>

static void set_shapes(const qc_context_t *context, qc_tensor_t *outputs) {
  const qc_array_t list = context->model->tables->outputs;
  const qc_port_record_t *ports = qc_table_at(context->model, list.offset);
  for (size_t i = 0; i < list.count; ++i) {
    outputs[i].type = ports[i].type;
    outputs[i].rank = ports[i].rank;
    for (size_t axis = 0; axis < ports[i].rank; ++axis)
      outputs[i].shape[axis] =
          ports[i].late_axes >> axis & 1 ? -1 : context->sizes[ports[i].shape[axis]];
  }
}

qc_status_t qc_shape_outputs(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                             qc_tensor_t *outputs, size_t output_count) {
  if (qc_bind_sizes(context, inputs, input_count, output_count))
    return QC_INVALID_ARGUMENT;
  set_shapes(context, outputs);
  const qc_port_record_t *ports =
      qc_table_at(context->model, context->model->tables->outputs.offset);
  for (size_t i = 0; i < output_count; ++i)
    outputs[i].bytes = ports[i].late_axes ? 0 : (size_t)context->sizes[ports[i].bytes];
  return QC_OK;
}

qc_status_t qc_late_output(qc_context_t *context, size_t index, qc_tensor_t *output) {
  const qc_array_t list = context->model->tables->outputs;
  const qc_port_record_t *ports = qc_table_at(context->model, list.offset);
  if (index >= list.count || !ports[index].late_axes)
    return qc_fail(context, QC_INVALID_ARGUMENT, "output %zu is not a late one", index);
  if (!context->has_ended)
    return qc_fail(context, QC_INVALID_ARGUMENT, "no run has ended since the last inputs");
  *output = (qc_tensor_t){ports[index].type, ports[index].rank, .data = context->outputs[index],
                          .bytes = (size_t)context->sizes[ports[index].bytes]};
  for (size_t axis = 0; axis < output->rank; ++axis)
    output->shape[axis] = context->sizes[ports[index].shape[axis]];
  return QC_OK;
}

/* Saturates: an input that is broadcast to an empty shape passes the checks of sizes with any
 * shape, even one whose bytes overflow. */
static size_t count_bytes(const qc_tensor_t *tensor) {
  size_t bytes = qc_type_size(tensor->type);
  for (size_t axis = 0; axis < tensor->rank; ++axis)
    if (__builtin_mul_overflow(bytes, (size_t)tensor->shape[axis], &bytes))
      bytes = SIZE_MAX;
  return bytes;
}

static qc_status_t check_buffers(qc_context_t *context, const char *role, qc_array_t list,
                                 const qc_tensor_t *tensors) {
  const qc_port_record_t *ports = qc_table_at(context->model, list.offset);
  for (size_t i = 0; i < list.count; ++i) {
    size_t given = tensors[i].data ? tensors[i].bytes : 0;
    size_t needed = (size_t)context->sizes[ports[i].bytes];
    if (ports[i].broadcast_axes)
      needed = count_bytes(&tensors[i]);
    if (given < needed && !ports[i].late_axes)
      return qc_fail(context, QC_INVALID_ARGUMENT, "%s '%s' has %zu bytes of data, expected %zu",
                     role, qc_string_at(context->model, ports[i].name), given, needed);
  }
  return QC_OK;
}

static qc_status_t start_run(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                             qc_tensor_t *outputs, size_t output_count) {
  const qc_tables_t *tables = context->model->tables;
  if (qc_bind_sizes(context, inputs, input_count, output_count) ||
      check_buffers(context, "input", tables->inputs, inputs) ||
      check_buffers(context, "output", tables->outputs, outputs))
    return QC_INVALID_ARGUMENT;
  if (qc_prepare_arena(context, &context->arena))
    return QC_OUT_OF_RESOURCES;
  set_shapes(context, outputs);
  for (size_t i = 0; i < input_count; ++i)
    context->inputs[i] = inputs[i].data;
  for (size_t i = 0; i < output_count; ++i)
    context->outputs[i] = outputs[i].data;
  if (context->broadcast_bytes)
    qc_broadcast_inputs(context, context->arena.start, inputs);
  qc_trim_late(context);
  context->next_instruction = 0;
  return QC_OK;
}

/* The coarse clock is only a read of memory, so even the smallest dispatch can afford it. */
int64_t qc_now_in_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Goes on from `next_instruction` until the run ends, fails, or pauses for the deadline. */
static qc_status_t advance(qc_context_t *context, int64_t deadline) {
  if (context->model->tables->generator.context_length && !context->is_stepping)
    return qc_fail(context, QC_INVALID_ARGUMENT, "a generator runs only by qc_state_append");
  const qc_array_t list = context->variant->instructions;
  const qc_instruction_t *instructions = qc_table_at(context->model, list.offset);
  uint64_t callers_mode = qc_enter_float_mode();
  qc_status_t status = QC_OK;
  context->is_paused = false;
  context->deadline = deadline;
  while (!status && !context->is_paused && context->next_instruction < list.count) {
    uint32_t action = instructions[context->next_instruction].action;
    status = qc_step(context);
    /* A loop need not have a dispatch. */
    if (!status && context->next_instruction < list.count &&
        (action == QC_DO_DISPATCH || action == QC_DO_JUMP_UNLESS || action == QC_DO_FIRST_STEP ||
         action == QC_DO_NEXT_STEP || action == QC_DO_FIRST_RUN))
      context->is_paused = qc_is_past_deadline(context);
  }
  context->has_ended = !status && !context->is_paused;
  qc_restore_float_mode(callers_mode);
  return status;
}

static qc_status_t advance_for(qc_context_t *context, uint32_t milliseconds, int *finished) {
  qc_status_t status = advance(context, qc_now_in_milliseconds() + milliseconds);
  *finished = !context->is_paused;
  return status;
}

qc_status_t qc_run(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                   qc_tensor_t *outputs, size_t output_count) {
  qc_status_t status = start_run(context, inputs, input_count, outputs, output_count);
  return status ? status : advance(context, QC_NO_DEADLINE);
}

qc_status_t qc_run_for(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                       qc_tensor_t *outputs, size_t output_count, uint32_t milliseconds,
                       int *finished) {
  *finished = 1;
  qc_status_t status = start_run(context, inputs, input_count, outputs, output_count);
  return status ? status : advance_for(context, milliseconds, finished);
}

qc_status_t qc_resume(qc_context_t *context, uint32_t milliseconds, int *finished) {
  *finished = 1;
  if (!context->is_paused)
    return qc_fail(context, QC_INVALID_ARGUMENT, "no run is paused");
  return advance_for(context, milliseconds, finished);
}
