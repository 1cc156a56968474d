/* --prompt, and --profile for a generator. */

#include "request.h"

#include <stdio.h>
#include <stdlib.h>

enum { MADE_PROMPT_LENGTH = 128 };

/* A batch of one, as tokenizers give it, is a list too. */
static bool read_prompt(const char *path, qc_tensor_t *prompt) {
  *prompt = (qc_tensor_t){.type = QC_I64};
  if (!qc_read_npy(path, prompt))
    return false;
  bool is_list = prompt->rank == 1 || (prompt->rank == 2 && prompt->shape[0] == 1);
  return (prompt->type == QC_I64 && is_list && prompt->bytes > 0) ||
         qc_complain(path, "a prompt is a list of at least one integer");
}

static bool decode(const request_t *request, qc_state_t *state, const qc_tensor_t *prompt,
                   int64_t *tokens, size_t count) {
  qc_context_t *context = request->context;
  size_t length = prompt->bytes / sizeof *tokens;
  double start = now_ms();
  if (!check(request, qc_state_set_inputs(context, state, request->inputs, request->input_count)) ||
      !check(request, qc_state_append(context, state, prompt->data, length)))
    return false;
  double first_token = now_ms();
  for (size_t i = 0; i < count; ++i) {
    if (i > 0 && !check(request, qc_state_append(context, state, &tokens[i - 1], 1)))
      return false;
    if (qc_state_sample_with(state, NULL, &(qc_token_rules_t){.reply_start = length}, &tokens[i]))
      return qc_complain(request->path, "out of memory");
  }
  /* The first token comes with the prompt, so it is not counted. */
  printf("{\"prompt_tokens_per_s\": %.3f, \"tokens_per_s\": %.3f, \"threads\": %zu, "
         "\"target\": \"%s\"}\n",
         1e3 * (double)length / (first_token - start),
         count > 1 ? 1e3 * (double)(count - 1) / (now_ms() - first_token) : 0,
         qc_context_threads(context), qc_context_target(context));
  return true;
}

/* An append that can be repeated. */
typedef struct step {
  const request_t *request;
  qc_state_t *state;
  size_t earlier;
  const int64_t *tokens;
  size_t count;
} step_t;

static bool take_step(const void *argument) {
  const step_t *step = argument;
  (void)qc_state_rewind(step->state, step->earlier);
  return check(step->request,
               qc_state_append(step->request->context, step->state, step->tokens, step->count));
}

static bool profile_steps(const request_t *request, qc_state_t *state, const qc_tensor_t *prompt) {
  qc_context_t *context = request->context;
  const int64_t *tokens = prompt->data;
  size_t length = prompt->bytes / sizeof *tokens;
  if (!check(request, qc_state_set_inputs(context, state, request->inputs, request->input_count)))
    return false;
  printf("a prompt of %zu tokens\n", length);
  if (!profile_calls(context, take_step, &(step_t){request, state, 0, tokens, length}, true))
    return false;
  printf("\nthe next token\n");
  return profile_calls(context, take_step, &(step_t){request, state, length, tokens, 1}, true);
}

/* Zeros, which leave room for one more token. */
static qc_tensor_t make_prompt(size_t context_length) {
  size_t length =
      context_length > MADE_PROMPT_LENGTH ? MADE_PROMPT_LENGTH : (context_length + 1) / 2;
  return (qc_tensor_t){
      QC_I64, 1, {(int64_t)length}, allocate(length, sizeof(int64_t)), length * sizeof(int64_t)};
}

bool generate(const request_t *request, const qc_model_t *model, const char *prompt, size_t tokens,
              bool profiles) {
  size_t most = qc_model_context_length(model);
  qc_tensor_t ids = prompt ? (qc_tensor_t){0} : make_prompt(most);
  qc_state_t *state = NULL;
  bool done = !prompt || read_prompt(prompt, &ids);
  size_t length = ids.bytes / sizeof(int64_t);
  if (done && length + tokens > most + 1)
    done = qc_complain(request->path,
                       "%zu tokens after a prompt of %zu do not fit the context, which holds %zu",
                       tokens, length, most);
  if (done && qc_state_create(model, &state))
    done = qc_complain(request->path, "out of memory");
  if (done) {
    int64_t *chosen = allocate(tokens, sizeof *chosen);
    request->outputs[0] =
        (qc_tensor_t){QC_I64, 1, {(int64_t)tokens}, chosen, tokens * sizeof *chosen};
    done = (!tokens || decode(request, state, &ids, chosen, tokens)) &&
           (!profiles || profile_steps(request, state, &ids));
  }
  qc_state_destroy(state);
  free(ids.data);
  return done;
}
