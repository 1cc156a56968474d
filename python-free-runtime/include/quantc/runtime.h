/* The C API of a compiled quantc model.
 *
 * A model exports one function, which returns its qc_model_t. The functions here call through a
 * table in the model, so there is no library to link and any number of models can coexist.
 * libquantc exports the same functions for other languages, and opens a model by its path. */

#ifndef QUANTC_RUNTIME_H
#define QUANTC_RUNTIME_H
/* The header of a model from quantc 0.1 holds parts of the API under these guards. */
#define QUANTC_RUNTIME_2_H
#define QUANTC_RUNTIME_3_H

#include <stddef.h>
#include <stdint.h>

/* quantc/libquantc.h defines QC_LINKED, which leaves only plain declarations here. */
#ifdef QC_LINKED
#define QC_API extern
#else
#define QC_API static inline
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The format of a compiled model. A revision only adds to the API, so it leaves this as it is. */
#define QC_API_VERSION 1
/* The revision of the API that this file describes. Each revision adds functions. */
#define QC_API_REVISION 4
#define QC_MAX_RANK 8

typedef enum qc_status {
  QC_OK = 0,
  QC_INVALID_ARGUMENT = 1,
  QC_UNSUPPORTED_PROCESSOR = 2,
  QC_OUT_OF_RESOURCES = 3,
  QC_UNKNOWN_TARGET = 4,
  /* The model is older than the function. qc_context_error says nothing about it. */
  QC_OUTDATED_MODEL = 5,
  /* Only opening a file with libquantc gives these two. */
  QC_UNREADABLE_FILE = 6,
  QC_INVALID_FILE = 7
} qc_status_t;

typedef enum qc_type {
  QC_F32 = 1,
  QC_BOOL = 2, /* One byte each. */
  QC_I8 = 3,
  QC_U8 = 4,
  QC_I16 = 5,
  QC_U16 = 6,
  QC_I32 = 7,
  QC_U32 = 8,
  QC_I64 = 9,
  QC_U64 = 10,
  QC_F16 = 11, /* IEEE half precision. */
  QC_F64 = 12,
  QC_BF16 = 13 /* The upper half of a float. */
} qc_type_t;

/* Elements in row-major order, at any alignment. The caller owns `data`, which holds `bytes`. */
typedef struct qc_tensor {
  qc_type_t type;
  size_t rank;
  int64_t shape[QC_MAX_RANK];
  void *data;
  size_t bytes;
} qc_tensor_t;

/* An input or output. Its strings live as long as the model stays loaded. */
typedef struct qc_port {
  const char *name;
  qc_type_t type;
  size_t rank;
  int64_t shape[QC_MAX_RANK];          /* -1 where the size is dynamic. */
  const char *size_names[QC_MAX_RANK]; /* Such as "batch" or "384". */
} qc_port_t;

/* The work of one kernel in one run. */
typedef struct qc_kernel_report {
  const char *name; /* Its kind and source nodes. Lives as long as the model stays loaded. */
  int64_t int8_macs;
  int64_t float_macs;
  int64_t int16_macs; /* Only models of revision 4 or later have this field. */
} qc_kernel_report_t;

/* `report` lasts for the call only. */
typedef void (*qc_observer_t)(void *user, const qc_kernel_report_t *report);

typedef void (*qc_task_t)(void *argument, size_t index);

/* Threads that the caller owns. `parallel_for` must call `task(argument, i)` once for each i below
 * `count`, which is at most `threads`, and return when all have returned. It may use any threads in
 * any order: no task waits for another. */
typedef struct qc_thread_pool {
  size_t threads;
  void (*parallel_for)(void *user, qc_task_t task, void *argument, size_t count);
  void *user;
} qc_thread_pool_t;

/* A compiled model. Immutable, so threads may share it. It lasts while its file is loaded. */
typedef struct qc_model qc_model_t;

/* The threads and memory of one run at a time. Concurrent runs each need their own. */
typedef struct qc_context qc_context_t;

/* One sequence of a model from `quantc compile --generate`: its tokens, their KV cache, and the
 * logits of the next token. Any context of the model can advance it, one call at a time. */
