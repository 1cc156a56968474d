/* Through the linker's --wrap=dlsym, quantc-run is given a copy of the model, in which every kernel
 * is `intercept_kernel`. The model's own runtime still computes the sizes and goes through the
 * instructions, and its context says which dispatch a call is for. */

#ifndef QUANTC_TEST_WRAPPED_MODEL_H
#define QUANTC_TEST_WRAPPED_MODEL_H

#include "context.h"

extern const qc_model_t *real_model;

static inline const void *table_at(qc_offset_t offset) {
  return (const char *)real_model->tables + offset;
}

/* The dispatch that a kernel is called for, with these arguments. */
const qc_dispatch_t *find_dispatch(const qc_context_t *context, void *const *arguments);

/* The program that wraps the model defines these three. */
qc_status_t intercept_create(const qc_model_t *model, size_t threads, qc_context_t **context);
qc_status_t intercept_run(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                          qc_tensor_t *outputs, size_t output_count);
int32_t intercept_kernel(const int64_t *sizes, void *const *given, void *scratch, int64_t begin,
                         int64_t end);

#endif
