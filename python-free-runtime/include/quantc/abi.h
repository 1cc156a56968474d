/* The tables that the compiler writes and the runtime follows. A model always runs on the runtime
 * that it was compiled with (see qc_runtime_v1), so only the note's layout has to stay stable. */

#ifndef QUANTC_ABI_H
#define QUANTC_ABI_H

#include "quantc/runtime.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The ELF note holds QC_API_VERSION in 32 bits, then two NUL-terminated strings: the name of the
 * exported function, and a JSON summary of the model. */
#define QC_NOTE_OWNER "quantc"
#define QC_NOTE_TYPE 1

/* The alignment of the weights and of every buffer in the arena. */
#define QC_ALIGNMENT 64
/* Kernels may read, and ignore, this many bytes past a buffer in the arena or the weights. */
#define QC_OVERREAD 64
/* The most dispatches that the threads share at once. */
#define QC_MAX_TOGETHER 8

enum {
  QC_FEATURE_AVX2 = 1 << 0,   /* With the rest of x86-64-v3. */
  QC_FEATURE_AVX512 = 1 << 1, /* x86-64-v4. */
  QC_FEATURE_AVX512_VNNI = 1 << 2,
  QC_FEATURE_NEON = 1 << 3,
  QC_FEATURE_DOTPROD = 1 << 4,
  QC_FEATURE_AVX_VNNI = 1 << 5,
  QC_FEATURE_AMX = 1 << 6,
  QC_FEATURE_I8MM = 1 << 7
};

/* The features that this processor has and the operating system enables. */
uint32_t qc_detect_features(void);
/* Asks Linux to let this process use detected features that need its permission. */
bool qc_request_features(uint32_t features);

/* Where a string or an array starts, in bytes from the start of the tables. */
typedef uint32_t qc_offset_t;
typedef struct qc_array {
  qc_offset_t offset;
  uint32_t count;
} qc_array_t;

/* A position in the list of sizes, which a run computes from its inputs' shapes. */
typedef uint32_t qc_size_id_t;

enum {
  QC_SIZE_CONSTANT,
  QC_SIZE_INPUT,        /* Axis `rhs` of input `lhs`. */
  QC_SIZE_THREADS,      /* The number of threads that the context has. */
  QC_SIZE_BATCH_RUNS,   /* The number of a generator's runs in the batch. */
  QC_SIZE_BATCH_TOKENS, /* The number of their new tokens. */
  QC_SIZE_SEED,         /* The seed and the stream may be any 64 bits, so no rule combines them. */
  QC_SIZE_STREAM,
  QC_SIZE_LATE, /* Zero, until an instruction sets it. */
  QC_SIZE_ADD,  /* This and the rest combine the earlier sizes `lhs` and `rhs`. */
  QC_SIZE_MUL,
  QC_SIZE_FLOORDIV,
  QC_SIZE_MIN,
  QC_SIZE_MAX
};

typedef struct qc_size_rule {
  int64_t constant;
  uint32_t op;
  uint32_t lhs;
  uint32_t rhs;
  qc_size_id_t origin; /* A QC_SIZE_INPUT that this one depends on; itself if there is none. */
} qc_size_rule_t;

typedef struct qc_port_record {
  qc_offset_t name;
  uint32_t type;
  uint32_t rank;
  qc_size_id_t bytes;
  qc_size_id_t shape[QC_MAX_RANK];
  qc_offset_t size_names[QC_MAX_RANK];
  /* A bit for each axis of an input that may be given with size 1, to be repeated to `shape`. */
  uint32_t broadcast_axes;
  /* For those axes, the size that must be given. It may be that of another input's axis. */
  qc_size_id_t given_shape[QC_MAX_RANK];
  /* A bit for each axis of an output whose size is late. */
  uint32_t late_axes;
} qc_port_record_t;

/* A run is refused if `margin` is negative. */
typedef struct qc_requirement {
  qc_size_id_t margin;
  qc_offset_t message;
} qc_requirement_t;

enum { QC_IN_INPUT, QC_IN_OUTPUT, QC_IN_ARENA, QC_IN_LATE, QC_IN_WEIGHTS, QC_IN_STATE };

