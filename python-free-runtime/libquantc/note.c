/* The ELF note of a compiled model. */

#include "note.h"

#include "quantc/abi.h"
#include "quantc/files.h"

#include <elf.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct note_header {
  Elf64_Nhdr sizes;
  char owner[8];
  uint32_t version;
} note_header_t;

bool qc_set_error(qc_error_t error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(error.text, error.bytes, format, arguments);
  va_end(arguments);
  return false;
}

static bool read_at(int file, void *to, size_t bytes, uint64_t offset) {
  return pread(file, to, bytes, (off_t)offset) == (ssize_t)bytes;
}

static bool read_strings(qc_error_t error, int file, uint64_t offset, const note_header_t *header,
                         qc_note_t *note) {
  if (header->version > QC_API_VERSION)
    return qc_set_error(error,
                        "compiled by a later quantc, with format %u; this one reads up to %d",
                        header->version, QC_API_VERSION);
  size_t bytes = header->sizes.n_descsz - sizeof header->version;
  /* Two more zeros end both strings, whatever the file holds. */
  note->entry = calloc(bytes + 2, 1);
  if (!note->entry || !read_at(file, note->entry, bytes, offset + sizeof *header))
    return qc_set_error(error, "cannot read the model's description");
  note->summary = note->entry + strlen(note->entry) + 1;
  return true;
}

static uint64_t round_up(uint64_t bytes, uint64_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/* A linker puts other notes, such as a build ID, in the same segment as the model's. */
static bool search_segment(qc_error_t error, int file, const Elf64_Phdr *segment, qc_note_t *note) {
  uint64_t alignment = segment->p_align == 8 ? 8 : 4;
  note_header_t header;
  for (uint64_t at = 0; at + sizeof header <= segment->p_filesz &&
                        read_at(file, &header, sizeof header, segment->p_offset + at);) {
    uint64_t end = at + round_up(sizeof header.sizes + header.sizes.n_namesz, alignment) +
                   header.sizes.n_descsz;
    if (header.sizes.n_type == QC_NOTE_TYPE && header.sizes.n_namesz == sizeof QC_NOTE_OWNER &&
        memcmp(header.owner, QC_NOTE_OWNER, sizeof QC_NOTE_OWNER) == 0 &&
        header.sizes.n_descsz >= sizeof header.version && end <= segment->p_filesz)
      return read_strings(error, file, segment->p_offset + at, &header, note);
    at = round_up(end, alignment);
  }
  return true;
}

static bool refuse_other_file(qc_error_t error, const char *path) {
  const char *explanation = qc_explain_file(path);
  return explanation ? qc_set_error(error, "the file is not a compiled model: %s", explanation)
                     : qc_set_error(
                           error, "the file is not a compiled model; make one with quantc compile");
}

bool qc_read_note(const char *path, int file, uint64_t size, qc_note_t *note, qc_error_t error) {
  Elf64_Ehdr elf;
  if (!read_at(file, &elf, sizeof elf, 0) || memcmp(elf.e_ident, ELFMAG, SELFMAG) != 0 ||
      elf.e_ident[EI_CLASS] != ELFCLASS64)
    return refuse_other_file(error, path);
  note->architecture = elf.e_machine == EM_X86_64    ? "x86-64"
                       : elf.e_machine == EM_AARCH64 ? "aarch64"
                                                     : "an unknown architecture";

  for (size_t i = 0; i < elf.e_phnum; ++i) {
    Elf64_Phdr segment;
    /* Loading a truncated library would end in SIGBUS. */
    if (!read_at(file, &segment, sizeof segment, elf.e_phoff + i * sizeof segment) ||
        segment.p_offset > size || segment.p_filesz > size - segment.p_offset)
      return qc_set_error(error, "the file is truncated");
    if (!note->entry && segment.p_type == PT_NOTE && !search_segment(error, file, &segment, note))
      return false;
  }
  return note->entry || qc_set_error(error, "this file was not compiled by quantc");
}
