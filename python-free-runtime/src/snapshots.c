#include "snapshots.h"

#include <string.h>

bool qc_start_snapshots(qc_snapshots_t *snapshots, qc_account_t *account, size_t bytes) {
  *snapshots = (qc_snapshots_t){
      .list = {{qc_create_block(NULL, bytes), 0}}, .count = 1, .bytes = bytes, .account = account};
  return snapshots->list[0].data != NULL;
}

static void release(qc_snapshot_t *snapshot) {
  qc_release_block(snapshot->data);
  snapshot->data = NULL;
}

void qc_free_snapshots(qc_snapshots_t *snapshots) {
  for (size_t i = 0; i < QC_MAX_SNAPSHOTS; ++i)
    release(&snapshots->list[i]);
}

static size_t count_up_to(const qc_snapshots_t *snapshots, size_t length) {
  size_t count = snapshots->count;
  while (count > 0 && snapshots->list[count - 1].length > length)
    --count;
  return count;
}

const qc_snapshot_t *qc_find_snapshot(const qc_snapshots_t *snapshots, size_t length) {
  return &snapshots->list[count_up_to(snapshots, length) - 1];
}

void qc_share_snapshots(qc_snapshots_t *copy, const qc_snapshots_t *snapshots, size_t length) {
  *copy = *snapshots;
  copy->count = count_up_to(snapshots, length);
  for (size_t i = 0; i < QC_MAX_SNAPSHOTS; ++i)
    copy->list[i].data = i < copy->count ? qc_hold_block(copy->list[i].data) : NULL;
}

bool qc_assign_snapshots(qc_snapshots_t *to, const qc_snapshots_t *from, size_t common,
                         size_t length) {
  qc_rewind_snapshots(to, common);
  if (to->count == 0 || to->list[to->count - 1].length == length)
    return true;
  char *data = qc_reserve_snapshot(to);
  if (!data)
    return false;
  memcpy(data, qc_find_snapshot(from, length)->data, to->bytes);
  qc_commit_snapshot(to, length);
  return true;
}

/* A snapshot that another sequence still has cannot be written again. */
static void forget(qc_snapshot_t *snapshot) {
  if (qc_is_block_shared(snapshot->data))
    release(snapshot);
}

void qc_rewind_snapshots(qc_snapshots_t *snapshots, size_t length) {
  for (size_t kept = count_up_to(snapshots, length); snapshots->count > kept;)
    forget(&snapshots->list[--snapshots->count]);
}

void qc_trim_snapshots(qc_snapshots_t *snapshots, size_t length) {
  snapshots->count = count_up_to(snapshots, length);
  for (size_t i = snapshots->count; i < QC_MAX_SNAPSHOTS; ++i)
    release(&snapshots->list[i]);
}

/* The most tokens that a rewind would run again without this snapshot, for each token that it goes
 * back. Dropping the cheapest keeps recent snapshots close together, and older ones further apart.
 */
static double cost_of_dropping(const qc_snapshots_t *snapshots, size_t index) {
  const qc_snapshot_t *list = snapshots->list;
  size_t distance = list[snapshots->count - 1].length - list[index + 1].length + 1;
  return (double)(list[index + 1].length - list[index - 1].length) / (double)distance;
}

char *qc_reserve_snapshot(qc_snapshots_t *snapshots) {
  qc_snapshot_t *list = snapshots->list;
  if (snapshots->count == QC_MAX_SNAPSHOTS) {
    size_t cheapest = 1;
    for (size_t i = 2; i + 1 < snapshots->count; ++i)
      if (cost_of_dropping(snapshots, i) < cost_of_dropping(snapshots, cheapest))
        cheapest = i;
    qc_snapshot_t dropped = list[cheapest];
    forget(&dropped);
    --snapshots->count;
    memmove(&list[cheapest], &list[cheapest + 1], (snapshots->count - cheapest) * sizeof *list);
    list[snapshots->count] = dropped;
  }
  if (!list[snapshots->count].data)
    list[snapshots->count].data = qc_create_block(snapshots->account, snapshots->bytes);
  return list[snapshots->count].data;
}

void qc_commit_snapshot(qc_snapshots_t *snapshots, size_t length) {
  snapshots->list[snapshots->count++].length = length;
}
