/* A range of addresses whose pages may be shared with other such ranges, copy-on-write.
 *
 * A shared page lies in a memory file, at the offset that it has in each range. One mapping of one
 * file therefore serves a whole range, however scattered the shared pages are. Only where two
 * branches share different data at the same offset does a second file have to be laid over the
 * first, with a mapping for each stretch of pages.
 *
 * A range that has files, and any that is being copied, must be used with qc_lock_sharing. */

#ifndef QUANTC_RUNTIME_PAGES_H
#define QUANTC_RUNTIME_PAGES_H

#include "accounts.h"

enum { QC_MAX_PAGE_FILES = 8 };

typedef struct qc_page_file qc_page_file_t;

typedef struct qc_pages {
  char *data;
  size_t count, page_bytes;
  /* The number of places at which the content grows. Many things cost a system call for each. */
  size_t segments;
  /* For each page, whether it is unused, private or shared, and which of the files lies under it.
   */
  uint8_t *table;
  /* The first is mapped as a whole. There are none until pages are shared. */
  qc_page_file_t *files[QC_MAX_PAGE_FILES];
  size_t private_count;
  qc_account_t *account;
  /* The process in which a thread is moving the content into a file, or zero. */
  _Atomic int mover;
} qc_pages_t;

/* All pages start unused. Returns false if memory is short; the pages must be freed even then. */
bool qc_create_pages(qc_pages_t *pages, qc_account_t *account, size_t bytes, size_t segments);
void qc_free_pages(qc_pages_t *pages);

static inline bool qc_has_files(const qc_pages_t *pages) { return pages->files[0] != NULL; }

/* Whether the process was forked while the content moved, so that it has only a part. */
bool qc_is_torn(const qc_pages_t *pages);

/* The next four take the bytes [begin, end). */

/* Must come before those bytes are written. */
void qc_claim_pages(qc_pages_t *pages, size_t begin, size_t end);
/* Gives up the pages that lie wholly within them. */
void qc_release_pages(qc_pages_t *pages, size_t begin, size_t end);
/* Copies them, except where both ranges have the same page already. */
void qc_copy_pages(qc_pages_t *to, const qc_pages_t *from, size_t begin, size_t end);
/* Marks the pages that lie wholly within them, for qc_share_pages. The range must be new. */
void qc_want_pages(qc_pages_t *pages, size_t begin, size_t end);

/* Shares as many of the wanted pages as pays and as the system allows, and leaves the rest unused.
 * `to->data` may change. If `may_move`, so may `from->data`, though not its content; otherwise only
 * those pages are shared that were shared before. */
void qc_share_pages(qc_pages_t *to, qc_pages_t *from, bool may_move);

/* The bytes that freeing the pages would refund. */
size_t qc_count_own_page_bytes(const qc_pages_t *pages);

#endif