typedef struct qc_argument {
  uint32_t place;      /* One of QC_IN_*. */
  qc_size_id_t offset; /* The kernel gets the buffer from this many bytes on. */
  /* Of the input, output or slot. In the weights, a byte offset. For a state, twice its position,
   * plus one for the buffer that replaces it. */
  uint64_t index;
} qc_argument_t;

/* Does tasks [begin, end), which share no output with other tasks. Nonzero means a bad index. */
typedef int32_t (*qc_kernel_t)(const int64_t *sizes, void *const *arguments, void *scratch,
                               int64_t begin, int64_t end);

/* One call of a kernel, whose tasks the threads share. */
typedef struct qc_dispatch {
  uint32_t kernel;
  uint32_t first_argument;
  uint32_t argument_count;
  qc_size_id_t tasks;
  qc_size_id_t cost;    /* A rough count of cycles for all the tasks. */
  qc_size_id_t scratch; /* Bytes for each thread. */
  qc_offset_t failure;  /* The message for a nonzero result. */
  qc_offset_t name;
  qc_size_id_t int8_macs;
  qc_size_id_t int16_macs;
  qc_size_id_t float_macs;
} qc_dispatch_t;

/* What an instruction does. The names in backquotes are members of qc_instruction_t. */
enum {
  /* Runs `dispatch`. The next `followers` instructions are dispatches that may run with it. */
  QC_DO_DISPATCH,
  QC_DO_JUMP_UNLESS, /* Goes to instruction `destination` unless `size` is positive. */
  QC_DO_READ_SIZE,   /* Sets the late `size` to the int64_t at `argument`. */
  QC_DO_READ_TRUTH,  /* The same for a boolean. */
  QC_DO_SET_SIZES,   /* Sets the first size of each pair to the second. */
  QC_DO_CHECK,      /* Fails if `size` is negative. The pairs are sizes to show, and their names. */
  QC_DO_ALLOCATE,   /* Gives the late `slot` as many bytes as `size` says. */
  QC_DO_GROW,       /* The same, and keeps its content. */
  QC_DO_SWAP,       /* Exchanges the memory of `slot` and `other_slot`. */
  QC_DO_PUBLISH,    /* Makes the late `slot` the data of `output`. */
  QC_DO_FIRST_STEP, /* Checks the offsets of the ragged `loop`, and starts it. */
  QC_DO_NEXT_STEP,  /* Ends a step of `loop`. */
  QC_DO_FIRST_RUN,  /* The same two for a batch loop, which takes a step for each run of a batch. */
  QC_DO_NEXT_RUN
};

typedef struct qc_pair {
  uint32_t first;
  uint32_t second;
} qc_pair_t;

typedef struct qc_instruction {
  uint32_t action; /* One of QC_DO_*. */
  /* The action says which member of each union holds. */
  union {
    uint32_t dispatch, destination, argument, slot, loop;
  };
  union {
    qc_size_id_t size;
    uint32_t followers, other_slot, output;
  };
  qc_offset_t message;
  qc_array_t pairs;      /* qc_pair_t */
  qc_array_t dependents; /* qc_size_id_t: the sizes to compute again afterwards. */
} qc_instruction_t;

/* A loop over the pieces of a range. Its steps are independent. A batch loop needs only
 * `counter`, `start`, `length`, `body`, `end` and `threads`. */
typedef struct qc_loop_record {
  uint32_t offsets; /* The argument that holds `count + 1` int64_t, which rise from 0 to `total`. */
  qc_size_id_t count, total;
  qc_size_id_t counter, start, length; /* The late sizes that each step sets. */
  /* The instructions of a step, up to the QC_DO_NEXT_STEP at `end`. */
  uint32_t body, end;
  /* Nonzero if they hold no loop. A run may then do many steps without a pause. */
  uint32_t is_innermost;
  /* A thread that does a step alone sets this size to 1, and computes these others again. */
  qc_size_id_t threads;
  qc_array_t dependents_of_threads; /* qc_size_id_t */
} qc_loop_record_t;

/* A kernel that only repeats a microkernel's inner loop, to measure the processor's peak. It has
 * one task, and needs no sizes, arguments or scratch. */
typedef struct qc_bare_loop {
  uint32_t kernel;
  uint32_t type; /* QC_I8 or QC_F32. */
  int64_t macs;
} qc_bare_loop_t;

/* The `internal` function of qc_api_t, with which quantc-run measures the processor's peak. It runs
 * the inner loop of QC_I8 or QC_F32 products on the calling thread, with no traffic beyond the
 * first-level cache, for about a millisecond. Returns the number of multiply-adds, which is zero if
 * the model has no product of that type. */
