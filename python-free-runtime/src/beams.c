/* Beam search, by the rules of transformers.
 *
 * A *beam* is a sequence that may go on, with the sum of its new tokens' log-probabilities. Each
 * step ranks all *extensions* of the beams by one token. One that ends and ranks among the first
 * `beams` becomes a *result*. The best that do not end are the next beams. */

#include "processor.h"
#include "sampling.h"

#include <stdlib.h>

typedef struct beam {
  /* NULL until a beam has been in this place. A state is kept for the next one. */
  qc_state_t *state;
  /* The last token, which the state lacks until the next step. */
  int64_t token;
  float score;
  bool is_live;
} beam_t;

typedef struct extension {
  size_t beam;
  int64_t token;
  float score;
  /* The order in which they were listed, which settles a tie. */
  size_t number;
} extension_t;

typedef struct result {
  int64_t *tokens;
  size_t count;
  float score;
} result_t;

struct qc_beams {
  const qc_api_t *api;
  qc_beam_options_t options;
  /* The length of the prompt, and the number of tokens that each beam has added. */
  size_t start, added;
  bool is_finished;
  beam_t *beams;
  qc_append_t *appends;
  /* Each beam lists so many extensions that `beams` of them go on, even if all its ends do not. */
  extension_t *extensions;
  size_t extensions_per_beam;
  /* The best comes first. */
  result_t *results;
  size_t result_count;
  qc_workspace_t workspace;
};

void qc_destroy_beams(qc_beams_t *search) {
  for (size_t i = 0; search->beams && i < search->options.beams; ++i)
    if (search->beams[i].state)
      qc_destroy_state(search->beams[i].state);
  for (size_t i = 0; i < search->result_count; ++i)
    free(search->results[i].tokens);
  qc_destroy_workspace(&search->workspace);
  free(search->beams);
  free(search->appends);
  free(search->extensions);
  free(search->results);
  free(search);
}

static bool are_options_valid(const qc_state_t *state, const qc_beam_options_t *options) {
  return options->beams > 0 && options->max_length > state->length &&
         options->max_length <= qc_context_length(state->model) &&
         __builtin_isfinite(options->length_penalty) &&
         (unsigned)options->early_stopping <= QC_STOP_WHEN_PROVEN &&
         qc_are_rules_valid(&options->rules);
}

qc_status_t qc_create_beams(const qc_state_t *state, const qc_beam_options_t *options,
                            qc_beams_t **created) {
  *created = NULL;
  if (!state->has_logits || !are_options_valid(state, options))
    return QC_INVALID_ARGUMENT;
  qc_beams_t *search = malloc(sizeof *search);
  if (!search)
    return QC_OUT_OF_RESOURCES;
  size_t beams = options->beams, vocabulary = qc_vocabulary_of(state);
  size_t listed = beams < vocabulary ? beams + options->rules.end_count : vocabulary;
  *search = (qc_beams_t){.api = state->api,
                         .options = *options,
                         .start = state->length,
                         .beams = calloc(beams, sizeof *search->beams),
                         .appends = calloc(beams, sizeof *search->appends),
                         .extensions = calloc(beams, listed * sizeof *search->extensions),
                         .extensions_per_beam = listed,
                         .results = calloc(beams, sizeof *search->results)};
  if (!search->beams || !search->appends || !search->extensions || !search->results ||
      !qc_create_workspace(&search->workspace, vocabulary, 0) ||
      qc_copy_state(state, &search->beams[0].state)) {
    qc_destroy_beams(search);
    return QC_OUT_OF_RESOURCES;
  }
  search->beams[0].is_live = true;
  *created = search;
  return QC_OK;
}

static qc_status_t append_last_tokens(qc_context_t *context, const qc_beams_t *search) {
  size_t count = 0;
  for (beam_t *beam = search->beams; beam < search->beams + search->options.beams; ++beam)
    if (beam->is_live)
      search->appends[count++] =
          (qc_append_t){.state = beam->state, .tokens = &beam->token, .count = 1};
  return qc_append_all(context, search->appends, count);
}

static bool is_last_step(const qc_beams_t *search) {
  return search->start + search->added + 1 == search->options.max_length;
}

/* Leaves what each token would add to the beam's score in the workspace's `ruled`. */
static void score_tokens(const qc_beams_t *search, const qc_state_t *state) {
  const qc_workspace_t *workspace = &search->workspace;
  const qc_beam_options_t *options = &search->options;
  qc_log_softmax(workspace, state->memory.logits.data);
  qc_history_t history = {state->model, state->tokens, state->length};
  (void)qc_apply_rules(workspace, history, &options->rules, workspace->ruled);
  if (options->forced_end_count && is_last_step(search))
    qc_force_tokens(workspace, options->forced_ends, options->forced_end_count);
  if (options->renormalizes)
    qc_log_softmax(workspace, workspace->ruled);
}

static int compare_extensions(const void *first, const void *second) {
  const extension_t *a = first, *b = second;
  if (a->score != b->score)
    return a->score < b->score ? 1 : -1;
  return (a->number > b->number) - (a->number < b->number);
}

