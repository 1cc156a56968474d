/* The processors on which a context's workers may run. */

#ifndef QUANTC_AFFINITY_H
#define QUANTC_AFFINITY_H

#include <stddef.h>
#include <stdint.h>

enum { QC_AFFINITY_WORDS = 128 };

/* A bit for each processor. */
typedef struct qc_affinity {
  uint64_t words[QC_AFFINITY_WORDS];
} qc_affinity_t;

/* These two are about the calling thread, whose affinity a new thread inherits. */
qc_affinity_t qc_get_thread_affinity(void);
void qc_set_thread_affinity(const qc_affinity_t *affinity);

/* Linux keeps an affinity only for each thread. This joins those of the calling and the main
 * thread, and the processors that OpenMP took from them when it bound them. */
qc_affinity_t qc_get_process_affinity(void);

/* How many threads the process's affinity and CPU quota can keep busy. */
size_t qc_available_threads(void);

#endif
