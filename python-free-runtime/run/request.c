#include "request.h"

#include <stdlib.h>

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
