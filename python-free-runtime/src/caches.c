#include "caches.h"

#include "batch.h"
#include "virtual_memory.h"

enum {
  /* A state with a window can go back by this many tokens, and compute nothing again. */
  WINDOW_MARGIN = 128,
  /* Giving pages back takes system calls, so up to this many positions may be held needlessly. */
  SLACK = 64
};

static size_t min(size_t a, size_t b) { return a < b ? a : b; }
static size_t max(size_t a, size_t b) { return a > b ? a : b; }
static size_t subtract_or_zero(size_t a, size_t b) { return a - min(a, b); }
static size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

static size_t count_states(const qc_state_t *state) { return qc_generator_of(state)->states.count; }

size_t qc_find_switch(const qc_state_t *state, size_t length) {
  const qc_array_t list = qc_generator_of(state)->switches;
  const int64_t *switches = qc_table_at(state->model, list.offset);
  size_t passed = 0;
  for (size_t i = 0; i < list.count && (size_t)switches[i] < length; ++i)
    passed = (size_t)switches[i];
  return passed;
}

size_t qc_find_run_end(const qc_state_t *state, size_t length) {
  size_t end = min(length, state->computed);
  /* A position may have been computed from later tokens of its run, which a rewind has dropped. */
  while (!qc_generator_of(state)->is_causal && end > 0 && !state->run_ends[end])
    --end;
  return end;
}

size_t qc_find_start(const qc_state_t *state, size_t length) {
  size_t start = qc_find_run_end(state, length);
  if (state->memory.snapshots.count > 0)
    start = qc_find_snapshot(&state->memory.snapshots, start)->length;
  bool is_lost = start < state->memory.earliest_start || qc_is_torn(&state->memory.pages);
  return is_lost || start < state->passed_switch ? 0 : start;
}

size_t qc_count_reusable(const qc_state_t *state, size_t length) {
  return qc_find_start(state, min(length, state->length));
}

/* The same part of each segment of a cache. A constant state is one segment. */
typedef struct part {
  const qc_storage_t *storage;
  size_t begin, end;
} part_t;

/* The first position of a cache that runs can read if none starts before `start`. */
static size_t find_window_start(const qc_state_record_t *record, size_t start) {
  return record->reach ? subtract_or_zero(start, record->reach) : 0;
}

/* What positions [begin, end) take of a state. A constant belongs to the first position. */
static part_t locate(const qc_state_t *state, size_t index, size_t begin, size_t end) {
  const qc_state_record_t *record = &qc_state_records(state)[index];
  const qc_storage_t *storage = &state->memory.storage[index];
  if (begin >= end || record->kind == QC_STATE_REPLACED)
    return (part_t){storage, 0, 0};
  if (record->kind == QC_STATE_CONSTANT)
    return (part_t){storage, 0, begin == 0 ? storage->bytes : 0};
  size_t last = divide_up(end, record->step_positions) * storage->step_bytes;
  return (part_t){storage, begin / record->step_positions * storage->step_bytes,
                  min(last, storage->segment_bytes)};
}

/* The same, without the positions that have left the window. */
static part_t locate_valid(const qc_state_t *state, size_t index, size_t begin, size_t end) {
  size_t first = find_window_start(&qc_state_records(state)[index], state->memory.earliest_start);
  return locate(state, index, max(begin, first), end);
}

static size_t locate_segment(part_t part, size_t segment) {
  return part.storage->offset + segment * part.storage->segment_bytes;
}

static void visit(qc_pages_t *pages, part_t part, void (*act)(qc_pages_t *, size_t, size_t)) {
  for (size_t i = 0; part.begin < part.end && i < part.storage->segments; ++i)
    act(pages, locate_segment(part, i) + part.begin, locate_segment(part, i) + part.end);
}

