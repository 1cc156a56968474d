/* The functions behind a qc_state_t. runtime.h says what they do. */

#ifndef QUANTC_RUNTIME_STATE_H
#define QUANTC_RUNTIME_STATE_H

#include "quantc/abi.h"

size_t qc_context_length(const qc_model_t *model);
qc_status_t qc_create_state(const qc_model_t *model, qc_state_t **created);
void qc_destroy_state(qc_state_t *state);
qc_status_t qc_set_inputs(qc_context_t *context, qc_state_t *state, const qc_tensor_t *inputs,
                          size_t count);
qc_status_t qc_append(qc_context_t *context, qc_state_t *state, const int64_t *tokens,
                      size_t count);
const int64_t *qc_tokens(const qc_state_t *state, size_t *count);
const float *qc_logits(const qc_state_t *state, size_t *count);
qc_status_t qc_sample(const qc_state_t *state, const qc_sampling_t *sampling, int64_t *token);
qc_status_t qc_rewind(qc_state_t *state, size_t length);
qc_status_t qc_copy_state(const qc_state_t *state, qc_state_t **created);

#endif
