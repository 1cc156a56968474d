/* Guesses a reply's next tokens: those that followed its last ones at an earlier place.
 *
 * A *match* is the number of tokens that are equal before both places. The longer it is, the
 * likelier the guess. A reply learns how likely from each token that it chooses, whether or not
 * there was a draft, so it costs no run of the model to find out. */

#include "sampling.h"

/* A match is not followed further back than this. */
enum { LONGEST_MATCH = 32 };

typedef struct match {
  /* The position of the token that followed it. */
  size_t next;
  size_t length;
} match_t;

/* Of the longest matches, the latest. */
static match_t find_match(const int64_t *tokens, size_t count) {
  match_t best = {0};
  for (size_t next = count - 1; next > best.length && best.length < LONGEST_MATCH; --next) {
    size_t length = 0;
    while (length < next && length < LONGEST_MATCH &&
           tokens[next - 1 - length] == tokens[count - 1 - length])
      ++length;
    if (length > best.length)
      best = (match_t){next, length};
  }
  return best;
}

/* Matches of 1, 2 to 3, 4 to 7 tokens and so on share a record. */
static size_t classify(size_t match) {
  size_t kind = 0;
  while (match >> (kind + 1) && kind + 1 < QC_DRAFT_RECORDS)
    ++kind;
  return kind;
}

/* The record holds what a reply has learned, as a change to the chance in usual text. */
static float estimate_chance(const qc_reply_t *reply, size_t match) {
  static const float usual[QC_DRAFT_RECORDS] = {0.2F, 0.4F, 0.6F, 0.8F, 0.9F};
  return usual[classify(match)] + reply->draft_record[classify(match)];
}

void qc_learn_from_choice(qc_reply_t *reply, int64_t token) {
  match_t match = find_match(reply->tokens, reply->length);
  if (match.length == 0)
    return;
  float outcome = reply->tokens[match.next] == token ? 1 : 0;
  reply->draft_record[classify(match.length)] +=
      (outcome - estimate_chance(reply, match.length)) / 8;
}

/* The chance above which a drafted token is worth its row. One row takes the time 1, mostly to
 * read the weights, and each further one adds `cost`. A right guess saves a row's mean time. */
static float find_break_even(const qc_context_t *context, size_t rows) {
  uint32_t dots = QC_FEATURE_AVX512_VNNI | QC_FEATURE_AVX_VNNI | QC_FEATURE_I8MM;
  float cost = context->variant->features & dots ? 0.2F : 0.35F, count = (float)(int64_t)rows;
  return cost * count / (1 + cost * (count - 1));
}

/* After a wrong guess, a replaced state would have to run the right tokens again. */
static bool can_gain(const qc_state_t *state) {
  const qc_generator_t *generator = qc_generator_of(state);
  for (size_t i = 0; i < generator->states.count; ++i)
    if (qc_state_records(state)[i].kind == QC_STATE_REPLACED)
      return false;
  return generator->chains_runs;
}

static size_t limit_draft(const qc_reply_t *reply) {
  /* The token after the draft needs a place too. */
  size_t most = reply->max_length - reply->length - 1;
  most = most < reply->max_draft ? most : reply->max_draft;
  /* To cross a switch and go back would compute the whole cache twice. */
  qc_array_t list = qc_generator_of(reply->state)->switches;
  const int64_t *switches = qc_table_at(reply->state->model, list.offset);
  for (size_t i = 0; i < list.count; ++i)
    if ((size_t)switches[i] >= reply->length && (size_t)switches[i] - reply->length < most)
      most = (size_t)switches[i] - reply->length;
  return most;
}

size_t qc_write_draft(const qc_context_t *context, const qc_reply_t *reply, size_t rows) {
  size_t most = limit_draft(reply), count = 0;
  if (most == 0 || !(reply->always_drafts || can_gain(reply->state)))
    return 0;
  match_t match = find_match(reply->tokens, reply->length);
  float chance = 1, break_even = find_break_even(context, rows);
  for (; match.length > 0 && count < most; ++count) {
    chance *= estimate_chance(reply, match.length + count);
    if (chance <= break_even && !reply->always_drafts)
      break;
    /* This may read the draft's own start, which goes on with a short cycle. */
    reply->tokens[reply->length + count] = reply->tokens[match.next + count];
  }
  return count;
}
