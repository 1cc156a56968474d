/* The functions behind a qc_state_t. runtime.h says what they do. */

#ifndef QUANTC_RUNTIME_STATE_H
#define QUANTC_RUNTIME_STATE_H

#include "context.h"
#include "pages.h"
#include "snapshots.h"

/* The memory of one cache or state, with the sizes of its qc_state_record_t. */
typedef struct qc_storage {
  /* In the pages, or for a replaced state in each snapshot. */
  size_t offset;
  size_t bytes, segments, segment_bytes, step_bytes;
} qc_storage_t;

/* All the memory whose size depends on the encoder's inputs. It is empty until they are set. */
typedef struct qc_sequence_memory {
  /* The data of the logits and of the encoder's inputs are blocks. */
  qc_tensor_t *inputs, logits;
  qc_storage_t *storage;
  /* All caches and constant states, which take `cache_bytes` when they are full. */
  qc_pages_t pages;
  size_t cache_bytes, cache_segments;
  /* No later position has pages. */
  size_t held;
  /* Windows have dropped positions that a run would need if it started before this. */
  size_t earliest_start;
  qc_snapshots_t snapshots;
  /* The buffers that QC_IN_STATE names, for the run that is under way. */
  char **buffers;
} qc_sequence_memory_t;

struct qc_state {
  const qc_api_t *api;
  const qc_model_t *model;
  qc_account_t *account;
  int64_t *tokens;
  /* For each position, the number of the run that computed it, in this state or in a source. */
  uint64_t *writers;
  /* For each number of tokens, whether a run of the model ended there. */
  bool *run_ends;
  size_t length;
  /* The number of tokens that the caches and states have seen. After a rewind or an unfinished
   * append it differs from `length`. */
  size_t computed;
  /* The last switch that the sequence had passed when they were computed, or zero. */
  size_t passed_switch;
  /* The length after the append that is under way, and the context in which that has paused. */
  size_t goal;
  const qc_context_t *paused_in;
  bool has_logits;
  qc_sequence_memory_t memory;
};

static inline const qc_generator_t *qc_generator_of(const qc_state_t *state) {
  return &state->model->tables->generator;
}

static inline const qc_state_record_t *qc_state_records(const qc_state_t *state) {
  return qc_table_at(state->model, qc_generator_of(state)->states.offset);
}

/* The position of one of the encoder's inputs among those of the model. */
static inline uint32_t qc_locate_encoder_input(const qc_state_t *state, size_t index) {
  const uint32_t *list = qc_table_at(state->model, qc_generator_of(state)->encoder_inputs.offset);
  return list[index];
}

static inline qc_tensor_t *qc_encoder_input(const qc_state_t *state, size_t index) {
  return &state->memory.inputs[qc_locate_encoder_input(state, index)];
}

static inline qc_tensor_t qc_list_tokens(int64_t *tokens, size_t count) {
  return (qc_tensor_t){QC_I64, 1, {(int64_t)count}, tokens, count * sizeof *tokens};
}

/* Fails unless the state belongs to the context's model. */
qc_status_t qc_check_owner(qc_context_t *context, const qc_state_t *state);

const int64_t *qc_configured_tokens(const qc_model_t *model, qc_token_role_t role, size_t *count);
size_t qc_context_length(const qc_model_t *model);
int qc_is_causal(const qc_model_t *model);
qc_status_t qc_create_state(const qc_model_t *model, qc_state_t **created);
void qc_destroy_state(qc_state_t *state);
qc_status_t qc_set_inputs(qc_context_t *context, qc_state_t *state, const qc_tensor_t *inputs,
                          size_t count);
qc_status_t qc_append(qc_context_t *context, qc_state_t *state, const int64_t *tokens,
                      size_t count);
qc_status_t qc_append_all(qc_context_t *context, const qc_append_t *appends, size_t count);
qc_status_t qc_append_all_for(qc_context_t *context, const qc_append_t *appends, size_t count,
                              uint32_t milliseconds, int *finished);
void qc_free_stepping(qc_context_t *context);
qc_status_t qc_resume_append(qc_context_t *context, qc_state_t *state, uint32_t milliseconds,
                             int *finished);
const int64_t *qc_tokens(const qc_state_t *state, size_t *count);
const float *qc_logits(const qc_state_t *state, size_t *count);
qc_status_t qc_rewind(qc_state_t *state, size_t length);
qc_status_t qc_copy_state(const qc_state_t *state, qc_state_t **created);
qc_status_t qc_copy_prefix(const qc_state_t *state, size_t length, qc_state_t **created);
qc_status_t qc_assign_state(qc_state_t *to, const qc_state_t *from);

#endif
