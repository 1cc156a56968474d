/* Turns quantc-run into quantc-run-guarded, which checks each kernel as docs/testing.md describes.
 */

#include "faults.h"
#include "request.h"
#include "tasks.h"
#include "wrapped_model.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

/* A run has two passes, which differ in all that a correct kernel cannot notice. */
typedef struct pass {
  placement_t placement;
  order_t order;
} pass_t;

/* As floats, the poisons are NaN and 3e38. */
static const pass_t passes[] = {{{.ends_at_guard = false, .poison = 0xff}, FIRST_TO_LAST},
                                {{.ends_at_guard = true, .poison = 0x7f}, LAST_TO_FIRST}};

/* The pass in progress. A kernel has no parameter that could point to it. */
static struct {
  const pass_t *pass;
  const qc_context_t *context;
  /* A slot is created when a kernel first needs it. */
  buffer_t *inputs, *outputs, *slots;
} current;

static buffer_t get_slot(size_t index, const int64_t *sizes) {
  const qc_size_id_t *bytes = table_at(current.context->variant->slots.offset);
  if (!current.slots[index].pages)
    current.slots[index] =
        create_buffer(ROLE_SLOT, index, (size_t)sizes[bytes[index]], current.pass->placement);
  return current.slots[index];
}

/* The real memory of a late slot, or of a generator's state. */
static char *locate_kept(const qc_argument_t *place) {
  return place->place == QC_IN_LATE ? current.context->late_slots[place->index].data
                                    : current.context->states[place->index];
}

/* The buffer that stands in for a slot or a state. All but the arena's get the real content. */
static buffer_t guard_slot(const qc_argument_t *place, const int64_t *sizes) {
  if (place->place == QC_IN_ARENA)
    return get_slot(place->index, sizes);
  const qc_state_record_t *states = table_at(real_model->tables->generator.states.offset);
  size_t bytes = place->place == QC_IN_LATE ? current.context->late_slots[place->index].bytes
                                            : (size_t)sizes[states[place->index / 2].bytes];
  buffer_t buffer = create_buffer(ROLE_SLOT, place->index, bytes, current.pass->placement);
  memcpy(buffer.data, locate_kept(place), bytes);
  return buffer;
}

/* The runtime reads sizes from the real slots, and moves the late ones and the states about. */
static void write_back(const qc_argument_t *place, const buffer_t *buffer) {
  const qc_context_t *context = current.context;
  if (place->place == QC_IN_ARENA) {
    memcpy(context->arena.start + context->slot_offsets[place->index], buffer->data, buffer->bytes);
  } else if (place->place != QC_IN_OUTPUT) {
    memcpy(locate_kept(place), buffer->data, buffer->bytes);
    destroy_buffer(buffer);
  }
}

/* The context has one thread, so this is called once for each dispatch that has tasks. */
int32_t intercept_kernel(const int64_t *sizes, void *const *given, void *scratch, int64_t begin,
                         int64_t end) {
  (void)scratch;
  const qc_variant_t *variant = current.context->variant;
  const qc_dispatch_t *dispatch = find_dispatch(current.context, given);
  blame_kernel(table_at(dispatch->name));
  if (begin != 0 || end != sizes[dispatch->tasks])
    report_fault("was not given all its tasks at once, which quantc-run-guarded relies on");

  size_t count = dispatch->argument_count;
  const qc_argument_t *places =
      (const qc_argument_t *)table_at(variant->arguments.offset) + dispatch->first_argument;
  void **arguments = (void **)allocate(count, sizeof *arguments);
  buffer_t *writable = allocate(count, sizeof *writable);
  qc_argument_t *origins = allocate(count, sizeof *origins);
  size_t writable_count = 0;
  for (size_t i = 0; i < count; ++i) {
    arguments[i] = given[i];
    if (places[i].place == QC_IN_INPUT || places[i].place == QC_IN_WEIGHTS)
      continue;
    /* A kernel may read one part of a buffer and write another. */
    size_t at = 0;
    while (at < writable_count &&
           (origins[at].place != places[i].place || origins[at].index != places[i].index))
      ++at;
    if (at == writable_count) {
      origins[writable_count++] = places[i];
      writable[at] = places[i].place == QC_IN_OUTPUT ? current.outputs[places[i].index]
                                                     : guard_slot(&places[i], sizes);
    }
    arguments[i] = writable[at].data + sizes[places[i].offset];
  }
  buffer_t guarded =
      create_buffer(ROLE_SCRATCH, 0, (size_t)sizes[dispatch->scratch], current.pass->placement);
  int32_t status = run_checked(&(dispatch_t){real_model->kernels[dispatch->kernel], sizes,
                                             arguments, end, &guarded, writable, writable_count},
                               current.pass->order);
  blame_kernel(NULL);
  for (size_t i = 0; i < writable_count; ++i)
    write_back(&origins[i], &writable[i]);
  destroy_buffer(&guarded);
  free(origins);
  free(writable);
  free((void *)arguments);
  return status;
}

