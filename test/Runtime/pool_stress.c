/* Drives the runtime's thread pool with kernels that check how they are called. */

#include "../../python-free-runtime/src/pool.h"
#include "expect.h"

#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

enum {
  THREADS = 67, /* More than one word of the pool's bits holds. */
  CALLERS = 6,
  ROUNDS = 150,
  MOST_JOBS = 3,
  MOST_TASKS = 200,
  SECONDS_FOR_A_HANG = 300
};

static qc_job_t make_job(qc_kernel_t kernel, void *const *arguments, char *scratch, int64_t tasks) {
  return (qc_job_t){kernel, NULL, arguments, scratch, 1, tasks, INT64_MAX};
}

/* No task ends before all have begun, so a worker that misses its wake-up hangs the test. */
static int32_t meet_the_others(const int64_t *sizes, void *const *arguments, void *scratch,
                               int64_t begin, int64_t end) {
  ++*(char *)scratch;
  pthread_barrier_wait(arguments[0]);
  return 0;
}

/* The gaps between jobs find the workers spinning, falling asleep, and asleep. */
static void check_that_all_wake(qc_pool_t *pool) {
  pthread_barrier_t barrier;
  EXPECT(pthread_barrier_init(&barrier, NULL, THREADS) == 0);
  void *arguments[] = {&barrier};
  for (unsigned round = 0; round < ROUNDS; ++round) {
    char scratch[THREADS] = {0};
    qc_job_t job = make_job(meet_the_others, arguments, scratch, THREADS);
    EXPECT(qc_pool_run(pool, &job, 1));
    for (size_t thread = 0; thread < THREADS; ++thread)
      EXPECT(scratch[thread] == 1);
    if (round % 3)
      usleep(round * round / 4);
  }
  pthread_barrier_destroy(&barrier);
}

/* Counts each task in the first argument, and fails on the task that the second names. */
static int32_t count_tasks(const int64_t *sizes, void *const *arguments, void *scratch,
                           int64_t begin, int64_t end) {
  ++*(unsigned char *)scratch;
  for (int64_t task = begin; task < end; ++task)
    ++((int *)arguments[0])[task];
  int64_t failing = *(int64_t *)arguments[1];
  return begin <= failing && failing < end;
}

static void *run_jobs_and_release(void *pool) {
  for (int64_t round = 0; round < ROUNDS; ++round) {
    int counts[MOST_JOBS][MOST_TASKS] = {0};
    char scratch[THREADS] = {0};
    size_t count = (size_t)(1 + round % MOST_JOBS);
    int64_t failing[MOST_JOBS];
    void *arguments[MOST_JOBS][2];
    qc_job_t jobs[MOST_JOBS];
    for (size_t i = 0; i < count; ++i) {
      int64_t tasks = (round * 37 % MOST_TASKS) >> (round + 2 * i) % 7;
      failing[i] = round % 4 == 1 && i == count - 1 && tasks > 0 ? tasks / 2 : -1;
      arguments[i][0] = counts[i];
      arguments[i][1] = &failing[i];
      jobs[i] = make_job(count_tasks, arguments[i], scratch, tasks);
    }
    EXPECT(qc_pool_run(pool, jobs, count) == (failing[count - 1] < 0));
    for (size_t i = 0; i < count; ++i)
      for (int64_t task = 0; task < MOST_TASKS; ++task)
        EXPECT(counts[i][task] == (task < jobs[i].tasks));
  }
  qc_pool_release(pool);
  return NULL;
}

int main(void) {
  alarm(SECONDS_FOR_A_HANG);
  qc_pool_t *pool = qc_pool_create((qc_thread_pool_t){.threads = THREADS});
  EXPECT(pool != NULL);
  check_that_all_wake(pool);

  pthread_t callers[CALLERS];
  for (size_t i = 0; i < CALLERS; ++i)
    EXPECT(pthread_create(&callers[i], NULL, run_jobs_and_release, qc_pool_retain(pool)) == 0);
  qc_pool_release(pool);
  for (size_t i = 0; i < CALLERS; ++i)
    EXPECT(pthread_join(callers[i], NULL) == 0);
  puts("all expectations met");
  return 0;
}
