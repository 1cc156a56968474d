/* Runs a release's model and a new one from the same source, and prints the first row of the
 * scores of each. Their headers are included from the command line. */

#include "../Runtime/expect.h"
#include "quantc/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(readability-identifier-naming) */
const qc_model_t *stored_get(void);
const qc_model_t *fresh_get(void);
/* NOLINTEND(readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

enum { MAX_OUTPUTS = 16, ROWS = 6 };

static void printFirstRow(const qc_model_t *model) {
  qc_context_t *context = NULL, *other = NULL;
  EXPECT(qc_context_create(model, 2, &context) == QC_OK);
  qc_status_t status = qc_context_create_sharing(context, &other);
  EXPECT(status == (qc_has_revision(model, 2) ? QC_OK : QC_OUTDATED_MODEL));
  qc_context_destroy(other);

  float x[ROWS * 8];
  for (int i = 0; i < ROWS * 8; ++i)
    x[i] = (float)(i - 20) / 8;
  qc_tensor_t input = {QC_F32, 2, {ROWS, 8}, x, sizeof x}, outputs[MAX_OUTPUTS];
  size_t count = qc_model_output_count(model);
  EXPECT(qc_context_shape_outputs(context, &input, 1, outputs, count) == QC_OK);
  for (size_t i = 0; i < count; ++i)
    outputs[i].data = malloc(outputs[i].bytes + 1);
  EXPECT(qc_context_run(context, &input, 1, outputs, count) == QC_OK);
  for (size_t i = 0; i < 4; ++i)
    printf("%g\n", ((float *)outputs[0].data)[i]);
  for (size_t i = 0; i < count; ++i)
    free(outputs[i].data);
  qc_context_destroy(context);
}

int main(void) {
  /* Each model runs on the runtime that it was compiled with. */
  EXPECT(qc_has_revision(fresh_get(), QC_API_REVISION));
  EXPECT(!qc_has_revision(stored_get(), QC_API_REVISION));
  printFirstRow(stored_get());
  printFirstRow(fresh_get());
  return 0;
}
