#include "pool.h"

#include "affinity.h"
#include "processor.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
  /* A smaller piece of work costs more to hand over than to do. */
  MIN_PART_COST = 4000,
  /* With several parts each, a fast thread can steal from a slow one. */
  PARTS_PER_THREAD = 4,
  /* Long enough to bridge the serial dispatches of a run. */
  SPIN_NANOSECONDS = 400000,
  SPINS_PER_CLOCK_READ = 64,
  WORD_BITS = 64
};

/* The caller is thread 0, and has no pthread. */
typedef struct worker {
  /* The thread's own chunks: the next in the lower 32 bits, and their end in the upper. A thread
   * gets the same part of a dispatch in each run, so its cache keeps that part's data. */
  alignas(QC_CACHE_LINE_BYTES) atomic_uint_least64_t range;
  qc_pool_t *pool;
  size_t index;
  pthread_t thread;
} worker_t;

struct qc_pool {
  qc_thread_pool_t threads;
  pid_t process; /* The one that has the workers. A forked child has none of them. */
  size_t started;
  atomic_size_t references;
  atomic_bool stopping;

  alignas(QC_CACHE_LINE_BYTES) atomic_bool is_busy; /* Whoever sets this owns the jobs below. */
  /* A thread reads these only while it holds a chunk, which keeps the jobs from ending. Each
   * job is cut into `parts`, and a chunk is one part of one job. Chunks go round the jobs in turn,
   * so a thread gets the same parts of each job as it would if that job ran alone. */
  const qc_job_t *jobs;
  int64_t job_count, parts;
  atomic_bool failed;

  alignas(QC_CACHE_LINE_BYTES) atomic_int_fast64_t unfinished;
  /* A bit for each thread that has unclaimed chunks. Without these, each thread would read the
   * range of every other at each barrier, and the traffic would be quadratic in the threads. */
  atomic_uint_least64_t has_chunks[QC_MAX_THREADS / WORD_BITS];
  alignas(QC_CACHE_LINE_BYTES)
      atomic_uint epoch; /* Changes for each new set of jobs, and at the end. */
  atomic_uint sleepers;
  worker_t workers[];
};

/* Where a part starts, if `total` items are cut into `parts` as evenly as can be. */
static int64_t find_start(int64_t part, int64_t parts, int64_t total) {
  return part * (total / parts) + part * (total % parts) / parts;
}

/* Returns false if the kernel fails. */
static bool run_part(const qc_job_t *job, int64_t part, int64_t parts, size_t thread) {
  int64_t begin = find_start(part, parts, job->tasks),
          end = find_start(part + 1, parts, job->tasks);
  return begin == end || !job->kernel(job->sizes, job->arguments,
                                      job->scratch + thread * job->scratch_bytes, begin, end);
}

/* Takes the owner's next chunk, or returns -1. The load comes first so that threads that find the
 * range empty do not write to its cache line. */
static int64_t claim_chunk(qc_pool_t *pool, size_t owner) {
  uint64_t range = atomic_load(&pool->workers[owner].range);
  if ((uint32_t)range < range >> 32)
    range = atomic_fetch_add(&pool->workers[owner].range, 1);
  uint64_t next = (uint32_t)range, end = range >> 32;
  if (next + 1 == end)
    atomic_fetch_and(&pool->has_chunks[owner / WORD_BITS], ~((uint64_t)1 << owner % WORD_BITS));
  return next < end ? (int64_t)next : -1;
}

/* Has `thread` do the chunks that `owner` has left, and returns their number. */
static int64_t drain(qc_pool_t *pool, size_t owner, size_t thread) {
  int64_t done = 0;
  for (int64_t chunk; (chunk = claim_chunk(pool, owner)) >= 0; ++done)
    if (!run_part(&pool->jobs[chunk % pool->job_count], chunk / pool->job_count, pool->parts,
                  thread))
      atomic_store(&pool->failed, true);
  return done;
}

/* The same for the owners from `first` up to `end`. It looks only at those that have chunks. */
static int64_t steal(qc_pool_t *pool, size_t first, size_t end, size_t thread) {
  int64_t done = 0;
  for (size_t owner = first; owner < end;) {
    uint64_t bits = atomic_load(&pool->has_chunks[owner / WORD_BITS]) >> owner % WORD_BITS;
    owner += bits ? (size_t)__builtin_ctzll(bits) : WORD_BITS - owner % WORD_BITS;
    if (bits && owner < end)
      done += drain(pool, owner++, thread);
  }
  return done;
}

/* Does the thread's own chunks, and then steals what the others have not started. Each thread
 * begins with its next neighbour, so that thieves spread out. */
static void run_chunks(qc_pool_t *pool, size_t thread) {
  int64_t done = drain(pool, thread, thread);
  done += steal(pool, thread + 1, pool->threads.threads, thread);
  done += steal(pool, 0, thread, thread);
  if (done)
    atomic_fetch_sub(&pool->unfinished, done);
}

/* Spinning is bounded by time, not by a count: one pause takes from 1 to 140 cycles on different
 * processors. */
typedef struct spin {
  int64_t count, deadline;
} spin_t;

/* Waits a moment. Returns false if the spin's time is up. */
static bool spin_once(spin_t *spin) {
  qc_relax();
  if (++spin->count % SPINS_PER_CLOCK_READ)
    return true;
  struct timespec clock;
  clock_gettime(CLOCK_MONOTONIC, &clock);
  int64_t now = (int64_t)clock.tv_sec * 1000000000 + clock.tv_nsec;
  if (!spin->deadline)
    spin->deadline = now + SPIN_NANOSECONDS;
  return now < spin->deadline;
}

