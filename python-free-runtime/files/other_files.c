/* Tells kinds of files apart, and says what to do about those that users give by mistake. */

#define _GNU_SOURCE /* NOLINT: for memmem. */

#include "quantc/abi.h"
#include "quantc/files.h"

#include <ctype.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

/* How much of a file's start tells most kinds. */
enum { START_BYTES = 4096 };

/* These take string literals, which may hold zeros. */
#define HAS_AT(offset, text)                                                                       \
  (bytes >= (offset) + sizeof(text) - 1 && memcmp(content + (offset), text, sizeof(text) - 1) == 0)
#define CONTAINS(text) (memmem(content, bytes, text, sizeof(text) - 1) != NULL)

/* Searches for the note's header, so that it is found in a member of an archive too. */
static bool has_model_note(const char *content, size_t bytes) {
  const char *end = content + bytes;
  Elf64_Nhdr header;
  for (const char *owner = content + sizeof header; owner < end; ++owner) {
    owner = memmem(owner, (size_t)(end - owner), QC_NOTE_OWNER, sizeof QC_NOTE_OWNER);
    if (!owner)
      break;
    memcpy(&header, owner - sizeof header, sizeof header);
    if (header.n_type == QC_NOTE_TYPE && header.n_namesz == sizeof QC_NOTE_OWNER)
      return true;
  }
  return false;
}

static qc_file_kind_t identify_text(const char *content, size_t bytes) {
  char start[START_BYTES + 1] = {0};
  for (size_t i = 0; i < bytes && i < START_BYTES; ++i) {
    start[i] = content[i];
    if ((unsigned char)start[i] < ' ' && !isspace(start[i]))
      return QC_FILE_BINARY;
  }
  const char *first = start + strspn(start, " \t\r\n");
  if (strstr(start, "version https://git-lfs"))
    return QC_FILE_LFS_POINTER;
  if (strncasecmp(first, "<!doctype html", 14) == 0 || strncasecmp(first, "<html", 5) == 0)
    return QC_FILE_HTML;
  if (CONTAINS("plan.signature"))
    return QC_FILE_PLAN;
  if (CONTAINS("func.func"))
    return QC_FILE_QC;
  return *first == '{' || *first == '<' ? QC_FILE_JSON_OR_XML : QC_FILE_TEXT;
}

qc_file_kind_t qc_identify(const char *content, size_t bytes) {
  if (bytes == 0)
    return QC_FILE_EMPTY;
  if (HAS_AT(0, "\177ELF"))
    return has_model_note(content, bytes) ? QC_FILE_SHARED_LIBRARY : QC_FILE_OTHER_CODE;
  if (HAS_AT(0, "!<arch>\n"))
    return has_model_note(content, bytes) ? QC_FILE_STATIC_LIBRARY : QC_FILE_OTHER_CODE;
  if (HAS_AT(0, "PK\x03\x04"))
    return QC_FILE_ZIP;
  if (HAS_AT(0, "GGUF"))
    return QC_FILE_GGUF;
  if (HAS_AT(4, "ORTM"))
    return QC_FILE_ORT;
  /* MLIR's bytecode keeps the names of a dialect and of its ops apart. */
  if (HAS_AT(0, "ML\xefR"))
    return CONTAINS("plan\0") && CONTAINS("signature\0") ? QC_FILE_PLAN : QC_FILE_QC;
  /* The 64-bit length of a JSON header comes first. Its low byte may be the first byte of ONNX. */
  if (HAS_AT(4, "\0\0\0\0{"))
    return QC_FILE_SAFETENSORS;
  /* Writers put the fields of a ModelProto in order, and the first is the integer `ir_version`. */
  if (HAS_AT(0, "\x08"))
    return QC_FILE_ONNX;
  return identify_text(content, bytes);
}

