/* Uses a release's model and a new one, from the same source, through the newest API. Prints the
 * first row of the scores of each. Their headers are included from the command line. */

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

enum { OUTPUTS = 9, ROWS = 6 };

/* Returns how often the run paused. */
static int runInSteps(const qc_model_t *model, qc_status_t sharing, qc_tensor_t *outputs) {
  qc_context_t *context = NULL, *other = NULL;
  EXPECT(qc_context_create(model, 2, &context) == QC_OK);
  EXPECT(qc_context_create_sharing(context, &other) == sharing);
  qc_context_destroy(other);

  float x[ROWS * 8];
  for (int i = 0; i < ROWS * 8; ++i)
    x[i] = (float)(i - 20) / 8;
  qc_tensor_t input = {QC_F32, 2, {ROWS, 8}, x, sizeof x};
  EXPECT(qc_context_shape_outputs(context, &input, 1, outputs, OUTPUTS) == QC_OK);
  for (size_t i = 0; i < OUTPUTS; ++i)
    outputs[i].data = malloc(outputs[i].bytes);
  int finished = 0, pauses = 0;
  EXPECT(qc_context_run_for(context, &input, 1, outputs, OUTPUTS, 0, &finished) == QC_OK);
  for (; !finished; ++pauses)
    EXPECT(qc_context_resume(context, 0, &finished) == QC_OK);
  EXPECT(qc_context_resume(context, 0, &finished) == QC_INVALID_ARGUMENT);
  qc_context_destroy(context);
  return pauses;
}

int main(void) {
  /* Each model runs on the runtime that it was compiled with. */
  EXPECT(qc_api_of(stored_get())->version == 1 && qc_api_of(fresh_get())->version >= 2);
  static qc_tensor_t stored[OUTPUTS], fresh[OUTPUTS];
  EXPECT(runInSteps(stored_get(), QC_INVALID_ARGUMENT, stored) == 0);
  EXPECT(runInSteps(fresh_get(), QC_OK, fresh) > 0);
  for (size_t i = 0; i < 8; ++i)
    printf("%g\n", ((float *)(i < 4 ? stored : fresh)[0].data)[i % 4]);
  return 0;
}
