/* Poisoned buffers, each between two unreadable pages. */

#ifndef QUANTC_TEST_GUARDED_BUFFERS_H
#define QUANTC_TEST_GUARDED_BUFFERS_H

#include <stdbool.h>
#include <stddef.h>

typedef enum role { ROLE_INPUT, ROLE_OUTPUT, ROLE_SLOT, ROLE_SCRATCH } role_t;

/* A buffer seldom fills whole pages, so it can touch only one of its two guards. */
typedef struct placement {
  bool ends_at_guard;
  unsigned char poison;
} placement_t;

typedef struct buffer {
  role_t role;
  size_t index;
  unsigned char *data;
  size_t bytes;
  /* All that lies between the guards. */
  unsigned char *pages;
  size_t page_bytes;
  unsigned char poison;
} buffer_t;

/* Slots and scratch get the alignment and the readable margin that abi.h promises. */
buffer_t create_buffer(role_t role, size_t index, size_t bytes, placement_t placement);
void destroy_buffer(const buffer_t *buffer);
void make_read_only(const buffer_t *buffer);

/* Reports a fault if a byte before or after the buffer's exact ends has lost its poison. */
void check_surroundings(const buffer_t *buffer);

/* Reports "`what` byte 17 of output 0". */
_Noreturn void report_byte(const char *what, const buffer_t *buffer, ptrdiff_t offset);

#endif
