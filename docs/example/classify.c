#include "classifier.h"

#include <stdio.h>

int main(void) {
  qc_context_t *context = NULL;
  qc_status_t status = qc_context_create(classifier_get(), /*threads=*/1, &context);
  if (status != QC_OK) {
    puts(qc_status_message(status));
    return 1;
  }

  float signals[2][4] = {{-1, -0.5F, 0.5F, 1}, {1, 0.5F, -0.5F, -1}}, scores[2][3];
  qc_tensor_t input = {QC_F32, 2, {2, 4}, signals, sizeof signals};
  qc_tensor_t output = {.data = scores, .bytes = sizeof scores};
  status = qc_context_run(context, &input, 1, &output, 1);
  if (status != QC_OK)
    puts(qc_context_error(context));
  for (int i = 0; status == QC_OK && i < 2; ++i)
    printf("rises %.3f, falls %.3f, flat %.3f\n", scores[i][0], scores[i][1], scores[i][2]);

  qc_context_destroy(context);
  return status != QC_OK;
}
