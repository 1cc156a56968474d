#include "snapshots.h"

#include "quantc/abi.h"

#include <string.h>
#include <sys/mman.h>

/* A cache is as long as the context. With huge pages, the first token would fill one for each head
 * of each layer. */
char *qc_map_zeros(size_t bytes) {
  void *data = mmap(NULL, bytes + QC_OVERREAD, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED)
    return NULL;
  (void)madvise(data, bytes + QC_OVERREAD, MADV_NOHUGEPAGE);
  return data;
}

void qc_unmap(char *data, size_t bytes) {
  if (data)
    munmap(data, bytes + QC_OVERREAD);
}

bool qc_start_snapshots(qc_snapshots_t *snapshots, size_t bytes) {
  *snapshots = (qc_snapshots_t){.list = {{qc_map_zeros(bytes), 0}}, .count = 1, .bytes = bytes};
  return snapshots->list[0].data != NULL;
}

static size_t find_latest(const qc_snapshots_t *snapshots, size_t length) {
  size_t index = snapshots->count - 1;
  while (snapshots->list[index].length > length)
    --index;
  return index;
}

bool qc_copy_snapshot(qc_snapshots_t *copy, const qc_snapshots_t *snapshots, size_t length) {
  if (snapshots->count == 0)
    return true;
  const qc_snapshot_t *latest = &snapshots->list[find_latest(snapshots, length)];
  if (!qc_start_snapshots(copy, snapshots->bytes))
    return false;
  if (latest->length == 0)
    return true;
  char *data = qc_reserve_snapshot(copy);
  if (!data)
    return false;
  memcpy(data, latest->data, snapshots->bytes);
  qc_commit_snapshot(copy, latest->length);
  return true;
}

void qc_free_snapshots(qc_snapshots_t *snapshots) {
  for (size_t i = 0; i < QC_MAX_SNAPSHOTS; ++i)
    qc_unmap(snapshots->list[i].data, snapshots->bytes);
}

size_t qc_rewind_snapshots(qc_snapshots_t *snapshots, size_t length) {
  snapshots->count = find_latest(snapshots, length) + 1;
  return snapshots->list[snapshots->count - 1].length;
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
    --snapshots->count;
    memmove(&list[cheapest], &list[cheapest + 1], (snapshots->count - cheapest) * sizeof *list);
    list[snapshots->count] = dropped;
  }
  if (!list[snapshots->count].data)
    list[snapshots->count].data = qc_map_zeros(snapshots->bytes);
  return list[snapshots->count].data;
}

void qc_commit_snapshot(qc_snapshots_t *snapshots, size_t length) {
  snapshots->list[snapshots->count++].length = length;
}
