/* quantc-run: runs or times a compiled model on .npy files. */

#include "options.h"
#include "quantc/libquantc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2 };

static bool get_inputs(const options_t *options, const qc_model_t *model, request_t *request) {
  if (!options->input_count && (options->bench_runs || options->profiles))
    return make_inputs(request, model, options->sizes, options->size_count);
  const char **names = (const char **)allocate(request->input_count, sizeof *names);
  qc_port_t port;
  size_t first = qc_model_input_count(model) - request->input_count;
  /* The runtime knows whether a generator can do without its encoder's mask. */
  bool omits_mask = qc_model_context_length(model) && options->input_count < request->input_count;
  request->input_count = 0;
  for (size_t i = first; qc_model_input(model, i, &port) == QC_OK; ++i) {
    if (omits_mask && strcmp(port.name, "attention_mask") == 0)
      continue;
    names[request->input_count] = port.name;
    request->inputs[request->input_count++].type = port.type;
  }
  bool read = qc_read_inputs(request->path, options->inputs, options->input_count, names,
                             request->inputs, request->input_count);
  free((void *)names);
  return read;
}

static bool prepare(const options_t *options, const qc_model_t *model, request_t *request) {
  qc_status_t status = qc_context_create(model, options->threads, &request->context);
  if (!status && options->has_seed)
    status = qc_context_set_seed(request->context, &options->seed);
  if (status)
    return qc_complain(request->path, "%s", qc_status_message(status));
  if (!get_inputs(options, model, request))
    return false;
  if (qc_model_context_length(model))
    return true;
  if (!check(request,
             qc_context_shape_outputs(request->context, request->inputs, request->input_count,
                                      request->outputs, request->output_count)))
    return false;
  for (size_t i = 0; i < request->output_count; ++i)
    request->outputs[i].data = allocate(request->outputs[i].bytes, 1);
  return true;
}

static void free_tensors(qc_tensor_t *tensors, size_t count) {
  for (size_t i = 0; i < count; ++i)
    free(tensors[i].data);
  free(tensors);
}

static bool run(const options_t *options, const request_t *request) {
  return (options->bench_runs ? bench(request, options->bench_runs) : run_once(request)) &&
         (!options->profiles || profile(request)) && fetch_late_outputs(request);
}

static bool write_outputs(const options_t *options, const request_t *request) {
  const char **sources = (const char **)allocate(options->input_count + 2, sizeof *sources);
  size_t count = 0;
  sources[count++] = options->model;
  if (options->prompt)
    sources[count++] = options->prompt;
  for (size_t i = 0; i < options->input_count; ++i)
    sources[count++] = options->inputs[i];
  bool written = qc_write_outputs(options->output_dir, request->outputs, request->output_count,
                                  sources, count);
  free((void *)sources);
  return written;
}

static void list_outputs(const request_t *request) {
  for (size_t i = 0; i < request->output_count; ++i) {
    const qc_tensor_t *output = &request->outputs[i];
    printf("output %zu is %s[", i, qc_type_name(output->type));
    for (size_t axis = 0; axis < output->rank; ++axis)
      printf("%s%" PRId64, axis ? ", " : "", output->shape[axis]);
    puts("]");
  }
  puts("to keep the values, pass --output-dir DIR");
}

static bool run_model(const options_t *options, const qc_model_t *model) {
  bool generates = qc_model_context_length(model) > 0;
  if (generates ? options->bench_runs || !(options->prompt || options->profiles)
                : options->prompt != NULL)
    return qc_complain(options->model,
                       generates
                           ? "this model generates tokens; pass --prompt and --tokens, or --profile"
                           : "--prompt needs a model from quantc compile --generate");
  /* A generator's first two inputs are its tokens. */
  request_t request = {.path = options->model,
                       .input_count = qc_model_input_count(model) - (generates ? 2 : 0),
                       .output_count = generates ? 1 : qc_model_output_count(model)};
  request.inputs = allocate(request.input_count, sizeof *request.inputs);
  request.outputs = allocate(request.output_count, sizeof *request.outputs);
  bool done =
      prepare(options, model, &request) &&
      (generates ? generate(&request, model, options->prompt, options->tokens, options->profiles)
                 : run(options, &request)) &&
      (!options->output_dir || write_outputs(options, &request));
  if (done && !options->output_dir && !options->bench_runs && !options->profiles && !generates)
    list_outputs(&request);
  free_tensors(request.inputs, request.input_count);
  free_tensors(request.outputs, request.output_count);
  qc_context_destroy(request.context);
  return done;
}

static bool open_and_run(const options_t *options) {
  qc_library_t *library = NULL;
  char error[QC_MAX_ERROR_BYTES];
  if (qc_library_open(options->model, &library, error, sizeof error))
    return qc_complain(options->model, "%s", error);
  bool done = run_model(options, qc_library_model(library));
  qc_library_close(library);
  return done;
}

int main(int argc, char **argv) {
  options_t options = {.inputs = (const char **)allocate((size_t)argc, sizeof *options.inputs),
                       .sizes = allocate((size_t)argc, sizeof *options.sizes)};
  int status = EXIT_USAGE;
  if (parse_options(argc, argv, &options))
    status = open_and_run(&options) ? EXIT_SUCCESS : EXIT_FAILURE;
  free(options.sizes);
  free((void *)options.inputs);
  return status;
}