typedef struct qc_state qc_state_t;

/* How to choose a token. With all zeros it is the likeliest. */
typedef struct qc_sampling {
  float temperature; /* Zero is greedy. */
  float top_p;       /* Keeps the fewest tokens whose probabilities reach this. Zero keeps all. */
  size_t top_k;      /* Keeps so many tokens, before `top_p` does. Zero keeps all. */
  uint64_t seed;
} qc_sampling_t;

typedef struct qc_token_bias {
  int64_t token;
  float bias; /* Finite, or minus infinity. */
} qc_token_bias_t;

/* More rules for the choice of a token. Zero turns each off. The lists are borrowed. */
typedef struct qc_token_rules {
  /* The length of the prompt. At this length a model's configuration may suppress more tokens. */
  size_t reply_start;
  /* Divides the positive logit of each token in the sequence, and multiplies a negative one. */
  float repetition_penalty;
  /* A token that the reply has n times loses `presence_penalty + n * frequency_penalty`. */
  float presence_penalty, frequency_penalty;
  /* After `top_p`, keeps the tokens that are at least this share as likely as the likeliest. */
  float min_p;
  /* No run of so many tokens may occur twice in the sequence. */
  size_t no_repeat_ngram_size;
  /* These are added to the logits before any penalty. */
  const qc_token_bias_t *biases;
  size_t bias_count;
  /* Unless this is NULL, token t is allowed only if bit t % 8 of byte t / 8 is there and is set. */
  const uint8_t *allowed;
  size_t allowed_bytes;
  /* The tokens that end a reply; see qc_model_tokens. None is chosen while the sequence is shorter
   * than `min_length`, unless `allowed` allows nothing else. */
  const int64_t *end_tokens;
  size_t end_count, min_length;
} qc_token_rules_t;

/* The tokens that a step adds to one state. */
typedef struct qc_append {
  qc_state_t *state;
  const int64_t *tokens;
  size_t count;
  /* This gets the scores after each of the last `logit_rows` tokens, as [logit_rows, vocabulary].
   * They are those of appending the last `logit_rows - 1` tokens one by one. With no rows it may be
   * NULL. */
  float *logits;
  size_t logit_rows;
} qc_append_t;

/* A token's log-probability under the model alone, before any temperature or rule. */
typedef struct qc_score {
  int64_t token;
  float logprob;
} qc_score_t;

typedef enum qc_ending {
  QC_GOES_ON = 0,
  QC_CHOSE_END_TOKEN = 1,
  QC_REACHED_MAX_LENGTH = 2,
  QC_NO_TOKEN_LEFT = 3 /* The rules forbid all. */
} qc_ending_t;

#define QC_DRAFT_RECORDS 5

/* A reply that qc_context_advance writes. Start it from zeros. All its pointers are borrowed. */
typedef struct qc_reply {
  /* Any state that holds the first of `tokens`. If it holds all, it needs its logits. */
  qc_state_t *state;
  /* The prompt and the chosen tokens. The list has room for `max_length`, where the reply ends. */
  int64_t *tokens;
  size_t length, max_length;
  qc_sampling_t sampling;
  qc_token_rules_t rules;
  /* The most tokens of a prompt for one step. Zero, or a model that is not causal, takes all. */
  size_t max_chunk;
  /* The most tokens that a step may guess ahead. It does so only where that should save time,
   * unless `always_drafts` is nonzero. A draft changes no token and no score. */
  size_t max_draft;
  int always_drafts;
  /* Unless `scores` is NULL, each token from position `next_scored` on gets 1 + `top_count` of
   * them, as from qc_model_score, and both move on. The state may not hold that token yet. */
  qc_score_t *scores;
  size_t top_count, next_scored;
  qc_ending_t ending;
  float draft_record[QC_DRAFT_RECORDS]; /* The runtime's own notes on how often it guessed right. */
} qc_reply_t;

/* When a beam search that has `beams` results stops. */
typedef enum qc_early_stopping {
  QC_STOP_WHEN_UNLIKELY = 0, /* The best beam would not beat the worst result if it ended now. */
  QC_STOP_WHEN_FULL = 1,     /* At once. */
  QC_STOP_WHEN_PROVEN = 2    /* It would not at any length. */
} qc_early_stopping_t;

