/* Checks that the tasks of a kernel are independent, which is what lets threads share them. */

#ifndef QUANTC_TEST_GUARDED_TASKS_H
#define QUANTC_TEST_GUARDED_TASKS_H

#include "buffers.h"
#include "quantc/abi.h"

typedef enum order { FIRST_TO_LAST, LAST_TO_FIRST } order_t;

typedef struct dispatch {
  qc_kernel_t kernel;
  const int64_t *sizes;
  void *const *arguments;
  int64_t tasks;
  const buffer_t *scratch;
  /* The arguments that it may write. */
  const buffer_t *writable;
  size_t writable_count;
} dispatch_t;

/* Runs all tasks in one call, as one thread does. Then undoes that, and runs them one at a time in
 * the given order. Reports a fault if the bytes differ, if two tasks change one byte, or if a task
 * writes outside a buffer. Returns the kernel's status. */
int32_t run_checked(const dispatch_t *dispatch, order_t order);

#endif
