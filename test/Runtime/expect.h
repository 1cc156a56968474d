/* A check that NDEBUG does not remove. */

#ifndef QUANTC_TEST_EXPECT_H
#define QUANTC_TEST_EXPECT_H

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static inline void expect(int holds, const char *text, int line) {
  if (!holds) {
    (void)fprintf(stderr, "line %d: expected %s\n", line, text);
    abort();
  }
}

#endif
