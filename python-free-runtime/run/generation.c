/* --prompt, and --profile for a generator. */

#include "request.h"

#include <stdio.h>
#include <stdlib.h>

enum { MADE_PROMPT_LENGTH = 128 };

/* Sequences whose prompts have one length. Each has a state, in its entry of `appends`. */
typedef struct batch {
  const request_t *request;
  const int64_t *prompts;
  size_t sequences;
  size_t length;
  qc_append_t *appends;
} batch_t;

static bool read_prompts(const char *path, qc_tensor_t *ids) {
  *ids = (qc_tensor_t){.type = QC_I64};
  if (!qc_read_npy(path, ids))
    return false;
  return (ids->type == QC_I64 && (ids->rank == 1 || ids->rank == 2) && ids->bytes > 0) ||
         qc_complain(path, "a prompt is a list of at least one integer, and several are an array "
                           "of [sequences, length]");
}

/* Gives a sequence the encoder's inputs: all of them if they fit one sequence, and else its row. */
static bool set_inputs(const batch_t *batch, size_t sequence) {
  const request_t *request = batch->request;
  qc_state_t *state = batch->appends[sequence].state;
  size_t count = request->input_count;
  qc_status_t status = qc_state_set_inputs(request->context, state, request->inputs, count);
  if (status != QC_INVALID_ARGUMENT)
    return check(request, status);
  qc_tensor_t *rows = allocate(count, sizeof *rows);
  for (size_t i = 0; i < count; ++i) {
    qc_tensor_t *row = &rows[i];
    *row = request->inputs[i];
    if (row->rank == 0 || (size_t)row->shape[0] != batch->sequences)
      continue;
    row->shape[0] = 1;
    row->bytes /= batch->sequences;
    row->data = (char *)row->data + sequence * row->bytes;
  }
  status = qc_state_set_inputs(request->context, state, rows, count);
  free(rows);
  return check(request, status);
}

static bool start_sequences(const batch_t *batch) {
  for (size_t i = 0; i < batch->sequences; ++i)
    if (!set_inputs(batch, i))
      return false;
  return true;
}

/* Appends the first `count` tokens of each sequence's row. The rows lie `stride` tokens apart. */
static bool append_rows(const batch_t *batch, const int64_t *rows, size_t stride, size_t count) {
  const request_t *request = batch->request;
  /* One sequence needs no step, which the libraries of earlier releases lack. */
  if (batch->sequences == 1)
    return check(request, qc_state_append(request->context, batch->appends->state, rows, count));
  for (size_t i = 0; i < batch->sequences; ++i) {
    batch->appends[i].tokens = rows + i * stride;
    batch->appends[i].count = count;
  }
  qc_status_t status = qc_context_step(request->context, batch->appends, batch->sequences);
  if (status == QC_OUTDATED_MODEL)
    return qc_complain(request->path, "an earlier quantc compiled this model, so it takes one "
                                      "sequence at a time; compile it again");
  return check(request, status);
}

/* Fills `tokens`, which has a row of `count` for each sequence. */
static bool decode(const batch_t *batch, int64_t *tokens, size_t count) {
  qc_context_t *context = batch->request->context;
  double start = now_ms();
  if (!start_sequences(batch) || !append_rows(batch, batch->prompts, batch->length, batch->length))
    return false;
  double first_token = now_ms();
  for (size_t at = 0; at < count; ++at) {
    if (at > 0 && !append_rows(batch, tokens + at - 1, count, 1))
      return false;
    qc_token_rules_t rules = {.reply_start = batch->length};
    for (size_t i = 0; i < batch->sequences; ++i)
      if (qc_state_sample_with(batch->appends[i].state, NULL, &rules, &tokens[i * count + at]))
        return qc_complain(batch->request->path, "out of memory");
  }
  /* The first token comes with the prompt, so it is not counted. */
  size_t decoded = batch->sequences * (count - 1);
  printf("{\"prompt_tokens_per_s\": %.3f, \"tokens_per_s\": %.3f, \"threads\": %zu, "
         "\"target\": \"%s\"}\n",
         1e3 * (double)(batch->sequences * batch->length) / (first_token - start),
         decoded > 0 ? 1e3 * (double)decoded / (now_ms() - first_token) : 0,
         qc_context_threads(context), qc_context_target(context));
  return true;
}