typedef int64_t (*qc_run_bare_loop_t)(qc_context_t *, qc_type_t);

/* The model as compiled for one target. */
typedef struct qc_variant {
  qc_offset_t target;
  uint32_t features;
  qc_array_t slots;        /* qc_size_id_t: the bytes of each slot in the arena. */
  uint32_t late_slots;     /* The number of slots that have memory of their own. */
  qc_array_t arguments;    /* qc_argument_t */
  qc_array_t dispatches;   /* qc_dispatch_t */
  qc_array_t instructions; /* qc_instruction_t */
  qc_array_t bare_loops;   /* qc_bare_loop_t */
  qc_array_t loops;        /* qc_loop_record_t */
} qc_variant_t;

/* A value that QUANTC_MAX_TARGET may have, and the features that it leaves. */
typedef struct qc_target_cap {
  qc_offset_t name;
  uint32_t features;
} qc_target_cap_t;

/* How runs change a state. */
enum {
  QC_STATE_CACHE,    /* Each appends its positions, and leaves the earlier ones. */
  QC_STATE_CONSTANT, /* Only the first of a sequence writes it. */
  QC_STATE_REPLACED  /* Each reads it from one buffer, and writes all of it to another. */
};

typedef struct qc_state_record {
  uint32_t kind; /* One of QC_STATE_*. */
  qc_size_id_t bytes;
  /* A cache consists of segments. Each fills from its start, by `step_bytes` for each
   * `step_positions` positions that are begun. */
  qc_size_id_t segments, segment_bytes, step_bytes;
  uint32_t step_positions;
  /* If not zero, a run reads at most this many of the positions before its own. */
  uint32_t reach;
} qc_state_record_t;

#define QC_NO_INPUT UINT32_MAX

/* Which of a generator's runs can share a batch. A first run may go another way than later ones. */
enum { QC_BATCH_NO_RUNS, QC_BATCH_LATER_RUNS, QC_BATCH_ALL_RUNS };

/* A generator's only output is the logits, with a row for each run of a batch. A run finds its
 * states as the one before left them. */
typedef struct qc_generator {
  int64_t context_length; /* Zero if the model is no generator. */
  /* The most tokens for a sequence's first run, and for a later one. */
  int64_t first_prefill_chunk;
  int64_t later_prefill_chunk;
  /* Positions among the model's inputs. The mask is one of the encoder's, or QC_NO_INPUT. */
  uint32_t new_tokens, earlier_tokens, optional_mask;
  qc_array_t encoder_inputs; /* uint32_t */
  qc_array_t states;         /* qc_state_record_t */
  /* Nonzero if a token's results do not depend on the other tokens of its run. */
  uint32_t is_causal;
  uint32_t batching; /* One of QC_BATCH_*. */
  /* Nonzero if a batch may hold several runs of one sequence. */
  uint32_t chains_runs;
  /* int64_t, rising: the lengths beyond which every position is computed in another way. */
  qc_array_t switches;
  /* int64_t: the tokens that the model's configuration gives these roles. */
  qc_array_t start, forced_second, ends, suppressed_first;
  qc_array_t forbidden; /* qc_array_t of int64_t: sequences that no choice may complete. */
} qc_generator_t;

/* The start of the tables. */
typedef struct qc_tables {
  qc_array_t inputs;       /* qc_port_record_t */
  qc_array_t outputs;      /* qc_port_record_t */
  qc_array_t sizes;        /* qc_size_rule_t */
  qc_array_t requirements; /* qc_requirement_t */
  qc_array_t variants;     /* qc_variant_t, best first. */
  qc_array_t caps;         /* qc_target_cap_t */
  qc_generator_t generator;
} qc_tables_t;

struct qc_model {
  const qc_api_t *api;
  const qc_tables_t *tables;
  const char *weights;
  const qc_kernel_t *kernels;
};

/* The runtime's only entry: the start of its table of functions. In the object that goes into
 * models, the build renames it to qc_runtime_HASH, with a hash of that object. A linker keeps one
 * definition of a name, so static archives share a runtime only if theirs are identical. */
extern const qc_api_t qc_runtime_v1;

#ifdef __cplusplus
}
#endif

#endif
