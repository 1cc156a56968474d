/* Advances many replies by one step of the model, and then chooses their tokens.
 *
 * The logits *for* a position are those after all the tokens before it. Say that a reply has 10
 * tokens, of which its state lacks the last, and drafts 2. The step appends 3 tokens, and gives the
 * logits for positions 10, 11 and 12. Those for 11 count only if the choice at 10 is the drafted
 * one. So each token is chosen from the logits that it would have had without a draft. */

#include "append.h"
#include "processor.h"
#include "sampling.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Bounds the memory for the logits of a prompt that is scored. */
enum { MOST_SCORED_ROWS = 32 };

/* One reply's part in a step. It reads the logits for positions `first` to `last`. */
typedef struct turn {
  qc_reply_t *reply;
  size_t first, last;
  /* NULL if the state's own logits are all that it needs. */
  float *rows;
} turn_t;

typedef struct step {
  turn_t *turns;
  qc_append_t *appends;
  size_t count;
  /* Each worker has a workspace, and takes the next turn until none is left. */
  qc_workspace_t *workspaces;
  size_t workers;
  atomic_size_t next_turn;
} step_t;

static const char *find_fault(const qc_reply_t *reply) {
  const qc_state_t *state = reply->state;
  if (reply->ending)
    return "has ended";
  if (!qc_is_sampling_valid(&reply->sampling) || !qc_are_rules_valid(&reply->rules))
    return "has an option of sampling that is out of its range";
  if (reply->length == 0)
    return "has no prompt";
  if (reply->length > reply->max_length || reply->max_length > qc_context_length(state->model))
    return "has a max_length below its length, or beyond the context";
  if (state->length > reply->length ||
      memcmp(state->tokens, reply->tokens, state->length * sizeof *state->tokens) != 0)
    return "does not begin with the tokens of its state";
  if (state->length == reply->length && !state->has_logits)
    return "has no logits, and no token to append";
  if (reply->scores && reply->next_scored < state->length + !state->has_logits)
    return "scores tokens that its state has already";
  /* A token is scored before the step that appends it. */
  for (size_t at = state->length; reply->scores && at < reply->length; ++at)
    if ((uint64_t)reply->tokens[at] >= qc_vocabulary_of(state))
      return "has a token outside the vocabulary";
  return NULL;
}

static qc_status_t check_replies(qc_context_t *context, qc_reply_t *const *replies, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    qc_state_t *state = replies[i]->state;
    qc_status_t status = qc_check_append(context, &(qc_append_t){.state = state});
    if (status)
      return status;
    const char *fault = find_fault(replies[i]);
    if (fault)
      return qc_fail(context, QC_INVALID_ARGUMENT, "reply %zu %s", i, fault);
  }
  return QC_OK;
}

static turn_t plan_turn(qc_reply_t *reply) {
  size_t known = reply->state->length, last = reply->length;
  if (reply->max_chunk && reply->max_chunk < last - known &&
      qc_generator_of(reply->state)->is_causal)
    last = known + reply->max_chunk;
  if (!reply->scores || reply->next_scored >= last)
    return (turn_t){.reply = reply, .first = last, .last = last};
  if (last - reply->next_scored >= MOST_SCORED_ROWS)
    last = reply->next_scored + MOST_SCORED_ROWS - 1;
  /* The step would overwrite the logits that the state has, so those get a turn of their own. */
  if (reply->next_scored == known)
    last = known;
  return (turn_t){.reply = reply, .first = reply->next_scored, .last = last};
}

/* A prompt gets no draft, so that its first token comes as soon as it can. */
static bool is_decoding(const turn_t *turn) {
  const qc_reply_t *reply = turn->reply;
  return turn->first == reply->length && reply->state->length + 1 == reply->length &&
         reply->length > reply->rules.reply_start && reply->length < reply->max_length;
}

/* Returns false if memory is short. */
static bool plan_step(const qc_context_t *context, qc_reply_t *const *replies, step_t *step) {
  size_t vocabulary = qc_vocabulary_of(replies[0]->state), tokens = 0;
  for (size_t i = 0; i < step->workers; ++i)
    if (!qc_create_workspace(&step->workspaces[i], vocabulary, context->variant->features))
      return false;
  for (size_t i = 0; i < step->count; ++i) {
    step->turns[i] = plan_turn(replies[i]);
    tokens += step->turns[i].last - replies[i]->state->length;
  }
  for (size_t i = 0; i < step->count; ++i) {
    turn_t *turn = &step->turns[i];
    if (is_decoding(turn))
      turn->last += qc_write_draft(context, turn->reply, tokens);
    size_t rows = turn->last > turn->first ? turn->last - turn->first + 1 : 0;
    turn->rows = rows ? malloc(rows * vocabulary * sizeof *turn->rows) : NULL;
    if (rows && !turn->rows)
      return false;
    qc_state_t *state = turn->reply->state;
    step->appends[i] = (qc_append_t){state, turn->reply->tokens + state->length,
                                     turn->last - state->length, turn->rows, rows};
  }
  return true;
}

