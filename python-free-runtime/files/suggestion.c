/* What a mistyped name probably meant. */

#include "quantc/files.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_WORD = 128 };

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* Levenshtein's distance, ignoring case. */
static size_t count_edits(const char *word, size_t length, const char *name) {
  size_t edits[LONGEST_WORD + 1];
  for (size_t i = 0; i <= length; ++i)
    edits[i] = i;
  for (; *name; ++name) {
    size_t diagonal = edits[0]++;
    for (size_t i = 1; i <= length; ++i) {
      bool differs = tolower((unsigned char)word[i - 1]) != tolower((unsigned char)*name);
      size_t replaced = diagonal + differs;
      diagonal = edits[i];
      edits[i] = smaller(replaced, smaller(edits[i], edits[i - 1]) + 1);
    }
  }
  return edits[length];
}

qc_suggestion_t qc_suggest(const char *word, size_t length, const char *const *names,
                           size_t count) {
  qc_suggestion_t suggestion = {""};
  size_t too_many = smaller(length / 2 + 2, length);
  for (size_t i = 0; length <= LONGEST_WORD && i < count; ++i) {
    size_t edits = count_edits(word, length, names[i]);
    if (edits < too_many) {
      too_many = edits;
      (void)snprintf(suggestion.text, sizeof suggestion.text, " (did you mean '%s'?)", names[i]);
    }
  }
  return suggestion;
}
