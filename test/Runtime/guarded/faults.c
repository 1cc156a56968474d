#include "faults.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { EXIT_FAULT = 3 };

static const char *kernel_name;

/* The signal interrupts a kernel, which holds none of libc's locks, so printing is safe. */
static void report_stray_access(int signal_number) {
  (void)signal_number;
  /* NOLINTNEXTLINE(bugprone-signal-handler) */
  report_fault("reached outside its buffers, or wrote to an input");
}

void blame_kernel(const char *name) {
  kernel_name = name;
  (void)signal(SIGSEGV, name ? report_stray_access : SIG_DFL);
}

void report_fault(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (kernel_name)
    (void)fprintf(stderr, "kernel '%s' ", kernel_name);
  (void)vfprintf(stderr, format, arguments);
  (void)fputc('\n', stderr);
  va_end(arguments);
  _exit(EXIT_FAULT);
}
