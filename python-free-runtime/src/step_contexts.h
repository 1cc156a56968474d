/* The contexts in which threads do whole steps of a loop alone. */

#ifndef QUANTC_STEP_CONTEXTS_H
#define QUANTC_STEP_CONTEXTS_H

#include "context.h"

#include <stdalign.h>
#include <stdatomic.h>

enum {
  /* A step with less work for each thread, in cycles, gains little if they share its dispatches. */
  QC_MIN_SHARE_COST = 32000
};

/* The context in which one thread does steps. It has its own sizes, and its own memory for the
 * buffers of the loop's body. */
typedef struct qc_step_context {
  alignas(QC_CACHE_LINE_BYTES) qc_context_t context;
  /* Whether it has begun a step of an outer loop, and not finished it. */
  bool is_in_step;
} qc_step_context_t;

/* What the threads have in common while they do steps. It lasts through a pause. */
struct qc_shared_steps {
  /* How many loops have been shared, and which of those is the current outer one. */
  uint64_t loops, outer_loop;
  atomic_int_fast64_t next_step;
  atomic_bool has_run_out;
  /* One for each thread in an innermost loop, and then one for each in an outer loop. */
  qc_step_context_t contexts[];
};

/* Returns NULL if memory is short. */
qc_shared_steps_t *qc_get_shared_steps(qc_context_t *context);

/* Lets a step context find the buffers of `owner`, for the loop with this number. It gets no sizes.
 * Returns false if memory is short. */
bool qc_join_owner(qc_context_t *context, qc_context_t *owner, uint64_t loop_number);

static inline const qc_loop_record_t *qc_loop_of(const qc_context_t *context,
                                                 const qc_instruction_t *instruction) {
  return (const qc_loop_record_t *)qc_table_at(context->model, context->variant->loops.offset) +
         instruction->loop;
}

/* The cycles of one step with these sizes. Zero if that overflows. */
int64_t qc_estimate_step(const qc_context_t *context, const qc_loop_record_t *loop,
                         const int64_t *sizes);

#endif