/* The search of transformers. Its `rules` apply to log-probabilities, and `min_p` is unused. */
typedef struct qc_beam_options {
  size_t beams;
  size_t max_length; /* With the prompt. */
  /* A result's sum of log-probabilities is divided by its number of tokens, to this power. */
  float length_penalty;
  qc_early_stopping_t early_stopping;
  int renormalizes; /* Nonzero makes the probabilities add up to one again after the rules. */
  /* If there are any, a result of `max_length` ends with one of these, at no cost. */
  const int64_t *forced_ends;
  size_t forced_end_count;
  qc_token_rules_t rules;
} qc_beam_options_t;

/* A beam search that is under way, or its results. One call at a time may use it. */
typedef struct qc_beams qc_beams_t;

/* What random operators draw from. Equal numbers give equal bits on any processor. */
typedef struct qc_seed {
  uint64_t seed;   /* For the operators that have no seed in the model's file. */
  uint64_t stream; /* Another stream gives other values to all, also to those that have one. */
} qc_seed_t;

typedef enum qc_token_role { QC_START_TOKEN = 0, QC_END_TOKENS = 1 } qc_token_role_t;

/* Whether the model of `handle` has the functions of this revision. `handle` is a model, a context
 * or a state. */
QC_API int qc_has_revision(const void *handle, uint32_t revision);

/* The bytes of one element; zero if the type is unknown. */
QC_API size_t qc_type_size(qc_type_t type);

/* The type's name, such as "f32", which is never freed. */
QC_API const char *qc_type_name(qc_type_t type);

/* A description of the status that is never freed. */
QC_API const char *qc_status_message(qc_status_t status);

QC_API size_t qc_model_input_count(const qc_model_t *model);

QC_API size_t qc_model_output_count(const qc_model_t *model);

/* Describes an input. Returns QC_INVALID_ARGUMENT if there is none at `index`. */
QC_API qc_status_t qc_model_input(const qc_model_t *model, size_t index, qc_port_t *port);

/* Describes an output. Returns QC_INVALID_ARGUMENT if there is none at `index`. */
QC_API qc_status_t qc_model_output(const qc_model_t *model, size_t index, qc_port_t *port);

/* Picks the best target that this processor runs, and starts `threads - 1` workers. Zero threads
 * means as many as the process's affinity and CPU quota allow; the most is 1024. The workers block
 * all signals but SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGTRAP and SIGPROF. The caller owns the
 * context. On failure it is NULL, and qc_status_message says why. */
QC_API qc_status_t qc_context_create(const qc_model_t *model, size_t threads,
                                     qc_context_t **context);

/* As qc_context_create, but starts no thread: runs go through `pool`, which is copied. Returns
 * QC_INVALID_ARGUMENT unless it has a function and 1 to 1024 threads. */
QC_API qc_status_t qc_context_create_on(const qc_model_t *model, const qc_thread_pool_t *pool,
                                        qc_context_t **context);

/* Ends the workers and frees the context, which must be idle. NULL is allowed, and so is a context
 * that was inherited through fork. */
QC_API void qc_context_destroy(qc_context_t *context);

/* The name of the chosen target. It lives as long as the model stays loaded. */
QC_API const char *qc_context_target(const qc_context_t *context);

QC_API size_t qc_context_threads(const qc_context_t *context);

/* Why the last call on the context failed. The text lasts until the next call. */
QC_API const char *qc_context_error(const qc_context_t *context);

/* Sets the type, rank, shape and bytes that each output has for inputs of these shapes. No `data`
 * is read or set. Returns QC_INVALID_ARGUMENT if the inputs do not fit the model. */
QC_API qc_status_t qc_context_shape_outputs(qc_context_t *context, const qc_tensor_t *inputs,
                                            size_t input_count, qc_tensor_t *outputs,
                                            size_t output_count);

