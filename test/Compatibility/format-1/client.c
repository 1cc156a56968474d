/* Calls every function of the first release's C API, and prints the first row of scores. */

#include <stdio.h>
#include <stdlib.h>

#include "stored.h"

enum { OUTPUTS = 9, ROWS = 6 };

static void require(int condition) {
  if (!condition)
    abort();
}

static void runInTurn(void *user, qc_task_t task, void *argument, size_t count) {
  for (size_t index = 0; index < count; ++index)
    task(argument, index);
}

static void countMacs(void *total, const qc_kernel_report_t *report) {
  *(int64_t *)total += report->name ? report->int8_macs + report->float_macs : 0;
}

int main(void) {
  const qc_model_t *model = stored_get();
  qc_port_t port;
  require(qc_model_input_count(model) == 1 && qc_model_output_count(model) == OUTPUTS);
  require(qc_model_input(model, 0, &port) == QC_OK && port.shape[0] == -1 && port.rank == 2);
  require(qc_model_output(model, 0, &port) == QC_OK && port.type == QC_F32);

  qc_context_t *context = NULL;
  require(qc_context_create(model, 2, &context) == QC_OK && qc_context_threads(context) == 2);
  require(*qc_context_target(context) && qc_context_run_bare_loop(context, QC_I8) > 0);
  qc_context_destroy(context);
  require(qc_context_create_on(model, &(qc_thread_pool_t){2, runInTurn, NULL}, &context) == QC_OK);

  float x[ROWS * 8];
  for (int i = 0; i < ROWS * 8; ++i)
    x[i] = (float)(i - 20) / 8;
  qc_tensor_t input = {QC_F32, 2, {ROWS, 8}, x, sizeof x}, outputs[OUTPUTS];
  require(qc_context_shape_outputs(context, &input, 1, outputs, OUTPUTS) == QC_OK);
  for (size_t i = 0; i < OUTPUTS; ++i)
    outputs[i].data = malloc(outputs[i].bytes);
  size_t bytes = 0;
  require(qc_context_scratch_bytes(context, &input, 1, &bytes) == QC_OK);
  qc_context_set_scratch(context, malloc(bytes), bytes);
  int64_t macs = 0;
  qc_context_observe(context, countMacs, &macs);
  require(qc_context_run(context, &input, 1, outputs, OUTPUTS) == QC_OK && macs > 0);
  for (size_t i = 0; i < 4; ++i)
    printf("%g\n", ((float *)outputs[0].data)[i]);

  qc_status_t status = qc_context_run(context, &input, 0, outputs, OUTPUTS);
  require(status == QC_INVALID_ARGUMENT && *qc_status_message(status) &&
          *qc_context_error(context));
  qc_context_destroy(context);
  return 0;
}
