/* Defines the functions of quantc/runtime.h, each as a call through the model's table. A C program
 * gets them inline, and libquantc compiles this same text to export them. */

#ifndef QUANTC_API_TABLE_H
#define QUANTC_API_TABLE_H

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-nullptr,misc-definitions-in-headers): this is C too. */

/* Models, contexts and states start with a pointer to this.
 * A stored model's table ends with its own revision, so new functions go at the end. */
typedef struct qc_api {
  uint32_t revision;
  size_t (*input_count)(const qc_model_t *);
  size_t (*output_count)(const qc_model_t *);
  qc_status_t (*input)(const qc_model_t *, size_t, qc_port_t *);
  qc_status_t (*output)(const qc_model_t *, size_t, qc_port_t *);
  qc_status_t (*create)(const qc_model_t *, size_t, qc_context_t **);
  void (*destroy)(qc_context_t *);
  const char *(*target)(const qc_context_t *);
  size_t (*threads)(const qc_context_t *);
  const char *(*error)(const qc_context_t *);
  qc_status_t (*shape_outputs)(qc_context_t *, const qc_tensor_t *, size_t, qc_tensor_t *, size_t);
  qc_status_t (*run)(qc_context_t *, const qc_tensor_t *, size_t, qc_tensor_t *, size_t);
  void (*observe)(qc_context_t *, qc_observer_t, void *);
  void (*internal)(void); /* Only quantc-run calls this; see quantc/abi.h. */
  qc_status_t (*create_on)(const qc_model_t *, const qc_thread_pool_t *, qc_context_t **);
  qc_status_t (*scratch_bytes)(qc_context_t *, const qc_tensor_t *, size_t, size_t *);
  void (*set_scratch)(qc_context_t *, void *, size_t);
  /* Revision 2. */
  qc_status_t (*create_sharing)(const qc_context_t *, qc_context_t **);
  qc_status_t (*run_for)(qc_context_t *, const qc_tensor_t *, size_t, qc_tensor_t *, size_t,
                         uint32_t, int *);
  qc_status_t (*resume)(qc_context_t *, uint32_t, int *);
  /* Revision 3. */
  qc_status_t (*late_output)(qc_context_t *, size_t, qc_tensor_t *);
  size_t (*context_length)(const qc_model_t *);
  qc_status_t (*create_state)(const qc_model_t *, qc_state_t **);
  void (*destroy_state)(qc_state_t *);
  qc_status_t (*set_inputs)(qc_context_t *, qc_state_t *, const qc_tensor_t *, size_t);
  qc_status_t (*append)(qc_context_t *, qc_state_t *, const int64_t *, size_t);
  const int64_t *(*tokens)(const qc_state_t *, size_t *);
  const float *(*logits)(const qc_state_t *, size_t *);
  qc_status_t (*sample)(const qc_state_t *, const qc_sampling_t *, int64_t *);
  qc_status_t (*rewind)(qc_state_t *, size_t);
  qc_status_t (*copy)(const qc_state_t *, qc_state_t **);
  /* Revision 4. */
  qc_status_t (*set_seed)(qc_context_t *, const qc_seed_t *);
  qc_status_t (*step_for)(qc_context_t *, const qc_append_t *, size_t, uint32_t, int *);
  qc_status_t (*resume_append)(qc_context_t *, qc_state_t *, uint32_t, int *);
  qc_status_t (*sample_with)(const qc_state_t *, const qc_sampling_t *, const qc_token_rules_t *,
                             int64_t *);
  const int64_t *(*configured_tokens)(const qc_model_t *, qc_token_role_t, size_t *);
  int (*is_causal)(const qc_model_t *);
  qc_status_t (*step)(qc_context_t *, const qc_append_t *, size_t);
  qc_status_t (*score)(const float *, size_t, int64_t, size_t, qc_score_t *);
  qc_status_t (*advance)(qc_context_t *, qc_reply_t *const *, size_t);
  qc_status_t (*create_beams)(const qc_state_t *, const qc_beam_options_t *, qc_beams_t **);
  void (*destroy_beams)(qc_beams_t *);
  qc_status_t (*advance_beams)(qc_context_t *, qc_beams_t *, int *);
  const int64_t *(*read_beam)(const qc_beams_t *, size_t, size_t *, float *);
  qc_status_t (*copy_prefix)(const qc_state_t *, size_t, qc_state_t **);
  qc_status_t (*assign)(qc_state_t *, const qc_state_t *);
  size_t (*reusable)(const qc_state_t *, size_t);
  size_t (*state_bytes)(const qc_state_t *);
  size_t (*model_state_bytes)(const qc_model_t *);
  size_t (*bytes_for)(const qc_state_t *, size_t);
  size_t (*bytes_to_reach)(const qc_state_t *, size_t);
} qc_api_t;

