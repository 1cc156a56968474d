/* libquantc opens a compiled model by its path, and exports the functions of quantc/runtime.h.
 *
 * This header holds only types, constants and plain declarations, so a generator of bindings can
 * read it. No function takes or returns a struct by value. */

#ifndef QUANTC_LIBQUANTC_H
#define QUANTC_LIBQUANTC_H

#define QC_LINKED
#include "quantc/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A buffer of this size holds any message of the functions below. */
#define QC_MAX_ERROR_BYTES 2048

/* An open file from `quantc compile`. Any thread may use it. */
typedef struct qc_library qc_library_t;

/* Checks that the file at `path` is a compiled model for this architecture, and only then loads it.
 * The caller owns the library, which keeps a file descriptor open. A model is native code, so open
 * only files that you trust.
 *
 * After a new file is renamed over the path, libraries that are open keep the old model, and this
 * function gives the new one. A file that was overwritten in place while open is refused.
 *
 * On failure `library` is NULL, and `error` says why, cut to `error_bytes` with its final NUL. It
 * may be NULL if `error_bytes` is zero. The status is:
 * - QC_UNREADABLE_FILE if the path is no file that can be opened. `errno` is set too.
 * - QC_INVALID_FILE if the file is no compiled model, is damaged, or is of a later format.
 * - QC_UNSUPPORTED_PROCESSOR if it is for another architecture.
 * - QC_OUT_OF_RESOURCES if memory is short. */
qc_status_t qc_library_open(const char *path, qc_library_t **library, char *error,
                            size_t error_bytes);

/* As qc_library_open, but loads nothing, so the library has a summary and no model. The file may be
 * for any architecture. */
qc_status_t qc_library_inspect(const char *path, qc_library_t **library, char *error,
                               size_t error_bytes);

/* Unloads the model, whose contexts and states must have been destroyed. NULL is allowed. */
void qc_library_close(qc_library_t *library);

/* The model, which lasts until the library is closed. NULL after qc_library_inspect. */
const qc_model_t *qc_library_model(const qc_library_t *library);

/* The JSON that `quantc inspect --json` prints. It lasts until the library is closed. */
const char *qc_library_summary(const qc_library_t *library);

/* If `path` is a usual mistake for a model of any kind, such as a folder, a name on a hub or a file
 * of weights, writes what it is and what to do. Otherwise `advice` is empty. The errors of
 * qc_library_open already hold this text. */
void qc_advise_on_path(const char *path, char *advice, size_t advice_bytes);

#ifdef __cplusplus
}
#endif

#endif
