/* Plays a script of calls on a generator's states, and writes the logits that the script asks for.
 * test/support/random_steps writes the scripts. It is a program so that it also runs in QEMU.
 *
 * usage: play-steps model.so THREADS script.npy logits.bin */

#include "quantc/files.h"
#include "quantc/libquantc.h"

#include <stdio.h>
#include <stdlib.h>

enum { SLOTS = 64 };

/* Each command is followed by the slot of the state that it changes, and then by its operands. A
 * list is its length and then its items. */
typedef enum command {
  START,       /* The list of the encoder's tokens, which may be empty. */
  APPEND,      /* A list of tokens. */
  JOIN,        /* `logit_rows` and a list of tokens, for the next STEP. */
  STEP,        /* Its slot is not used. */
  READ,        /* Writes the state's logits. */
  REWIND,      /* The length. */
  COPY,        /* The slot of the source. */
  COPY_PREFIX, /* The slot of the source, and the length. */
  ASSIGN,      /* The slot of the source. */
  DROP
} command_t;

typedef struct player {
  const qc_model_t *model;
  qc_context_t *context;
  qc_state_t *states[SLOTS];
  qc_append_t joined[SLOTS];
  size_t joined_count;
  size_t vocabulary;
  int64_t *next;
  FILE *output;
} player_t;

static size_t take(player_t *player) { return (size_t)*player->next++; }

static int64_t *take_list(player_t *player, size_t *count) {
  *count = take(player);
  player->next += *count;
  return player->next - *count;
}

static void write_rows(const player_t *player, const float *logits, size_t count) {
  if (count > 0 && fwrite(logits, sizeof *logits, count, player->output) != count)
    abort();
}

static qc_status_t start(player_t *player, qc_state_t **state) {
  size_t count = 0;
  int64_t *tokens = take_list(player, &count);
  qc_tensor_t source = {QC_I64, 2, {1, (int64_t)count}, tokens, count * sizeof *tokens};
  qc_status_t status = qc_state_create(player->model, state);
  return status || !count ? status : qc_state_set_inputs(player->context, *state, &source, 1);
}

static void join(player_t *player, qc_state_t *state) {
  qc_append_t *append = &player->joined[player->joined_count++];
  *append = (qc_append_t){.state = state, .logit_rows = take(player)};
  append->tokens = take_list(player, &append->count);
  if (append->logit_rows > 0)
    append->logits = calloc(append->logit_rows * player->vocabulary, sizeof(float));
}

static qc_status_t step(player_t *player) {
  qc_status_t status = qc_context_step(player->context, player->joined, player->joined_count);
  for (size_t i = 0; i < player->joined_count; ++i) {
    write_rows(player, player->joined[i].logits, player->joined[i].logit_rows * player->vocabulary);
    free(player->joined[i].logits);
  }
  player->joined_count = 0;
  return status;
}

static qc_status_t play_command(player_t *player) {
  command_t command = (command_t)take(player);
  qc_state_t **state = &player->states[take(player)];
  size_t count = 0;
  switch (command) {
  case START:
    return start(player, state);
  case APPEND: {
    const int64_t *tokens = take_list(player, &count);
    return qc_state_append(player->context, *state, tokens, count);
  }
  case JOIN:
    join(player, *state);
    return QC_OK;
  case STEP:
    return step(player);
  case READ: {
    const float *logits = qc_state_logits(*state, &count);
    write_rows(player, logits, count);
    return count == player->vocabulary ? QC_OK : QC_INVALID_ARGUMENT;
  }
  case REWIND:
    return qc_state_rewind(*state, take(player));
  case COPY:
    return qc_state_copy(player->states[take(player)], state);
  case COPY_PREFIX: {
    const qc_state_t *source = player->states[take(player)];
    return qc_state_copy_prefix(source, take(player), state);
  }
  case ASSIGN:
    return qc_state_assign(*state, player->states[take(player)]);
  case DROP:
    qc_state_destroy(*state);
    *state = NULL;
    return QC_OK;
  }
  return QC_INVALID_ARGUMENT;
}

/* A script is the size of the vocabulary, and then the commands. */
static bool play(player_t *player, const qc_tensor_t *script) {
  player->next = script->data;
  const int64_t *end = player->next + script->shape[0];
  player->vocabulary = take(player);
  while (player->next < end) {
    const int64_t *command = player->next;
    qc_status_t status = play_command(player);
    if (status)
      return qc_complain("play-steps", "command %d on slot %d: %s: %s", (int)command[0],
                         (int)command[1], qc_status_message(status),
                         qc_context_error(player->context));
  }
  return true;
}

int main(int argc, char **argv) {
  if (argc != 5)
    return EXIT_FAILURE;
  qc_library_t *library = NULL;
  char error[QC_MAX_ERROR_BYTES];
  if (qc_library_open(argv[1], &library, error, sizeof error))
    return !qc_complain(argv[1], "%s", error);
  player_t player = {.model = qc_library_model(library), .output = fopen(argv[4], "wb")};
  qc_tensor_t script = {.type = QC_I64};
  bool done = player.output && qc_read_npy(argv[3], &script) &&
              !qc_context_create(player.model, strtoul(argv[2], NULL, 10), &player.context) &&
              play(&player, &script);
  if (player.output && fclose(player.output))
    done = false;
  for (size_t i = 0; i < SLOTS; ++i)
    qc_state_destroy(player.states[i]);
  qc_context_destroy(player.context);
  qc_library_close(library);
  free(script.data);
  return !done;
}