static void wait_for_work(qc_pool_t *pool, unsigned seen) {
  for (spin_t spin = {0}; spin_once(&spin);)
    if (atomic_load(&pool->epoch) != seen)
      return;
  atomic_fetch_add(&pool->sleepers, 1);
  syscall(SYS_futex, &pool->epoch, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
  atomic_fetch_sub(&pool->sleepers, 1);
}

/* Wakes as many sleepers as are needed for `wanted` workers to be awake. */
static void wake_workers(qc_pool_t *pool, size_t wanted) {
  atomic_fetch_add(&pool->epoch, 1);
  size_t awake = pool->started - atomic_load(&pool->sleepers);
  if (awake < wanted)
    syscall(SYS_futex, &pool->epoch, FUTEX_WAKE_PRIVATE, (int)(wanted - awake), NULL, NULL, 0);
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
    wait_for_work(pool, seen);
  }
}

/* The task for a pool that the application owns. Its threads get their float mode back. */
static void work_on_callers_thread(void *pool, size_t index) {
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
    worker_t *worker = &pool->workers[pool->started + 1];
    worker->pool = pool;
    worker->index = pool->started + 1;
    if (pthread_create(&worker->thread, NULL, work, worker))
      break;
  }
  pthread_sigmask(SIG_SETMASK, &callers_mask, NULL);
  return pool->started == count;
}

/* A thread also starts with its creator's affinity, which may be a single processor. */
static bool start_workers_on_all_processors(qc_pool_t *pool, size_t count) {
  qc_affinity_t callers = qc_get_thread_affinity(), all = qc_get_process_affinity();
  if (memcmp(&callers, &all, sizeof all) == 0)
    return start_workers(pool, count);
  qc_set_thread_affinity(&all);
  bool started = start_workers(pool, count);
  qc_set_thread_affinity(&callers);
  return started;
}

qc_pool_t *qc_pool_create(qc_thread_pool_t threads) {
  size_t workers = threads.parallel_for ? 0 : threads.threads - 1;
  size_t bytes = sizeof(qc_pool_t) + threads.threads * sizeof(worker_t);
  qc_pool_t *pool = aligned_alloc(alignof(qc_pool_t), bytes);
  if (!pool)
    return NULL;
  memset(pool, 0, bytes);
  pool->threads = threads;
  pool->process = getpid();
  atomic_init(&pool->references, 1);
  if (workers && !start_workers_on_all_processors(pool, workers)) {
    qc_pool_release(pool);
    return NULL;
  }
  return pool;
}

qc_pool_t *qc_pool_retain(qc_pool_t *pool) {
  atomic_fetch_add(&pool->references, 1);
  return pool;
}

void qc_pool_release(qc_pool_t *pool) {
  if (!pool || atomic_fetch_sub(&pool->references, 1) > 1)
    return;
  if (pool->process == getpid()) {
    atomic_store(&pool->stopping, true);
    wake_workers(pool, pool->started);
    for (size_t i = 1; i <= pool->started; ++i)
      pthread_join(pool->workers[i].thread, NULL);
  }
  free(pool);
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static void run_on_workers(qc_pool_t *pool, size_t threads) {
  wake_workers(pool, threads - 1);
  run_chunks(pool, 0);
  for (spin_t spin = {0}; atomic_load(&pool->unfinished);)
    if (!spin_once(&spin))
      sched_yield();
}

static int64_t count_parts(int64_t threads, const qc_job_t *jobs, size_t count) {
  int64_t most = threads > 1 ? threads * PARTS_PER_THREAD : 1, tasks = 0, affordable = 0;
  for (const qc_job_t *job = jobs; job < jobs + count; ++job) {
    tasks = job->tasks > tasks ? job->tasks : tasks;
    affordable += job->cost / MIN_PART_COST;
  }
  return smaller(smaller(most, tasks), affordable);
}

bool qc_pool_run(qc_pool_t *pool, const qc_job_t *jobs, size_t count) {
  int64_t threads = pool ? (int64_t)pool->threads.threads : 1,
          parts = count_parts(threads, jobs, count);
  if (parts <= 1 || atomic_exchange(&pool->is_busy, true)) {
    for (size_t i = 0; i < count; ++i)
      if (!run_part(&jobs[i], 0, 1, 0))
        return false;
    return true;
  }

  pool->jobs = jobs;
  pool->job_count = (int64_t)count;
  pool->parts = parts;
  int64_t chunks = parts * pool->job_count;
  atomic_store(&pool->unfinished, chunks);
  int64_t owners = smaller(threads, parts);
  /* The bits come first, since a thread that is still awake may claim a range at once. */
  for (int64_t first = 0; first < owners; first += WORD_BITS)
    atomic_store(&pool->has_chunks[first / WORD_BITS],
                 UINT64_MAX >> (WORD_BITS - smaller(owners - first, WORD_BITS)));
  for (int64_t i = 0; i < owners; ++i)
    atomic_store(&pool->workers[i].range, (uint64_t)(find_start(i + 1, owners, chunks) << 32 |
                                                     find_start(i, owners, chunks)));
  if (pool->threads.parallel_for)
    pool->threads.parallel_for(pool->threads.user, work_on_callers_thread, pool, (size_t)owners);
  else
    run_on_workers(pool, (size_t)owners);
  bool failed = atomic_exchange(&pool->failed, false);
  atomic_store(&pool->is_busy, false);
  return !failed;
}
