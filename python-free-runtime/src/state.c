/* A sequence of tokens, and the outputs that a generator keeps from run to run. */

#include "state.h"

#include "context.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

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

const int64_t *qc_configured_tokens(const qc_model_t *model, qc_token_role_t role, size_t *count) {
  const qc_generator_t *generator = &model->tables->generator;
  qc_array_t list = role == QC_START_TOKEN ? generator->start : generator->ends;
  *count = list.count;
  return qc_table_at(model, list.offset);
}

void qc_destroy_state(qc_state_t *state) {
  for (size_t i = QC_ENCODER_INPUTS; state->inputs && i < count_inputs(state); ++i)
    unmap(&state->inputs[i]);
  for (size_t i = 0; state->outputs && i < count_outputs(state); ++i)
    unmap(&state->outputs[i]);
  free(state->inputs);
  free(state->outputs);
  free(state->tokens);
  free(state->run_ends);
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
                        .run_ends = calloc(qc_context_length(model) + 1, sizeof *state->run_ends),
                        .inputs = calloc(model->tables->inputs.count, sizeof *state->inputs),
                        .outputs = calloc(model->tables->outputs.count, sizeof *state->outputs)};
  if (!state->tokens || !state->run_ends || !state->inputs || !state->outputs) {
    qc_destroy_state(state);
    return QC_OUT_OF_RESOURCES;
  }
  *created = state;
  return QC_OK;
}

qc_status_t qc_check_owner(qc_context_t *context, const qc_state_t *state) {
  /* A state of another runtime has another layout, but it too starts with its table. */
  if (qc_api_of(state) != context->api || state->model != context->model)
    return qc_fail(context, QC_INVALID_ARGUMENT, "the state belongs to another model");
  return QC_OK;
}

/* The encoder's mask, if a caller may leave it out; zero if not. That takes a mask whose length is
 * another input's. Where the length is fixed, inputs are padded to it. */
static size_t find_optional_mask(const qc_model_t *model) {
  const qc_port_record_t *ports = qc_table_at(model, model->tables->inputs.offset);
  const qc_size_rule_t *rules = qc_table_at(model, model->tables->sizes.offset);
  for (size_t i = QC_ENCODER_INPUTS; i < model->tables->inputs.count; ++i) {
    bool is_optional = strcmp(qc_string_at(model, ports[i].name), "attention_mask") == 0 &&
                       ports[i].rank > 0 && ports[i].type <= QC_U64;
    for (size_t axis = 0; is_optional && axis < ports[i].rank; ++axis) {
      qc_size_rule_t rule = rules[ports[i].shape[axis]];
      is_optional = rule.op == QC_SIZE_INPUT ? rule.lhs != i
                                             : rule.op == QC_SIZE_CONSTANT && rule.constant == 1 &&
                                                   axis + 1 < ports[i].rank;
    }
    if (is_optional)
      return i;
  }
  return 0;
}

/* Takes the mask's shape from the other inputs. */
static void shape_mask(qc_state_t *state, size_t index) {
  const qc_model_t *model = state->model;
  const qc_port_record_t *ports = qc_table_at(model, model->tables->inputs.offset);
  const qc_size_rule_t *rules = qc_table_at(model, model->tables->sizes.offset);
  qc_tensor_t *mask = &state->inputs[index];
  *mask = (qc_tensor_t){.type = ports[index].type, .rank = ports[index].rank};
  for (size_t axis = 0; axis < mask->rank; ++axis) {
    qc_size_rule_t rule = rules[ports[index].shape[axis]];
    mask->shape[axis] = rule.op == QC_SIZE_INPUT ? state->inputs[rule.lhs].shape[rule.rhs] : 1;
  }
}

/* The context has bound the sizes of the state's inputs. */
static bool fill_mask(const qc_context_t *context, qc_state_t *state, size_t index) {
  const qc_port_record_t *ports = qc_table_at(state->model, state->model->tables->inputs.offset);
  qc_tensor_t *mask = &state->inputs[index];
  mask->bytes = (size_t)context->sizes[ports[index].bytes];
  if (!map(mask))
    return false;
  const float real = 1;
  const uint64_t integer = 1;
  size_t width = qc_type_size(mask->type);
  for (size_t at = 0; at < mask->bytes; at += width)
    memcpy((char *)mask->data + at, mask->type == QC_F32 ? (const void *)&real : &integer, width);
  return true;
}

