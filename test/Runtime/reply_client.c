/* Prints the tokens and the exact scores of replies and of beams, and checks what the API refuses.
 */

#include "expect.h"
#include "quantc/runtime.h"

#include <inttypes.h>
#include <string.h>

const qc_model_t *model_get(void);

enum { REPLIES = 4, PROMPT = 6, LENGTH = 40, TOP = 3 };
static const int64_t prompt[PROMPT] = {3, 1, 4, 3, 1, 4}, ends[] = {2};
static const qc_token_bias_t biases[] = {{1, 6}, {4, 5}, {1000000, 9}};
static const qc_token_rules_t rules = {.reply_start = PROMPT,
                                       .repetition_penalty = 1.1F,
                                       .frequency_penalty = 0.1F,
                                       .biases = biases,
                                       .bias_count = 3,
                                       .end_tokens = ends,
                                       .end_count = 1,
                                       .min_length = LENGTH};

static void refuse(qc_context_t *context, qc_reply_t reply, const char *cause) {
  qc_reply_t *list[] = {&reply};
  EXPECT(qc_context_advance(context, list, 1) == QC_INVALID_ARGUMENT);
  EXPECT(strstr(qc_context_error(context), cause) != NULL);
}

static void print_replies(const qc_model_t *model, qc_context_t *context) {
  static const qc_sampling_t samplings[REPLIES] = {
      {0}, {1, 0, 0, 1}, {2, 0.9F, 0, 2}, {2, 0, 9, 3}};
  static int64_t tokens[REPLIES][LENGTH];
  static qc_score_t scores[REPLIES][LENGTH - 1][1 + TOP];
  qc_reply_t replies[REPLIES], *going[REPLIES];
  for (size_t i = 0; i < REPLIES; ++i) {
    memcpy(tokens[i], prompt, sizeof prompt);
    replies[i] = (qc_reply_t){NULL,
                              tokens[i],
                              PROMPT,
                              LENGTH,
                              samplings[i],
                              rules,
                              .max_chunk = i,
                              .max_draft = 9,
                              .always_drafts = 1,
                              .scores = scores[i][0],
                              .top_count = TOP,
                              .next_scored = 1};
    EXPECT(qc_state_create(model, &replies[i].state) == QC_OK);
  }
  qc_reply_t bad = replies[0];
  bad.max_length = 1000000;
  refuse(context, bad, "beyond the context");
  bad.max_length = LENGTH;
  bad.rules.min_p = 2;
  refuse(context, bad, "out of its range");
  bad.state = NULL;
  refuse(context, bad, "no state");
  going[0] = going[1] = replies;
  EXPECT(qc_context_advance(context, going, 2) == QC_INVALID_ARGUMENT);

  for (size_t count = 1; count > 0;) {
    count = 0;
    for (size_t i = 0; i < REPLIES; ++i)
      if (!replies[i].ending)
        going[count++] = &replies[i];
    EXPECT(qc_context_advance(context, going, count) == QC_OK);
  }
  for (size_t i = 0; i < REPLIES; ++i) {
    EXPECT(replies[i].ending == QC_REACHED_MAX_LENGTH && replies[i].next_scored == LENGTH);
    refuse(context, replies[i], "has ended");
    for (size_t at = 0; at < LENGTH - 1; ++at)
      for (size_t rank = 0; rank <= TOP; ++rank)
        printf("%" PRId64 " %a\n", scores[i][at][rank].token, scores[i][at][rank].logprob);
    qc_state_destroy(replies[i].state);
  }
}

static void print_beams(const qc_model_t *model, qc_context_t *context) {
  qc_beam_options_t options = {
      .beams = 4, .max_length = 20, .length_penalty = 0.7F, .rules = rules};
  options.rules.min_length = 0;
  qc_state_t *state = NULL;
  qc_beams_t *search = NULL;
  EXPECT(qc_state_create(model, &state) == QC_OK);
  EXPECT(qc_beams_create(state, &options, &search) == QC_INVALID_ARGUMENT && !search);
  EXPECT(qc_state_append(context, state, prompt, PROMPT) == QC_OK);
  EXPECT(qc_beams_create(state, &options, &search) == QC_OK);
  qc_state_destroy(state);
  for (int finished = 0; !finished;)
    EXPECT(qc_beams_advance(context, search, &finished) == QC_OK);
  size_t rank = 0, count = 0;
  float score = 0;
  for (const int64_t *tokens; (tokens = qc_beams_result(search, rank, &count, &score)); ++rank)
    for (size_t at = 0; at < count; ++at)
      printf("%" PRId64 " %a\n", tokens[at], score);
  EXPECT(rank == options.beams);
  qc_beams_destroy(search);
}

int main(void) {
  const qc_model_t *model = model_get();
  qc_context_t *context = NULL;
  EXPECT(qc_context_create(model, 3, &context) == QC_OK);
  print_replies(model, context);
  print_beams(model, context);
  qc_context_destroy(context);
  return 0;
}