static inline const qc_api_t *qc_api_of(const void *handle) {
  return *(const qc_api_t *const *)handle;
}

QC_API int qc_has_revision(const void *handle, uint32_t revision) {
  return qc_api_of(handle)->revision >= revision;
}

/* Calls a function of the table that came with `revision`, or else gives QC_OUTDATED_MODEL. */
#define QC_CALL_SINCE(revision, handle, call)                                                      \
  (qc_has_revision(handle, revision) ? qc_api_of(handle)->call : QC_OUTDATED_MODEL)

QC_API size_t qc_type_size(qc_type_t type) {
  /* In the order of qc_type_t. */
  static const unsigned char sizes[] = {0, 4, 1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 8, 2};
  return (size_t)type < sizeof sizes ? sizes[type] : 0;
}

QC_API const char *qc_type_name(qc_type_t type) {
  static const char *const names[] = {"unknown", "f32", "bool", "i8",  "u8",  "i16", "u16",
                                      "i32",     "u32", "i64",  "u64", "f16", "f64", "bf16"};
  return names[qc_type_size(type) ? (size_t)type : 0];
}

QC_API const char *qc_status_message(qc_status_t status) {
  switch (status) {
  case QC_OK:
    return "success";
  case QC_INVALID_ARGUMENT:
    return "an argument is invalid";
  case QC_UNSUPPORTED_PROCESSOR:
    return "this processor, within QUANTC_MAX_TARGET, runs none of the model's targets";
  case QC_OUT_OF_RESOURCES:
    return "out of memory or threads";
  case QC_UNKNOWN_TARGET:
    return "QUANTC_MAX_TARGET names no target of this architecture";
  case QC_OUTDATED_MODEL:
    return "the model is from an earlier quantc, which lacks this function; compile it again";
  case QC_UNREADABLE_FILE:
    return "the file cannot be read";
  case QC_INVALID_FILE:
    return "the file is not a compiled model that can be loaded";
  }
  return "unknown status";
}

QC_API size_t qc_model_input_count(const qc_model_t *model) {
  return qc_api_of(model)->input_count(model);
}

QC_API size_t qc_model_output_count(const qc_model_t *model) {
  return qc_api_of(model)->output_count(model);
}

QC_API qc_status_t qc_model_input(const qc_model_t *model, size_t index, qc_port_t *port) {
  return qc_api_of(model)->input(model, index, port);
}

QC_API qc_status_t qc_model_output(const qc_model_t *model, size_t index, qc_port_t *port) {
  return qc_api_of(model)->output(model, index, port);
}

QC_API qc_status_t qc_context_create(const qc_model_t *model, size_t threads,
                                     qc_context_t **context) {
  *context = NULL;
  return model ? qc_api_of(model)->create(model, threads, context) : QC_INVALID_ARGUMENT;
}

QC_API qc_status_t qc_context_create_on(const qc_model_t *model, const qc_thread_pool_t *pool,
                                        qc_context_t **context) {
  *context = NULL;
  return model ? qc_api_of(model)->create_on(model, pool, context) : QC_INVALID_ARGUMENT;
}

QC_API void qc_context_destroy(qc_context_t *context) {
  if (context)
    qc_api_of(context)->destroy(context);
}

QC_API const char *qc_context_target(const qc_context_t *context) {
  return qc_api_of(context)->target(context);
}

QC_API size_t qc_context_threads(const qc_context_t *context) {
  return qc_api_of(context)->threads(context);
}

QC_API const char *qc_context_error(const qc_context_t *context) {
  return qc_api_of(context)->error(context);
}

QC_API qc_status_t qc_context_shape_outputs(qc_context_t *context, const qc_tensor_t *inputs,
                                            size_t input_count, qc_tensor_t *outputs,
                                            size_t output_count) {
  return qc_api_of(context)->shape_outputs(context, inputs, input_count, outputs, output_count);
}

QC_API qc_status_t qc_context_scratch_bytes(qc_context_t *context, const qc_tensor_t *inputs,
                                            size_t input_count, size_t *bytes) {
  return qc_api_of(context)->scratch_bytes(context, inputs, input_count, bytes);
}

