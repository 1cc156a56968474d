/* Which positions of a state's caches are valid, and which pages those take. */

#ifndef QUANTC_RUNTIME_CACHES_H
#define QUANTC_RUNTIME_CACHES_H

#include "state.h"

/* The last switch that a sequence of this length has passed, or zero. */
size_t qc_find_switch(const qc_state_t *state, size_t length);
/* The latest point within the first `length` tokens that the caches have seen, and at which a run
 * could have ended. */
size_t qc_find_run_end(const qc_state_t *state, size_t length);
/* The same, or an earlier point if the snapshots or the windows let no run start there. */
size_t qc_find_start(const qc_state_t *state, size_t length);
/* The same, among the tokens that the state has. */
size_t qc_count_reusable(const qc_state_t *state, size_t length);

/* For a sequence that starts anew. */
void qc_empty_caches(qc_state_t *state);
/* Must come before a run writes positions [begin, end). */
void qc_prepare_caches(qc_state_t *state, size_t begin, size_t end);
/* After a rewind, gives up the memory that no later run can read. */
void qc_trim_caches(qc_state_t *state);

/* Gives a new state's caches the first `length` positions of `from`, mostly as shared pages. */
void qc_share_caches(qc_state_t *to, const qc_state_t *from, size_t length);
/* Copies positions [common, length) to caches that have the same ones before those. */
void qc_copy_caches(qc_state_t *to, const qc_state_t *from, size_t common, size_t length);

size_t qc_count_state_bytes(const qc_state_t *state);
size_t qc_bound_state_bytes(const qc_state_t *state, size_t length);
size_t qc_bound_added_bytes(const qc_state_t *state, size_t length);

#endif
