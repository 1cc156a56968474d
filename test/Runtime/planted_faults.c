/* Gives a model's last kernel the fault that FAULT names, to test quantc-run-guarded. The kernel
 * reads an input and a slot of the arena, and each of its tasks writes one row of the output. */

#include "quantc/abi.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_KERNELS = 8 };

const qc_model_t *sound_model_get(void);

static const qc_variant_t *variant;
static const qc_dispatch_t *last_dispatch;

static const void *table_at(qc_offset_t offset) {
  return (const char *)sound_model_get()->tables + offset;
}

static bool is_planted(const char *fault) {
  const char *planted = getenv("FAULT");
  return planted && strcmp(planted, fault) == 0;
}

static size_t find_argument(uint64_t place) {
  const qc_argument_t *arguments = table_at(variant->arguments.offset);
  for (size_t at = last_dispatch->first_argument; at < variant->arguments.count; ++at)
    if (arguments[at].place == place)
      return at - last_dispatch->first_argument;
  abort();
}

static void misbehave(const int64_t *sizes, void *const *arguments, volatile char *scratch,
                      int64_t task) {
  const qc_port_record_t *port = table_at(sound_model_get()->tables->outputs.offset);
  volatile char *input = arguments[find_argument(QC_IN_INPUT)];
  volatile char *slot = arguments[find_argument(QC_IN_ARENA)];
  volatile char *output = arguments[find_argument(QC_IN_OUTPUT)];
  /* The input, the slot and the output are equally large. */
  int64_t bytes = sizes[port->bytes], tasks = sizes[last_dispatch->tasks],
          row_bytes = bytes / tasks;
  volatile char *row = output + task * row_bytes, *next_row = row + row_bytes;
  bool is_last = task + 1 == tasks;

  if (is_planted("write into the next row") && !is_last)
    *next_row = 1;
  if (is_planted("write poison into the next row") && !is_last)
    *next_row = (char)0xff;
  if (is_planted("write into the row before") && task > 0)
    row[-1] = 1;
  if (is_planted("write into one far row") && task == 1)
    output[bytes - row_bytes - 1] = 1;
  if (is_planted("count in the slot"))
    ++slot[0];
  if (is_planted("read the row before") && task > 0)
    row[0] = row[-1];
  if (is_planted("read the scratch"))
    row[0] = scratch[0];
  if (is_planted("write past the output") && is_last)
    output[bytes] = 1;
  if (is_planted("write before the output"))
    output[-1] = 1;
  if (is_planted("write past the slot"))
    slot[bytes] = 1;
  if (is_planted("write past the scratch"))
    scratch[sizes[last_dispatch->scratch]] = 1;
  if (is_planted("write the input"))
    input[0] = input[0];
  if (is_planted("read past the input"))
    (void)input[bytes];
  if (is_planted("read before the input"))
    (void)input[-1];
  if (is_planted("read the slot's margin"))
    (void)slot[bytes + QC_OVERREAD - 1];
  if (is_planted("read past the slot's margin"))
    (void)slot[bytes + QC_OVERREAD + QC_ALIGNMENT];
}

static int32_t faulty_kernel(const int64_t *sizes, void *const *arguments, void *scratch,
                             int64_t begin, int64_t end) {
  for (int64_t task = begin; task < end; ++task) {
    if (task == 1 && is_planted("skip a row"))
      continue;
    sound_model_get()->kernels[last_dispatch->kernel](sizes, arguments, scratch, task, task + 1);
    misbehave(sizes, arguments, scratch, task);
  }
  return 0;
}

const qc_model_t *model_get(void) {
  static qc_kernel_t kernels[MAX_KERNELS];
  static qc_model_t model;
  model = *sound_model_get();
  variant = table_at(model.tables->variants.offset);
  const qc_dispatch_t *dispatches = table_at(variant->dispatches.offset);
  last_dispatch = &dispatches[variant->dispatches.count - 1];
  for (const qc_dispatch_t *dispatch = dispatches; dispatch < last_dispatch; ++dispatch)
    kernels[dispatch->kernel] = model.kernels[dispatch->kernel];
  kernels[last_dispatch->kernel] = faulty_kernel;
  model.kernels = kernels;
  return &model;
}
