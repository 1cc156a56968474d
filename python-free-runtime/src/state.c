/* A sequence of tokens, and the outputs that a generator keeps from run to run. */

#include "state.h"

#include "context.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* The positions among the model's inputs, and among its outputs. */
enum { NEW_TOKENS, EARLIER_TOKENS, ENCODER_INPUTS };
enum { LOGITS };

struct qc_state {
  const qc_api_t *api;
  const qc_model_t *model;
  int64_t *tokens;
  size_t length;
  bool has_logits;
  /* The state owns the data of the outputs, and that of the encoder's inputs. */
  qc_tensor_t *inputs, *outputs;
};

static size_t count_inputs(const qc_state_t *state) { return state->model->tables->inputs.count; }
static size_t count_outputs(const qc_state_t *state) { return state->model->tables->outputs.count; }

static void unmap(qc_tensor_t *tensor) {
  if (tensor->data)
    munmap(tensor->data, tensor->bytes + 1);
  tensor->data = NULL;
}

/* A cache is as long as the context, and only its used pages take memory. With huge pages, the
 * first token would fill one for each head of each layer. */
static bool map(qc_tensor_t *tensor) {
  void *data = mmap(NULL, tensor->bytes + 1, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  tensor->data = data == MAP_FAILED ? NULL : data;
  if (tensor->data)
    (void)madvise(data, tensor->bytes + 1, MADV_NOHUGEPAGE);
  return tensor->data != NULL;
}

size_t qc_context_length(const qc_model_t *model) {
  return (size_t)model->tables->generator.context_length;
}

void qc_destroy_state(qc_state_t *state) {
  for (size_t i = ENCODER_INPUTS; state->inputs && i < count_inputs(state); ++i)
    unmap(&state->inputs[i]);
  for (size_t i = 0; state->outputs && i < count_outputs(state); ++i)
    unmap(&state->outputs[i]);
  free(state->inputs);
  free(state->outputs);
  free(state->tokens);
  free(state);
}

qc_status_t qc_create_state(const qc_model_t *model, qc_state_t **created) {
  *created = NULL;
  if (!qc_context_length(model))
    return QC_INVALID_ARGUMENT;
  qc_state_t *state = malloc(sizeof *state);
  if (!state)
    return QC_OUT_OF_RESOURCES;
  *state = (qc_state_t){.api = model->api,
                        .model = model,
                        .tokens = calloc(qc_context_length(model), sizeof *state->tokens),
                        .inputs = calloc(model->tables->inputs.count, sizeof *state->inputs),
                        .outputs = calloc(model->tables->outputs.count, sizeof *state->outputs)};
  if (!state->tokens || !state->inputs || !state->outputs) {
    qc_destroy_state(state);
    return QC_OUT_OF_RESOURCES;
  }
  *created = state;
  return QC_OK;
}

static qc_status_t check_owner(qc_context_t *context, const qc_state_t *state) {
  /* A state of another runtime has another layout, but it too starts with its table. */
  if (qc_api_of(state) != context->api || state->model != context->model)
    return qc_fail(context, QC_INVALID_ARGUMENT, "the state belongs to another model");
  return QC_OK;
}

static qc_tensor_t list_tokens(int64_t *tokens, size_t count) {
  return (qc_tensor_t){QC_I64, 1, {(int64_t)count}, tokens, count * sizeof *tokens};
}

/* Gives a new state the memory for a run on these inputs of an encoder. */
static qc_status_t prepare(qc_context_t *context, qc_state_t *state, const qc_tensor_t *inputs) {
  state->inputs[NEW_TOKENS] = list_tokens(state->tokens, 1);
  state->inputs[EARLIER_TOKENS] = list_tokens(state->tokens, 0);
  for (size_t i = ENCODER_INPUTS; i < count_inputs(state); ++i) {
    const qc_tensor_t *given = &inputs[i - ENCODER_INPUTS];
    state->inputs[i] = *given;
    state->inputs[i].bytes = given->data ? given->bytes : 0;
    if (!map(&state->inputs[i]))
      return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate %zu bytes", given->bytes);
    if (given->data)
      memcpy(state->inputs[i].data, given->data, given->bytes);
  }
  if (qc_shape_outputs(context, state->inputs, count_inputs(state), state->outputs,
                       count_outputs(state)))
    return QC_INVALID_ARGUMENT;
  for (size_t i = 0; i < count_outputs(state); ++i)
    if (!map(&state->outputs[i]))
      return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate %zu bytes for the cache",
                     state->outputs[i].bytes);
  return QC_OK;
}

qc_status_t qc_set_inputs(qc_context_t *context, qc_state_t *state, const qc_tensor_t *inputs,
                          size_t count) {
  if (check_owner(context, state))
    return QC_INVALID_ARGUMENT;
  if (count != count_inputs(state) - ENCODER_INPUTS)
    return qc_fail(context, QC_INVALID_ARGUMENT, "the encoder has %zu inputs, but %zu were given",
                   count_inputs(state) - ENCODER_INPUTS, count);
  /* The old state stays whole until the new one is. */
  qc_state_t *fresh = NULL;
  if (qc_create_state(state->model, &fresh))
    return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate a state");
  qc_status_t status = prepare(context, fresh, inputs);
  if (!status) {
    qc_state_t old = *state;
    *state = (qc_state_t){old.api, old.model, old.tokens, .inputs = fresh->inputs,
                          .outputs = fresh->outputs};
    fresh->inputs = old.inputs;
    fresh->outputs = old.outputs;
  }
  qc_destroy_state(fresh);
  return status;
}

