/* quantc-run: runs or times a compiled model on .npy files. */

#include "request.h"

#include <dlfcn.h>
#include <elf.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2, MAX_THREADS = 1024, MAX_BENCH_RUNS = 100000000 };

#ifdef __x86_64__
enum { THIS_MACHINE = EM_X86_64 };
#else
enum { THIS_MACHINE = EM_AARCH64 };
#endif

static const char usage[] = "usage: quantc-run model.so --input [NAME=]a.npy ... [options]\n"
                            "  --output-dir DIR  write DIR/output_0.npy and so on\n"
                            "  --threads N       the default is as many as are available\n"
                            "  --bench N         warm up, time N runs, and print one line of JSON\n"
                            "  --profile         print the time and the rate of each kernel\n";

typedef struct options {
  const char *model;
  const char **inputs;
  size_t input_count;
  const char *output_dir;
  size_t threads;
  size_t bench_runs;
  bool profiles;
} options_t;

static bool parse_count(const char *flag, const char *text, long most, size_t *count) {
  char *end = NULL;
  long value = strtol(text, &end, 10);
  *count = (size_t)value;
  return (!*end && value >= 1 && value <= most) ||
         qc_complain("quantc-run", "%s takes a number from 1 to %ld, not '%s'", flag, most, text);
}

static bool parse_options(int argc, char **argv, options_t *options) {
  static const struct option flags[] = {{"input", required_argument, NULL, 'i'},
                                        {"output-dir", required_argument, NULL, 'o'},
                                        {"threads", required_argument, NULL, 't'},
                                        {"bench", required_argument, NULL, 'b'},
                                        {"profile", no_argument, NULL, 'p'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  for (int flag = 0; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
    if (flag == 'h')
      exit(fputs(usage, stdout) < 0);
    if (flag == 'i')
      options->inputs[options->input_count++] = optarg;
    if (flag == 'o')
      options->output_dir = optarg;
    options->profiles |= flag == 'p';
    if (flag == '?' ||
        (flag == 't' && !parse_count("--threads", optarg, MAX_THREADS, &options->threads)) ||
        (flag == 'b' && !parse_count("--bench", optarg, MAX_BENCH_RUNS, &options->bench_runs)))
      return false;
  }
  options->model = argv[optind];
  return optind == argc - 1 || qc_complain("quantc-run", "expected one compiled model");
}

static const qc_model_t *load_model(const char *path) {
  qc_note_t note;
  if (!qc_read_note(path, &note))
    return NULL;
  const qc_model_t *(*entry)(void) = NULL;
  if (note.machine != THIS_MACHINE) {
    qc_complain(path, "compiled for %s; this program runs on another architecture",
                note.machine == EM_X86_64 ? "x86-64" : "aarch64");
  } else {
    /* Given a bare name, dlopen would search the system's folders. */
    char absolute[PATH_MAX];
    void *library = dlopen(realpath(path, absolute) ? absolute : path, RTLD_NOW | RTLD_LOCAL);
    entry = library ? (const qc_model_t *(*)(void))dlsym(library, note.entry) : NULL;
    if (!entry)
      qc_complain(path, "cannot load: %s", dlerror());
  }
  free(note.entry);
  return entry ? entry() : NULL;
}

static bool prepare(const options_t *options, const qc_model_t *model, request_t *request) {
  qc_status_t status = qc_context_create(model, options->threads, &request->context);
  if (status)
    return qc_complain(request->path, "%s", qc_status_message(status));

  const char **names = (const char **)allocate(request->input_count, sizeof *names);
  qc_port_t port;
  for (size_t i = 0; qc_model_input(model, i, &port) == QC_OK; ++i)
    names[i] = port.name;
  bool read = qc_read_inputs(request->path, options->inputs, options->input_count, names,
                             request->inputs, request->input_count);
  free((void *)names);
  if (!read || !check(request, qc_context_shape_outputs(request->context, request->inputs,
                                                        request->input_count, request->outputs,
                                                        request->output_count)))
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

static bool run_model(const options_t *options) {
  const qc_model_t *model = load_model(options->model);
  if (!model)
    return false;
  request_t request = {.path = options->model,
                       .input_count = qc_model_input_count(model),
                       .output_count = qc_model_output_count(model)};
  request.inputs = allocate(request.input_count, sizeof *request.inputs);
  request.outputs = allocate(request.output_count, sizeof *request.outputs);
  bool done = prepare(options, model, &request) &&
              (options->bench_runs ? bench(&request, options->bench_runs) : run_once(&request)) &&
              (!options->profiles || profile(&request)) &&
              (!options->output_dir ||
               qc_write_outputs(options->output_dir, request.outputs, request.output_count));
  free_tensors(request.inputs, request.input_count);
  free_tensors(request.outputs, request.output_count);
  qc_context_destroy(request.context);
  return done;
}

int main(int argc, char **argv) {
  options_t options = {.inputs = (const char **)allocate((size_t)argc, sizeof *options.inputs)};
  int status = EXIT_USAGE;
  if (parse_options(argc, argv, &options))
    status = run_model(&options) ? EXIT_SUCCESS : EXIT_FAILURE;
  else
    (void)fputs(usage, stderr);
  free((void *)options.inputs);
  return status;
}
