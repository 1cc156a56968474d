/* The state behind a qc_context_t, and the functions behind qc_api_t. */

#ifndef QUANTC_CONTEXT_H
#define QUANTC_CONTEXT_H

#include "pool.h"

/* Each thread's scratch, then the slots. */
typedef struct qc_arena {
  char *start;
  size_t bytes_per_thread;
} qc_arena_t;

/* Memory that grows during a run. */
typedef struct qc_late_slot {
  char *data;
  /* The size that the run last asked for, and the size that is allocated. */
  size_t bytes, capacity;
  /* The context's `loop_number` when it asked. */
  uint64_t loop_number;
} qc_late_slot_t;

typedef struct qc_shared_steps qc_shared_steps_t;
typedef struct qc_batch qc_batch_t;
typedef struct qc_stepping qc_stepping_t;

struct qc_context {
  const qc_api_t *api;
  const qc_model_t *model;
  const qc_variant_t *variant;
  qc_pool_t *pool;
  size_t threads;
  int64_t *sizes;
  size_t *slot_offsets;
  void **arguments;
  /* The data of each input and output. A late output has it once the run has ended. */
  char **inputs, **outputs;
  bool has_ended;
  /* The buffers that QC_IN_STATE names. */
  char *const *states;
  /* NULL until a generator has run. Only a step may run one, since it gives the states. */
  qc_stepping_t *stepping;
  qc_batch_t *batch;
  bool is_stepping;
  /* Counts the instructions that have set a late size. */
  uint64_t size_changes;

  /* The last one is scratch memory, for a dispatch that needs more than the arena has. */
  qc_late_slot_t *late_slots;
  /* The largest size that a late slot has needed in the current run, or in the last one. */
  size_t largest_late_need;
  /* The part of the arena for inputs that are broadcast. It is empty in most runs. */
  size_t broadcast_offset, broadcast_bytes;
  /* Holds the arena, from its first aligned byte. */
  char *memory;
  size_t memory_bytes;
  bool borrows_memory;
  /* The context holds all of a run's state, so a run can pause between any two instructions. */
  qc_arena_t arena;
  size_t next_instruction;
  int64_t deadline;
  bool is_paused;

  /* NULL until the threads share the steps of a ragged loop. Each then has a *step context*. */
  qc_shared_steps_t *shared_steps;
  bool shares_outer_loop;
  /* In a step context: the context that reached the loop, and a number for that time. A late slot
   * that it has not allocated under this number is its owner's. Otherwise NULL and zero. */
  qc_context_t *owner;
  uint64_t loop_number;
  /* The threads have done the shorter steps of the current innermost loop. */
  int64_t least_long_step;

  bool has_seed;
  qc_seed_t seed;
  qc_observer_t observer;
  void *observers_user;
  char error[1024];
};

static inline size_t qc_align_up(size_t bytes) {
  return (bytes + QC_ALIGNMENT - 1) & -(size_t)QC_ALIGNMENT;
}

static inline const void *qc_table_at(const qc_model_t *model, qc_offset_t offset) {
  return (const char *)model->tables + offset;
}

static inline const char *qc_string_at(const qc_model_t *model, qc_offset_t offset) {
  return qc_table_at(model, offset);
}

/* Records a message for qc_context_error, and returns `status`. */
__attribute__((format(printf, 3, 4))) qc_status_t qc_fail(qc_context_t *context, qc_status_t status,
                                                          const char *format, ...);

/* Allocates `sizes`, `arguments` and `late_slots` unless the context has them. Returns false, and
 * leaves all three NULL, if memory is short. */
bool qc_allocate_tables(qc_context_t *context);

/* Checks the counts and the inputs' types and shapes, and computes `context->sizes`. That drops a
 * paused run. */
qc_status_t qc_bind_sizes(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                          size_t output_count);

/* Computes all the sizes of a list that follow from others. Returns false on overflow. */
bool qc_compute_sizes(const qc_model_t *model, int64_t *sizes);
/* Computes these sizes again. Returns false on overflow. */
bool qc_update_sizes(qc_context_t *context, qc_array_t ids);

/* Sets `broadcast_bytes` for inputs whose shapes passed the checks. Returns false on overflow. */
bool qc_plan_broadcasts(qc_context_t *context, const qc_tensor_t *inputs);
/* Makes full-size copies of such inputs in the arena, which take their place in the run. */
void qc_broadcast_inputs(qc_context_t *context, char *arena, const qc_tensor_t *inputs);

qc_status_t qc_shape_outputs(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                             qc_tensor_t *outputs, size_t output_count);
qc_status_t qc_scratch_bytes(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                             size_t *bytes);
void qc_set_scratch(qc_context_t *context, void *scratch, size_t bytes);
/* Places the slots for the bound sizes, and allocates the memory if needed. */
qc_status_t qc_prepare_arena(qc_context_t *context, qc_arena_t *arena);

/* Returns false if the memory cannot be allocated. */
bool qc_reserve_late(qc_context_t *context, qc_late_slot_t *slot, size_t bytes, bool keeps_content);
void qc_publish_late(qc_context_t *context, const qc_late_slot_t *slot, size_t output);
void qc_free_late(qc_context_t *context);
/* Frees the slots that are far larger than anything that the last run needed. */
void qc_trim_late(qc_context_t *context);

/* The address of the variant's argument at this position. */
void *qc_locate(const qc_context_t *context, size_t position);

/* QC_DO_FIRST_STEP and QC_DO_NEXT_STEP. */
qc_status_t qc_start_ragged_loop(qc_context_t *context, const qc_instruction_t *instruction);
qc_status_t qc_continue_ragged_loop(qc_context_t *context, const qc_instruction_t *instruction);
/* Visits the step contexts that have tables. */
void qc_visit_step_contexts(qc_context_t *context, void (*visit)(qc_context_t *));

/* Follows the instruction at `next_instruction`, and moves that on. */
qc_status_t qc_step(qc_context_t *context);

qc_status_t qc_late_output(qc_context_t *context, size_t index, qc_tensor_t *output);
qc_status_t qc_run(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                   qc_tensor_t *outputs, size_t output_count);
qc_status_t qc_run_for(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                       qc_tensor_t *outputs, size_t output_count, uint32_t milliseconds,
                       int *finished);
qc_status_t qc_resume(qc_context_t *context, uint32_t milliseconds, int *finished);
/* The clock by which runs pause. */
int64_t qc_now_in_milliseconds(void);
#define QC_NO_DEADLINE INT64_MAX

static inline bool qc_is_past_deadline(const qc_context_t *context) {
  return context->deadline != QC_NO_DEADLINE && qc_now_in_milliseconds() >= context->deadline;
}

#endif
