#include "buffers.h"

#include "faults.h"
#include "quantc/abi.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
static size_t guard_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static void protect(const buffer_t *buffer, int access) {
  if (buffer->page_bytes && mprotect(buffer->pages, buffer->page_bytes, access))
    report_fault("cannot protect a buffer of %zu bytes", buffer->bytes);
}

buffer_t create_buffer(role_t role, size_t index, size_t bytes, placement_t placement) {
  bool is_in_arena = role == ROLE_SLOT || role == ROLE_SCRATCH;
  size_t readable = is_in_arena ? round_up(bytes, QC_ALIGNMENT) + QC_OVERREAD : bytes;
  buffer_t buffer = {.role = role,
                     .index = index,
                     .bytes = bytes,
                     .page_bytes = round_up(readable, guard_bytes()),
                     .poison = placement.poison};
  unsigned char *mapping = mmap(NULL, buffer.page_bytes + 2 * guard_bytes(), PROT_NONE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    report_fault("cannot map a buffer of %zu bytes", bytes);
  buffer.pages = mapping + guard_bytes();
  buffer.data = buffer.pages + (placement.ends_at_guard ? buffer.page_bytes - readable : 0);
  protect(&buffer, PROT_READ | PROT_WRITE);
  memset(buffer.pages, buffer.poison, buffer.page_bytes);
  return buffer;
}

void destroy_buffer(const buffer_t *buffer) {
  munmap(buffer->pages - guard_bytes(), buffer->page_bytes + 2 * guard_bytes());
}

void make_read_only(const buffer_t *buffer) { protect(buffer, PROT_READ); }

static void check_poison(const buffer_t *buffer, const unsigned char *at,
                         const unsigned char *end) {
  /* Bytes are all equal if each equals the next. */
  if (at == end || (*at == buffer->poison && memcmp(at, at + 1, (size_t)(end - at) - 1) == 0))
    return;
  while (*at == buffer->poison)
    ++at;
  report_byte("wrote out of bounds, at", buffer, at - buffer->data);
}

void check_surroundings(const buffer_t *buffer) {
  check_poison(buffer, buffer->pages, buffer->data);
  check_poison(buffer, buffer->data + buffer->bytes, buffer->pages + buffer->page_bytes);
}

void report_byte(const char *what, const buffer_t *buffer, ptrdiff_t offset) {
  static const char *const roles[] = {"input", "output", "arena slot", "scratch"};
  report_fault("%s byte %td of %s %zu, which has %zu", what, offset, roles[buffer->role],
               buffer->index, buffer->bytes);
}
