#include "pages.h"

#include "virtual_memory.h"

#include <stdlib.h>
#include <string.h>

/* An entry of the table is the position of a file, with at most one of the flags. */
enum { FILE_MASK = QC_MAX_PAGE_FILES - 1, PRIVATE = 8, SHARED = 16, WANTED = 32 };

/* Fewer pages are copied, since sharing costs a file, and makes each later page dearer. */
enum { LEAST_SHARED_PAGES = 32, LEAST_PAGES_PER_SEGMENT = 2 };
/* Punching takes time for each range that maps the file, so with more of them it is done rarely. */
enum { ZERO_PAGES_PER_USER = 32 };

/* A page of a file is a hole, or else its mark is FILLED plus the number of ranges that share it. A
 * filled page that none shares is an *orphan*, which stays while a forked process may read it. */
enum { HOLE = 0, FILLED = 1 };

struct qc_page_file {
  qc_memory_file_t memory;
  uint32_t *marks;
  size_t filled_count, orphan_count;
  /* The holes that writes have filled with zeros, at most. */
  size_t zero_count;
  /* The ranges that map the file. */
  size_t users;
};

/* Pages [begin, end), which all have the same entry. */
typedef struct stretch {
  size_t begin, end;
  uint8_t entry;
} stretch_t;

/* Moves on to the stretch that starts at `stretch->end`, unless that is the limit. */
static bool advance(stretch_t *stretch, const uint8_t *table, size_t limit) {
  size_t at = stretch->end;
  if (at >= limit)
    return false;
  stretch->begin = at;
  stretch->entry = table[at];
  /* Most of a table is unused, so it pays to compare many entries at once. */
  while (at + 64 < limit && memcmp(table + at, table + at + 1, 64) == 0)
    at += 64;
  while (at < limit && table[at] == stretch->entry)
    ++at;
  stretch->end = at;
  return true;
}

static size_t count_pages(stretch_t stretch) { return stretch.end - stretch.begin; }

static void set_entries(qc_pages_t *pages, stretch_t stretch, int entry) {
  memset(pages->table + stretch.begin, entry, count_pages(stretch));
}

static size_t count_entries(const qc_pages_t *pages, int flag) {
  size_t count = 0;
  for (stretch_t each = {0}; advance(&each, pages->table, pages->count);)
    count += each.entry & flag ? count_pages(each) : 0;
  return count;
}

static bool is_worth_sharing(const qc_pages_t *pages, size_t count) {
  return count >= LEAST_SHARED_PAGES && count >= LEAST_PAGES_PER_SEGMENT * pages->segments;
}

static qc_page_file_t *create_file(const qc_pages_t *pages) {
  qc_page_file_t *file = calloc(1, sizeof *file);
  uint32_t *marks = calloc(pages->count, sizeof *marks);
  if (file && marks && qc_create_file(&file->memory, pages->count * pages->page_bytes)) {
    file->marks = marks;
    return file;
  }
  free(marks);
  free(file);
  return NULL;
}

static void leave_file(const qc_pages_t *pages, qc_page_file_t *file) {
  if (!file || --file->users > 0)
    return;
  qc_refund(pages->account, file->filled_count * pages->page_bytes);
  qc_close_file(&file->memory);
  free(file->marks);
  free(file);
}

/* Makes holes of the pages in [begin, end) that have this mark, and counts them. */
static size_t punch(const qc_pages_t *pages, qc_page_file_t *file, size_t begin, size_t end,
                    uint32_t mark) {
  size_t count = 0;
  for (size_t page = begin; page < end; ++page) {
    size_t first = page;
    for (; page < end && file->marks[page] == mark; ++page)
      if (mark != HOLE)
        file->marks[page] = HOLE;
    if (page > first)
      qc_punch_file(&file->memory, first * pages->page_bytes, (page - first) * pages->page_bytes);
    count += page - first;
  }
  return count;
}

/* The range no longer reads these shared pages from their file. */
static void unshare(const qc_pages_t *pages, stretch_t stretch) {
  qc_page_file_t *file = pages->files[stretch.entry & FILE_MASK];
  bool has_older_orphans = file->orphan_count > 0;
  for (size_t page = stretch.begin; page < stretch.end; ++page)
    file->orphan_count += --file->marks[page] == FILLED;
  if (file->orphan_count == 0 || !qc_has_file_alone(&file->memory))
    return;
  size_t freed = has_older_orphans ? punch(pages, file, 0, pages->count, FILLED)
                                   : punch(pages, file, stretch.begin, stretch.end, FILLED);
  file->orphan_count = 0;
  file->filled_count -= freed;
  qc_refund(pages->account, freed * pages->page_bytes);
}

