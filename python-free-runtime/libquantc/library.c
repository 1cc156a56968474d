/* Opens a compiled model by its path. This file and note.c hold all that libquantc knows of Linux
 * and ELF. */

#pragma GCC visibility push(default)
#include "quantc/libquantc.h"
#pragma GCC visibility pop

#include "note.h"
#include "quantc/files.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __x86_64__
#define THIS_ARCHITECTURE "x86-64"
#else
#define THIS_ARCHITECTURE "aarch64"
#endif

struct qc_library {
  /* Stays open, since a debugger reads the file by a name that leads through this descriptor. */
  int file;
  struct stat status;
  qc_note_t note;
  /* The rest is set only if the model is loaded. */
  void *handle;
  const qc_model_t *model;
  const void *api; /* The model's first member, as the loader relocated it. */
  LIST_ENTRY(qc_library) link;
};

/* The libraries that are loaded. */

static LIST_HEAD(, qc_library) loaded = LIST_HEAD_INITIALIZER(loaded);
static pthread_mutex_t loaded_mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock_loaded(void) { pthread_mutex_lock(&loaded_mutex); }
static void unlock_loaded(void) { pthread_mutex_unlock(&loaded_mutex); }

/* A forked child must not inherit the mutex from a thread that it lacks. */
__attribute__((constructor)) static void prepare_for_fork(void) {
  pthread_atfork(lock_loaded, unlock_loaded, unlock_loaded);
}

static const void *read_api(const qc_model_t *model) { return *(const void *const *)model; }

/* Whether the file was written to since an earlier call loaded it. The loader would hand out that
 * ruined mapping again. The file's time cannot tell, since `touch` changes it too. A copy of the
 * same bytes shows in the model, because truncating a file undoes its relocations. */
static bool was_overwritten(const qc_library_t *library) {
  bool overwritten = false;
  const qc_library_t *other = NULL;
  lock_loaded();
  LIST_FOREACH(other, &loaded, link) {
    if (other->status.st_dev == library->status.st_dev &&
        other->status.st_ino == library->status.st_ino)
      overwritten |= other->status.st_size != library->status.st_size ||
                     strcmp(other->note.summary, library->note.summary) != 0 ||
                     read_api(other->model) != other->api;
  }
  unlock_loaded();
  return overwritten;
}

/* Loading. */

enum { NAME_BYTES = PATH_MAX + 256 };

/* The loader knows a library by its name, so a name that it has seen would give the model that it
 * had then. Each call thus spells the path anew, with a random run of "./" and "/".
 *
 * The name leads through /proc to the very file that was checked, even if `path` is replaced
 * meanwhile. Only a process without /proc gets `path` itself. */
static bool make_new_name(const char *path, int file, char name[NAME_BYTES]) {
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0)
    return false;
  char detour[2 * 64 + 1] = "", *end = detour;
  for (int i = 0; i < 64; ++i)
    end = stpcpy(end, bits >> i & 1 ? "./" : "/");
  /* To a debugger, /proc/self would be the debugger. */
  char process[32] = "";
  if (readlink("/proc/self", process, sizeof process - 1) > 0)
    (void)snprintf(name, NAME_BYTES, "/proc/%s/fd/%s%d", process, detour, file);
  else
    (void)snprintf(name, NAME_BYTES, "%s/%s%s", *path == '/' ? "" : ".", detour, path);
  return true;
}

static qc_status_t refuse_load(qc_error_t error, const char *name) {
  const char *cause = dlerror();
  cause = cause ? cause : "the model's function is null";
  size_t length = strlen(name);
  bool starts_with_name = strncmp(cause, name, length) == 0 && cause[length] == ':';
  qc_set_error(error, "cannot load: %s", starts_with_name ? cause + length + strlen(": ") : cause);
  return QC_INVALID_FILE;
}

static qc_status_t load(const char *path, qc_library_t *library, qc_error_t error) {
  if (strcmp(library->note.architecture, THIS_ARCHITECTURE) != 0) {
    qc_set_error(error, "compiled for %s, but this process runs on " THIS_ARCHITECTURE,
                 library->note.architecture);
    return QC_UNSUPPORTED_PROCESSOR;
  }
  if (was_overwritten(library)) {
    qc_set_error(error, "the file was overwritten while this process had it loaded, which ruins "
                        "the loaded model; copy a new model to another name, and rename that");
    return QC_INVALID_FILE;
  }
  char name[NAME_BYTES];
  if (!make_new_name(path, library->file, name)) {
    qc_set_error(error, "the system gives no random bytes: %s", strerror(errno));
    return QC_OUT_OF_RESOURCES;
  }
  library->handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  void *entry = library->handle ? dlsym(library->handle, library->note.entry) : NULL;
  if (!entry)
    return refuse_load(error, name);
  library->model = ((const qc_model_t *(*)(void))entry)();
  library->api = read_api(library->model);
  lock_loaded();
  LIST_INSERT_HEAD(&loaded, library, link);
  unlock_loaded();
  return QC_OK;
}

/* Opening. */

static qc_status_t read_file(const char *path, qc_library_t *library, qc_error_t error) {
  /* A pipe without a writer must not block. */
  library->file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  bool opened = library->file >= 0 && fstat(library->file, &library->status) == 0;
  if (!opened || S_ISDIR(library->status.st_mode)) {
    int cause = opened ? EISDIR : errno;
    qc_explanation_t explanation = qc_explain_path(path);
    if (*explanation.text)
      qc_set_error(error, "%s", explanation.text);
    else
      qc_set_error(error, "cannot open: %s", strerror(cause));
    errno = cause;
    return QC_UNREADABLE_FILE;
  }
  uint64_t size = (uint64_t)library->status.st_size;
  return qc_read_note(path, library->file, size, &library->note, error) ? QC_OK : QC_INVALID_FILE;
}

static qc_status_t open_library(const char *path, bool loads, qc_library_t **opened,
                                qc_error_t error) {
  qc_library_t *library = *opened = calloc(1, sizeof *library);
  if (!library) {
    qc_set_error(error, "out of memory");
    return QC_OUT_OF_RESOURCES;
  }
  qc_status_t status = read_file(path, library, error);
  if (!status && loads)
    status = load(path, library, error);
  if (status) {
    int cause = errno;
    qc_library_close(library);
    *opened = NULL;
    errno = cause;
  }
  return status;
}

qc_status_t qc_library_open(const char *path, qc_library_t **library, char *error,
                            size_t error_bytes) {
  return open_library(path, true, library, (qc_error_t){error, error_bytes});
}

qc_status_t qc_library_inspect(const char *path, qc_library_t **library, char *error,
                               size_t error_bytes) {
  return open_library(path, false, library, (qc_error_t){error, error_bytes});
}

void qc_library_close(qc_library_t *library) {
  if (!library)
    return;
  if (library->model) {
    lock_loaded();
    LIST_REMOVE(library, link);
    unlock_loaded();
  }
  if (library->handle)
    dlclose(library->handle);
  if (library->file >= 0)
    close(library->file);
  free(library->note.entry);
  free(library);
}

const qc_model_t *qc_library_model(const qc_library_t *library) { return library->model; }

const char *qc_library_summary(const qc_library_t *library) { return library->note.summary; }

void qc_advise_on_path(const char *path, char *advice, size_t advice_bytes) {
  qc_explanation_t of_path = qc_explain_path(path);
  const char *text = *of_path.text ? of_path.text : qc_explain_file(path);
  (void)snprintf(advice, advice_bytes, "%s", text ? text : "");
}
