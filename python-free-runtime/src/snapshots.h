/* The values that a sequence's replaced states had after some of its runs.
 *
 * A run reads the latest snapshot and writes a new one, so keeping them costs no copy. A rewind
 * goes back to the nearest, and the tokens after it run again. */

#ifndef QUANTC_RUNTIME_SNAPSHOTS_H
#define QUANTC_RUNTIME_SNAPSHOTS_H

#include "accounts.h"

enum { QC_MAX_SNAPSHOTS = 9 };

typedef struct qc_snapshot {
  /* A block with all replaced states, one after the other. Copies of the sequence share it. */
  char *data;
  /* The number of tokens that they have seen. */
  size_t length;
} qc_snapshot_t;

typedef struct qc_snapshots {
  /* The first `count` are valid, in rising order. The very first is that of no tokens, which is
   * all zeros. The others only keep their memory, if they have any. */
  qc_snapshot_t list[QC_MAX_SNAPSHOTS];
  size_t count, bytes;
  qc_account_t *account;
} qc_snapshots_t;

/* Returns false if memory is short. The snapshots must be freed even then. */
bool qc_start_snapshots(qc_snapshots_t *snapshots, qc_account_t *account, size_t bytes);
void qc_free_snapshots(qc_snapshots_t *snapshots);

/* The latest snapshot of at most `length` tokens. */
const qc_snapshot_t *qc_find_snapshot(const qc_snapshots_t *snapshots, size_t length);

/* These four do nothing for a model without replaced states. */

/* Makes a new list of the snapshots of at most `length` tokens. */
void qc_share_snapshots(qc_snapshots_t *copy, const qc_snapshots_t *snapshots, size_t length);
/* Keeps those of at most `common` tokens, and adds a copy of the one that `from` has for `length`.
 * Returns false if memory is short. */
bool qc_assign_snapshots(qc_snapshots_t *to, const qc_snapshots_t *from, size_t common,
                         size_t length);
/* Forgets those of more than `length` tokens, and keeps their memory for later ones. */
void qc_rewind_snapshots(qc_snapshots_t *snapshots, size_t length);
/* The same, and gives that memory up. */
void qc_trim_snapshots(qc_snapshots_t *snapshots, size_t length);

/* The memory for the next snapshot, for which an earlier one may have to go. */
char *qc_reserve_snapshot(qc_snapshots_t *snapshots);
/* Makes that memory the latest snapshot. */
void qc_commit_snapshot(qc_snapshots_t *snapshots, size_t length);

static inline char *qc_latest_snapshot(const qc_snapshots_t *snapshots) {
  return snapshots->list[snapshots->count - 1].data;
}

#endif
