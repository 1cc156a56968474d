#include "pool.h"

#include "processor.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
  /* A smaller piece of work costs more to hand over than to do. */
  MIN_CHUNK_COST = 4000,
  /* Several chunks let a fast thread take over from a slow one. */
  CHUNKS_PER_THREAD = 4,
  /* Long enough to bridge the serial dispatches of a run: some hundreds of microseconds. */
  SPINS_BEFORE_SLEEP = 20000
};

typedef struct worker {
  qc_pool_t *pool;
  size_t index;
  pthread_t thread;
} worker_t;

struct qc_pool {
  qc_thread_pool_t threads;
  pid_t process; /* The one that has the workers. A forked child has none of them. */
  atomic_size_t holders;
  atomic_bool is_busy; /* Whoever sets this owns the job below. */
  /* A thread reads these only while it holds a chunk, which keeps the job from ending. */
  const qc_job_t *job;
  int64_t chunks;

  atomic_int_fast64_t unclaimed;
  atomic_int_fast64_t unfinished;
  atomic_bool failed;
  atomic_bool stopping;
  atomic_uint epoch; /* Changes whenever there is news for the workers. */
  atomic_uint sleepers;
  size_t started;
  worker_t workers[];
};

static void run_chunks(qc_pool_t *pool, size_t thread) {
  int_fast64_t left = atomic_load(&pool->unclaimed);
  while (left > 0) {
    if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1))
      continue;
    const qc_job_t *job = pool->job;
    int64_t chunk = pool->chunks - left;
    int64_t share = job->tasks / pool->chunks, extra = job->tasks % pool->chunks;
    int64_t begin = chunk * share + (chunk < extra ? chunk : extra);
    if (job->kernel(job->sizes, job->arguments, job->scratch + thread * job->scratch_bytes, begin,
                    begin + share + (chunk < extra)))
      atomic_store(&pool->failed, true);
    atomic_fetch_sub(&pool->unfinished, 1);
    left = atomic_load(&pool->unclaimed);
  }
}

static void await_news(qc_pool_t *pool, unsigned seen) {
  for (int spin = 0; spin < SPINS_BEFORE_SLEEP; ++spin) {
    if (atomic_load(&pool->epoch) != seen)
      return;
    qc_relax();
  }
  atomic_fetch_add(&pool->sleepers, 1);
  syscall(SYS_futex, &pool->epoch, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
  atomic_fetch_sub(&pool->sleepers, 1);
}

static void announce(qc_pool_t *pool) {
  atomic_fetch_add(&pool->epoch, 1);
  if (atomic_load(&pool->sleepers))
    syscall(SYS_futex, &pool->epoch, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void *work(void *argument) {
  const worker_t *worker = argument;
  qc_pool_t *pool = worker->pool;
  qc_enter_float_mode();
  for (;;) {
    unsigned seen = atomic_load(&pool->epoch);
    if (atomic_load(&pool->stopping))
      return NULL;
    run_chunks(pool, worker->index);
    await_news(pool, seen);
  }
}

/* One of the caller's threads, whose float mode is the caller's too. */
static void work_as_guest(void *pool, size_t index) {
  uint64_t mode = qc_enter_float_mode();
  run_chunks(pool, index);
  qc_restore_float_mode(mode);
}

/* A signal for the process goes to any thread that does not block it, so workers leave such signals
 * to the application's threads. They keep those of their own faults, which would kill the process
 * if they were blocked, and that of profilers. A thread starts with its creator's mask. */
static bool start_workers(qc_pool_t *pool, size_t count) {
  static const int kept[] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGTRAP, SIGPROF};
  sigset_t workers_mask, callers_mask;
  sigfillset(&workers_mask);
  for (size_t i = 0; i < sizeof kept / sizeof *kept; ++i)
    sigdelset(&workers_mask, kept[i]);
  pthread_sigmask(SIG_SETMASK, &workers_mask, &callers_mask);
  for (; pool->started < count; ++pool->started) {
    worker_t *worker = &pool->workers[pool->started];
    *worker = (worker_t){.pool = pool, .index = pool->started + 1};
    if (pthread_create(&worker->thread, NULL, work, worker))
      break;
  }
  pthread_sigmask(SIG_SETMASK, &callers_mask, NULL);
  return pool->started == count;
}

qc_pool_t *qc_pool_create(qc_thread_pool_t threads) {
  size_t workers = threads.parallel_for ? 0 : threads.threads - 1;
  qc_pool_t *pool = calloc(1, sizeof *pool + workers * sizeof(worker_t));
  if (!pool)
    return NULL;
  pool->threads = threads;
  pool->process = getpid();
  atomic_init(&pool->holders, 1);
  if (workers && !start_workers(pool, workers)) {
    qc_pool_release(pool);
    return NULL;
  }
  return pool;
}

qc_pool_t *qc_pool_retain(qc_pool_t *pool) {
  atomic_fetch_add(&pool->holders, 1);
  return pool;
}

void qc_pool_release(qc_pool_t *pool) {
  if (!pool || atomic_fetch_sub(&pool->holders, 1) > 1)
    return;
  if (pool->process == getpid()) {
    atomic_store(&pool->stopping, true);
    announce(pool);
    for (size_t i = 0; i < pool->started; ++i)
      pthread_join(pool->workers[i].thread, NULL);
  }
  free(pool);
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static void run_on_workers(qc_pool_t *pool) {
  announce(pool);
  run_chunks(pool, 0);
  for (int64_t spin = 0; atomic_load(&pool->unfinished); ++spin) {
    if (spin < SPINS_BEFORE_SLEEP)
      qc_relax();
    else
      sched_yield();
  }
}

bool qc_pool_run(qc_pool_t *pool, const qc_job_t *job) {
  int64_t threads = (int64_t)pool->threads.threads;
  int64_t most = threads > 1 ? threads * CHUNKS_PER_THREAD : 1;
  int64_t chunks = smaller(smaller(most, job->tasks), job->cost / MIN_CHUNK_COST);
  if (chunks <= 1 || atomic_exchange(&pool->is_busy, true))
    return job->tasks == 0 || !job->kernel(job->sizes, job->arguments, job->scratch, 0, job->tasks);

  pool->job = job;
  pool->chunks = chunks;
  atomic_store(&pool->unfinished, chunks);
  atomic_store(&pool->unclaimed, chunks);
  if (pool->threads.parallel_for)
    pool->threads.parallel_for(pool->threads.user, work_as_guest, pool,
                               (size_t)smaller(threads, chunks));
  else
    run_on_workers(pool);
  bool failed = atomic_exchange(&pool->failed, false);
  atomic_store(&pool->is_busy, false);
  return !failed;
}