/* Keeps only what the first `length` positions take. */
static void release_after(qc_state_t *state, size_t length) {
  qc_sequence_memory_t *memory = &state->memory;
  qc_pages_t *pages = &memory->pages;
  if (length == 0)
    qc_release_pages(pages, 0, pages->count * pages->page_bytes);
  for (size_t i = 0; length > 0 && i < count_states(state); ++i) {
    if (qc_state_records(state)[i].kind != QC_STATE_CACHE)
      continue;
    size_t held = locate(state, i, 0, memory->held).end + pages->page_bytes;
    part_t kept = locate(state, i, 0, length);
    visit(pages, (part_t){kept.storage, kept.end, min(held, kept.storage->segment_bytes)},
          qc_release_pages);
  }
  memory->held = length;
}

/* Gives up the positions that only a run before `start` could read. */
static void slide_windows(qc_state_t *state, size_t start) {
  qc_sequence_memory_t *memory = &state->memory;
  bool has_slid = false;
  for (size_t i = 0; start > memory->earliest_start && i < count_states(state); ++i) {
    const qc_state_record_t *record = &qc_state_records(state)[i];
    size_t first = find_window_start(record, start);
    if (first == 0)
      continue;
    has_slid = true;
    /* The page in which the window began has been kept until now. */
    part_t old = locate_valid(state, i, 0, start);
    old.begin = subtract_or_zero(old.begin, memory->pages.page_bytes);
    old.end = locate(state, i, first, start).begin;
    visit(&memory->pages, old, qc_release_pages);
  }
  if (has_slid)
    memory->earliest_start = start;
}

/* Says whether it took the lock. Pages without files concern no other state. */
static bool lock_if_shared(const qc_state_t *state) {
  bool is_shared = qc_has_files(&state->memory.pages);
  if (is_shared)
    qc_lock_sharing();
  return is_shared;
}

static void cut_caches(qc_state_t *state, size_t length) {
  bool is_locked = lock_if_shared(state);
  release_after(state, length);
  if (is_locked)
    qc_unlock_sharing();
}

void qc_empty_caches(qc_state_t *state) {
  cut_caches(state, 0);
  state->memory.earliest_start = 0;
  state->memory.pages.mover = 0;
}

void qc_prepare_caches(qc_state_t *state, size_t begin, size_t end) {
  qc_sequence_memory_t *memory = &state->memory;
  bool is_locked = lock_if_shared(state);
  /* Runs before this one may still be waiting in the same batch. */
  if (state->computed >= memory->earliest_start + WINDOW_MARGIN + SLACK)
    slide_windows(state, state->computed - WINDOW_MARGIN);
  for (size_t i = 0; i < count_states(state); ++i)
    visit(&memory->pages, locate(state, i, begin, end), qc_claim_pages);
  if (is_locked)
    qc_unlock_sharing();
  memory->held = max(memory->held, end);
  uint64_t run = qc_number_run(state->account);
  for (size_t position = begin; position < end; ++position)
    state->writers[position] = run;
}

void qc_trim_caches(qc_state_t *state) {
  qc_sequence_memory_t *memory = &state->memory;
  size_t reusable = qc_count_reusable(state, state->length);
  if (memory->held <= (reusable > 0 ? reusable + SLACK : 0))
    return;
  cut_caches(state, reusable);
  qc_trim_snapshots(&memory->snapshots, reusable);
}

/* Call it with the lock, since another copy of `from` may move its pages. */
static void copy_positions(qc_state_t *to, const qc_state_t *from, size_t begin, size_t end) {
  for (size_t i = 0; i < count_states(to); ++i) {
    part_t part = locate_valid(to, i, begin, end);
    for (size_t j = 0; part.begin < part.end && j < part.storage->segments; ++j)
      qc_copy_pages(&to->memory.pages, &from->memory.pages, locate_segment(part, j) + part.begin,
                    locate_segment(part, j) + part.end);
  }
  to->memory.held = max(to->memory.held, end);
}

