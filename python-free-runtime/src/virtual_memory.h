/* All that states need of the operating system. On a system without memory files, qc_create_file
 * returns false, and copies of a state then share no pages. */

#ifndef QUANTC_RUNTIME_VIRTUAL_MEMORY_H
#define QUANTC_RUNTIME_VIRTUAL_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

size_t qc_page_bytes(void);

/* Zeros, of which only the pages that get written take memory. Returns NULL if the system has no
 * addresses left. */
char *qc_map_zeros(size_t bytes);
void qc_unmap(char *data, size_t bytes);
/* Gives whole pages back to the system. They stay mapped, and their content is then unspecified. */
void qc_discard(char *data, size_t bytes);

/* Never zero. A forked child has another. */
int qc_identify_process(void);

typedef struct qc_fork_witness qc_fork_witness_t;

/* Memory that can be mapped many times. Only the pages that have been filled or read take any. */
typedef struct qc_memory_file {
  /* A mapping through which the file itself is changed. */
  char *data;
  size_t bytes;
  int descriptor;
  uint64_t device, inode;
  /* Only the process that made the file may change it. */
  int maker;
  qc_fork_witness_t *witness;
} qc_memory_file_t;

/* These three need the lock. The first returns false if the system refuses, or if the process is
 * short of file descriptors. */
bool qc_create_file(qc_memory_file_t *file, size_t bytes);
void qc_close_file(const qc_memory_file_t *file);
/* Whether this process made the file, and no child that it has forked can still read it. */
bool qc_has_file_alone(const qc_memory_file_t *file);
/* These take whole pages. */
void qc_fill_file(const qc_memory_file_t *file, size_t offset, const char *data, size_t bytes);
void qc_punch_file(const qc_memory_file_t *file, size_t offset, size_t bytes);

/* Maps a part of the file copy-on-write: in place of what is at `address`, or anywhere if that is
 * NULL. Returns NULL on failure. */
char *qc_map_file(const qc_memory_file_t *file, char *address, size_t offset, size_t bytes);
/* Parts whole pages of such a mapping from the file, as a write would. */
void qc_detach(char *data, size_t bytes);
/* Whether the process can have this many more mappings, and leave most for its other needs. */
bool qc_may_add_mappings(size_t count);

/* Guards all that states share. A forked child finds it free. */
void qc_lock_sharing(void);
void qc_unlock_sharing(void);

#endif