/* Sets `bytes` to the scratch memory that a run on inputs of these shapes needs, at any alignment.
 * It depends on the context's target and threads. Fails as qc_context_shape_outputs does, or with
 * QC_OUT_OF_RESOURCES if no memory could be that large. */
QC_API qc_status_t qc_context_scratch_bytes(qc_context_t *context, const qc_tensor_t *inputs,
                                            size_t input_count, size_t *bytes);

/* From now on runs allocate nothing: they use this memory, or return QC_OUT_OF_RESOURCES if it is
 * too small. The caller owns it, and may use it for anything between runs. With NULL the context
 * allocates its own again. */
QC_API void qc_context_set_scratch(qc_context_t *context, void *scratch, size_t bytes);

/* Runs one inference. Buffers are borrowed for the call; inputs are only read, and an output must
 * overlap no other buffer. Each output needs `data` with at least the `bytes` that
 * qc_context_shape_outputs gives, and has its type, rank and shape set. Memory is allocated only
 * when the inputs need more than in any earlier run.
 *
 * Returns QC_INVALID_ARGUMENT if a count, type or size does not fit, or an index in the data is out
 * of range, and QC_OUT_OF_RESOURCES if memory is short. The outputs' data is then unspecified, and
 * the context stays usable. */
QC_API qc_status_t qc_context_run(qc_context_t *context, const qc_tensor_t *inputs,
                                  size_t input_count, qc_tensor_t *outputs, size_t output_count);

/* From now on each run calls `observer` as each kernel ends, in the same order every time and on
 * the thread that called the run. It must not use the context. NULL stops the calls. */
QC_API void qc_context_observe(qc_context_t *context, qc_observer_t observer, void *user);

/* From now on every run draws from a copy of `seed`. With NULL, as in a new context, each run takes
 * a new seed from the operating system, and stream 0. A model without random operators needs none.
 */
QC_API qc_status_t qc_context_set_seed(qc_context_t *context, const qc_seed_t *seed);

/* Creates another context for the model of `other`, and starts no thread: the two share the threads
 * of `other`, which may be running. They may run at once, and be destroyed in any order. A kernel
 * that finds the threads busy runs on its caller's thread alone. Fails as qc_context_create does.
 */
QC_API qc_status_t qc_context_create_sharing(const qc_context_t *other, qc_context_t **context);

/* As qc_context_run, but pauses between two kernels once `milliseconds` have passed, as a clock
 * that ticks every few milliseconds counts them. At least one kernel runs. `finished` is set to
 * zero if the run has paused, and to one if it has ended or failed.
 *
 * A paused run still borrows its buffers and its scratch memory, and goes on with
 * qc_context_resume. To stop it, do not resume it: the context is idle, and any call that takes
 * inputs or scratch memory drops the run. */
QC_API qc_status_t qc_context_run_for(qc_context_t *context, const qc_tensor_t *inputs,
                                      size_t input_count, qc_tensor_t *outputs, size_t output_count,
                                      uint32_t milliseconds, int *finished);

/* Goes on with a paused run, on any thread, and pauses or fails as qc_context_run_for does. Returns
 * QC_INVALID_ARGUMENT if no run is paused. */
QC_API qc_status_t qc_context_resume(qc_context_t *context, uint32_t milliseconds, int *finished);

/* An output is late if its size depends on the values of the inputs. qc_context_shape_outputs then
 * gives -1 for such a size, and zero bytes, and a run needs no `data` for it. Once a run has ended,
 * this describes the output. Its data belongs to the context, and lasts until the next call that
 * takes inputs or scratch memory. Returns QC_INVALID_ARGUMENT if there is no such output.
 *
 * A model with late sizes, branches or loops allocates their memory as it runs, even after
 * qc_context_set_scratch, which frees that memory. */
QC_API qc_status_t qc_context_late_output(qc_context_t *context, size_t index, qc_tensor_t *output);

/* The most tokens that a state holds. Zero unless the model was compiled with --generate. */
QC_API size_t qc_model_context_length(const qc_model_t *model);

/* The token that starts a sequence, or those that end a reply, as the model's configuration gave
 * them to the compiler. There may be none. The list lasts as long as the model stays loaded. */