/* Returns tensors like the given ones, whose data is in new `buffers`. */
static qc_tensor_t *guard_tensors(role_t role, const qc_tensor_t *tensors, size_t count,
                                  buffer_t *buffers) {
  qc_tensor_t *guarded = allocate(count, sizeof *guarded);
  for (size_t i = 0; i < count; ++i) {
    buffers[i] = create_buffer(role, i, tensors[i].bytes, current.pass->placement);
    guarded[i] = tensors[i];
    guarded[i].data = buffers[i].data;
    if (role == ROLE_INPUT) {
      memcpy(buffers[i].data, tensors[i].data, tensors[i].bytes);
      make_read_only(&buffers[i]);
    }
  }
  return guarded;
}

static void destroy_buffers(buffer_t *buffers, size_t count) {
  for (size_t i = 0; i < count; ++i)
    if (buffers[i].pages)
      destroy_buffer(&buffers[i]);
  free(buffers);
}

static qc_status_t run_pass(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                            qc_tensor_t *outputs, size_t output_count) {
  /* Late slots then start anew, as poison. */
  qc_context_set_scratch(context, NULL, 0);
  mallopt(M_PERTURB, (unsigned char)~current.pass->placement.poison | 0x100);
  current.inputs = allocate(input_count, sizeof(buffer_t));
  current.outputs = allocate(output_count, sizeof(buffer_t));
  current.slots = allocate(context->variant->slots.count, sizeof(buffer_t));
  qc_tensor_t *operands = guard_tensors(ROLE_INPUT, inputs, input_count, current.inputs);
  qc_tensor_t *results = guard_tensors(ROLE_OUTPUT, outputs, output_count, current.outputs);

  qc_status_t status = real_model->api->run(context, operands, input_count, results, output_count);
  for (size_t i = 0; i < output_count && !status; ++i) {
    if (current.pass != passes && memcmp(outputs[i].data, results[i].data, outputs[i].bytes) != 0)
      report_fault("output %zu depends on memory that nothing wrote", i);
    memcpy(outputs[i].data, results[i].data, outputs[i].bytes);
  }

  free(operands);
  free(results);
  destroy_buffers(current.inputs, input_count);
  destroy_buffers(current.outputs, output_count);
  destroy_buffers(current.slots, context->variant->slots.count);
  return status;
}

qc_status_t intercept_run(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                          qc_tensor_t *outputs, size_t output_count) {
  current.context = context;
  qc_status_t status = QC_OK;
  for (size_t i = 0; i < sizeof passes / sizeof *passes && !status; ++i) {
    current.pass = &passes[i];
    status = run_pass(context, inputs, input_count, outputs, output_count);
  }
  return status;
}

qc_status_t intercept_create(const qc_model_t *model, size_t threads, qc_context_t **context) {
  (void)threads;
  return real_model->api->create(model, 1, context);
}