static qc_status_t check_tokens(qc_context_t *context, const qc_state_t *state,
                                const int64_t *tokens, size_t count) {
  size_t most = qc_context_length(state->model);
  if (count > most - state->length)
    return qc_fail(context, QC_INVALID_ARGUMENT,
                   "the context is full: it holds %zu tokens, and has %zu before these %zu", most,
                   state->length, count);
  int64_t vocabulary = state->outputs[LOGITS].shape[0];
  for (size_t i = 0; i < count; ++i)
    if (tokens[i] < 0 || tokens[i] >= vocabulary)
      return qc_fail(context, QC_INVALID_ARGUMENT,
                     "token %" PRId64 " is outside the vocabulary, whose size is %" PRId64,
                     tokens[i], vocabulary);
  return QC_OK;
}

qc_status_t qc_append(qc_context_t *context, qc_state_t *state, const int64_t *tokens,
                      size_t count) {
  qc_status_t status = check_owner(context, state);
  if (!status && !state->outputs[LOGITS].data)
    status = qc_set_inputs(context, state, NULL, 0);
  if (!status)
    status = check_tokens(context, state, tokens, count);
  if (status || count == 0)
    return status;

  const qc_generator_t *generator = &state->model->tables->generator;
  size_t end = state->length + count;
  memmove(state->tokens + state->length, tokens, count * sizeof *tokens);
  for (size_t at = state->length, piece = 0; !status && at < end; at += piece) {
    piece = (size_t)(at == 0 ? generator->first_piece : generator->later_piece);
    piece = piece < end - at ? piece : end - at;
    state->inputs[NEW_TOKENS] = list_tokens(state->tokens + at, piece);
    state->inputs[EARLIER_TOKENS] = list_tokens(state->tokens, at);
    status = qc_context_run(context, state->inputs, count_inputs(state), state->outputs,
                            count_outputs(state));
  }
  state->has_logits = !status;
  if (!status)
    state->length = end;
  return status;
}

const int64_t *qc_tokens(const qc_state_t *state, size_t *count) {
  *count = state->length;
  return state->tokens;
}

const float *qc_logits(const qc_state_t *state, size_t *count) {
  *count = state->has_logits ? (size_t)state->outputs[LOGITS].shape[0] : 0;
  return state->has_logits ? state->outputs[LOGITS].data : NULL;
}

qc_status_t qc_rewind(qc_state_t *state, size_t length) {
  if (length > state->length)
    return QC_INVALID_ARGUMENT;
  state->has_logits &= length == state->length;
  state->length = length;
  return QC_OK;
}

/* Copies the first `length` positions of the axis in `growing_axes`, or all if there is none. */
static bool copy_tensor(qc_tensor_t *to, const qc_tensor_t *from, uint32_t growing_axes,
                        size_t length) {
  *to = *from;
  if (!from->data || !map(to))
    return !from->data;
  /* A packed cache interleaves its positions within each panel. */
  length = (length + QC_PANEL_COLUMNS - 1) / QC_PANEL_COLUMNS * QC_PANEL_COLUMNS;
  size_t stride = from->bytes, used = from->bytes;
  for (size_t axis = 0; growing_axes >> axis && used; ++axis) {
    stride = used;
    used = stride / (size_t)from->shape[axis] * (growing_axes >> axis == 1 ? length : 1);
  }
  used = used < stride ? used : stride;
  for (size_t at = 0; used && at < from->bytes; at += stride)
    memcpy((char *)to->data + at, (const char *)from->data + at, used);
  return true;
}

qc_status_t qc_copy_state(const qc_state_t *state, qc_state_t **created) {
  qc_status_t status = qc_create_state(state->model, created);
  if (status)
    return status;
  qc_state_t *copy = *created;
  const qc_port_record_t *ports = qc_table_at(state->model, state->model->tables->outputs.offset);
  bool copied = true;
  for (size_t i = ENCODER_INPUTS; copied && i < count_inputs(state); ++i)
    copied = copy_tensor(&copy->inputs[i], &state->inputs[i], 0, 0);
  for (size_t i = 0; copied && i < count_outputs(state); ++i)
    copied =
        copy_tensor(&copy->outputs[i], &state->outputs[i], ports[i].growing_axes, state->length);
  if (!copied) {
    qc_destroy_state(copy);
    *created = NULL;
    return QC_OUT_OF_RESOURCES;
  }
  memcpy(copy->tokens, state->tokens, state->length * sizeof *copy->tokens);
  copy->length = state->length;
  copy->has_logits = state->has_logits;
  return QC_OK;
}