QC_API void qc_context_set_scratch(qc_context_t *context, void *scratch, size_t bytes) {
  qc_api_of(context)->set_scratch(context, scratch, bytes);
}

QC_API qc_status_t qc_context_run(qc_context_t *context, const qc_tensor_t *inputs,
                                  size_t input_count, qc_tensor_t *outputs, size_t output_count) {
  return qc_api_of(context)->run(context, inputs, input_count, outputs, output_count);
}

QC_API void qc_context_observe(qc_context_t *context, qc_observer_t observer, void *user) {
  qc_api_of(context)->observe(context, observer, user);
}

QC_API qc_status_t qc_context_set_seed(qc_context_t *context, const qc_seed_t *seed) {
  return QC_CALL_SINCE(4, context, set_seed(context, seed));
}

QC_API qc_status_t qc_context_create_sharing(const qc_context_t *other, qc_context_t **context) {
  *context = NULL;
  return QC_CALL_SINCE(2, other, create_sharing(other, context));
}

QC_API qc_status_t qc_context_run_for(qc_context_t *context, const qc_tensor_t *inputs,
                                      size_t input_count, qc_tensor_t *outputs, size_t output_count,
                                      uint32_t milliseconds, int *finished) {
  *finished = 1;
  return QC_CALL_SINCE(
      2, context,
      run_for(context, inputs, input_count, outputs, output_count, milliseconds, finished));
}

QC_API qc_status_t qc_context_resume(qc_context_t *context, uint32_t milliseconds, int *finished) {
  *finished = 1;
  return QC_CALL_SINCE(2, context, resume(context, milliseconds, finished));
}

QC_API qc_status_t qc_context_late_output(qc_context_t *context, size_t index,
                                          qc_tensor_t *output) {
  return QC_CALL_SINCE(3, context, late_output(context, index, output));
}

QC_API size_t qc_model_context_length(const qc_model_t *model) {
  return qc_has_revision(model, 3) ? qc_api_of(model)->context_length(model) : 0;
}

QC_API int qc_model_is_causal(const qc_model_t *model) {
  return qc_has_revision(model, 4) && qc_api_of(model)->is_causal(model);
}

QC_API const int64_t *qc_model_tokens(const qc_model_t *model, qc_token_role_t role,
                                      size_t *count) {
  *count = 0;
  return qc_has_revision(model, 4) ? qc_api_of(model)->configured_tokens(model, role, count) : NULL;
}

QC_API qc_status_t qc_state_create(const qc_model_t *model, qc_state_t **state) {
  *state = NULL;
  return model ? QC_CALL_SINCE(3, model, create_state(model, state)) : QC_INVALID_ARGUMENT;
}

QC_API void qc_state_destroy(qc_state_t *state) {
  if (state)
    qc_api_of(state)->destroy_state(state);
}

QC_API qc_status_t qc_state_set_inputs(qc_context_t *context, qc_state_t *state,
                                       const qc_tensor_t *inputs, size_t count) {
  return QC_CALL_SINCE(3, context, set_inputs(context, state, inputs, count));
}

QC_API qc_status_t qc_state_append(qc_context_t *context, qc_state_t *state, const int64_t *tokens,
                                   size_t count) {
  return QC_CALL_SINCE(3, context, append(context, state, tokens, count));
}

QC_API qc_status_t qc_context_step(qc_context_t *context, const qc_append_t *appends,
                                   size_t count) {
  return QC_CALL_SINCE(4, context, step(context, appends, count));
}

QC_API qc_status_t qc_context_step_for(qc_context_t *context, const qc_append_t *appends,
                                       size_t count, uint32_t milliseconds, int *finished) {
  *finished = 1;
  return QC_CALL_SINCE(4, context, step_for(context, appends, count, milliseconds, finished));
}

QC_API qc_status_t qc_state_append_for(qc_context_t *context, qc_state_t *state,
                                       const int64_t *tokens, size_t count, uint32_t milliseconds,
                                       int *finished) {
  qc_append_t append = {state, tokens, count, NULL, 0};
  return qc_context_step_for(context, &append, 1, milliseconds, finished);
}

QC_API qc_status_t qc_state_resume(qc_context_t *context, qc_state_t *state, uint32_t milliseconds,
                                   int *finished) {
  *finished = 1;
  return QC_CALL_SINCE(4, context, resume_append(context, state, milliseconds, finished));
}

