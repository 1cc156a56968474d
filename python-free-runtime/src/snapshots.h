/* The values that a sequence's replaced states had after some of its runs.
 *
 * A run reads the latest snapshot and writes a new one, so keeping them costs no copy. A rewind
 * goes back to the nearest, and the tokens after it run again. */

#ifndef QUANTC_RUNTIME_SNAPSHOTS_H
#define QUANTC_RUNTIME_SNAPSHOTS_H

#include <stdbool.h>
#include <stddef.h>

enum { QC_MAX_SNAPSHOTS = 9 };

typedef struct qc_snapshot {
  /* All replaced states, one after the other. */
  char *data;
  /* The number of tokens that they have seen. */
  size_t length;
} qc_snapshot_t;

typedef struct qc_snapshots {
  /* The first `count` are valid, in rising order. The very first is that of no tokens, which is
   * all zeros. The others only keep their memory, if they have any. */
  qc_snapshot_t list[QC_MAX_SNAPSHOTS];
  size_t count, bytes;
} qc_snapshots_t;

/* Zeros, of which only the pages that get written take memory. Kernels may read past the end.
 * Returns NULL if the system has no addresses left. */
char *qc_map_zeros(size_t bytes);
void qc_unmap(char *data, size_t bytes);

/* These return false if memory is short. The snapshots must be freed even then. */
bool qc_start_snapshots(qc_snapshots_t *snapshots, size_t bytes);
/* The copy gets only the latest snapshot of at most `length` tokens. */
bool qc_copy_snapshot(qc_snapshots_t *copy, const qc_snapshots_t *snapshots, size_t length);
void qc_free_snapshots(qc_snapshots_t *snapshots);

/* Forgets those of more than `length` tokens, and returns the length of the latest that is left. */
size_t qc_rewind_snapshots(qc_snapshots_t *snapshots, size_t length);
/* The memory for the next snapshot, for which an earlier one may have to go. */
char *qc_reserve_snapshot(qc_snapshots_t *snapshots);
/* Makes that memory the latest snapshot. */
void qc_commit_snapshot(qc_snapshots_t *snapshots, size_t length);

static inline char *qc_latest_snapshot(const qc_snapshots_t *snapshots) {
  return snapshots->list[snapshots->count - 1].data;
}

#endif
