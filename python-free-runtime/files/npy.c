/* NumPy's .npy format, versions 1 to 3. */

#include "quantc/abi.h"
#include "quantc/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = 6, PREFIX_BYTES = 10, MAX_HEADER_BYTES = 4096 };

static const char magic[] = "\x93NUMPY";
static const char *const type_codes[] = {
    [QC_F32] = "f4", [QC_BOOL] = "b1", [QC_I8] = "i1",  [QC_U8] = "u1",  [QC_I16] = "i2",
    [QC_U16] = "u2", [QC_I32] = "i4",  [QC_U32] = "u4", [QC_I64] = "i8", [QC_U64] = "u8"};

typedef struct layout {
  bool big_endian;
  bool column_major;
} layout_t;

/* The text of a key's value, up to the end of the header; empty if the key is missing. */
static const char *find_value(const char *header, const char *key) {
  const char *found = strstr(header, key);
  return found ? found + strlen(key) + strspn(found + strlen(key), ": ") : "";
}

static bool parse_shape(const char *path, const char *text, qc_tensor_t *tensor) {
  if (*text++ != '(')
    return qc_complain(path, "the header has no shape");
  tensor->bytes = qc_type_size(tensor->type);
  for (tensor->rank = 0; *text != ')'; text += strspn(text, ", ")) {
    if (tensor->rank == QC_MAX_RANK)
      return qc_complain(path, "the array's rank is above the limit of %d", QC_MAX_RANK);
    char *end = NULL;
    int64_t size = strtoll(text, &end, 10);
    if (end == text || size < 0 || __builtin_mul_overflow(tensor->bytes, size, &tensor->bytes))
      return qc_complain(path, "the header's shape is invalid");
    tensor->shape[tensor->rank++] = size;
    text = end;
  }
  return true;
}

static bool read_header(const char *path, FILE *file, qc_tensor_t *tensor, layout_t *layout) {
  char header[MAX_HEADER_BYTES + 1] = "";
  if (fread(header, MAGIC_BYTES + 2, 1, file) != 1 || memcmp(header, magic, MAGIC_BYTES) != 0)
    return qc_complain(path, "not a .npy file");
  uint32_t length = 0;
  if (fread(&length, header[MAGIC_BYTES] == 1 ? 2 : 4, 1, file) != 1 || length > MAX_HEADER_BYTES ||
      fread(header, length, 1, file) != 1)
    return qc_complain(path, "the header is truncated or too long");
  header[length] = '\0';

  /* A type reads like '<f4'. */
  const char *descr = find_value(header, "'descr'");
  for (qc_type_t type = QC_F32; type <= QC_U64; ++type) {
    if (strlen(descr) >= 5 && strncmp(descr + 2, type_codes[type], 2) == 0 && descr[4] == '\'') {
      tensor->type = type;
      layout->big_endian = descr[1] == '>';
      layout->column_major = *find_value(header, "'fortran_order'") == 'T';
      return parse_shape(path, find_value(header, "'shape'"), tensor);
    }
  }
  return qc_complain(path, "type %.*s is not supported; expected float32, bool or an integer",
                     (int)strcspn(descr, ","), descr);
}

static size_t column_major_index(const qc_tensor_t *tensor, size_t index) {
  size_t stored = 0;
  for (size_t axis = tensor->rank; axis-- > 0;) {
    size_t size = (size_t)tensor->shape[axis];
    stored = stored * size + index % size;
    index /= size;
  }
  return stored;
}

static void convert(const char *stored, layout_t layout, qc_tensor_t *tensor) {
  size_t width = qc_type_size(tensor->type);
  char *to = tensor->data;
  for (size_t i = 0; i < tensor->bytes / width; ++i) {
    const char *from = stored + (layout.column_major ? column_major_index(tensor, i) : i) * width;
    for (size_t byte = 0; byte < width; ++byte)
      *to++ = from[layout.big_endian ? width - 1 - byte : byte];
    if (tensor->type == QC_BOOL)
      to[-1] = (char)(to[-1] != 0);
  }
}

static bool read_data(const char *path, FILE *file, layout_t layout, qc_tensor_t *tensor) {
  size_t capacity = tensor->bytes ? tensor->bytes : 1;
  char *stored = malloc(capacity);
  tensor->data = malloc(capacity);
  bool allocated = stored && tensor->data;
  bool complete = allocated && fread(stored, 1, tensor->bytes, file) == tensor->bytes;
  if (complete)
    convert(stored, layout, tensor);
  free(stored);
  return complete ||
         qc_complain(path, "%s: the shape needs %zu bytes of data",
                     allocated ? "the file is truncated" : "out of memory", tensor->bytes);
}

static bool read_and_close(const char *path, FILE *file, qc_tensor_t *tensor) {
  if (!file)
    return qc_complain(path, "cannot open: %s", strerror(errno));
  layout_t layout = {0};
  bool read = read_header(path, file, tensor, &layout) && read_data(path, file, layout, tensor);
  (void)fclose(file);
  return read;
}

bool qc_read_npy(const char *path, qc_tensor_t *tensor) {
  return read_and_close(path, fopen(path, "rb"), tensor);
}

bool qc_parse_npy(const char *name, const char *content, size_t bytes, qc_tensor_t *tensor) {
  return read_and_close(name, fmemopen((void *)content, bytes, "rb"), tensor);
}

bool qc_write_npy(const char *path, const qc_tensor_t *tensor) {
  /* Enough for the longest shape, and a multiple of 64 as the format asks. */
  char header[256];
  int used = snprintf(header, sizeof header,
                      "%s\x01%c%c%c{'descr': '<%s', 'fortran_order': False, 'shape': (", magic, 0,
                      (int)sizeof header - PREFIX_BYTES, 0, type_codes[tensor->type]);
  for (size_t axis = 0; axis < tensor->rank; ++axis)
    used += snprintf(header + used, sizeof header - used, "%" PRId64 ",", tensor->shape[axis]);
  (void)snprintf(header + used, sizeof header - used, "%-*s", (int)sizeof header - used - 1, ")}");
  header[sizeof header - 1] = '\n';

  FILE *file = fopen(path, "wb");
  bool written = file && fwrite(header, sizeof header, 1, file) == 1 &&
                 fwrite(tensor->data, 1, tensor->bytes, file) == tensor->bytes;
  if (file && fclose(file) != 0)
    written = false;
  return written || qc_complain(path, "cannot write: %s", strerror(errno));
}