static size_t rank_extensions(const qc_beams_t *search) {
  const qc_workspace_t *workspace = &search->workspace;
  size_t count = 0;
  for (size_t i = 0; i < search->options.beams; ++i) {
    const beam_t *beam = &search->beams[i];
    if (!beam->is_live)
      continue;
    score_tokens(search, beam->state);
    size_t found = qc_rank_top(workspace, workspace->ruled, search->extensions_per_beam);
    for (size_t rank = 0; rank < found; ++rank, ++count) {
      qc_candidate_t next = workspace->candidates[rank];
      search->extensions[count] =
          (extension_t){i, qc_token_of(next), qc_value_of(next) + beam->score, count};
    }
  }
  qsort(search->extensions, count, sizeof *search->extensions, compare_extensions);
  return count;
}

static float penalize_length(const qc_beams_t *search, float score, size_t length) {
  return score / (float)qc_power((double)(int64_t)length, search->options.length_penalty);
}

/* Keeps the best `beams` results. Returns false if memory is short. */
static bool add_result(qc_beams_t *search, const extension_t *extension) {
  result_t *results = search->results;
  size_t count = search->added + 1;
  float score = penalize_length(search, extension->score, count);
  if (search->result_count == search->options.beams) {
    if (score <= results[search->result_count - 1].score)
      return true;
    free(results[--search->result_count].tokens);
  }
  int64_t *tokens = malloc(count * sizeof *tokens);
  if (!tokens)
    return false;
  const qc_state_t *state = search->beams[extension->beam].state;
  memcpy(tokens, state->tokens + search->start, search->added * sizeof *tokens);
  tokens[search->added] = extension->token;
  size_t at = search->result_count++;
  for (; at > 0 && results[at - 1].score < score; --at)
    results[at] = results[at - 1];
  results[at] = (result_t){tokens, count, score};
  return true;
}

/* `best` is the highest score among the next beams. */
static bool may_improve(const qc_beams_t *search, float best) {
  const qc_beam_options_t *options = &search->options;
  if (search->result_count < options->beams)
    return true;
  if (options->early_stopping == QC_STOP_WHEN_FULL)
    return false;
  bool gains_by_length =
      options->early_stopping == QC_STOP_WHEN_PROVEN && options->length_penalty > 0;
  size_t length = gains_by_length ? options->max_length - search->start : search->added;
  return penalize_length(search, best, length) > search->results[options->beams - 1].score;
}

/* A beam's first extension keeps its state. Each other one takes over a state that none needs,
 * which has most of the same tokens. Returns false if memory is short. */
static bool replace_beams(const qc_beams_t *search, size_t count) {
  beam_t *beams = search->beams, *spare = beams;
  const extension_t *end = search->extensions + count;
  for (size_t i = 0; i < search->options.beams; ++i)
    beams[i].is_live = false;
  for (const extension_t *next = search->extensions; next < end; ++next)
    if (!beams[next->beam].is_live)
      beams[next->beam] = (beam_t){beams[next->beam].state, next->token, next->score, true};
  for (const extension_t *next = search->extensions; next < end; ++next) {
    const beam_t *parent = &beams[next->beam];
    if (parent->token == next->token)
      continue;
    while (spare->is_live)
      ++spare;
    if (spare->state ? qc_assign_state(spare->state, parent->state)
                     : qc_copy_state(parent->state, &spare->state))
      return false;
    *spare = (beam_t){spare->state, next->token, next->score, true};
  }
  return true;
}

/* Returns false if memory is short. */
static bool extend_beams(qc_beams_t *search) {
  const qc_beam_options_t *options = &search->options;
  size_t count = rank_extensions(search), going_on = 0;
  for (size_t rank = 0; rank < count && going_on < options->beams; ++rank) {
    extension_t next = search->extensions[rank];
    if (!is_last_step(search) && !qc_is_end_token(&options->rules, next.token))
      search->extensions[going_on++] = next;
    else if (rank < options->beams && !add_result(search, &next))
      return false;
  }
  ++search->added;
  search->is_finished = going_on == 0 || !may_improve(search, search->extensions[0].score);
  return search->is_finished || replace_beams(search, going_on);
}

qc_status_t qc_advance_beams(qc_context_t *context, qc_beams_t *search, int *finished) {
  *finished = 1;
  if (qc_api_of(search) != context->api || search->beams[0].state->model != context->model)
    return qc_fail(context, QC_INVALID_ARGUMENT, "the search belongs to another model");
  if (search->is_finished)
    return QC_OK;
  qc_status_t status = search->added > 0 ? append_last_tokens(context, search) : QC_OK;
  search->workspace.features = context->variant->features;
  uint64_t callers_mode = qc_enter_float_mode();
  if (!status && !extend_beams(search))
    status = qc_fail(context, QC_OUT_OF_RESOURCES, "cannot allocate a beam");
  qc_restore_float_mode(callers_mode);
  search->is_finished |= status != QC_OK;
  *finished = search->is_finished;
  return status;
}

const int64_t *qc_read_beam(const qc_beams_t *search, size_t rank, size_t *count, float *score) {
  result_t result = rank < search->result_count ? search->results[rank] : (result_t){0};
  *count = result.count;
  *score = result.score;
  return result.tokens;
}
