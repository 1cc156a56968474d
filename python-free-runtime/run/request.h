/* A model with its tensors, and the ways in which quantc-run runs it. */

#ifndef QUANTC_REQUEST_H
#define QUANTC_REQUEST_H

#include "quantc/files.h"

typedef struct request {
  const char *path;
  qc_context_t *context;
  qc_tensor_t *inputs;
  size_t input_count;
  qc_tensor_t *outputs;
  size_t output_count;
} request_t;

/* One --dim flag. The name is not NUL-terminated. */
typedef struct given_size {
  const char *name;
  size_t name_length;
  size_t value;
} given_size_t;

/* Zeroed memory. Ends the program if there is none. */
void *allocate(size_t count, size_t size);

double now_ms(void);

/* These print their errors, and then return false. */
bool check(const request_t *request, qc_status_t status);
bool make_inputs(const request_t *request, const qc_model_t *model, const given_size_t *sizes,
                 size_t size_count);
bool run_once(const request_t *request);
/* Copies the outputs whose sizes were unknown until the run ended. */
bool fetch_late_outputs(const request_t *request);
/* Decodes greedily after each prompt, and prints the rates. The inputs are those of the encoder,
 * and the first output receives the new tokens. With `profiles`, there may be no prompt and no
 * tokens.
 */
bool generate(const request_t *request, const qc_model_t *model, const char *prompt, size_t tokens,
              bool profiles);
bool bench(const request_t *request, size_t runs);
bool profile(const request_t *request);
/* Profiles what `run` does on the context. With `merges`, kernels of one name share a row. */
bool profile_calls(qc_context_t *context, bool (*run)(const void *), const void *argument,
                   bool merges);

#endif