static bool is_made_here(const qc_page_file_t *file) {
  return file->memory.maker == qc_identify_process();
}

/* Gives the range its own copy of pages that lie over a file. */
static void detach(const qc_pages_t *pages, stretch_t stretch) {
  qc_page_file_t *file = pages->files[stretch.entry & FILE_MASK];
  qc_detach(pages->data + stretch.begin * pages->page_bytes,
            count_pages(stretch) * pages->page_bytes);
  if (stretch.entry & SHARED) {
    unshare(pages, stretch);
    return;
  }
  /* The system has filled each hole with zeros, only to copy those. */
  file->zero_count += count_pages(stretch);
  if (file->zero_count > pages->segments + ZERO_PAGES_PER_USER * file->users &&
      is_made_here(file)) {
    punch(pages, file, 0, pages->count, HOLE);
    file->zero_count = 0;
  }
}

bool qc_is_torn(const qc_pages_t *pages) {
  int mover = pages->mover;
  return mover != 0 && mover != qc_identify_process();
}

bool qc_create_pages(qc_pages_t *pages, qc_account_t *account, size_t bytes, size_t segments) {
  size_t page_bytes = qc_page_bytes();
  size_t count = bytes > page_bytes ? (bytes + page_bytes - 1) / page_bytes : 1;
  *pages = (qc_pages_t){.data = qc_map_zeros(count * page_bytes),
                        .count = count,
                        .page_bytes = page_bytes,
                        .segments = segments,
                        .account = account};
  pages->table = pages->data ? calloc(count, 1) : NULL;
  return pages->table != NULL;
}

void qc_free_pages(qc_pages_t *pages) {
  qc_unmap(pages->data, pages->count * pages->page_bytes);
  for (stretch_t each = {0}; qc_has_files(pages) && advance(&each, pages->table, pages->count);)
    if (each.entry & SHARED && pages->files[each.entry & FILE_MASK]->users > 1)
      unshare(pages, each);
  for (size_t i = 0; i < QC_MAX_PAGE_FILES; ++i)
    leave_file(pages, pages->files[i]);
  if (pages->private_count > 0)
    qc_refund(pages->account, pages->private_count * pages->page_bytes);
  free(pages->table);
  *pages = (qc_pages_t){0};
}

void qc_claim_pages(qc_pages_t *pages, size_t begin, size_t end) {
  size_t size = pages->page_bytes, limit = begin < end ? (end + size - 1) / size : 0;
  for (stretch_t each = {.end = begin / size}; advance(&each, pages->table, limit);) {
    if (each.entry & PRIVATE)
      continue;
    if (qc_has_files(pages))
      detach(pages, each);
    set_entries(pages, each, (each.entry & FILE_MASK) | PRIVATE);
    pages->private_count += count_pages(each);
    qc_charge(pages->account, count_pages(each) * size);
  }
}

void qc_release_pages(qc_pages_t *pages, size_t begin, size_t end) {
  size_t size = pages->page_bytes;
  for (stretch_t each = {.end = (begin + size - 1) / size};
       advance(&each, pages->table, end / size);) {
    if (!(each.entry & (PRIVATE | SHARED)))
      continue;
    qc_discard(pages->data + each.begin * size, count_pages(each) * size);
    if (each.entry & SHARED) {
      unshare(pages, each);
    } else {
      pages->private_count -= count_pages(each);
      qc_refund(pages->account, count_pages(each) * size);
    }
    set_entries(pages, each, each.entry & FILE_MASK);
  }
}

/* The file in which a page lies, if it is shared. */
static qc_page_file_t *find_file(const qc_pages_t *pages, size_t page) {
  return pages->table[page] & SHARED ? pages->files[pages->table[page] & FILE_MASK] : NULL;
}

static bool have_same_page(const qc_pages_t *a, const qc_pages_t *b, size_t page) {
  return find_file(a, page) && find_file(a, page) == find_file(b, page);
}

void qc_copy_pages(qc_pages_t *to, const qc_pages_t *from, size_t begin, size_t end) {
  size_t size = to->page_bytes;
  while (begin < end) {
    size_t page = begin / size;
    bool is_same = have_same_page(to, from, page);
    while (page * size < end && have_same_page(to, from, page) == is_same)
      ++page;
    size_t stop = page * size < end ? page * size : end;
    if (!is_same) {
      qc_claim_pages(to, begin, stop);
      memcpy(to->data + begin, from->data + begin, stop - begin);
    }
    begin = stop;
  }
}

