#include "request.h"

#include <stdlib.h>
#include <string.h>

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  if (!memory) {
    qc_complain("quantc-run", "out of memory");
    exit(EXIT_FAILURE);
  }
  return memory;
}

bool check(const request_t *request, qc_status_t status) {
  return !status || qc_complain(request->path, "%s", qc_context_error(request->context));
}

bool run_once(const request_t *request) {
  return check(request, qc_context_run(request->context, request->inputs, request->input_count,
                                       request->outputs, request->output_count));
}

bool fetch_late_outputs(const request_t *request) {
  for (size_t i = 0; i < request->output_count; ++i) {
    qc_tensor_t *output = &request->outputs[i], late;
    bool is_late = false;
    for (size_t axis = 0; axis < output->rank; ++axis)
      is_late |= output->shape[axis] < 0;
    if (!is_late)
      continue;
    if (!check(request, qc_context_late_output(request->context, i, &late)))
      return false;
    free(output->data);
    *output = late;
    output->data = memcpy(allocate(late.bytes, 1), late.data, late.bytes);
  }
  return true;
}
