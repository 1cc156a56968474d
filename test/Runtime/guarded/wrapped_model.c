#include "wrapped_model.h"

#include "request.h"

const qc_model_t *real_model;

/* The runtime has passed the instructions of all that run together, and each has its own arguments.
 */
const qc_dispatch_t *find_dispatch(const qc_context_t *context, void *const *arguments) {
  const qc_instruction_t *instructions = table_at(context->variant->instructions.offset);
  const qc_dispatch_t *dispatch =
      (const qc_dispatch_t *)table_at(context->variant->dispatches.offset) +
      instructions[context->next_instruction - 1].dispatch;
  while (context->arguments + dispatch->first_argument > arguments)
    --dispatch;
  return dispatch;
}

/* The tables do not count the kernels, so this finds the last that a dispatch uses. */
static size_t count_kernels(void) {
  const qc_array_t list = real_model->tables->variants;
  const qc_variant_t *variants = table_at(list.offset);
  size_t count = 0;
  for (const qc_variant_t *variant = variants; variant < variants + list.count; ++variant) {
    const qc_dispatch_t *dispatches = table_at(variant->dispatches.offset);
    for (size_t i = 0; i < variant->dispatches.count; ++i)
      count = dispatches[i].kernel < count ? count : dispatches[i].kernel + 1;
  }
  return count;
}

static const qc_model_t *get_intercepted_model(void) {
  static qc_api_t api;
  static qc_model_t model;
  api = *qc_api_of(real_model);
  api.create = intercept_create;
  api.run = intercept_run;
  size_t count = count_kernels();
  qc_kernel_t *kernels = (qc_kernel_t *)allocate(count, sizeof *kernels);
  for (size_t i = 0; i < count; ++i)
    kernels[i] = intercept_kernel;
  model = *real_model;
  model.api = &api;
  model.kernels = kernels;
  return &model;
}

/* NOLINTBEGIN(*-reserved-identifier,readability-identifier-naming) */
void *__real_dlsym(void *library, const char *name);

void *__wrap_dlsym(void *library, const char *name) {
  const qc_model_t *(*entry)(void) = (const qc_model_t *(*)(void))__real_dlsym(library, name);
  real_model = entry ? entry() : NULL;
  return entry ? (void *)get_intercepted_model : NULL;
}
/* NOLINTEND(*-reserved-identifier,readability-identifier-naming) */
