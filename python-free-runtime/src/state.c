/* A sequence of tokens, with the memory that a generator keeps for it from run to run. */

#include "state.h"

#include "caches.h"
#include "virtual_memory.h"

#include <stdlib.h>
#include <string.h>

static size_t count_inputs(const qc_state_t *state) { return state->model->tables->inputs.count; }
static size_t count_states(const qc_state_t *state) { return qc_generator_of(state)->states.count; }

static size_t count_encoder_inputs(const qc_state_t *state) {
  return qc_generator_of(state)->encoder_inputs.count;
}

/* Gives `to` the shape of `from`, and a copy of any data. Returns false if memory is short. */
static bool copy_tensor(qc_account_t *account, qc_tensor_t *to, const qc_tensor_t *from) {
  *to = *from;
  to->bytes = from->data ? from->bytes : 0;
  to->data = qc_create_block(account, to->bytes);
  if (to->data && from->data)
    memcpy(to->data, from->data, to->bytes);
  return to->data != NULL;
}

size_t qc_context_length(const qc_model_t *model) {
  return (size_t)model->tables->generator.context_length;
}

int qc_is_causal(const qc_model_t *model) { return model->tables->generator.is_causal != 0; }

const int64_t *qc_configured_tokens(const qc_model_t *model, qc_token_role_t role, size_t *count) {
  const qc_generator_t *generator = &model->tables->generator;
  qc_array_t list = role == QC_START_TOKEN ? generator->start : generator->ends;
  *count = list.count;
  return qc_table_at(model, list.offset);
}

void qc_destroy_state(qc_state_t *state) {
  qc_sequence_memory_t *memory = &state->memory;
  for (size_t i = 0; memory->inputs && i < count_encoder_inputs(state); ++i)
    qc_release_block(qc_encoder_input(state, i)->data);
  qc_release_block(memory->logits.data);
  qc_lock_sharing();
  qc_free_pages(&memory->pages);
  qc_unlock_sharing();
  qc_free_snapshots(&memory->snapshots);
  free(memory->inputs);
  free(memory->storage);
  free((void *)memory->buffers);
  free(state->tokens);
  free(state->writers);
  free(state->run_ends);
  qc_close_account(state->account);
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
                        .account = qc_open_account(model),
                        .writers = calloc(qc_context_length(model), sizeof *state->writers),
                        .tokens = calloc(qc_context_length(model), sizeof *state->tokens),
                        .run_ends = calloc(qc_context_length(model) + 1, sizeof *state->run_ends)};
  /* One more than needed, since allocating nothing may give NULL. */
  qc_sequence_memory_t *memory = &state->memory;
  memory->inputs = calloc(count_inputs(state), sizeof *memory->inputs);
  memory->storage = calloc(count_states(state) + 1, sizeof *memory->storage);
  memory->buffers = (char **)calloc(2 * count_states(state) + 1, sizeof *memory->buffers);
  if (!state->account || !state->writers || !state->tokens || !state->run_ends || !memory->inputs ||
      !memory->storage || !memory->buffers) {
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

/* Takes the mask's shape from the other inputs. */
static void shape_mask(qc_state_t *state, size_t index) {
  const qc_model_t *model = state->model;
  const qc_port_record_t *ports = qc_table_at(model, model->tables->inputs.offset);
  const qc_size_rule_t *rules = qc_table_at(model, model->tables->sizes.offset);
  qc_tensor_t *mask = &state->memory.inputs[index];
  *mask = (qc_tensor_t){.type = ports[index].type, .rank = ports[index].rank};
  for (size_t axis = 0; axis < mask->rank; ++axis) {
    qc_size_rule_t rule = rules[ports[index].shape[axis]];
    mask->shape[axis] =
        rule.op == QC_SIZE_INPUT ? state->memory.inputs[rule.lhs].shape[rule.rhs] : 1;
  }
}

/* The context has bound the sizes of the state's inputs. */
static bool fill_mask(const qc_context_t *context, qc_state_t *state, size_t index) {
  const qc_port_record_t *ports = qc_table_at(state->model, state->model->tables->inputs.offset);
  qc_tensor_t *mask = &state->memory.inputs[index];
  mask->bytes = (size_t)context->sizes[ports[index].bytes];
  mask->data = qc_create_block(state->account, mask->bytes);
  if (!mask->data)
    return false;
  const float real = 1;
  const uint64_t integer = 1;
  size_t width = qc_type_size(mask->type);
  for (size_t at = 0; at < mask->bytes; at += width)
    memcpy((char *)mask->data + at, mask->type == QC_F32 ? (const void *)&real : &integer, width);
  return true;
}

/* The context has bound the sizes of the state's inputs. Returns false if memory is short. */
static bool allocate_storage(const qc_context_t *context, qc_state_t *state) {
  const int64_t *sizes = context->sizes;
  qc_sequence_memory_t *memory = &state->memory;
  size_t snapshot_bytes = 0, page = qc_page_bytes();
  bool has_snapshots = false;
  for (size_t i = 0; i < count_states(state); ++i) {
    const qc_state_record_t *record = &qc_state_records(state)[i];
    bool is_replaced = record->kind == QC_STATE_REPLACED;
    size_t *total = is_replaced ? &snapshot_bytes : &memory->cache_bytes;
    size_t bytes = (size_t)sizes[record->bytes];
    memory->storage[i] = (qc_storage_t){
        .offset = *total,
        .bytes = bytes,
        .segments = record->kind == QC_STATE_CACHE ? (size_t)sizes[record->segments] : 1,
        .segment_bytes = (size_t)sizes[record->segment_bytes],
        .step_bytes = (size_t)sizes[record->step_bytes]};
    memory->cache_segments += is_replaced ? 0 : memory->storage[i].segments;
    has_snapshots |= is_replaced;
    *total += is_replaced ? qc_align_up(bytes) : (bytes + QC_OVERREAD + page - 1) / page * page;
    if (*total > PTRDIFF_MAX / 2)
      return false;
  }
  return qc_create_pages(&memory->pages, state->account, memory->cache_bytes,
                         memory->cache_segments) &&
         (!has_snapshots || qc_start_snapshots(&memory->snapshots, state->account, snapshot_bytes));
}

/* Gives a new state its memory, for these inputs of an encoder. */
static qc_status_t prepare(qc_context_t *context, qc_state_t *state, const qc_tensor_t *inputs,
                           bool lacks_mask) {
  const qc_generator_t *generator = qc_generator_of(state);
  qc_sequence_memory_t *memory = &state->memory;
  memory->inputs[generator->new_tokens] = qc_list_tokens(state->tokens, 1);
  memory->inputs[generator->earlier_tokens] = qc_list_tokens(state->tokens, 0);
  for (size_t i = 0; i < count_encoder_inputs(state); ++i) {
    uint32_t index = qc_locate_encoder_input(state, i);
    if (!(lacks_mask && index == generator->optional_mask) &&
        !copy_tensor(state->account, &memory->inputs[index], inputs++))
      return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate the encoder's inputs");
  }
  if (lacks_mask)
    shape_mask(state, generator->optional_mask);
  if (qc_shape_outputs(context, memory->inputs, count_inputs(state), &memory->logits, 1))
    return QC_INVALID_ARGUMENT;
  if (lacks_mask && !fill_mask(context, state, generator->optional_mask))
    return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate the encoder's mask");
  memory->logits.data = qc_create_block(state->account, memory->logits.bytes);
  if (!memory->logits.data || !allocate_storage(context, state))
    return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate the cache for %zu tokens",
                   qc_context_length(state->model));
  return QC_OK;
}

