/* BERT's uncased tokenizer, for ASCII text. It does not fold accents or split other scripts. */

#include <ctype.h>
#include <search.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { MAX_VOCABULARY = 65536, MAX_WORD = 100 };

/* A token's id is the number of its line. */
static bool load_vocabulary(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file)
    return false;
  bool stored = hcreate(MAX_VOCABULARY);
  static int64_t ids[MAX_VOCABULARY];
  char line[MAX_WORD * 4];
  for (int64_t id = 0; stored && id < MAX_VOCABULARY && fgets(line, sizeof line, file); ++id) {
    ids[id] = id;
    stored = hsearch((ENTRY){strndup(line, strcspn(line, "\r\n")), &ids[id]}, ENTER);
  }
  return fclose(file) == 0 && stored;
}

/* -1 if the vocabulary lacks it. */
static int64_t find_token(const char *text) {
  const ENTRY *found = hsearch((ENTRY){.key = (char *)text}, FIND);
  return found ? *(const int64_t *)found->data : -1;
}

/* Splits a word into its longest known pieces. Returns their number, which is at most `length`. */
static size_t split_word(const char *word, size_t length, int64_t *ids) {
  size_t count = 0, start = 0;
  for (size_t end = length; length <= MAX_WORD && end > start;) {
    char piece[MAX_WORD + 3];
    (void)snprintf(piece, sizeof piece, "%s%.*s", start ? "##" : "", (int)(end - start),
                   word + start);
    for (char *c = piece; *c; ++c)
      *c = (char)tolower((unsigned char)*c);
    ids[count] = find_token(piece);
    if (ids[count] < 0) {
      --end;
    } else {
      ++count;
      start = end;
      end = length;
    }
  }
  if (start == length)
    return count;
  ids[0] = find_token("[UNK]");
  return 1;
}

static bool is_letter(char c) {
  return c && !isspace((unsigned char)c) && !ispunct((unsigned char)c);
}

/* Returns the number of ids. Text that might not fit `capacity` is left out. */
static size_t tokenize(const char *text, int64_t *ids, size_t capacity) {
  size_t count = 0;
  ids[count++] = find_token("[CLS]");
  for (size_t length = 1; *text && count + MAX_WORD + 2 <= capacity; text += length) {
    for (length = 1; is_letter(*text) && is_letter(text[length]);)
      ++length;
    if (!isspace((unsigned char)*text))
      count += split_word(text, length, ids + count);
  }
  ids[count++] = find_token("[SEP]");
  return count;
}
