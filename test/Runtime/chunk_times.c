/* Turns quantc-run into quantc-run-chunks, for `tools/dev bench schedule`. It splits the work as
 * for --threads, but does it all on one. Each dispatch prints a line with the microseconds of its
 * chunks, a tab, and its name. */

#include "wrapped_model.h"

#include <stdio.h>
#include <time.h>

enum { RUNS = 9, MAX_CHUNKS = 4096 };

static const qc_context_t *running;
static double times[MAX_CHUNKS];
static size_t chunks;

static double read_microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int32_t intercept_kernel(const int64_t *sizes, void *const *given, void *scratch, int64_t begin,
                         int64_t end) {
  qc_kernel_t kernel = real_model->kernels[get_current_dispatch(running)->kernel];
  double start = read_microseconds();
  int32_t status = kernel(sizes, given, scratch, begin, end);
  if (chunks < MAX_CHUNKS)
    times[chunks++] = read_microseconds() - start;
  return status;
}

static void print_dispatch(void *user, const qc_kernel_report_t *report) {
  (void)user;
  for (size_t i = 0; i < chunks; ++i)
    printf("%.2f ", times[i]);
  printf("\t%s\n", report->name);
  chunks = 0;
}

/* The first thread takes over the chunks of all the others, in their order. */
static void run_first_thread(void *user, qc_task_t task, void *argument, size_t count) {
  (void)user;
  for (size_t i = 0; i < count; ++i)
    task(argument, i);
}

qc_status_t intercept_create(const qc_model_t *model, size_t threads, qc_context_t **context) {
  qc_thread_pool_t pool = {threads, run_first_thread, NULL};
  return real_model->api->create_on(model, &pool, context);
}

qc_status_t intercept_run(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                          qc_tensor_t *outputs, size_t output_count) {
  running = context;
  qc_context_observe(context, print_dispatch, NULL);
  qc_status_t status = QC_OK;
  for (int run = 0; run < RUNS && !status; ++run) {
    status = real_model->api->run(context, inputs, input_count, outputs, output_count);
    printf("\n");
  }
  return status;
}
