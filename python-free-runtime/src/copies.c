/* Makes one state go on as another would. */

#include "caches.h"

#include <string.h>

/* If an assignment would copy more positions than this, it shares them instead. */
enum { MOST_ASSIGNED_POSITIONS = 256 };

/* Gives a new state the memory of the first `reusable` tokens. Returns false if memory is short. */
static bool share_memory(qc_state_t *copy, const qc_state_t *state, size_t reusable) {
  qc_sequence_memory_t *to = &copy->memory;
  const qc_sequence_memory_t *from = &state->memory;
  if (!from->logits.data)
    return true;
  for (size_t i = 0; i < qc_generator_of(state)->encoder_inputs.count; ++i) {
    *qc_encoder_input(copy, i) = *qc_encoder_input(state, i);
    qc_hold_block(qc_encoder_input(copy, i)->data);
  }
  qc_share_snapshots(&to->snapshots, &from->snapshots, reusable);
  memcpy(to->storage, from->storage, qc_generator_of(state)->states.count * sizeof *to->storage);
  to->logits = from->logits;
  to->logits.data = qc_create_block(copy->account, to->logits.bytes);
  to->cache_bytes = from->cache_bytes;
  to->cache_segments = from->cache_segments;
  if (!to->logits.data ||
      !qc_create_pages(&to->pages, copy->account, to->cache_bytes, to->cache_segments))
    return false;
  qc_share_caches(copy, state, reusable);
  return true;
}

/* Copies all else about the first `length` tokens, of which `common` are the same already. */
static void copy_history(qc_state_t *to, const qc_state_t *from, size_t common, size_t length) {
  memcpy(to->tokens + common, from->tokens + common, (length - common) * sizeof *to->tokens);
  memcpy(to->writers + common, from->writers + common, (length - common) * sizeof *to->writers);
  memcpy(to->run_ends, from->run_ends, (length + 1) * sizeof *to->run_ends);
  to->length = length;
  to->computed = qc_find_run_end(from, length);
  to->passed_switch = from->passed_switch;
  to->paused_in = NULL;
  to->has_logits = from->has_logits && length == from->length;
  if (to->has_logits)
    memcpy(to->memory.logits.data, from->memory.logits.data, from->memory.logits.bytes);
}

qc_status_t qc_copy_prefix(const qc_state_t *state, size_t length, qc_state_t **created) {
  *created = NULL;
  if (length > state->length)
    return QC_INVALID_ARGUMENT;
  qc_state_t *copy = NULL;
  qc_status_t status = qc_create_state(state->model, &copy);
  if (status)
    return status;
  if (!share_memory(copy, state, qc_count_reusable(state, length))) {
    qc_destroy_state(copy);
    return QC_OUT_OF_RESOURCES;
  }
  copy_history(copy, state, 0, length);
  *created = copy;
  return QC_OK;
}

qc_status_t qc_copy_state(const qc_state_t *state, qc_state_t **created) {
  return qc_copy_prefix(state, state->length, created);
}

/* The number of positions that both states have from the very same runs. Equal tokens would not
 * do, since the encoder's inputs, the cuts between runs and random operators matter too. */
static size_t count_common(const qc_state_t *a, const qc_state_t *b) {
  size_t common = qc_count_reusable(a, qc_count_reusable(b, b->length));
  while (common > 0 && a->writers[common - 1] != b->writers[common - 1])
    --common;
  return common < a->memory.earliest_start ? 0 : common;
}

qc_status_t qc_assign_state(qc_state_t *to, const qc_state_t *from) {
  if (qc_api_of(from) != to->api || from->model != to->model)
    return QC_INVALID_ARGUMENT;
  if (to == from)
    return QC_OK;
  size_t reusable = qc_count_reusable(from, from->length), common = count_common(to, from);
  if (common > 0 && reusable - common <= MOST_ASSIGNED_POSITIONS) {
    if (!qc_assign_snapshots(&to->memory.snapshots, &from->memory.snapshots, common, reusable))
      return QC_OUT_OF_RESOURCES;
    qc_copy_caches(to, from, common, reusable);
    copy_history(to, from, common, from->length);
    return QC_OK;
  }
  qc_state_t *copy = NULL;
  qc_status_t status = qc_copy_state(from, &copy);
  if (status)
    return status;
  qc_sequence_memory_t old = to->memory;
  to->memory = copy->memory;
  copy->memory = old;
  qc_destroy_state(copy);
  copy_history(to, from, 0, from->length);
  return QC_OK;
}