QC_API const int64_t *qc_model_tokens(const qc_model_t *model, qc_token_role_t role, size_t *count);

/* Nonzero if a generator's logits have the same bits however a sequence is cut into appends. A
 * rewound state can then serve any other sequence that begins with its tokens. */
QC_API int qc_model_is_causal(const qc_model_t *model);

/* Creates an empty state, which the caller owns. Its cache takes memory as it fills. On failure it
 * is NULL: QC_INVALID_ARGUMENT means that the model was not compiled with --generate. */
QC_API qc_status_t qc_state_create(const qc_model_t *model, qc_state_t **state);

/* NULL is allowed. */
QC_API void qc_state_destroy(qc_state_t *state);

/* Empties the state, and gives it a copy of the encoder's inputs. Those are the model's inputs from
 * the third on. An `attention_mask` that is as long as another input may be left out, and is
 * then all ones. The encoder runs when the first tokens are appended. Fails as qc_state_append
 * does. */
QC_API qc_status_t qc_state_set_inputs(qc_context_t *context, qc_state_t *state,
                                       const qc_tensor_t *inputs, size_t count);

/* Runs the model on more tokens. Returns QC_INVALID_ARGUMENT if the context would overflow, a token
 * is outside the vocabulary, or the state is another model's; qc_context_error says which. After
 * any failure the state has the tokens that it had before. */
QC_API qc_status_t qc_state_append(qc_context_t *context, qc_state_t *state, const int64_t *tokens,
                                   size_t count);

/* Appends to several states at once, any mix of prompts and single tokens. They go through each
 * product with weights together, and each state gets the bits that qc_state_append would give it.
 * Fails as that does, or if a state occurs twice. After any failure no state has new tokens. */
QC_API qc_status_t qc_context_step(qc_context_t *context, const qc_append_t *appends, size_t count);

/* As qc_context_step, but pauses as qc_context_run_for does. A paused step still borrows its states
 * and its rows of logits. It goes on with qc_state_resume, for any state that gets tokens. */
QC_API qc_status_t qc_context_step_for(qc_context_t *context, const qc_append_t *appends,
                                       size_t count, uint32_t milliseconds, int *finished);

/* As qc_state_append, but pauses as qc_context_run_for does. A paused append goes on with
 * qc_state_resume, on the same context. Until it has finished, the state has its earlier tokens and
 * no logits. To stop it, do not resume it. */
QC_API qc_status_t qc_state_append_for(qc_context_t *context, qc_state_t *state,
                                       const int64_t *tokens, size_t count, uint32_t milliseconds,
                                       int *finished);

/* Returns QC_INVALID_ARGUMENT unless an append to this state is paused in this context, and neither
 * has been changed since. */
QC_API qc_status_t qc_state_resume(qc_context_t *context, qc_state_t *state, uint32_t milliseconds,
                                   int *finished);

/* The tokens so far. The list lasts as long as the state. */
QC_API const int64_t *qc_state_tokens(const qc_state_t *state, size_t *count);

/* One score for each token of the vocabulary, until the state changes. NULL, with a count of zero,
 * unless its last change was to append tokens. */
QC_API const float *qc_state_logits(const qc_state_t *state, size_t *count);

/* Chooses the next token, and does not append it. The choice depends only on the logits, `sampling`
 * and the tokens so far, on any processor. It obeys the model's configuration, which may suppress
 * or force tokens. NULL means greedy. Returns QC_INVALID_ARGUMENT if there are no logits, the
 * temperature is negative, or `top_p` is not from 0 to 1. */
QC_API qc_status_t qc_state_sample(const qc_state_t *state, const qc_sampling_t *sampling,
                                   int64_t *token);

/* As qc_state_sample, under more rules. Also returns QC_INVALID_ARGUMENT if a rule's number is out
 * of its range, or the rules leave no token. */
QC_API qc_status_t qc_state_sample_with(const qc_state_t *state, const qc_sampling_t *sampling,
                                        const qc_token_rules_t *rules, int64_t *token);

