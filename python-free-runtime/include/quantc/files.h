/* The files that quantc and quantc-run both handle. No part of a compiled model. */

#ifndef QUANTC_FILES_H
#define QUANTC_FILES_H

#include "quantc/runtime.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each function reports one message when it fails. */

/* Takes each message. At first it prints `subject: error: message`, or `note` for `error`. */
extern void (*qc_message_handler)(const char *subject, bool is_error, const char *message);

/* Gives the handler an error, and returns false. */
__attribute__((format(printf, 2, 3))) bool qc_complain(const char *subject, const char *format,
                                                       ...);

typedef struct qc_suggestion {
  char text[256];
} qc_suggestion_t;

/* " (did you mean 'name'?)" for the name nearest to `word`; empty if none is near. */
qc_suggestion_t qc_suggest(const char *word, size_t length, const char *const *names, size_t count);

/* The functions that tell and explain kinds of files print nothing. */

typedef enum qc_file_kind {
  /* Nothing more is known of these. */
  QC_FILE_BINARY,
  QC_FILE_TEXT,
  QC_FILE_JSON_OR_XML,
  QC_FILE_OTHER_CODE,
  /* Models. */
  QC_FILE_ONNX,
  QC_FILE_ZIP,
  QC_FILE_QC,
  /* What users give in place of a model. */
  QC_FILE_EMPTY,
  QC_FILE_LFS_POINTER,
  QC_FILE_HTML,
  QC_FILE_SAFETENSORS,
  QC_FILE_GGUF,
  QC_FILE_ORT,
  /* What quantc makes of a model. */
  QC_FILE_PLAN,
  QC_FILE_SHARED_LIBRARY,
  QC_FILE_STATIC_LIBRARY
} qc_file_kind_t;

qc_file_kind_t qc_identify(const char *content, size_t bytes);
/* Reads only the start of a file. A pipe is not read, and counts as QC_FILE_BINARY. */
qc_file_kind_t qc_identify_file(const char *path);
/* Such as "an ONNX model". */
const char *qc_file_kind_name(qc_file_kind_t kind);

/* These say why something is no model, and what to do. They give null for a model, and for a file
 * of which nothing more is known. */
const char *qc_explain_kind(qc_file_kind_t kind);
const char *qc_explain_file(const char *path);

typedef struct qc_explanation {
  char text[1536];
} qc_explanation_t;

/* Empty unless the path is a folder or leads nowhere. */
qc_explanation_t qc_explain_path(const char *path);

/* Reads a NumPy array. If `tensor->type` is set, integers are converted to it where no value
 * changes. float64 becomes float32, with a note, if that type is QC_F32 or is not set. The caller
 * frees `tensor->data`, even after a failure. */
bool qc_read_npy(const char *path, qc_tensor_t *tensor);
/* The same, from memory. `name` is for messages. */
bool qc_parse_npy(const char *name, const char *content, size_t bytes, qc_tensor_t *tensor);
bool qc_write_npy(const char *path, const qc_tensor_t *tensor);

/* Reads the values of `--input` flags, each a path or NAME=path, into one tensor for each of
 * `names`, which has only its type set. A bare path is for the first input that has none. The
 * caller frees each `data`. */
bool qc_read_inputs(const char *model, const char *const *flags, size_t flag_count,
                    const char *const *names, qc_tensor_t *tensors, size_t count);

/* Creates the folder if needed, and writes output_0.npy and so on. Earlier files are replaced only
 * once all the new ones are complete, and pass on their modes. The further outputs of an earlier
 * run are removed. Fails if that would lose one of `sources`, each a path or NAME=path. */
bool qc_write_outputs(const char *folder, const qc_tensor_t *tensors, size_t count,
                      const char *const *sources, size_t source_count);

/* Gives an open file the mode and the owner of the one at `path`, which it is to replace. It prints
 * nothing, and sets errno. */
bool qc_pass_on_access(const char *path, int file);

#ifdef __cplusplus
}
#endif

#endif