QC_API const int64_t *qc_state_tokens(const qc_state_t *state, size_t *count) {
  return qc_api_of(state)->tokens(state, count);
}

QC_API const float *qc_state_logits(const qc_state_t *state, size_t *count) {
  return qc_api_of(state)->logits(state, count);
}

QC_API qc_status_t qc_state_sample(const qc_state_t *state, const qc_sampling_t *sampling,
                                   int64_t *token) {
  return qc_api_of(state)->sample(state, sampling, token);
}

QC_API qc_status_t qc_state_sample_with(const qc_state_t *state, const qc_sampling_t *sampling,
                                        const qc_token_rules_t *rules, int64_t *token) {
  if (qc_has_revision(state, 4))
    return qc_api_of(state)->sample_with(state, sampling, rules, token);
  /* An older model suppresses no token, so `reply_start` changes nothing there. */
  if (rules->repetition_penalty != 0 || rules->presence_penalty != 0 ||
      rules->frequency_penalty != 0 || rules->min_p != 0 || rules->no_repeat_ngram_size ||
      rules->bias_count || rules->allowed || rules->min_length)
    return QC_OUTDATED_MODEL;
  return qc_state_sample(state, sampling, token);
}

QC_API qc_status_t qc_model_score(const qc_model_t *model, const float *logits, size_t count,
                                  int64_t token, size_t top_count, qc_score_t *scores) {
  return QC_CALL_SINCE(4, model, score(logits, count, token, top_count, scores));
}

QC_API qc_status_t qc_context_advance(qc_context_t *context, qc_reply_t *const *replies,
                                      size_t count) {
  return QC_CALL_SINCE(4, context, advance(context, replies, count));
}

QC_API qc_status_t qc_beams_create(const qc_state_t *state, const qc_beam_options_t *options,
                                   qc_beams_t **search) {
  *search = NULL;
  return QC_CALL_SINCE(4, state, create_beams(state, options, search));
}

QC_API void qc_beams_destroy(qc_beams_t *search) {
  if (search)
    qc_api_of(search)->destroy_beams(search);
}

QC_API qc_status_t qc_beams_advance(qc_context_t *context, qc_beams_t *search, int *finished) {
  *finished = 1;
  return QC_CALL_SINCE(4, context, advance_beams(context, search, finished));
}

QC_API const int64_t *qc_beams_result(const qc_beams_t *search, size_t rank, size_t *count,
                                      float *score) {
  return qc_api_of(search)->read_beam(search, rank, count, score);
}

QC_API qc_status_t qc_state_rewind(qc_state_t *state, size_t length) {
  return qc_api_of(state)->rewind(state, length);
}

QC_API void qc_state_reset(qc_state_t *state) { (void)qc_state_rewind(state, 0); }

QC_API qc_status_t qc_state_copy(const qc_state_t *state, qc_state_t **copy) {
  return qc_api_of(state)->copy(state, copy);
}

QC_API qc_status_t qc_state_copy_prefix(const qc_state_t *state, size_t length, qc_state_t **copy) {
  *copy = NULL;
  return QC_CALL_SINCE(4, state, copy_prefix(state, length, copy));
}

QC_API qc_status_t qc_state_assign(qc_state_t *to, const qc_state_t *from) {
  return QC_CALL_SINCE(4, to, assign(to, from));
}

QC_API size_t qc_state_reusable(const qc_state_t *state, size_t length) {
  return qc_has_revision(state, 4) ? qc_api_of(state)->reusable(state, length) : 0;
}

QC_API size_t qc_state_bytes(const qc_state_t *state) {
  return qc_has_revision(state, 4) ? qc_api_of(state)->state_bytes(state) : 0;
}

QC_API size_t qc_model_state_bytes(const qc_model_t *model) {
  return qc_has_revision(model, 4) ? qc_api_of(model)->model_state_bytes(model) : 0;
}

QC_API size_t qc_state_bytes_for(const qc_state_t *state, size_t length) {
  return qc_has_revision(state, 4) ? qc_api_of(state)->bytes_for(state, length) : 0;
}

QC_API size_t qc_state_bytes_to_reach(const qc_state_t *state, size_t length) {
  return qc_has_revision(state, 4) ? qc_api_of(state)->bytes_to_reach(state, length) : 0;
}

/* NOLINTEND(modernize-use-nullptr,misc-definitions-in-headers) */

#ifdef __cplusplus
}
#endif

#endif
