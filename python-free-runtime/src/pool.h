/* Threads that share the tasks of a few kernels at a time. */

#ifndef QUANTC_POOL_H
#define QUANTC_POOL_H

#include "quantc/abi.h"

#include <stdbool.h>

enum {
  QC_MAX_THREADS = 1024,
  /* Some processors fetch cache lines in pairs. */
  QC_CACHE_LINE_BYTES = 128
};

typedef struct qc_pool qc_pool_t;

typedef struct qc_job {
  qc_kernel_t kernel;
  const int64_t *sizes;
  void *const *arguments;
  char *scratch; /* `scratch_bytes` for each thread. */
  size_t scratch_bytes;
  int64_t tasks;
  int64_t cost;
} qc_job_t;

/* Starts workers unless `threads` has a function; the calling thread then counts as one. Returns
 * NULL if memory or threads are short. */
qc_pool_t *qc_pool_create(qc_thread_pool_t threads);
/* Adds a reference, and returns `pool`. A new pool has one. */
qc_pool_t *qc_pool_retain(qc_pool_t *pool);
/* Drops a reference. The last one ends the workers and frees the pool. NULL is allowed. */
void qc_pool_release(qc_pool_t *pool);

/* Does the tasks of all the jobs, in any order. Returns when every task is done; false if a kernel
 * failed on any. Several threads may call this at once: one gets the workers, and each of the
 * others does its tasks itself. So does one whose `pool` is NULL. */
bool qc_pool_run(qc_pool_t *pool, const qc_job_t *jobs, size_t count);

#endif