/* A step that can be repeated: `count` tokens of the prompts, after `earlier` ones. */
typedef struct step {
  const batch_t *batch;
  size_t earlier;
  size_t count;
} step_t;

static bool take_step(const void *argument) {
  const step_t *step = argument;
  const batch_t *batch = step->batch;
  for (size_t i = 0; i < batch->sequences; ++i)
    (void)qc_state_rewind(batch->appends[i].state, step->earlier);
  return append_rows(batch, batch->prompts, batch->length, step->count);
}

static bool profile_steps(const batch_t *batch) {
  qc_context_t *context = batch->request->context;
  if (!start_sequences(batch))
    return false;
  if (batch->sequences > 1)
    printf("%zu sequences, each with ", batch->sequences);
  printf("a prompt of %zu tokens\n", batch->length);
  if (!profile_calls(context, take_step, &(step_t){batch, 0, batch->length}, true))
    return false;
  printf("\nthe next token\n");
  return profile_calls(context, take_step, &(step_t){batch, batch->length, 1}, true);
}

/* Zeros, which leave room for one more token. */
static qc_tensor_t make_prompt(size_t context_length) {
  size_t length =
      context_length > MADE_PROMPT_LENGTH ? MADE_PROMPT_LENGTH : (context_length + 1) / 2;
  return (qc_tensor_t){
      QC_I64, 1, {(int64_t)length}, allocate(length, sizeof(int64_t)), length * sizeof(int64_t)};
}

/* The output is a list for one sequence, and has a row for each of several. */
static qc_tensor_t make_output(size_t sequences, size_t tokens) {
  qc_tensor_t output = {.type = QC_I64,
                        .data = allocate(sequences * tokens, sizeof(int64_t)),
                        .bytes = sequences * tokens * sizeof(int64_t)};
  if (sequences > 1)
    output.shape[output.rank++] = (int64_t)sequences;
  output.shape[output.rank++] = (int64_t)tokens;
  return output;
}

static bool run_batch(const request_t *request, const qc_model_t *model, const qc_tensor_t *ids,
                      size_t tokens, bool profiles) {
  size_t most = qc_model_context_length(model), length = (size_t)ids->shape[ids->rank - 1];
  if (length + tokens > most + 1)
    return qc_complain(request->path,
                       "%zu tokens after a prompt of %zu do not fit the context, which holds %zu",
                       tokens, length, most);
  size_t sequences = ids->rank == 2 ? (size_t)ids->shape[0] : 1;
  batch_t batch = {request, ids->data, sequences, length, allocate(sequences, sizeof(qc_append_t))};
  bool done = true;
  for (size_t i = 0; done && i < sequences; ++i)
    if (qc_state_create(model, &batch.appends[i].state))
      done = qc_complain(request->path, "out of memory");
  request->outputs[0] = make_output(sequences, tokens);
  done = done && (!tokens || decode(&batch, request->outputs[0].data, tokens)) &&
         (!profiles || profile_steps(&batch));
  for (size_t i = 0; i < sequences; ++i)
    qc_state_destroy(batch.appends[i].state);
  free(batch.appends);
  return done;
}

bool generate(const request_t *request, const qc_model_t *model, const char *prompt, size_t tokens,
              bool profiles) {
  qc_tensor_t ids = prompt ? (qc_tensor_t){0} : make_prompt(qc_model_context_length(model));
  bool done =
      (!prompt || read_prompts(prompt, &ids)) && run_batch(request, model, &ids, tokens, profiles);
  free(ids.data);
  return done;
}
