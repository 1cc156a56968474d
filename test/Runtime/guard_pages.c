/* Turns quantc-run into quantc-run-guarded, through the linker's --wrap. It runs a model twice,
 * with every input, output and slot of the arena first just after an unreadable page, and then just
 * before one. Fresh memory is all NaN, so a kernel that reads what nothing wrote shows too. */

#include "../../python-free-runtime/src/context.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FRESH = 0xff };

typedef struct guarded {
  unsigned char *pages;
  size_t page_bytes;
  unsigned char *data;
  size_t bytes;
  struct guarded *next;
} guarded_t;

static guarded_t *buffers;
static bool guards_the_end;

static void require(bool condition) {
  if (!condition)
    abort();
}

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

/* `readable` bytes may be read, and the first `bytes` of them written. */
static void *allocate_guarded(size_t bytes, size_t readable) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = round_up(readable, page);
  unsigned char *all = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  guarded_t *buffer = malloc(sizeof *buffer);
  require(buffer && all != MAP_FAILED && mprotect(all + page, usable, PROT_READ | PROT_WRITE) == 0);
  size_t lead = guards_the_end ? usable - readable : 0;
  *buffer =
      (guarded_t){memset(all + page, FRESH, usable), usable, all + page + lead, bytes, buffers};
  buffers = buffer;
  return buffer->data;
}

static void check_surroundings(void) {
  for (const guarded_t *each = buffers; each; each = each->next)
    for (const unsigned char *at = each->pages; at < each->pages + each->page_bytes; ++at)
      require(*at == FRESH || (at >= each->data && at < each->data + each->bytes));
}

static char *allocate_slot(size_t bytes) {
  size_t aligned = round_up(bytes, QC_ALIGNMENT);
  return allocate_guarded(aligned, aligned + QC_OVERREAD);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming) */
qc_status_t __real_qc_prepare_arena(qc_context_t *context, qc_arena_t *arena);
qc_status_t __real_qc_run(qc_context_t *, const qc_tensor_t *, size_t, qc_tensor_t *, size_t);
void *__real_dlsym(void *library, const char *name);

qc_status_t __wrap_qc_prepare_arena(qc_context_t *context, qc_arena_t *arena) {
  require(__real_qc_prepare_arena(context, arena) == QC_OK);
  arena->start = allocate_slot(arena->bytes_per_thread * context->threads);
  const qc_size_id_t *slots = qc_table_at(context->model, context->variant->slots.offset);
  for (size_t i = 0; i < context->variant->slots.count; ++i)
    context->slot_offsets[i] =
        (uintptr_t)allocate_slot((size_t)context->sizes[slots[i]]) - (uintptr_t)arena->start;
  return QC_OK;
}

qc_status_t __wrap_qc_run(qc_context_t *context, const qc_tensor_t *inputs, size_t input_count,
                          qc_tensor_t *outputs, size_t output_count) {
  qc_tensor_t moved[input_count + output_count];
  for (int turn = 0; turn < 2; ++turn) {
    guards_the_end = turn == 1;
    for (size_t i = 0; i < input_count + output_count; ++i) {
      moved[i] = i < input_count ? inputs[i] : outputs[i - input_count];
      moved[i].data = allocate_guarded(moved[i].bytes, moved[i].bytes);
      if (i < input_count)
        memcpy(moved[i].data, inputs[i].data, inputs[i].bytes);
    }
    qc_status_t status =
        __real_qc_run(context, moved, input_count, moved + input_count, output_count);
    if (status)
      return status;
    check_surroundings();
    for (size_t i = 0; i < input_count; ++i)
      require(memcmp(moved[i].data, inputs[i].data, inputs[i].bytes) == 0);
    for (size_t i = 0; i < output_count; ++i) {
      const void *result = moved[input_count + i].data;
      require(turn == 0 || memcmp(outputs[i].data, result, outputs[i].bytes) == 0);
      memcpy(outputs[i].data, result, outputs[i].bytes);
    }
  }
  return QC_OK;
}

static qc_model_t model;
static const qc_model_t *get_model(void) { return &model; }

/* The model's kernels and tables, with this program's runtime. */
void *__wrap_dlsym(void *library, const char *name) {
  model = *((const qc_model_t *(*)(void))__real_dlsym(library, name))();
  model.api = &qc_runtime_v1;
  return (void *)get_model;
}
/* NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming) */
