/* For dl_iterate_phdr. NOLINTNEXTLINE(*-reserved-identifier,readability-identifier-naming) */
#define _GNU_SOURCE

#include "affinity.h"

#include "cpu_quota.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Before glibc 2.34 these are in libdl, which a program need not link. */
#pragma weak dlopen
#pragma weak dlsym
#pragma weak dlclose

enum { WORD_BITS = 64, MAX_PROCESSORS = QC_AFFINITY_WORDS * WORD_BITS };

/* A model's symbols carry no version, and glibc's oldest functions for affinity take no size. So
 * this file makes the system calls itself. Thread 0 is the calling one. */
static void add_thread(qc_affinity_t *affinity, long thread) {
  qc_affinity_t own = {0};
  syscall(SYS_sched_getaffinity, thread, sizeof own, &own);
  for (size_t word = 0; word < QC_AFFINITY_WORDS; ++word)
    affinity->words[word] |= own.words[word];
}

qc_affinity_t qc_get_thread_affinity(void) {
  qc_affinity_t affinity = {0};
  add_thread(&affinity, 0);
  return affinity;
}

void qc_set_thread_affinity(const qc_affinity_t *affinity) {
  syscall(SYS_sched_setaffinity, 0, sizeof *affinity, affinity);
}

static bool may_openmp_bind(void) {
  return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
         getenv("KMP_AFFINITY");
}

/* LLVM's and Intel's OpenMP bind the main thread when they start workers, which get the rest. */
static void add_all_threads(qc_affinity_t *affinity) {
  DIR *threads = opendir("/proc/self/task");
  if (!threads)
    return;
  for (const struct dirent *entry; (entry = readdir(threads));)
    add_thread(affinity, strtol(entry->d_name, NULL, 10));
  closedir(threads);
}

/* Python's packages load their own copies, with names such as libgomp-a34b3233.so.1. The first copy
 * is the one that saw the main thread unbound. */
static int find_gnu_openmp(struct dl_phdr_info *library, size_t size, void *path) {
  (void)size;
  return strstr(library->dlpi_name, "/libgomp") &&
         snprintf(path, PATH_MAX, "%s", library->dlpi_name) > 0;
}

/* GCC's OpenMP binds the main thread as soon as it is loaded. From then on only its list of places
 * tells which processors the process was given. */
static void add_gnu_openmp_places(qc_affinity_t *affinity) {
  char path[PATH_MAX];
  void *library = dlopen && dl_iterate_phdr(find_gnu_openmp, path)
                      ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD)
                      : NULL;
  if (!library)
    return;
  int (*count_places)(void) = (int (*)(void))dlsym(library, "omp_get_num_places");
  int (*count_processors)(int) = (int (*)(int))dlsym(library, "omp_get_place_num_procs");
  void (*list_processors)(int, int *) =
      (void (*)(int, int *))dlsym(library, "omp_get_place_proc_ids");
  for (int place = 0; count_places && place < count_places(); ++place) {
    int count = count_processors(place), *processors = calloc((size_t)count + 1, sizeof(int));
    if (!processors)
      break;
    list_processors(place, processors);
    for (int i = 0; i < count && processors[i] < MAX_PROCESSORS; ++i)
      affinity->words[processors[i] / WORD_BITS] |= UINT64_C(1) << processors[i] % WORD_BITS;
    free(processors);
  }
  dlclose(library);
}

qc_affinity_t qc_get_process_affinity(void) {
  qc_affinity_t affinity = qc_get_thread_affinity();
  add_thread(&affinity, getpid());
  /* Otherwise it is the program that has narrowed its main thread, and that holds for workers. */
  if (may_openmp_bind()) {
    add_all_threads(&affinity);
    add_gnu_openmp_places(&affinity);
  }
  return affinity;
}

size_t qc_available_threads(void) {
  qc_affinity_t affinity = qc_get_process_affinity();
  size_t threads = 0;
  for (size_t word = 0; word < QC_AFFINITY_WORDS; ++word)
    threads += (size_t)__builtin_popcountll(affinity.words[word]);
  size_t quota = qc_cpu_quota();
  if (quota < threads)
    return quota;
  return threads ? threads : 1;
}
