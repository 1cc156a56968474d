#include "tasks.h"

#include "request.h"

#include <stdlib.h>
#include <string.h>

enum {
  /* Looking for changes after each task would cost tasks times bytes. So a large kernel's tasks are
   * watched in batches of neighbours: as many as this budget allows, and at least MIN_BATCHES. */
  WATCHED_BYTES_BUDGET = 4 << 20,
  MIN_BATCHES = 16,
  /* A task changes little of a buffer, and memcmp skips the other blocks quickly. */
  BLOCK_BYTES = 512,
  RANGE_BYTES = 2 * sizeof(float)
};

/* What is known of one writable buffer. Each array has the buffer's size. */
typedef struct watch {
  const buffer_t *buffer;
  /* Its bytes when last looked at, and after all tasks ran in one call. */
  unsigned char *seen, *expected;
  /* Nonzero where a task has changed a byte. NULL if changes are not tracked. */
  unsigned char *changed;
} watch_t;

static unsigned char *copy_of(const buffer_t *buffer) {
  return memcpy(allocate(buffer->bytes, 1), buffer->data, buffer->bytes);
}

static bool changed_from(const watch_t *watch, size_t start) {
  return memcmp(watch->seen + start, watch->expected + start, watch->buffer->bytes - start) != 0;
}

/* All tasks widen a dynamic range, with atomic operations. The tables do not mark it, so it is
 * known by its form: two floats that start as zeros, in a slot of which nothing else changes. */
static bool is_shared_range(const watch_t *watch) {
  static const unsigned char zeros[RANGE_BYTES];
  return watch->buffer->role == ROLE_SLOT && watch->buffer->bytes >= RANGE_BYTES &&
         memcmp(watch->seen, zeros, RANGE_BYTES) == 0 && !changed_from(watch, RANGE_BYTES);
}

/* Returns whether a byte that differs was changed before. It has no branch, so it vectorizes. */
static bool mark_changes(const unsigned char *restrict now, const unsigned char *restrict seen,
                         unsigned char *restrict changed, size_t bytes) {
  unsigned char twice = 0;
  for (size_t i = 0; i < bytes; ++i) {
    changed[i] += now[i] != seen[i];
    twice |= changed[i] & 2;
  }
  return twice;
}

static void track_changes(const watch_t *watch) {
  const buffer_t *buffer = watch->buffer;
  for (size_t at = 0; at < buffer->bytes; at += BLOCK_BYTES) {
    size_t bytes = buffer->bytes - at < BLOCK_BYTES ? buffer->bytes - at : BLOCK_BYTES;
    if (memcmp(buffer->data + at, watch->seen + at, bytes) == 0)
      continue;
    if (mark_changes(buffer->data + at, watch->seen + at, watch->changed + at, bytes))
      report_byte("has two tasks that change", buffer,
                  (unsigned char *)memchr(watch->changed + at, 2, bytes) - watch->changed);
    memcpy(watch->seen + at, buffer->data + at, bytes);
  }
}

static void check_result(const watch_t *watch) {
  const buffer_t *buffer = watch->buffer;
  if (memcmp(buffer->data, watch->expected, buffer->bytes) == 0)
    return;
  ptrdiff_t at = 0;
  while (buffer->data[at] == watch->expected[at])
    ++at;
  report_byte("depends on how its tasks are run, for", buffer, at);
}

static void check_bounds(const dispatch_t *dispatch) {
  check_surroundings(dispatch->scratch);
  for (size_t i = 0; i < dispatch->writable_count; ++i)
    check_surroundings(&dispatch->writable[i]);
}

static int32_t run_tasks(const dispatch_t *dispatch, int64_t begin, int64_t end) {
  return dispatch->kernel(dispatch->sizes, dispatch->arguments, dispatch->scratch->data, begin,
                          end);
}

static int64_t choose_batch_size(const dispatch_t *dispatch, const watch_t *watches) {
  size_t bytes = 1 + dispatch->scratch->bytes;
  for (size_t i = 0; i < dispatch->writable_count; ++i)
    bytes += watches[i].changed ? watches[i].buffer->bytes : 0;
  int64_t affordable = (int64_t)(WATCHED_BYTES_BUDGET / bytes);
  int64_t batches = affordable > MIN_BATCHES ? affordable : MIN_BATCHES;
  return (dispatch->tasks + batches - 1) / batches;
}

static int32_t run_one_at_a_time(const dispatch_t *dispatch, order_t order,
                                 const watch_t *watches) {
  int32_t status = 0;
  int64_t batch_size = choose_batch_size(dispatch, watches);
  for (int64_t done = 0; done < dispatch->tasks;) {
    /* On another thread, a task would not find what earlier ones left in the scratch. */
    memset(dispatch->scratch->data, dispatch->scratch->poison, dispatch->scratch->bytes);
    for (int64_t end = done + batch_size; done < end && done < dispatch->tasks; ++done) {
      int64_t task = order == FIRST_TO_LAST ? done : dispatch->tasks - 1 - done;
      status |= run_tasks(dispatch, task, task + 1);
    }
    for (size_t i = 0; i < dispatch->writable_count; ++i)
      if (watches[i].changed)
        track_changes(&watches[i]);
  }
  return status;
}

int32_t run_checked(const dispatch_t *dispatch, order_t order) {
  size_t count = dispatch->writable_count;
  watch_t *watches = allocate(count, sizeof *watches);
  for (size_t i = 0; i < count; ++i)
    watches[i] = (watch_t){&dispatch->writable[i], .seen = copy_of(&dispatch->writable[i])};
  int32_t status = run_tasks(dispatch, 0, dispatch->tasks);
  check_bounds(dispatch);

  /* After a bad index the results are unspecified. */
  if (!status) {
    for (watch_t *watch = watches; watch < watches + count; ++watch) {
      watch->expected = copy_of(watch->buffer);
      if (changed_from(watch, 0) && !is_shared_range(watch))
        watch->changed = allocate(watch->buffer->bytes, 1);
    }
    for (const watch_t *watch = watches; watch < watches + count; ++watch)
      memcpy(watch->buffer->data, watch->seen, watch->buffer->bytes);
    status = run_one_at_a_time(dispatch, order, watches);
    check_bounds(dispatch);
    for (size_t i = 0; i < count; ++i)
      check_result(&watches[i]);
  }

  for (const watch_t *watch = watches; watch < watches + count; ++watch) {
    free(watch->seen);
    free(watch->expected);
    free(watch->changed);
  }
  free(watches);
  return status;
}
