/* The --input flag. */

#include "quantc/files.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void print_message(const char *subject, bool is_error, const char *message) {
  (void)fprintf(stderr, "%s: %s: %s\n", subject, is_error ? "error" : "note", message);
}

void (*qc_message_handler)(const char *, bool, const char *) = print_message;

bool qc_complain(const char *subject, const char *format, ...) {
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  /* Names from a model must not steer the terminal. */
  for (char *c = message; *c; ++c)
    if ((unsigned char)*c < ' ' || *c == '\x7f')
      *c = '?';
  qc_message_handler(subject, true, message);
  return false;
}

/* The input that a flag names, or `count` if it is a bare path. */
static size_t find_named(const char *flag, const char *const *names, size_t count) {
  for (size_t i = 0; i < count; ++i)
    if (strncmp(flag, names[i], strlen(names[i])) == 0 && flag[strlen(names[i])] == '=')
      return i;
  return count;
}

bool qc_read_inputs(const char *model, const char *const *flags, size_t flag_count,
                    const char *const *names, qc_tensor_t *tensors, size_t count) {
  if (flag_count > count)
    return qc_complain(model, "the model has %zu inputs, but %zu were given", count, flag_count);
  for (size_t i = 0; i < flag_count; ++i) {
    size_t named = find_named(flags[i], names, count);
    if (named == count && strchr(flags[i], '=') && access(flags[i], F_OK) != 0)
      return qc_complain(model, "'%s' is no file and names no input%s", flags[i],
                         qc_suggest(flags[i], strcspn(flags[i], "="), names, count).text);
    if (named == count)
      continue;
    if (tensors[named].data)
      return qc_complain(model, "input '%s' is given twice", names[named]);
    if (!qc_read_npy(flags[i] + strlen(names[named]) + 1, &tensors[named]))
      return false;
  }
  size_t next = 0;
  for (size_t i = 0; i < count; ++i) {
    if (tensors[i].data)
      continue;
    while (next < flag_count && find_named(flags[next], names, count) != count)
      ++next;
    if (next == flag_count)
      return qc_complain(model, "input '%s' is missing; give it with --input", names[i]);
    if (!qc_read_npy(flags[next++], &tensors[i]))
      return false;
  }
  return true;
}
