#include "cpu_quota.h"
#include "pool.h"

#include <sys/syscall.h>
#include <unistd.h>

size_t qc_available_threads(void) {
  /* A model's symbols carry no version, and glibc's oldest sched_getaffinity takes no size. */
  uint64_t mask[128] = {0};
  syscall(SYS_sched_getaffinity, 0, sizeof mask, mask);
  size_t threads = 0;
  for (size_t word = 0; word < sizeof mask / sizeof *mask; ++word)
    threads += (size_t)__builtin_popcountll(mask[word]);
  size_t quota = qc_cpu_quota();
  if (quota < threads)
    return quota;
  return threads ? threads : 1;
}
