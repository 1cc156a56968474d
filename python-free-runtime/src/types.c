#include "quantc/abi.h"

static const struct {
  const char *name;
  size_t size;
} types[] = {{"unknown", 0},        [QC_F32] = {"f32", 4},  [QC_BOOL] = {"bool", 1},
             [QC_I8] = {"i8", 1},   [QC_U8] = {"u8", 1},    [QC_I16] = {"i16", 2},
             [QC_U16] = {"u16", 2}, [QC_I32] = {"i32", 4},  [QC_U32] = {"u32", 4},
             [QC_I64] = {"i64", 8}, [QC_U64] = {"u64", 8},  [QC_F16] = {"f16", 2},
             [QC_F64] = {"f64", 8}, [QC_BF16] = {"bf16", 2}};

static size_t row_of(qc_type_t type) {
  return (size_t)type < sizeof types / sizeof *types ? (size_t)type : 0;
}

size_t qc_type_size(qc_type_t type) { return types[row_of(type)].size; }
const char *qc_type_name(qc_type_t type) { return types[row_of(type)].name; }
