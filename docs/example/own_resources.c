/* Runs a model on the application's own threads and memory. */

#include "classifier.h"

#include <stdio.h>
#include <stdlib.h>

static void parallelFor(void *user, qc_task_t task, void *argument, size_t count) {
#pragma omp parallel for
  for (size_t i = 0; i < count; ++i)
    task(argument, i);
}

int main(void) {
  qc_thread_pool_t pool = {.threads = 4, .parallel_for = parallelFor};
  qc_context_t *context = NULL;
  if (qc_context_create_on(classifier_get(), &pool, &context) != QC_OK)
    return 1;

  float signal[4] = {-1, -0.5F, 0.5F, 1}, scores[3];
  qc_tensor_t input = {QC_F32, 2, {1, 4}, signal, sizeof signal};
  qc_tensor_t output = {.data = scores, .bytes = sizeof scores};
  size_t bytes = 0;
  qc_status_t status = qc_context_scratch_bytes(context, &input, 1, &bytes);
  void *scratch = malloc(bytes);
  qc_context_set_scratch(context, scratch, bytes);
  if (status == QC_OK)
    status = qc_context_run(context, &input, 1, &output, 1);
  if (status == QC_OK)
    printf("rises %.3f\n", scores[0]);

  qc_context_destroy(context);
  free(scratch);
  return status != QC_OK;
}
