// Debian 12's static libraries call two functions that glibc 2.34 lacks. With these definitions the
// programs need neither. They are hidden, so the C library goes on using its own.

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))

// LLVM names its temporary files with this.
HIDDEN uint32_t arc4random(void) {
  uint32_t value = 0;
  // glibc's own also aborts, since the function cannot report a failure.
  if (getentropy(&value, sizeof value) != 0)
    abort();
  return value;
}

typedef struct {
  uintptr_t address;
  uintptr_t frames;
} Search;

static int findFrames(struct dl_phdr_info *object, size_t size, void *data) {
  Search *search = data;
  int holdsAddress = 0;
  search->frames = 0;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    uintptr_t start = object->dlpi_addr + segment->p_vaddr;
    if (segment->p_type == PT_LOAD && search->address - start < segment->p_memsz)
      holdsAddress = 1;
    if (segment->p_type == PT_GNU_EH_FRAME)
      search->frames = start;
  }
  return holdsAddress;
}

// libgcc's unwinder asks this for the table of frames that covers an address. It reads no other
// field of the result.
// NOLINTNEXTLINE(clang-diagnostic-reserved-identifier, readability-identifier-naming)
HIDDEN int _dl_find_object(void *address, struct dl_find_object *result) {
  Search search = {.address = (uintptr_t)address};
  if (!dl_iterate_phdr(findFrames, &search))
    return -1;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  *result = (struct dl_find_object){.dlfo_eh_frame = (void *)search.frames};
  return 0;
}
