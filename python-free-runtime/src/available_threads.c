#include "pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Reads up to two numbers from a file. One that is missing or is not a number becomes zero. */
static void read_numbers(const char *path, long *first, long *second) {
  char text[64] = "";
  FILE *file = fopen(path, "re");
  if (file) {
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    (void)fclose(file);
  }
  char *rest = text;
  *first = strtol(text, &rest, 10);
  *second = strtol(rest, NULL, 10);
}

/* The container's quota in whole processors, rounded up; zero if there is none. */
static size_t cpu_quota(void) {
  long quota = 0, period = 0, unused = 0;
  read_numbers("/sys/fs/cgroup/cpu.max", &quota, &period);
  if (quota <= 0) {
    read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &quota, &unused);
    read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &period, &unused);
  }
  return quota > 0 && period > 0 ? (size_t)((quota + period - 1) / period) : 0;
}

size_t qc_available_threads(void) {
  /* A model's symbols carry no version, and glibc's oldest sched_getaffinity takes no size. */
  uint64_t mask[128] = {0};
  syscall(SYS_sched_getaffinity, 0, sizeof mask, mask);
  size_t threads = 0;
  for (size_t word = 0; word < sizeof mask / sizeof *mask; ++word)
    threads += (size_t)__builtin_popcountll(mask[word]);
  size_t quota = cpu_quota();
  if (quota && quota < threads)
    return quota;
  return threads ? threads : 1;
}
