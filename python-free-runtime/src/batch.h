/* A batch: several runs of a generator that go through its products with weights together.
 *
 * The instructions between those products lie in batch loops, which take one step for each run. In
 * its step, a run has its own inputs, states and sizes. */

#ifndef QUANTC_BATCH_H
#define QUANTC_BATCH_H

#include "context.h"

/* Products are at their full speed with far fewer rows, so these only bound a batch's memory. A run
 * with more tokens is a batch of its own. */
enum { QC_MAX_BATCH_RUNS = 64, QC_MAX_BATCH_TOKENS = 512 };

/* A run's list of sizes. Computing it takes as long as a small kernel, so all loops use one. */
typedef struct qc_run_sizes {
  int64_t *list;
  /* The batch's `version` for which it holds. */
  uint64_t version;
} qc_run_sizes_t;

typedef struct qc_batched_run {
  char **inputs;
  char *const *states;
  /* Whether it goes on with the sequence of the run before, and so must follow that in each loop.
   */
  bool follows;
  /* For a step whose dispatches the threads share, and for one that a thread does alone. */
  qc_run_sizes_t shared, alone;
  /* Whether one thread does its step of the current loop. */
  bool is_short;
} qc_batched_run_t;

struct qc_batch {
  size_t count;
  /* Where each run's tokens start among those of the batch, and then their total. */
  int64_t offsets[QC_MAX_BATCH_RUNS + 1];
  qc_batched_run_t runs[QC_MAX_BATCH_RUNS];
  /* Rises when the runs' sizes go out of date. The context's `size_changes` tells of that. */
  uint64_t version, size_changes;
  /* The context's own, while it has those of a run. Otherwise NULL. */
  int64_t *outer_sizes;
  char **outer_inputs;
};

/* Gives the context an empty batch. Returns false if memory is short. */
bool qc_start_batch(qc_context_t *context);
/* Adds the run whose sizes the context has just bound. Returns false if memory is short. */
bool qc_add_run(qc_context_t *context, const qc_tensor_t *inputs, char *const *states,
                bool follows);
void qc_free_batch(qc_context_t *context);

/* QC_DO_FIRST_RUN and QC_DO_NEXT_RUN. */
qc_status_t qc_start_batch_loop(qc_context_t *context, const qc_instruction_t *instruction);
qc_status_t qc_continue_batch_loop(qc_context_t *context, const qc_instruction_t *instruction);
/* Gives the context its own sizes and inputs again, if it has stopped within a batch loop. */
void qc_leave_batch_loop(qc_context_t *context);

#endif