/* Gives a new state the memory for a run on these inputs of an encoder. They lack input `omitted`,
 * unless that is zero. */
static qc_status_t prepare(qc_context_t *context, qc_state_t *state, const qc_tensor_t *inputs,
                           size_t omitted) {
  state->inputs[QC_NEW_TOKENS] = qc_list_tokens(state->tokens, 1);
  state->inputs[QC_EARLIER_TOKENS] = qc_list_tokens(state->tokens, 0);
  for (size_t i = QC_ENCODER_INPUTS; i < count_inputs(state); ++i) {
    if (i == omitted)
      continue;
    const qc_tensor_t *given = inputs++;
    state->inputs[i] = *given;
    state->inputs[i].bytes = given->data ? given->bytes : 0;
    if (!map(&state->inputs[i]))
      return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate %zu bytes", given->bytes);
    if (given->data)
      memcpy(state->inputs[i].data, given->data, given->bytes);
  }
  if (omitted)
    shape_mask(state, omitted);
  if (qc_shape_outputs(context, state->inputs, count_inputs(state), state->outputs,
                       count_outputs(state)))
    return QC_INVALID_ARGUMENT;
  if (omitted && !fill_mask(context, state, omitted))
    return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate the encoder's mask");
  for (size_t i = 0; i < count_outputs(state); ++i)
    if (!map(&state->outputs[i]))
      return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate %zu bytes for the cache",
                     state->outputs[i].bytes);
  return QC_OK;
}

qc_status_t qc_set_inputs(qc_context_t *context, qc_state_t *state, const qc_tensor_t *inputs,
                          size_t count) {
  if (qc_check_owner(context, state))
    return QC_INVALID_ARGUMENT;
  size_t wanted = count_inputs(state) - QC_ENCODER_INPUTS;
  size_t omitted = count + 1 == wanted ? find_optional_mask(state->model) : 0;
  if (count != wanted && !omitted)
    return qc_fail(context, QC_INVALID_ARGUMENT, "the encoder has %zu inputs, but %zu were given",
                   wanted, count);
  /* The old state stays whole until the new one is. */
  qc_state_t *fresh = NULL;
  if (qc_create_state(state->model, &fresh))
    return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate a state");
  qc_status_t status = prepare(context, fresh, inputs, omitted);
  if (!status) {
    qc_state_t old = *state;
    *state = (qc_state_t){old.api,
                          old.model,
                          old.tokens,
                          old.run_ends,
                          .inputs = fresh->inputs,
                          .outputs = fresh->outputs};
    fresh->inputs = old.inputs;
    fresh->outputs = old.outputs;
  }
  qc_destroy_state(fresh);
  return status;
}

const int64_t *qc_tokens(const qc_state_t *state, size_t *count) {
  *count = state->length;
  return state->tokens;
}

const float *qc_logits(const qc_state_t *state, size_t *count) {
  *count = state->has_logits ? (size_t)state->outputs[QC_LOGITS].shape[0] : 0;
  return state->has_logits ? state->outputs[QC_LOGITS].data : NULL;
}

qc_status_t qc_rewind(qc_state_t *state, size_t length) {
  if (length > state->length)
    return QC_INVALID_ARGUMENT;
  state->has_logits &= length == state->length;
  state->length = length;
  state->paused_in = NULL;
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
  for (size_t i = QC_ENCODER_INPUTS; copied && i < count_inputs(state); ++i)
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
  memcpy(copy->run_ends, state->run_ends, (state->length + 1) * sizeof *copy->run_ends);
  copy->length = state->length;
  copy->cached = state->cached;
  copy->passed_switch = state->passed_switch;
  copy->has_logits = state->has_logits;
  return QC_OK;
}
