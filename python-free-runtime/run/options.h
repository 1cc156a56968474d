/* The command line of quantc-run. */

#ifndef QUANTC_OPTIONS_H
#define QUANTC_OPTIONS_H

#include "request.h"

typedef struct options {
  const char *model;
  const char **inputs;
  size_t input_count;
  given_size_t *sizes;
  size_t size_count;
  const char *output_dir;
  const char *prompt;
  size_t tokens;
  size_t threads;
  size_t bench_runs;
  bool profiles;
  bool has_seed;
  qc_seed_t seed;
} options_t;

/* Prints why, and the usage, if it fails. `inputs` and `sizes` must each have room for `argc`. */
bool parse_options(int argc, char **argv, options_t *options);

#endif
