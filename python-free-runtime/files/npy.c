/* NumPy's .npy format, versions 1 to 3. */

#include "elements.h"
#include "quantc/abi.h"
#include "quantc/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = 6, PREFIX_BYTES = 10, MAX_HEADER_BYTES = 4096, FIRST_READ_BYTES = 1 << 20 };

static const char magic[] = "\x93NUMPY";
/* NumPy has no bfloat16. It saves that of the package ml_dtypes as two raw bytes. */
static const char *const type_codes[] = {
    [QC_F32] = "f4", [QC_BOOL] = "b1", [QC_I8] = "i1",  [QC_U8] = "u1",  [QC_I16] = "i2",
    [QC_U16] = "u2", [QC_I32] = "i4",  [QC_U32] = "u4", [QC_I64] = "i8", [QC_U64] = "u8",
    [QC_F16] = "f2", [QC_F64] = "f8",  [QC_BF16] = "V2"};

typedef struct layout {
  element_t element;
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
  /* Counted in the widest type, so that the array has a size in any. */
  size_t widest = sizeof(int64_t);
  for (tensor->rank = 0; *text != ')'; text += strspn(text, ", ")) {
    if (tensor->rank == QC_MAX_RANK)
      return qc_complain(path, "the array's rank is above the limit of %d", QC_MAX_RANK);
    char *end = NULL;
    int64_t size = strtoll(text, &end, 10);
    if (end == text || size < 0 || __builtin_mul_overflow(widest, size, &widest))
      return qc_complain(path, "the header's shape is invalid");
    tensor->shape[tensor->rank++] = size;
    text = end;
  }
  tensor->bytes = widest / sizeof(int64_t) * qc_type_size(tensor->type);
  return true;
}

/* Makes `tensor->type`, which is the wanted one or zero, the type that the array is read as. Where
 * the two differ, whoever uses the tensor reports that. */
static void choose_type(qc_type_t stored, qc_tensor_t *tensor) {
  if (stored == QC_F64 && (!tensor->type || tensor->type == QC_F32))
    tensor->type = QC_F32;
  else if (!tensor->type || is_float(tensor->type) || is_float(stored))
    tensor->type = stored;
}

static bool read_header(const char *path, FILE *file, qc_tensor_t *tensor, layout_t *layout) {
  char header[MAX_HEADER_BYTES + 1] = "";
  if (fread(header, MAGIC_BYTES + 2, 1, file) != 1 || memcmp(header, magic, MAGIC_BYTES) != 0)
    return qc_complain(path, "not a .npy file%s",
                       strncmp(header, "PK", 2) == 0 ? "; an .npz holds one for each array" : "");
  if (header[MAGIC_BYTES] < 1 || header[MAGIC_BYTES] > 3)
    return qc_complain(path, ".npy version %d is not supported", header[MAGIC_BYTES]);
  uint32_t length = 0;
  if (fread(&length, header[MAGIC_BYTES] == 1 ? 2 : 4, 1, file) != 1 || length > MAX_HEADER_BYTES ||
      fread(header, length, 1, file) != 1)
    return qc_complain(path, "the header is truncated or too long");
  header[length] = '\0';

  /* A type reads like '<f4'. */
  const char *descr = find_value(header, "'descr'");
  const char *code = strlen(descr) >= 5 && descr[4] == '\'' ? descr + 2 : "";
  for (qc_type_t type = QC_F32; type < sizeof type_codes / sizeof *type_codes; ++type) {
    if (strncmp(code, type_codes[type], 2) == 0) {
      *layout = (layout_t){{type, .is_big_endian = descr[1] == '>'},
                           .column_major = *find_value(header, "'fortran_order'") == 'T'};
      if (type == QC_F64 && tensor->type && !is_float(tensor->type))
        return qc_complain(path, "the array has type f64, expected %s", qc_type_name(tensor->type));
      choose_type(type, tensor);
      return parse_shape(path, find_value(header, "'shape'"), tensor);
    }
  }
  return qc_complain(path, "type %.*s is not supported; expected a float, bool or an integer",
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

static bool convert(const char *path, const char *stored, layout_t layout, qc_tensor_t *tensor) {
  size_t width = qc_type_size(tensor->type), stored_width = qc_type_size(layout.element.type);
  for (size_t i = 0; i < tensor->bytes / width; ++i) {
    size_t from = layout.column_major ? column_major_index(tensor, i) : i;
    if (!convert_element(stored + from * stored_width, layout.element,
                         (char *)tensor->data + i * width, tensor->type))
      return qc_complain(path, "element %zu does not fit the input's type, %s", i,
                         qc_type_name(tensor->type));
  }
  static bool has_noted = false;
  if (layout.element.type == QC_F64 && tensor->type == QC_F32 && !has_noted) {
    qc_message_handler(path, false, "float64 is rounded to float32");
    has_noted = true;
  }
  return true;
}

/* Grows with what the file really holds, whatever its header claims. */
static char *read_bytes(const char *path, FILE *file, size_t count) {
  char *bytes = NULL;
  for (size_t done = 0, more = 0; !bytes || done < count; done += more) {
    more = count - done < done + FIRST_READ_BYTES ? count - done : done + FIRST_READ_BYTES;
    char *grown = realloc(bytes, done + more + 1);
    if (!grown || fread(grown + done, 1, more, file) != more) {
      qc_complain(path, "%s: the shape needs %zu bytes of data",
                  grown ? "the file is truncated" : "out of memory", count);
      free(grown ? grown : bytes);
      return NULL;
    }
    bytes = grown;
  }
  return bytes;
}

static bool read_data(const char *path, FILE *file, layout_t layout, qc_tensor_t *tensor) {
  size_t count = tensor->bytes / qc_type_size(tensor->type);
  char *stored = read_bytes(path, file, count * qc_type_size(layout.element.type));
  if (!stored)
    return false;
  tensor->data = malloc(tensor->bytes + 1);
  bool converted =
      tensor->data ? convert(path, stored, layout, tensor) : qc_complain(path, "out of memory");
  free(stored);
  return converted;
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