static const float *find_logits(const turn_t *turn, size_t position) {
  const qc_state_t *state = turn->reply->state;
  return turn->rows ? turn->rows + (position - turn->first) * qc_vocabulary_of(state)
                    : state->memory.logits.data;
}

static void choose_next(const qc_workspace_t *workspace, qc_reply_t *reply, const float *logits) {
  qc_history_t history = {reply->state->model, reply->tokens, reply->length};
  int64_t token = 0;
  if (reply->length == reply->max_length) {
    reply->ending = QC_REACHED_MAX_LENGTH;
  } else if (!qc_choose(workspace, history, &reply->sampling, &reply->rules, logits, &token)) {
    reply->ending = QC_NO_TOKEN_LEFT;
  } else {
    if (reply->max_draft)
      qc_learn_from_choice(reply, token);
    reply->tokens[reply->length++] = token;
    if (qc_is_end_token(&reply->rules, token))
      reply->ending = QC_CHOSE_END_TOKEN;
    else if (reply->length == reply->max_length)
      reply->ending = QC_REACHED_MAX_LENGTH;
  }
}

/* Lowers `last` to the last position whose logits counted. */
static void take_turn(const qc_workspace_t *workspace, turn_t *turn) {
  qc_reply_t *reply = turn->reply;
  for (size_t at = turn->first; at <= turn->last; ++at) {
    const float *logits = find_logits(turn, at);
    if (at == reply->length)
      choose_next(workspace, reply, logits);
    if (reply->scores && at == reply->next_scored && at < reply->length) {
      qc_score(workspace, logits, reply->tokens[at], reply->top_count, reply->scores);
      reply->scores += 1 + reply->top_count;
      ++reply->next_scored;
    }
    if (reply->ending || (at < turn->last && reply->tokens[at] != reply->state->tokens[at]))
      turn->last = at;
  }
}

/* A qc_kernel_t, whose tasks are the workers. */
static int32_t take_turns(const int64_t *sizes, void *const *arguments, void *scratch,
                          int64_t begin, int64_t end) {
  step_t *step = arguments[0];
  uint64_t callers_mode = qc_enter_float_mode();
  for (size_t next = 0; (next = atomic_fetch_add(&step->next_turn, 1)) < step->count;)
    take_turn(&step->workspaces[begin], &step->turns[next]);
  qc_restore_float_mode(callers_mode);
  return 0;
}

/* Leaves the state as if the wrong part of the draft had never been appended. */
static void drop_wrong_draft(const turn_t *turn) {
  qc_state_t *state = turn->reply->state;
  if (turn->last == state->length)
    return;
  (void)qc_rewind(state, turn->last);
  memcpy(state->memory.logits.data, find_logits(turn, turn->last),
         qc_vocabulary_of(state) * sizeof *turn->rows);
  state->has_logits = true;
}

static qc_status_t run_step(qc_context_t *context, step_t *step) {
  qc_status_t status = qc_append_all(context, step->appends, step->count);
  if (status)
    return status;
  void *arguments[] = {step};
  qc_job_t job = {.kernel = take_turns,
                  .arguments = arguments,
                  .scratch = (char *)step,
                  .tasks = (int64_t)step->workers,
                  .cost = (int64_t)(step->count * step->workspaces[0].count)};
  (void)qc_pool_run(context->pool, &job, 1);
  for (size_t i = 0; i < step->count; ++i)
    drop_wrong_draft(&step->turns[i]);
  return QC_OK;
}

qc_status_t qc_advance(qc_context_t *context, qc_reply_t *const *replies, size_t count) {
  qc_status_t status = check_replies(context, replies, count);
  if (status || count == 0)
    return status;
  step_t step = {.turns = calloc(count, sizeof *step.turns),
                 .appends = calloc(count, sizeof *step.appends),
                 .count = count,
                 .workspaces = calloc(count, sizeof *step.workspaces),
                 .workers = count < context->threads ? count : context->threads};
  /* All memory comes first, since nothing may fail once the states have moved. */
  bool has_lists = step.turns && step.appends && step.workspaces;
  uint64_t callers_mode = qc_enter_float_mode();
  bool is_planned = has_lists && plan_step(context, replies, &step);
  qc_restore_float_mode(callers_mode);
  status = is_planned ? run_step(context, &step)
                      : qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate memory to sample");
  for (size_t i = 0; has_lists && i < count; ++i) {
    free(step.turns[i].rows);
    qc_destroy_workspace(&step.workspaces[i]);
  }
  free(step.turns);
  free(step.appends);
  free(step.workspaces);
  return status;
}
