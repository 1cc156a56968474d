/* One element of an array in a file, as the type that a model wants. */

#ifndef QUANTC_FILES_ELEMENTS_H
#define QUANTC_FILES_ELEMENTS_H

#include "quantc/abi.h"

#include <math.h>
#include <string.h>

typedef struct element {
  qc_type_t type;
  bool is_big_endian;
} element_t;

static inline bool is_float(qc_type_t type) {
  return type == QC_F32 || type == QC_F16 || type == QC_F64 || type == QC_BF16;
}

/* The integer that the low bits are in this type. */
static inline __int128 integer_in(qc_type_t type, uint64_t bits) {
  size_t unused = 64 - 8 * qc_type_size(type);
  if (type == QC_BOOL)
    return bits != 0;
  if (type == QC_I8 || type == QC_I16 || type == QC_I32 || type == QC_I64)
    return (int64_t)(bits << unused) >> unused;
  return bits << unused >> unused;
}

/* The types are equal, both integers, or QC_F64 and QC_F32. Returns false if the value does not
 * fit. */
static inline bool convert_element(const char *from, element_t element, char *to, qc_type_t type) {
  uint64_t bits = 0;
  memcpy(&bits, from, qc_type_size(element.type));
  if (element.is_big_endian)
    bits = __builtin_bswap64(bits) >> (64 - 8 * qc_type_size(element.type));
  if (element.type == QC_F64 && type == QC_F32) {
    double wide = 0;
    memcpy(&wide, &bits, sizeof wide);
    float narrow = (float)wide;
    memcpy(to, &narrow, sizeof narrow);
    return !isinf(narrow) || isinf(wide);
  }
  __int128 value = integer_in(element.type, bits);
  memcpy(to, &value, qc_type_size(type));
  return integer_in(type, (uint64_t)value) == value;
}

#endif
