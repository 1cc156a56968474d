/* The tokens that one step adds to one state, and the runs of the model that they take. */

#ifndef QUANTC_RUNTIME_APPEND_H
#define QUANTC_RUNTIME_APPEND_H

#include "state.h"

/* All the numbers are lengths of the sequence. The state keeps its own until the step has ended. */
typedef struct qc_appending {
  qc_state_t *state;
  size_t final_length;
  /* From this length on, each token ends a run. Its logits go to the next row of `logits`, unless
   * that is NULL. */
  size_t first_scored;
  float *logits;
  /* The length from which the runs set out for the state's `goal`. */
  size_t reached;
} qc_appending_t;

/* Changes nothing but to give a new state its memory. */
qc_status_t qc_check_append(qc_context_t *context, const qc_append_t *append);
qc_appending_t qc_open_append(const qc_append_t *append);

/* Whether a run is still to do, after those that were committed. */
bool qc_find_next_run(qc_appending_t *appending);
/* The number of tokens for a run that follows `at` others. Zero if the state's goal is reached. */
size_t qc_choose_chunk(const qc_appending_t *appending, size_t at);
/* Makes the state's `inputs` and `buffers` those of such a run. */
qc_status_t qc_set_up_run(qc_context_t *context, qc_state_t *state, size_t at, size_t chunk);
/* Records that the state's next run has succeeded, and gave these logits. */
void qc_commit_run(const qc_appending_t *appending, size_t chunk, const float *logits);

#endif