void qc_want_pages(qc_pages_t *pages, size_t begin, size_t end) {
  stretch_t within = {(begin + pages->page_bytes - 1) / pages->page_bytes, end / pages->page_bytes,
                      WANTED};
  if (within.begin < within.end)
    set_entries(pages, within, WANTED);
}

/* Chooses the files to map, given the pages that a new range would like to share. The file with
 * most of them comes first. Sets `positions` to the place of each in `chosen`, or to -1. */
static void choose_files(const qc_pages_t *pages, qc_page_file_t *const *files,
                         qc_page_file_t **chosen, int *positions) {
  size_t counts[QC_MAX_PAGE_FILES] = {0}, stretches[QC_MAX_PAGE_FILES] = {0};
  for (stretch_t each = {0}; advance(&each, pages->table, pages->count);) {
    if (each.entry & SHARED) {
      counts[each.entry & FILE_MASK] += count_pages(each);
      ++stretches[each.entry & FILE_MASK];
    }
  }
  size_t largest = 0;
  for (size_t i = 0; i < QC_MAX_PAGE_FILES; ++i) {
    positions[i] = -1;
    largest = counts[i] > counts[largest] ? i : largest;
  }
  if (!is_worth_sharing(pages, counts[largest]))
    return;
  chosen[0] = files[largest];
  positions[largest] = 0;
  size_t mappings = 0;
  for (int i = 0, next = 1; i < QC_MAX_PAGE_FILES; ++i) {
    /* Each stretch also cuts the mapping under it in two. */
    if (positions[i] < 0 && is_worth_sharing(pages, counts[i]) &&
        qc_may_add_mappings(mappings + 2 * stretches[i])) {
      mappings += 2 * stretches[i];
      chosen[next] = files[i];
      positions[i] = next++;
    }
  }
}

/* Returns NULL if the system refuses any part. */
static char *map_files(const qc_pages_t *pages, qc_page_file_t *const *files) {
  size_t size = pages->page_bytes;
  char *data = files[0] ? qc_map_file(&files[0]->memory, NULL, 0, pages->count * size) : NULL;
  for (stretch_t each = {0}; data && advance(&each, pages->table, pages->count);) {
    size_t position = each.entry & FILE_MASK, offset = each.begin * size;
    if (position > 0 &&
        !qc_map_file(&files[position]->memory, data + offset, offset, count_pages(each) * size)) {
      qc_unmap(data, pages->count * size);
      return NULL;
    }
  }
  return data;
}

/* The table of a new range lists pages of these files. Makes it share them, or as many as it can.
 */
static void join_files(qc_pages_t *pages, qc_page_file_t *const *files) {
  qc_page_file_t *chosen[QC_MAX_PAGE_FILES] = {0};
  int positions[QC_MAX_PAGE_FILES];
  choose_files(pages, files, chosen, positions);
  for (stretch_t each = {0}; advance(&each, pages->table, pages->count);) {
    int position = positions[each.entry & FILE_MASK];
    if (each.entry)
      set_entries(pages, each, position < 0 ? 0 : SHARED | position);
  }
  char *data = map_files(pages, chosen);
  for (stretch_t each = {0}; advance(&each, pages->table, pages->count);) {
    if (each.entry && !data)
      set_entries(pages, each, 0);
    if (!each.entry || !data)
      continue;
    qc_page_file_t *file = chosen[each.entry & FILE_MASK];
    size_t filled = 0;
    for (size_t page = each.begin; page < each.end; ++page) {
      filled += file->marks[page] == HOLE;
      file->marks[page] += file->marks[page] == HOLE ? FILLED + 1 : 1;
    }
    file->filled_count += filled;
    qc_charge(pages->account, filled * pages->page_bytes);
  }
  if (!data)
    return;
  qc_unmap(pages->data, pages->count * pages->page_bytes);
  pages->data = data;
  for (size_t i = 0; i < QC_MAX_PAGE_FILES && chosen[i]; ++i) {
    pages->files[i] = chosen[i];
    ++chosen[i]->users;
  }
}

/* Whether the file can take all the wanted pages. */
static bool has_room(const qc_page_file_t *file, const qc_pages_t *pages) {
  for (stretch_t each = {0}; advance(&each, pages->table, pages->count);)
    for (size_t page = each.begin; each.entry == WANTED && page < each.end; ++page)
      if (file->marks[page] != HOLE)
        return false;
  return is_made_here(file);
}

