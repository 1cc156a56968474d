/* Reads what a compiled model says of itself, without loading it. */

#ifndef QUANTC_NOTE_H
#define QUANTC_NOTE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The caller's buffer for a message. */
typedef struct qc_error {
  char *text;
  size_t bytes;
} qc_error_t;

/* Writes the message, and returns false. */
__attribute__((format(printf, 2, 3))) bool qc_set_error(qc_error_t error, const char *format, ...);

typedef struct qc_note {
  const char *architecture; /* As `--target` names it. */
  char *entry;              /* The name of the exported function. */
  const char *summary;      /* Lies in the same allocation as `entry`. */
} qc_note_t;

/* Fills a zeroed note from the open `file` of `size` bytes. The caller frees `entry`, even after a
 * failure. */
bool qc_read_note(const char *path, int file, uint64_t size, qc_note_t *note, qc_error_t error);

#endif
