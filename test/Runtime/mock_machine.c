/* Prints a model's default number of threads on a mock machine, which has 16 processors and the
 * current folder as its root. The linker's --wrap leads the runtime's calls here. */

#include "expect.h"
#include "quantc/runtime.h"

#include <stdint.h>
#include <sys/syscall.h>

const qc_model_t *square_get(void);

/* NOLINTBEGIN(*-reserved-identifier,readability-identifier-naming) */
FILE *__real_fopen(const char *path, const char *mode);
int __real_access(const char *path, int mode);
long __real_syscall(long number, ...);

FILE *__wrap_fopen(const char *path, const char *mode) { return __real_fopen(path + 1, mode); }
int __wrap_access(const char *path, int mode) { return __real_access(path + 1, mode); }

long __wrap_syscall(long number, long a, long b, void *c, long d, long e, long f) {
  if (number != SYS_sched_getaffinity)
    return __real_syscall(number, a, b, c, d, e, f);
  *(uint64_t *)c = 0xffff;
  return sizeof(uint64_t);
}
/* NOLINTEND(*-reserved-identifier,readability-identifier-naming) */

int main(void) {
  qc_context_t *context = NULL;
  EXPECT(qc_context_create(square_get(), 0, &context) == QC_OK);
  printf("%zu\n", qc_context_threads(context));
  qc_context_destroy(context);
  return 0;
}