qc_status_t qc_set_inputs(qc_context_t *context, qc_state_t *state, const qc_tensor_t *inputs,
                          size_t count) {
  if (qc_check_owner(context, state))
    return QC_INVALID_ARGUMENT;
  size_t wanted = count_encoder_inputs(state);
  bool lacks_mask = count + 1 == wanted && qc_generator_of(state)->optional_mask != QC_NO_INPUT;
  if (count != wanted && !lacks_mask)
    return qc_fail(context, QC_INVALID_ARGUMENT, "the encoder has %zu inputs, but %zu were given",
                   wanted, count);
  /* The old state stays whole until the new one is. */
  qc_state_t *fresh = NULL;
  if (qc_create_state(state->model, &fresh))
    return qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate a state");
  qc_status_t status = prepare(context, fresh, inputs, lacks_mask);
  if (!status) {
    qc_state_t old = *state;
    *state = (qc_state_t){old.api,
                          old.model,
                          old.account,
                          old.tokens,
                          old.writers,
                          old.run_ends,
                          .memory = fresh->memory};
    fresh->memory = old.memory;
  }
  qc_destroy_state(fresh);
  return status;
}

const int64_t *qc_tokens(const qc_state_t *state, size_t *count) {
  *count = state->length;
  return state->tokens;
}

const float *qc_logits(const qc_state_t *state, size_t *count) {
  *count = state->has_logits ? (size_t)state->memory.logits.shape[0] : 0;
  return state->has_logits ? state->memory.logits.data : NULL;
}

qc_status_t qc_rewind(qc_state_t *state, size_t length) {
  if (length > state->length)
    return QC_INVALID_ARGUMENT;
  state->has_logits &= length == state->length;
  state->length = length;
  state->paused_in = NULL;
  qc_trim_caches(state);
  return QC_OK;
}
