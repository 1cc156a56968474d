/* --prompt. */

#include "request.h"

#include <stdio.h>
#include <stdlib.h>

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
    (void)qc_state_sample(state, NULL, &tokens[i]);
  }
  /* The first token comes with the prompt, so it is not counted. */
  printf("{\"prompt_tokens_per_s\": %.3f, \"tokens_per_s\": %.3f, \"threads\": %zu, "
         "\"target\": \"%s\"}\n",
         1e3 * (double)length / (first_token - start),
         count > 1 ? 1e3 * (double)(count - 1) / (now_ms() - first_token) : 0,
         qc_context_threads(context), qc_context_target(context));
  return true;
}

bool generate(const request_t *request, const qc_model_t *model, const char *prompt,
              size_t tokens) {
  qc_tensor_t ids;
  qc_state_t *state = NULL;
  bool done = read_prompt(prompt, &ids);
  size_t length = ids.bytes / sizeof(int64_t), most = qc_model_context_length(model);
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
    done = decode(request, state, &ids, chosen, tokens);
  }
  qc_state_destroy(state);
  free(ids.data);
  return done;
}
