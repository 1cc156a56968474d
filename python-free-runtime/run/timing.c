/* --bench and --profile. */

#include "quantc/abi.h"
#include "request.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WARM_UP_RUNS = 3, PROFILED_RUNS = 9, BARE_LOOP_RUNS = 51 };

double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int compare_times(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double sort_for_median(double *times, size_t count) {
  qsort(times, count, sizeof *times, compare_times);
  return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

bool bench(const request_t *request, size_t runs) {
  double *all_times = allocate(WARM_UP_RUNS + runs, sizeof *all_times);
  bool ran = true;
  for (size_t i = 0; ran && i < WARM_UP_RUNS + runs; ++i) {
    double start = now_ms();
    ran = run_once(request);
    all_times[i] = now_ms() - start;
  }
  double *times = all_times + WARM_UP_RUNS;
  double median = sort_for_median(times, runs);
  if (ran)
    printf("{\"min_ms\": %.6f, \"median_ms\": %.6f, \"p99_ms\": %.6f, \"threads\": %zu, "
           "\"target\": \"%s\"}\n",
           times[0], median, times[(runs * 99 - 1) / 100], qc_context_threads(request->context),
           qc_context_target(request->context));
  free(all_times);
  return ran;
}

typedef struct kernel_times {
  qc_kernel_report_t report;
  double ms[PROFILED_RUNS];
} kernel_times_t;

typedef struct recorder {
  kernel_times_t *kernels;
  size_t capacity; /* Zero while the kernels are only counted. */
  size_t count;
  size_t run;
  double start;
  bool has_int16;
} recorder_t;

static void record(void *user, const qc_kernel_report_t *report) {
  recorder_t *recorder = user;
  double end = now_ms();
  if (recorder->count < recorder->capacity) {
    recorder->kernels[recorder->count].report =
        (qc_kernel_report_t){report->name, report->int8_macs, report->float_macs,
                             recorder->has_int16 ? report->int16_macs : 0};
    recorder->kernels[recorder->count].ms[recorder->run] = end - recorder->start;
  }
  ++recorder->count;
  recorder->start = end;
}

/* Times the model's bare loop, in GMAC/s of one thread. Zero if the model has no such product. */
static double measure_peak(qc_context_t *context, qc_type_t type) {
  qc_run_bare_loop_t run_bare_loop = (qc_run_bare_loop_t)qc_api_of(context)->internal;
  double times[BARE_LOOP_RUNS], macs = 0;
  for (size_t i = 0; i < BARE_LOOP_RUNS; ++i) {
    double start = now_ms();
    macs = (double)run_bare_loop(context, type);
    times[i] = now_ms() - start;
  }
  return macs > 0 ? macs / sort_for_median(times, BARE_LOOP_RUNS) / 1e6 : 0;
}

typedef struct peaks {
  double int8;
  double int16;
  double floats;
} peaks_t;

static void print_row(const qc_kernel_report_t *work, double ms, double total_ms, peaks_t peaks) {
  printf("%10.3f %6.1f%%", ms, 100 * ms / total_ms);
  double int8_rate = (double)work->int8_macs / ms / 1e6;
  double float_rate = (double)work->float_macs / ms / 1e6;
  double int16_rate = (double)work->int16_macs / ms / 1e6;
  if (work->int8_macs || work->int16_macs || work->float_macs)
    printf(" %8.1f %6.1f%%", int8_rate + int16_rate + float_rate,
           100 * ((work->int8_macs ? int8_rate / peaks.int8 : 0) +
                  (work->int16_macs ? int16_rate / peaks.int16 : 0) +
                  (work->float_macs ? float_rate / peaks.floats : 0)));
  else
    printf("%17s", "");
  printf("  ");
  for (const char *next = work->name; *next; ++next)
    putchar(iscntrl((unsigned char)*next) ? '?' : *next);
  putchar('\n');
}

static void print_profile(qc_context_t *context, kernel_times_t *kernels, size_t count) {
  size_t threads = qc_context_threads(context);
  peaks_t peaks = {measure_peak(context, QC_I8), measure_peak(context, QC_I16),
                   measure_peak(context, QC_F32)};
  printf("target %s, threads %zu, peak GMAC/s of one thread: int8 %.1f, float %.1f, int16 %.1f\n",
         qc_context_target(context), threads, peaks.int8, peaks.floats, peaks.int16);
  peaks = (peaks_t){peaks.int8 * (double)threads, peaks.int16 * (double)threads,
                    peaks.floats * (double)threads};

  qc_kernel_report_t total = {.name = "total"};
  double total_ms = 0;
  for (size_t i = 0; i < count; ++i) {
    total_ms += sort_for_median(kernels[i].ms, PROFILED_RUNS);
    total.int8_macs += kernels[i].report.int8_macs;
    total.int16_macs += kernels[i].report.int16_macs;
    total.float_macs += kernels[i].report.float_macs;
  }
  printf("%10s %7s %8s %7s  %s\n", "ms", "time", "GMAC/s", "peak", "kernel");
  for (size_t i = 0; i < count; ++i)
    print_row(&kernels[i].report, kernels[i].ms[PROFILED_RUNS / 2], total_ms, peaks);
  print_row(&total, total_ms, total_ms, peaks);
}

/* Adds up the kernels that have one name. Returns the number of rows that remain. */
static size_t merge_rows_by_name(kernel_times_t *kernels, size_t count) {
  size_t kept = 0;
  for (const kernel_times_t *next = kernels; next < kernels + count; ++next) {
    kernel_times_t *row = kernels;
    while (row < kernels + kept && strcmp(row->report.name, next->report.name) != 0)
      ++row;
    if (row == kernels + kept) {
      kernels[kept++] = *next;
      continue;
    }
    row->report.int8_macs += next->report.int8_macs;
    row->report.int16_macs += next->report.int16_macs;
    row->report.float_macs += next->report.float_macs;
    for (size_t run = 0; run < PROFILED_RUNS; ++run)
      row->ms[run] += next->ms[run];
  }
  return kept;
}

bool profile_calls(qc_context_t *context, bool (*run)(const void *), const void *argument,
                   bool merges) {
  recorder_t recorder = {0};
  qc_context_observe(context, record, &recorder);
  bool ran = run(argument);
  size_t capacity = recorder.count;
  kernel_times_t *kernels = allocate(capacity, sizeof *kernels);
  for (size_t turn = 0; ran && turn < PROFILED_RUNS; ++turn) {
    recorder = (recorder_t){kernels, capacity, .run = turn, .start = now_ms(),
                            .has_int16 = qc_has_revision(context, 4)};
    ran = run(argument);
  }
  qc_context_observe(context, NULL, NULL);
  size_t count = recorder.count < capacity ? recorder.count : capacity;
  if (ran)
    print_profile(context, kernels, merges ? merge_rows_by_name(kernels, count) : count);
  free(kernels);
  return ran;
}

static bool run_request(const void *request) { return run_once(request); }

bool profile(const request_t *request) {
  return profile_calls(request->context, run_request, request, false);
}
