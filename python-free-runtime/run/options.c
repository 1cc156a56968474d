#include "options.h"

#include "quantc/Version.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 1024, MAX_BENCH_RUNS = 100000000 };

static const char usage[] =
    "usage: quantc-run model.so [options]\n"
    "Runs or times a library from quantc compile. quantc inspect lists its inputs and sizes.\n"
    "  --input [NAME=]a.npy  an input, by name or in the model's order\n"
    "  --output-dir DIR      write DIR/output_0.npy and so on; else print the outputs' shapes\n"
    "  --threads N           the default is as many as are available\n"
    "  --seed N              make random operators draw the same values in each run\n"
    "  --bench N             warm up, time N runs, and print one line of JSON\n"
    "  --profile             print the time and the rate of each kernel\n"
    "  --dim NAME=N          an open size; without --input, --bench and --profile make up\n"
    "                        inputs of these sizes\n"
    "  --prompt ids.npy      decode greedily after these tokens, with a model from --generate;\n"
    "                        the rows of an array of [sequences, length] decode together\n"
    "  --tokens N            how many tokens that writes to output_0.npy\n"
    "  --version             print the version\n"
    "examples:\n"
    "  quantc-run model.so --input ids.npy --input attention_mask=mask.npy --output-dir out\n"
    "  quantc-run model.so --input ids.npy --input mask.npy --bench 20\n";

static const struct option flags[] = {
    {"input", required_argument, NULL, 'i'},   {"output-dir", required_argument, NULL, 'o'},
    {"threads", required_argument, NULL, 't'}, {"seed", required_argument, NULL, 's'},
    {"bench", required_argument, NULL, 'b'},   {"profile", no_argument, NULL, 'p'},
    {"dim", required_argument, NULL, 'd'},     {"prompt", required_argument, NULL, 'P'},
    {"tokens", required_argument, NULL, 'n'},  {"version", no_argument, NULL, 'v'},
    {"help", no_argument, NULL, 'h'},          {0}};

static bool parse_count(const char *flag, const char *text, long least, long most, size_t *count) {
  char *end = NULL;
  long value = strtol(text, &end, 10);
  *count = (size_t)value;
  return (*text && !*end && value >= least && value <= most) ||
         qc_complain("quantc-run", "%s takes a number from %ld to %ld, not '%s'", flag, least, most,
                     text);
}

static bool parse_seed(const char *text, uint64_t *seed) {
  char *end = NULL;
  errno = 0;
  *seed = strtoull(text, &end, 10);
  return (isdigit((unsigned char)*text) && !*end && !errno) ||
         qc_complain("quantc-run", "--seed takes a number from 0 to 2^64 - 1, not '%s'", text);
}

static bool parse_size(const char *text, given_size_t *size) {
  const char *equals = strrchr(text, '=');
  if (!equals)
    return qc_complain("quantc-run", "--dim takes NAME=N, not '%s'", text);
  *size = (given_size_t){.name = text, .name_length = (size_t)(equals - text)};
  return parse_count("--dim", equals + 1, 0, INT_MAX, &size->value);
}

static bool refuse_flag(const char *text) {
  enum { COUNT = sizeof flags / sizeof *flags - 1 };
  char spelled[COUNT][16];
  const char *names[COUNT];
  for (size_t i = 0; i < COUNT; ++i) {
    (void)snprintf(spelled[i], sizeof spelled[i], "--%s", flags[i].name);
    names[i] = spelled[i];
  }
  return qc_complain("quantc-run", "unknown flag '%s'%s", text,
                     qc_suggest(text, strcspn(text, "="), names, COUNT).text);
}

/* `text` is the argument that getopt has just read. */
static bool apply_flag(int flag, const char *text, options_t *options) {
  switch (flag) {
  case 'i':
    options->inputs[options->input_count++] = optarg;
    return true;
  case 'o':
    options->output_dir = optarg;
    return true;
  case 't':
    return parse_count("--threads", optarg, 1, MAX_THREADS, &options->threads);
  case 's':
    options->has_seed = true;
    return parse_seed(optarg, &options->seed.seed);
  case 'b':
    return parse_count("--bench", optarg, 1, MAX_BENCH_RUNS, &options->bench_runs);
  case 'p':
    options->profiles = true;
    return true;
  case 'd':
    return parse_size(optarg, &options->sizes[options->size_count++]);
  case 'P':
    options->prompt = optarg;
    return true;
  case 'n':
    return parse_count("--tokens", optarg, 1, INT_MAX, &options->tokens);
  case 'v':
    exit(puts("quantc-run " QUANTC_VERSION) < 0);
  case 'h':
    exit(fputs(usage, stdout) < 0);
  case ':':
    return qc_complain("quantc-run", "%s needs a value", text);
  default:
    return refuse_flag(text);
  }
}

static bool read_arguments(int argc, char **argv, options_t *options) {
  for (int flag = 0; (flag = getopt_long_only(argc, argv, ":h", flags, NULL)) != -1;)
    if (!apply_flag(flag, argv[optind - 1], options))
      return false;
  if (options->size_count && (options->input_count || !(options->bench_runs || options->profiles)))
    return qc_complain("quantc-run", "--dim goes with --bench or --profile, and without --input");
  if (options->prompt ? options->bench_runs || !(options->tokens || options->profiles)
                      : options->tokens > 0)
    return qc_complain("quantc-run",
                       "--prompt goes with --tokens or --profile, and without --bench");
  options->model = argv[optind];
  return optind == argc - 1 || qc_complain("quantc-run", "expected one compiled model");
}

bool parse_options(int argc, char **argv, options_t *options) {
  bool valid = read_arguments(argc, argv, options);
  if (!valid)
    (void)fputs(usage, stderr);
  return valid;
}