static const struct {
  const char *name, *explanation;
} kinds[] = {
    [QC_FILE_BINARY] = {"a model or data in another format", NULL},
    [QC_FILE_TEXT] = {"text", NULL},
    [QC_FILE_JSON_OR_XML] = {"JSON or XML", NULL},
    [QC_FILE_OTHER_CODE] = {"a program or library that quantc did not write", NULL},
    [QC_FILE_ONNX] = {"an ONNX model", NULL},
    [QC_FILE_ZIP] = {"a PyTorch archive or another zip file", NULL},
    [QC_FILE_QC] = {"a qc file", NULL},
    [QC_FILE_EMPTY] = {"an empty file", "the file is empty"},
    [QC_FILE_LFS_POINTER] = {"a Git LFS pointer",
                             "this is a Git LFS pointer, not the file itself; fetch that with "
                             "'git lfs pull'"},
    [QC_FILE_HTML] = {"an HTML page",
                      "this is an HTML page, not an ONNX model; fetch the model's raw file again "
                      "(on Hugging Face, from /resolve/ in place of /blob/)"},
    [QC_FILE_SAFETENSORS] = {"a safetensors file",
                             "this is a safetensors file, which holds weights and no graph; pass "
                             "its folder to 'quantc build', or load the model in PyTorch and pass "
                             "it to quantc.compile"},
    [QC_FILE_GGUF] = {"a GGUF file",
                      "this is a GGUF file, which holds weights and no graph; pass it to 'quantc "
                      "build'"},
    [QC_FILE_ORT] = {"a model in ONNX Runtime's own format",
                     "this is a model in ONNX Runtime's own format, .ort; take the .onnx file that "
                     "it was converted from"},
    [QC_FILE_PLAN] = {"a plan", "this is a plan, which only quant-opt reads; pass the model that "
                                "it was made from"},
    [QC_FILE_SHARED_LIBRARY] = {"a compiled library",
                                "this is a compiled library; run it with quantc-run, or open it "
                                "with quantc.load"},
    [QC_FILE_STATIC_LIBRARY] = {"a compiled library",
                                "this is a static library, which can only be linked into a "
                                "program; pass the model or a shared library"}};

const char *qc_file_kind_name(qc_file_kind_t kind) { return kinds[kind].name; }
const char *qc_explain_kind(qc_file_kind_t kind) { return kinds[kind].explanation; }

qc_file_kind_t qc_identify_file(const char *path) {
  /* A pipe without a writer must not block. */
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0)
    return QC_FILE_BINARY;
  char start[START_BYTES];
  ssize_t bytes = pread(file, start, sizeof start, 0);
  close(file);
  return bytes < 0 ? QC_FILE_BINARY : qc_identify(start, (size_t)bytes);
}

const char *qc_explain_file(const char *path) { return qc_explain_kind(qc_identify_file(path)); }

/* Text that does not fit is cut off. */
__attribute__((format(printf, 2, 3))) static void append(qc_explanation_t *to, const char *format,
                                                         ...) {
  size_t length = strlen(to->text);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(to->text + length, sizeof to->text - length, format, arguments);
  va_end(arguments);
}

/* A repository on Hugging Face has its ONNX files at the top, or in a subfolder. */
static void explain_folder(const char *folder, qc_explanation_t *to) {
  char pattern[PATH_MAX];
  (void)snprintf(pattern, sizeof pattern, "%s/{,*/}*.{onnx,pt,pt2,mlir,mlirbc,so}", folder);
  glob_t found = {0};
  if (glob(pattern, GLOB_BRACE, NULL, &found) != 0)
    append(to, "this is a folder; pass an ONNX model or a PyTorch archive, or give a model's "
               "folder to 'quantc build'");
  for (size_t i = 0; i < found.gl_pathc; ++i)
    append(to, "%s%s",
           i ? ", " : "this is a folder; pass one of the model files in it: ", found.gl_pathv[i]);
  globfree(&found);
}

qc_explanation_t qc_explain_path(const char *path) {
  qc_explanation_t explanation = {0}, first_folder = {0};
  struct stat status;
  if (stat(path, &status) == 0) {
    if (S_ISDIR(status.st_mode))
      explain_folder(path, &explanation);
    return explanation;
  }
  append(&explanation, "cannot open: %s", strerror(errno));
  append(&first_folder, "%.*s", (int)strcspn(path, "/") + 1, path);
  if (lstat(path, &status) == 0)
    append(&explanation, "; this is a link whose target is missing");
  else if (strchr(path, '/') && access(first_folder.text, F_OK) != 0)
    append(&explanation, "; if this is a URL, download the model first, and if it is a model's "
                         "name on the hub, pass it to 'quantc build'");
  return explanation;
}
