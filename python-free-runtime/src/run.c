/* One inference: check the buffers, and run the dispatches. */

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
      outputs[i].shape[axis] = context->sizes[ports[i].shape[axis]];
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
    outputs[i].bytes = (size_t)context->sizes[ports[i].bytes];
  return QC_OK;
}

/* An input that is broadcast to an empty shape can be larger than that, even beyond any memory. */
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
    if (given < needed)
      return qc_fail(context, QC_INVALID_ARGUMENT, "%s '%s' has %zu bytes of data, expected %zu",
                     role, qc_string_at(context->model, ports[i].name), given, needed);
  }
  return QC_OK;
}

static void resolve_arguments(qc_context_t *context, qc_arena_t arena, const qc_tensor_t *inputs,
                              const qc_tensor_t *outputs) {
  const qc_array_t list = context->variant->arguments;
  const qc_argument_t *arguments = qc_table_at(context->model, list.offset);
  for (size_t i = 0; i < list.count; ++i) {
    uint64_t index = arguments[i].index;
    if (arguments[i].place == QC_IN_ARENA)
      context->arguments[i] = arena.start + context->slot_offsets[index];
    else if (arguments[i].place == QC_IN_WEIGHTS)
      context->arguments[i] = (void *)(context->model->weights + index);
    else
      context->arguments[i] = (arguments[i].place == QC_IN_INPUT ? inputs : outputs)[index].data;
  }
  if (context->broadcast_bytes)
    qc_broadcast_inputs(context, arena.start, inputs);
  /* An empty tensor may have a null pointer, to which C can add nothing. */
  for (size_t i = 0; i < list.count; ++i)
    if (context->arguments[i])
      context->arguments[i] = (char *)context->arguments[i] + context->sizes[arguments[i].offset];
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
  resolve_arguments(context, context->arena, inputs, outputs);
  context->next_dispatch = 0;
  return QC_OK;
}

static qc_status_t run_dispatch(qc_context_t *context, const qc_dispatch_t *dispatch) {
  const qc_model_t *model = context->model;
  const qc_job_t job = {.kernel = model->kernels[dispatch->kernel],
                        .sizes = context->sizes,
                        .arguments = context->arguments + dispatch->first_argument,
                        .scratch = context->arena.start,
                        .scratch_bytes = context->arena.bytes_per_thread,
                        .tasks = context->sizes[dispatch->tasks],
                        .cost = context->sizes[dispatch->cost]};
  if (!qc_pool_run(context->pool, &job))
    return qc_fail(context, QC_INVALID_ARGUMENT, "%s", qc_string_at(model, dispatch->failure));
  if (context->observer)
    context->observer(context->observers_user,
                      &(qc_kernel_report_t){qc_string_at(model, dispatch->name),
                                            context->sizes[dispatch->int8_macs],
                                            context->sizes[dispatch->float_macs]});
  return QC_OK;
}

static const int64_t no_deadline = INT64_MAX;

/* The coarse clock is only a read of memory, so even the smallest dispatch can afford it. */
static int64_t now_in_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Goes on from `next_dispatch` until the run ends, fails, or pauses for the deadline. */
static qc_status_t run_dispatches(qc_context_t *context, int64_t deadline) {
  const qc_array_t list = context->variant->dispatches;
  const qc_dispatch_t *dispatches = qc_table_at(context->model, list.offset);
  uint64_t callers_mode = qc_enter_float_mode();
  qc_status_t status = QC_OK;
  context->is_paused = false;
  while (!status && !context->is_paused && context->next_dispatch < list.count) {
    status = run_dispatch(context, &dispatches[context->next_dispatch++]);
    if (!status && context->next_dispatch < list.count && deadline != no_deadline)
      context->is_paused = now_in_milliseconds() >= deadline;
  }
  qc_restore_float_mode(callers_mode);
  return status;
}

static qc_status_t run_dispatches_for(qc_context_t *context, uint32_t milliseconds, int *finished) {
  qc_status_t status = run_dispatches(context, now_in_milliseconds() + milliseconds);
  *finished = !context->is_paused;
  return status;
}

qc_status_t qc_run(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                   qc_tensor_t *outputs, size_t output_count) {
  qc_status_t status = start_run(context, inputs, input_count, outputs, output_count);
  return status ? status : run_dispatches(context, no_deadline);
}

qc_status_t qc_run_for(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                       qc_tensor_t *outputs, size_t output_count, uint32_t milliseconds,
                       int *finished) {
  *finished = 1;
  qc_status_t status = start_run(context, inputs, input_count, outputs, output_count);
  return status ? status : run_dispatches_for(context, milliseconds, finished);
}

qc_status_t qc_resume(qc_context_t *context, uint32_t milliseconds, int *finished) {
  *finished = 1;
  if (!context->is_paused)
    return qc_fail(context, QC_INVALID_ARGUMENT, "no run is paused");
  return run_dispatches_for(context, milliseconds, finished);
}