void qc_share_caches(qc_state_t *to, const qc_state_t *from, size_t length) {
  to->memory.earliest_start = from->memory.earliest_start;
  if (length == 0)
    return;
  for (size_t i = 0; i < count_states(to); ++i) {
    /* The next run writes to the step that is begun, so that is not worth sharing. */
    size_t step = max(qc_state_records(to)[i].step_positions, 1);
    visit(&to->memory.pages, locate_valid(to, i, 0, length / step * step), qc_want_pages);
  }
  qc_lock_sharing();
  /* Moving the pages changes nothing that the caller can see. But a paused run has their address.
   */
  qc_share_pages(&to->memory.pages, (qc_pages_t *)&from->memory.pages, !from->paused_in);
  copy_positions(to, from, 0, length);
  qc_unlock_sharing();
}

void qc_copy_caches(qc_state_t *to, const qc_state_t *from, size_t common, size_t length) {
  qc_lock_sharing();
  if (to->memory.held > length + SLACK)
    release_after(to, length);
  slide_windows(to, from->memory.earliest_start);
  copy_positions(to, from, common, length);
  qc_unlock_sharing();
}

size_t qc_count_state_bytes(const qc_state_t *state) {
  const qc_sequence_memory_t *memory = &state->memory;
  qc_lock_sharing();
  size_t bytes = qc_count_own_page_bytes(&memory->pages);
  qc_unlock_sharing();
  bytes += qc_count_own_block_bytes(memory->logits.data);
  for (size_t i = 0; i < qc_generator_of(state)->encoder_inputs.count; ++i)
    bytes += qc_count_own_block_bytes(qc_encoder_input(state, i)->data);
  for (size_t i = 0; i < QC_MAX_SNAPSHOTS; ++i)
    bytes += qc_count_own_block_bytes(memory->snapshots.list[i].data);
  return bytes;
}

/* The most tokens that one batch takes of a state. */
static size_t bound_run(const qc_state_t *state) {
  const qc_generator_t *generator = qc_generator_of(state);
  size_t chunk = (size_t)(generator->first_prefill_chunk > generator->later_prefill_chunk
                              ? generator->first_prefill_chunk
                              : generator->later_prefill_chunk);
  return max(chunk, qc_find_switch(state, SIZE_MAX) + 1) + QC_MAX_BATCH_RUNS;
}

/* The most bytes that runs over positions [begin, end) hold at once. */
static size_t bound_runs(const qc_state_t *state, size_t begin, size_t end) {
  const qc_sequence_memory_t *memory = &state->memory;
  if (!memory->logits.data)
    return 0;
  size_t page = memory->pages.page_bytes, pages = 0;
  for (size_t i = 0; i < count_states(state); ++i) {
    const qc_state_record_t *record = &qc_state_records(state)[i];
    size_t most = record->reach + WINDOW_MARGIN + SLACK + record->step_positions + bound_run(state);
    size_t first = record->reach ? max(begin, subtract_or_zero(end, most)) : begin;
    part_t part = locate(state, i, first, end);
    if (part.begin >= part.end)
      continue;
    /* A part may begin anywhere in a page. */
    pages += min(part.storage->segments * (divide_up(part.end - part.begin, page) + 1),
                 divide_up(part.storage->bytes, page));
  }
  size_t snapshots = memory->snapshots.count > 0 ? min(end - begin, QC_MAX_SNAPSHOTS - 1) : 0;
  return pages * page + snapshots * qc_measure_block(memory->snapshots.bytes);
}

size_t qc_bound_state_bytes(const qc_state_t *state, size_t length) {
  size_t bytes = qc_measure_block(state->memory.logits.bytes);
  for (size_t i = 0; i < qc_generator_of(state)->encoder_inputs.count; ++i)
    bytes += qc_measure_block(qc_encoder_input(state, i)->bytes);
  return bytes + bound_runs(state, 0, min(length, qc_context_length(state->model)));
}

size_t qc_bound_added_bytes(const qc_state_t *state, size_t length) {
  length = min(length, qc_context_length(state->model));
  if (length <= state->length)
    return 0;
  bool starts_anew = qc_find_switch(state, length) != state->passed_switch ||
                     qc_find_switch(state, state->length + 1) != state->passed_switch;
  return bound_runs(state, starts_anew ? 0 : qc_count_reusable(state, state->length), length);
}