/* Fills the files of `next` with the pages that it shares and `pages` has alone, and copies the
 * rest. Each page is given up at once, so that the memory is never held twice. */
static void move_content(qc_pages_t *next, const qc_pages_t *pages) {
  size_t size = pages->page_bytes;
  for (stretch_t old = {0}; advance(&old, pages->table, pages->count);) {
    if (!(old.entry & (PRIVATE | SHARED)))
      continue;
    for (stretch_t each = {.end = old.begin}; advance(&each, next->table, old.end);) {
      size_t offset = each.begin * size, bytes = count_pages(each) * size;
      if (!(each.entry & SHARED))
        qc_copy_pages(next, pages, offset, offset + bytes);
      else if (old.entry & PRIVATE)
        qc_fill_file(&find_file(next, each.begin)->memory, offset, pages->data + offset, bytes);
    }
    if (old.entry & PRIVATE)
      qc_discard(pages->data + old.begin * size, count_pages(old) * size);
  }
}

/* Moves the wanted pages of `next` into a file, and puts `next` in the place of `pages`. */
static void publish(qc_pages_t *next, qc_pages_t *pages) {
  qc_page_file_t *files[QC_MAX_PAGE_FILES];
  memcpy((void *)files, (const void *)pages->files, sizeof files);
  int target = 0;
  while (target < QC_MAX_PAGE_FILES && files[target] && !has_room(files[target], next))
    ++target;
  if (target < QC_MAX_PAGE_FILES && !files[target])
    files[target] = create_file(pages);
  qc_page_file_t *file = target < QC_MAX_PAGE_FILES ? files[target] : NULL;
  if (!file)
    return;
  ++file->users;
  for (stretch_t each = {0}; advance(&each, next->table, next->count);)
    if (each.entry == WANTED)
      set_entries(next, each, SHARED | target);
  join_files(next, files);
  if (count_entries(next, SHARED) > count_entries(pages, SHARED)) {
    pages->mover = qc_identify_process();
    move_content(next, pages);
    qc_pages_t old = *pages;
    *pages = *next;
    *next = old;
  }
  leave_file(pages, file);
}

/* Makes the private pages of `pages` shared, where `wanting` wants them. The new mapping is whole
 * before the old one goes, so a refusal by the system leaves the pages as they were. */
static void offer(qc_pages_t *pages, const qc_pages_t *wanting) {
  qc_pages_t next;
  if (qc_create_pages(&next, pages->account, pages->count * pages->page_bytes, pages->segments)) {
    for (stretch_t own = {0}; advance(&own, pages->table, pages->count);) {
      if (own.entry & SHARED)
        set_entries(&next, own, own.entry);
      else if (own.entry & PRIVATE)
        memcpy(next.table + own.begin, wanting->table + own.begin, count_pages(own));
    }
    if (is_worth_sharing(pages, count_entries(&next, WANTED)))
      publish(&next, pages);
  }
  qc_free_pages(&next);
}

void qc_share_pages(qc_pages_t *to, qc_pages_t *from, bool may_move) {
  if (may_move)
    offer(from, to);
  for (stretch_t each = {0}; advance(&each, to->table, to->count);)
    for (size_t page = each.begin; each.entry == WANTED && page < each.end; ++page)
      to->table[page] = from->table[page] & SHARED ? from->table[page] : 0;
  join_files(to, from->files);
}

size_t qc_count_own_page_bytes(const qc_pages_t *pages) {
  size_t count = pages->private_count;
  /* The files that would stay open, and lose single pages. */
  bool loses_pages[QC_MAX_PAGE_FILES] = {0};
  for (size_t i = 0; i < QC_MAX_PAGE_FILES && pages->files[i]; ++i) {
    if (pages->files[i]->users == 1)
      count += pages->files[i]->filled_count;
    else
      loses_pages[i] = qc_has_file_alone(&pages->files[i]->memory);
  }
  for (stretch_t each = {0}; qc_has_files(pages) && advance(&each, pages->table, pages->count);) {
    const qc_page_file_t *file = find_file(pages, each.begin);
    if (file && loses_pages[each.entry & FILE_MASK])
      for (size_t page = each.begin; page < each.end; ++page)
        count += file->marks[page] == FILLED + 1;
  }
  return count * pages->page_bytes;
}