/* Writes 1 + `top_count` scores for a row of `count` logits: that of `token`, and then those of the
 * likeliest tokens, best first. Where too few are possible, the rest have the token -1. The bits
 * are the same on any processor. Returns QC_INVALID_ARGUMENT if the row lacks `token`. */
QC_API qc_status_t qc_model_score(const qc_model_t *model, const float *logits, size_t count,
                                  int64_t token, size_t top_count, qc_score_t *scores);

/* In one step, appends to each reply's state the tokens that it lacks. Then each reply whose state
 * has all chooses a token as qc_state_sample_with does, and one more for each right guess of its
 * draft. Its state lacks only the last of them. Fails as qc_context_step does, or if a reply has
 * ended or breaks a rule of qc_reply_t. After any failure no reply has moved. */
QC_API qc_status_t qc_context_advance(qc_context_t *context, qc_reply_t *const *replies,
                                      size_t count);

/* Creates a search for what follows the state's tokens. The caller owns it; on failure it is NULL.
 * It copies the state and `options`, and borrows the lists that those point to. Returns
 * QC_INVALID_ARGUMENT if the state has no logits, or an option is out of its range. */
QC_API qc_status_t qc_beams_create(const qc_state_t *state, const qc_beam_options_t *options,
                                   qc_beams_t **search);

/* NULL is allowed. */
QC_API void qc_beams_destroy(qc_beams_t *search);

/* Adds a token to each beam, in one step. Sets `finished` to one if the search has ended. It fails
 * as qc_context_step does, which ends it too. */
QC_API qc_status_t qc_beams_advance(qc_context_t *context, qc_beams_t *search, int *finished);

/* The tokens after the prompt, with any end token, of the result that has this rank; zero is the
 * best. NULL if there are fewer results. The list lasts until the search changes. */
QC_API const int64_t *qc_beams_result(const qc_beams_t *search, size_t rank, size_t *count,
                                      float *score);

/* Keeps only the first `length` tokens. Returns QC_INVALID_ARGUMENT if there are fewer. */
QC_API qc_status_t qc_state_rewind(qc_state_t *state, size_t length);

/* Drops all tokens, and keeps the encoder's inputs. */
QC_API void qc_state_reset(qc_state_t *state);

/* Creates a state that goes on as `state` would. The caller owns it; on failure it is NULL. The two
 * share the memory of their tokens, and may be changed or destroyed in any order and on any
 * threads. Several threads may copy one state at once, while none changes it. */
QC_API qc_status_t qc_state_copy(const qc_state_t *state, qc_state_t **copy);

/* As qc_state_copy, followed by a rewind of the copy. */
QC_API qc_status_t qc_state_copy_prefix(const qc_state_t *state, size_t length, qc_state_t **copy);

/* Makes `to` go on as `from` would. If both stem from one state, this copies only the positions
 * since they parted, which for a few is far cheaper than qc_state_copy. After a failure `to` has
 * the tokens that it had. QC_INVALID_ARGUMENT means that the two are of different models. */
QC_API qc_status_t qc_state_assign(qc_state_t *to, const qc_state_t *from);

/* How many tokens the next append would not compute again after a rewind to `length`. A snapshot or
 * a window can make that fewer than `length`. This and the next four give zero for a model from
 * before revision 4. */
QC_API size_t qc_state_reusable(const qc_state_t *state, size_t length);

/* The bytes of caches, snapshots, logits and inputs that the state holds alone, so that destroying
 * it would free them. */
QC_API size_t qc_state_bytes(const qc_state_t *state);

/* The same for all states of the model together. What they share is counted once. */
QC_API size_t qc_model_state_bytes(const qc_model_t *model);

/* The most that a sequence of `length` tokens holds, if it shares nothing and has the encoder's
 * inputs of `state`. Those must have been set, or a token appended. */
QC_API size_t qc_state_bytes_for(const qc_state_t *state, size_t length);

/* The most by which qc_model_state_bytes grows while appends bring the state to `length` tokens. */
QC_API size_t qc_state_bytes_to_reach(const qc_state_t *state, size_t length);

#ifdef __cplusplus
}
#endif

#ifndef QC_LINKED
#include "quantc/api_table.h"
#endif

#endif
