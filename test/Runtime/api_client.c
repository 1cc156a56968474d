/* Uses two models through the C API, as an application would. Both take i64[n] ids for a table of
 * 10 rows and u8[n,5] bytes, and give f32[n,3]. The second doubles the result of the first. */

#include "expect.h"
#include "quantc/runtime.h"

#include <fenv.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const qc_model_t *first_get(void);
const qc_model_t *second_get(void);

/* Memory that ends where an unreadable page starts. */
static void *before_guard_page(size_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = (bytes / page + 1) * page;
  char *start = mmap(NULL, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(start != MAP_FAILED && mprotect(start, usable, PROT_READ | PROT_WRITE) == 0);
  return start + usable - bytes;
}

typedef struct call {
  qc_tensor_t inputs[2];
  qc_tensor_t output;
} call_t;

static call_t make_call(qc_context_t *context, size_t rows) {
  int64_t n = (int64_t)rows;
  call_t call = {.inputs = {{QC_I64, 1, {n}, before_guard_page(rows * 8), rows * 8},
                            {QC_U8, 2, {n, 5}, before_guard_page(rows * 5), rows * 5}}};
  for (size_t i = 0; i < rows; ++i)
    ((int64_t *)call.inputs[0].data)[i] = (int64_t)(i % 10);
  for (size_t i = 0; i < rows * 5; ++i)
    ((uint8_t *)call.inputs[1].data)[i] = (uint8_t)(i * 37);
  EXPECT(qc_context_shape_outputs(context, call.inputs, 2, &call.output, 1) == QC_OK);
  EXPECT(call.output.type == QC_F32 && call.output.shape[0] == n && call.output.bytes == rows * 12);
  call.output.data = before_guard_page(call.output.bytes);
  return call;
}

static qc_status_t run(qc_context_t *context, call_t *call) {
  return qc_context_run(context, call->inputs, 2, &call->output, 1);
}

enum { CALLERS = 8, POOL_THREADS = 3, MANY_THREADS = 13 };
static const size_t row_counts[] = {1, 20000, 0, 7, 16, 30001};
enum { TURNS = sizeof row_counts / sizeof *row_counts };
/* The first model's, from one thread alone. */
static const float *serial_results[TURNS];

static void run_serially(void) {
  qc_context_t *context = NULL;
  EXPECT(qc_context_create(first_get(), 1, &context) == QC_OK);
  for (size_t turn = 0; turn < TURNS; ++turn) {
    call_t call = make_call(context, row_counts[turn]);
    EXPECT(run(context, &call) == QC_OK);
    serial_results[turn] = call.output.data;
  }
  qc_context_destroy(context);
}

static int rounds_up(void) {
  volatile float one = 1, tiny = 1e-20F;
  return one + tiny > 1;
}

static void expect_serial_result(qc_context_t *context, size_t turn, float factor) {
  call_t call = make_call(context, row_counts[turn]);
  /* The caller's rounding mode neither changes results nor is changed. */
  EXPECT(fesetround(FE_UPWARD) == 0 && run(context, &call) == QC_OK);
  EXPECT(rounds_up() && fesetround(FE_TONEAREST) == 0);
  for (size_t i = 0; i < row_counts[turn] * 3; ++i)
    EXPECT(serial_results[turn][i] * factor == ((float *)call.output.data)[i]);
}

static void *use_both_models(void *unused) {
  qc_context_t *first = NULL, *second = NULL;
  EXPECT(qc_context_create(first_get(), 1, &first) == QC_OK);
  EXPECT(qc_context_create(second_get(), 3, &second) == QC_OK);
  for (size_t turn = 0; turn < TURNS; ++turn) {
    expect_serial_result(first, turn, 1);
    expect_serial_result(second, turn, 2);
  }
  qc_context_destroy(first);
  qc_context_destroy(second);
  return NULL;
}

static void *use_shared_threads(void *context) {
  for (size_t turn = 0; turn < TURNS; ++turn)
    expect_serial_result(context, turn, 1);
  qc_context_destroy(context);
  return NULL;
}

/* The threads outlive the context that started them. */
static void check_sharing(void) {
  qc_context_t *owner = NULL;
  EXPECT(qc_context_create(first_get(), MANY_THREADS, &owner) == QC_OK);
  pthread_t callers[CALLERS];
  for (size_t i = 0; i < CALLERS; ++i) {
    qc_context_t *context = NULL;
    EXPECT(qc_context_create_sharing(owner, &context) == QC_OK);
    EXPECT(qc_context_threads(context) == MANY_THREADS);
    EXPECT(pthread_create(&callers[i], NULL, use_shared_threads, context) == 0);
  }
  use_shared_threads(owner);
  for (size_t i = 0; i < CALLERS; ++i)
    EXPECT(pthread_join(callers[i], NULL) == 0);
}

static void count_kernel(void *count, const qc_kernel_report_t *report) { ++*(int *)count; }

static void start_and_pause(qc_context_t *context, call_t *call) {
  int finished = 1;
  EXPECT(qc_context_run_for(context, call->inputs, 2, &call->output, 1, 0, &finished) == QC_OK);
  EXPECT(!finished);
}

static void check_pausing(void) {
  qc_context_t *context = NULL;
  EXPECT(qc_context_create(first_get(), 2, &context) == QC_OK);
  int kernels = 0, finished = 0;
  qc_context_observe(context, count_kernel, &kernels);
  call_t call = make_call(context, row_counts[1]);
  EXPECT(fesetround(FE_UPWARD) == 0);
  start_and_pause(context, &call);
  for (int calls = 1; !finished; ++calls) {
    EXPECT(kernels == calls && rounds_up());
    EXPECT(qc_context_resume(context, 0, &finished) == QC_OK);
  }
  EXPECT(fesetround(FE_TONEAREST) == 0);
  EXPECT(memcmp(call.output.data, serial_results[1], call.output.bytes) == 0);
  EXPECT(qc_context_resume(context, 0, &finished) == QC_INVALID_ARGUMENT);

  /* New sizes or new memory drop a paused run. */
  start_and_pause(context, &call);
  make_call(context, 1);
  EXPECT(qc_context_resume(context, 0, &finished) == QC_INVALID_ARGUMENT && finished);
  start_and_pause(context, &call);
  qc_context_set_scratch(context, NULL, 0);
  EXPECT(qc_context_resume(context, 0, &finished) == QC_INVALID_ARGUMENT);
  EXPECT(strcmp(qc_context_error(context), "no run is paused") == 0);

  start_and_pause(context, &call);
  expect_serial_result(context, 3, 1);
  start_and_pause(context, &call);
  EXPECT(qc_context_resume(context, UINT32_MAX, &finished) == QC_OK && finished);
  start_and_pause(context, &call);
  qc_context_destroy(context);
}

typedef struct assignment {
  qc_task_t task;
  void *argument;
  size_t index;
  pthread_t thread;
} assignment_t;

static void *do_assignment(void *given) {
  const assignment_t *assignment = given;
  EXPECT(fesetround(FE_UPWARD) == 0);
  assignment->task(assignment->argument, assignment->index);
  EXPECT(rounds_up());
  return NULL;
}

static void run_on_new_threads(void *calls, qc_task_t task, void *argument, size_t count) {
  ++*(int *)calls;
  assignment_t assignments[POOL_THREADS];
  EXPECT(count <= POOL_THREADS);
  for (size_t i = 0; i < count; ++i) {
    assignments[i] = (assignment_t){.task = task, .argument = argument, .index = i};
    EXPECT(pthread_create(&assignments[i].thread, NULL, do_assignment, &assignments[i]) == 0);
  }
  for (size_t i = 0; i < count; ++i)
    EXPECT(pthread_join(assignments[i].thread, NULL) == 0);
}

static void run_backwards(void *calls, qc_task_t task, void *argument, size_t count) {
  ++*(int *)calls;
  while (count > 0)
    task(argument, --count);
}

static void check_own_resources(qc_thread_pool_t pool) {
  qc_context_t *context = NULL;
  EXPECT(qc_context_create_on(first_get(), &pool, &context) == QC_INVALID_ARGUMENT && !context);
  int calls = 0;
  pool.threads = POOL_THREADS;
  pool.user = &calls;
  EXPECT(qc_context_create_on(first_get(), &pool, &context) == QC_OK);
  for (size_t turn = 0; turn < TURNS; ++turn) {
    call_t call = make_call(context, row_counts[turn]);
    size_t bytes = 0;
    EXPECT(qc_context_scratch_bytes(context, call.inputs, 2, &bytes) == QC_OK);
    void *scratch = memset(before_guard_page(bytes), 0xff, bytes);
    qc_context_set_scratch(context, scratch, bytes - 1);
    EXPECT(run(context, &call) == QC_OUT_OF_RESOURCES);
    EXPECT(strstr(qc_context_error(context), "bytes of scratch memory") != NULL);
    qc_context_set_scratch(context, scratch, bytes);
    expect_serial_result(context, turn, 1);
    qc_context_set_scratch(context, NULL, 0);
    expect_serial_result(context, turn, 1);
  }
  EXPECT(calls > 0);
  qc_context_destroy(context);
}

static void expect_refusal(qc_context_t *context, call_t call, const char *words) {
  EXPECT(run(context, &call) == QC_INVALID_ARGUMENT);
  EXPECT(strstr(qc_context_error(context), words) != NULL);
}

static void check_refusals(void) {
  qc_context_t *context = NULL;
  EXPECT(qc_context_create(first_get(), 5000, &context) == QC_INVALID_ARGUMENT && !context);
  EXPECT(qc_context_create(first_get(), 0, &context) == QC_OK && qc_context_threads(context) >= 1);
  call_t good = make_call(context, 3), bad = good;
  --bad.inputs[1].bytes;
  expect_refusal(context, bad, "input 'bytes' has 14 bytes of data, expected 15");
  bad = good;
  bad.output.data = NULL;
  expect_refusal(context, bad, "output 'y' has 0 bytes");
  bad = good;
  bad.inputs[0].shape[0] = -3;
  expect_refusal(context, bad, "input 'ids' has a negative size");
  bad.inputs[0].shape[0] = bad.inputs[1].shape[0] = INT64_MAX;
  expect_refusal(context, bad, "does not fit 64 bits; input 'ids'");
  bad = make_call(context, 30000);
  ((int64_t *)bad.inputs[0].data)[29999] = 10;
  expect_refusal(context, bad, "an index from input 'ids' is outside the table");
  EXPECT(run(context, &good) == QC_OK);
  qc_context_destroy(context);
}

int main(void) {
  qc_port_t port;
  EXPECT(qc_model_input_count(first_get()) == 2 && qc_model_output_count(first_get()) == 1);
  EXPECT(qc_model_input(first_get(), 1, &port) == QC_OK && strcmp(port.name, "bytes") == 0);
  EXPECT(port.shape[0] == -1 && strcmp(port.size_names[0], "n") == 0 && port.shape[1] == 5);
  EXPECT(qc_model_output(first_get(), 1, &port) == QC_INVALID_ARGUMENT);
  check_refusals();

  run_serially();
  pthread_t callers[CALLERS];
  for (size_t i = 0; i < CALLERS; ++i)
    EXPECT(pthread_create(&callers[i], NULL, use_both_models, NULL) == 0);
  for (size_t i = 0; i < CALLERS; ++i)
    EXPECT(pthread_join(callers[i], NULL) == 0);
  check_sharing();
  check_pausing();
  check_own_resources((qc_thread_pool_t){.parallel_for = run_on_new_threads});
  check_own_resources((qc_thread_pool_t){.parallel_for = run_backwards});
  puts("all expectations met");
  return 0;
}
