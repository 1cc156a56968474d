/* Turns quantc-run into quantc-run-chunks, for `tools/dev bench schedule`. It splits the work as
 * for --threads, but does it all on one. Each line has the microseconds of the chunks between two
 * barriers, a tab, and the name of the last dispatch among them. */

#include "wrapped_model.h"

#include <stdio.h>
#include <time.h>

enum { RUNS = 9, MAX_CHUNKS = 4096 };

static const qc_context_t *running;
static double times[MAX_CHUNKS];
static size_t chunks;
/* Of the chunks in `times`. */
static size_t instruction;
static const char *name;

static double read_microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void print_chunks(void) {
  for (size_t i = 0; i < chunks; ++i)
    printf("%.2f ", times[i]);
  if (chunks)
    printf("\t%s\n", name);
  chunks = 0;
}

int32_t intercept_kernel(const int64_t *sizes, void *const *given, void *scratch, int64_t begin,
                         int64_t end) {
  if (running->next_instruction != instruction)
    print_chunks();
  const qc_dispatch_t *dispatch = find_dispatch(running, given);
  instruction = running->next_instruction;
  name = table_at(dispatch->name);
  double start = read_microseconds();
  int32_t status = real_model->kernels[dispatch->kernel](sizes, given, scratch, begin, end);
  if (chunks < MAX_CHUNKS)
    times[chunks++] = read_microseconds() - start;
  return status;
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
  qc_status_t status = QC_OK;
  for (int run = 0; run < RUNS && !status; ++run) {
    status = real_model->api->run(context, inputs, input_count, outputs, output_count);
    print_chunks();
    printf("\n");
  }
  return status;
}
