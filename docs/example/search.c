/* Prints the line of standard input whose meaning is nearest to a query. */

#include "minilm.h"
#include "wordpiece.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_TOKENS = 512, WIDTH = 384 };

/* The mean of the tokens' vectors, scaled to length one. */
static void embed(qc_context_t *context, const char *text, float embedding[WIDTH]) {
  static int64_t ids[MAX_TOKENS], mask[MAX_TOKENS], segments[MAX_TOKENS];
  static float vectors[MAX_TOKENS][WIDTH];
  int64_t count = (int64_t)tokenize(text, ids, MAX_TOKENS);
  for (int64_t i = 0; i < count; ++i)
    mask[i] = 1;
  qc_tensor_t inputs[] = {{QC_I64, 2, {1, count}, ids, sizeof ids},
                          {QC_I64, 2, {1, count}, mask, sizeof mask},
                          {QC_I64, 2, {1, count}, segments, sizeof segments}};
  qc_tensor_t output = {.data = vectors, .bytes = sizeof vectors};
  if (qc_context_run(context, inputs, 3, &output, 1) != QC_OK) {
    (void)fprintf(stderr, "%s\n", qc_context_error(context));
    exit(EXIT_FAILURE);
  }

  float squares = 0;
  for (int k = 0; k < WIDTH; ++k) {
    embedding[k] = 0;
    for (int64_t i = 0; i < count; ++i)
      embedding[k] += vectors[i][k];
    squares += embedding[k] * embedding[k];
  }
  for (int k = 0; k < WIDTH; ++k)
    embedding[k] /= sqrtf(squares);
}

int main(int argc, char **argv) {
  if (argc != 3 || !load_vocabulary(argv[1])) {
    (void)fputs("usage: search vocab.txt QUERY < LINES\n", stderr);
    return EXIT_FAILURE;
  }
  qc_context_t *context = NULL;
  qc_status_t status = qc_context_create(minilm_get(), /*threads=*/0, &context);
  if (status != QC_OK) {
    (void)fprintf(stderr, "%s\n", qc_status_message(status));
    return EXIT_FAILURE;
  }

  float query[WIDTH], candidate[WIDTH], best = -INFINITY;
  embed(context, argv[2], query);
  char *line = NULL, *nearest = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
    embed(context, line, candidate);
    float cosine = 0;
    for (int k = 0; k < WIDTH; ++k)
      cosine += query[k] * candidate[k];
    if (cosine > best) {
      best = cosine;
      free(nearest);
      nearest = strndup(line, strcspn(line, "\n"));
    }
  }
  if (nearest)
    puts(nearest);

  free(nearest);
  free(line);
  qc_context_destroy(context);
  return EXIT_SUCCESS;
}
