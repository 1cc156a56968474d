/* Recognizes what is often given in place of a model, and says what to do about it. */

#include "quantc/files.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Text that does not fit is cut off. */
__attribute__((format(printf, 2, 3))) static void append(qc_explanation_t *to, const char *format,
                                                         ...) {
  size_t length = strlen(to->text);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(to->text + length, sizeof to->text - length, format, arguments);
  va_end(arguments);
}

/* Content. */

#define EXPORT_ADVICE                                                                              \
  "export the model to ONNX, as `optimum-cli export onnx` does, or load it in PyTorch and pass "   \
  "it to quantc.compile"
#define DOWNLOAD_ADVICE "the download may have failed, so fetch the model's raw file again"

typedef struct signature {
  size_t offset, length;
  const char *bytes, *explanation;
} signature_t;

#define SIGNATURE(offset, bytes, explanation) {offset, sizeof(bytes) - 1, bytes, explanation}

static const char tar_archive[] = "this is a tar archive; unpack it with `tar xf`, and pass the "
                                  "model in it";
static const char utf16_text[] = "this is UTF-16 text, as a redirection in PowerShell writes; copy "
                                 "the model as binary, or save qc text as UTF-8";

/* The two zeros before a FlatBuffer's identifier are the high bytes of its root's offset, and the
 * four before safetensors' JSON those of its length. No ONNX file has zeros there. */
static const signature_t binary_signatures[] = {
    SIGNATURE(4, "\0\0\0\0{",
              "this is a safetensors file, which holds weights and no graph; " EXPORT_ADVICE),
    SIGNATURE(2, "\0\0ORTM",
              "this is ONNX Runtime's own .ort format; pass the .onnx file that it was converted "
              "from"),
    SIGNATURE(2, "\0\0TFL3",
              "this is a TFLite model; convert it to ONNX with `python -m tf2onnx.convert "
              "--tflite`"),
    SIGNATURE(2, "\0\0ET1",
              "this is an ExecuTorch program; save the model with torch.export.save before it is "
              "lowered"),
    SIGNATURE(0, "GGUF",
              "this is a GGUF file, which holds weights and no graph; take the model that it was "
              "converted from, and export that to ONNX"),
    SIGNATURE(0, "\x89HDF",
              "this is an HDF5 file, as Keras saves; load the model in Keras, and export it to "
              "ONNX"),
    SIGNATURE(0, "\x93NUMPY", "this is a NumPy array; arrays go after --input, or among samples"),
    SIGNATURE(0, "!<arch>\n",
              "this is a static library, which can only be linked into a program; pass the model "
              "or a shared library"),
    SIGNATURE(0, "\x1f\x8b",
              "this is compressed with gzip; unpack it with `gunzip`, or with `tar xf` if it is a "
              ".tar.gz, and pass the model"),
    SIGNATURE(0, "BZh", "this is compressed with bzip2; unpack it, and pass the model"),
    SIGNATURE(0, "\xfd\x37zXZ", "this is compressed with xz; unpack it, and pass the model"),
    SIGNATURE(0, "\x28\xb5\x2f\xfd", "this is compressed with zstd; unpack it, and pass the model"),
    SIGNATURE(0, "7z\xbc\xaf", "this is a 7z archive; unpack it, and pass the model in it"),
    SIGNATURE(257, "ustar\0", tar_archive),
    SIGNATURE(257, "ustar  \0", tar_archive),
    SIGNATURE(0, "\xff\xfe", utf16_text),
    SIGNATURE(0, "\xfe\xff", utf16_text),
    SIGNATURE(0, "\xef\xbb\xbf\x08",
              "this is an ONNX file that was saved as text, with a byte order mark; copy it again "
              "as binary"),
    SIGNATURE(0, "\x80",
              "this is a bare pickle, such as an old state dict; save the model with "
              "torch.export.save or torch.jit.save")};

static const char lfs_pointer[] = "this is a Git LFS pointer, not the file itself; fetch that with "
                                  "'git lfs pull'";
static const char onnx_text[] = "this is an ONNX model as text; read it with onnx.load, and save "
                                "it as a .onnx file with onnx.save";

/* These are in lower case, and are matched without a text's white space. The first wins. */
static const struct {
  const char *start, *explanation;
} text_signatures[] = {
    {"versionhttps://git-lfs", lfs_pointer},
    {"ir_version:", onnx_text},
    {"<ir_version:", onnx_text},
    {"{\"ir_version\"", onnx_text},
    {"{\"irversion\"", onnx_text},
    {"<?xmlversion=\"1.0\"?><net",
     "this is an OpenVINO model; pass the ONNX or PyTorch model that it was converted from"},
    {"<?xml", "this is XML, such as a server's error, not an ONNX model; " DOWNLOAD_ADVICE},
    {"<", "this is an HTML page, not an ONNX model; " DOWNLOAD_ADVICE
          " (on Hugging Face, from /resolve/ in place of /blob/)"},
    {"{\"", "this is JSON, such as a model's configuration or a server's error; pass the .onnx "
            "file or the PyTorch archive, or download it again"},
    {"entrynotfound", "this is a server's 'Entry not found'; check the address of the download"},
    {"404", "this is a server's error 404; check the address of the download"},
    {"notfound", "this is a server's 'Not Found'; check the address of the download"},
    {"invalidusername", "this is a server's refusal; log in, and download the model again"},
    {"accesstomodel", "this is a server's refusal; log in, and download the model again"}};

static bool has_at(const char *content, size_t bytes, size_t offset, const char *part,
                   size_t length) {
  return bytes >= offset + length && memcmp(content + offset, part, length) == 0;
}

static const char *explain_text(const char *content, size_t bytes) {
  enum { MAX_BYTES = 4096 };
  char start[32] = {0};
  size_t length = 0, position = has_at(content, bytes, 0, "\xef\xbb\xbf", 3) ? 3 : 0;
  for (; position < bytes && position < MAX_BYTES && length + 1 < sizeof start; ++position)
    if (!isspace((unsigned char)content[position]))
      start[length++] = (char)tolower((unsigned char)content[position]);
  for (size_t i = 0; i < COUNT(text_signatures); ++i)
    if (strncmp(start, text_signatures[i].start, strlen(text_signatures[i].start)) == 0)
      return text_signatures[i].explanation;
  return NULL;
}

/* Tells a zip file by the name of its first entry. PyTorch's has neither of these. */
static const char *explain_zip(const char *content, size_t bytes) {
  enum { NAME_LENGTH_OFFSET = 26, NAME_OFFSET = 30 };
  if (bytes < NAME_OFFSET)
    return NULL;
  size_t length = (unsigned char)content[NAME_LENGTH_OFFSET];
  if (length == strlen("metadata.json") &&
      has_at(content, bytes, NAME_OFFSET, "metadata.json", length))
    return "this is a Keras model; load it in Keras, and export it to ONNX";
  if (has_at(content, bytes, NAME_OFFSET + length - 4, ".npy", 4))
    return "this is an .npz file of NumPy arrays, with no graph; pass the model";
  return NULL;
}

/* The byte for a line feed is also ONNX's commonest tag, so a sound file has it without a return.
 */
static bool has_converted_line_ends(const char *content, size_t bytes) {
  enum { ENOUGH_LINES = 4 };
  size_t lines = 0;
  for (size_t i = 1; i < bytes; ++i) {
    if (content[i] == '\n' && content[i - 1] != '\r')
      return false;
    lines += content[i] == '\n';
  }
  return lines >= ENOUGH_LINES;
}

const char *qc_explain_content(const char *content, size_t bytes) {
  if (bytes == 0)
    return "the file is empty";
  if (has_at(content, bytes, 0, "PK\x03\x04", 4))
    return explain_zip(content, bytes);
  for (size_t i = 0; i < COUNT(binary_signatures); ++i) {
    const signature_t *signature = &binary_signatures[i];
    if (has_at(content, bytes, signature->offset, signature->bytes, signature->length))
      return signature->explanation;
  }
  if (content[0] == '\x08' && has_converted_line_ends(content, bytes))
    return "this is an ONNX file whose line ends were converted to CRLF, as if it were text; copy "
           "it again as binary, and mark it `binary` in .gitattributes";
  return explain_text(content, bytes);
}

const char *qc_explain_file(const char *path) {
  /* A pipe without a writer must not block. */
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0)
    return NULL;
  char start[4096];
  ssize_t bytes = pread(file, start, sizeof start, 0);
  close(file);
  return bytes < 0 ? NULL : qc_explain_content(start, (size_t)bytes);
}

/* Paths. */

static const char *const model_suffixes[] = {".onnx",   ".pt", ".pt2", ".mlir",
                                             ".mlirbc", ".so", NULL};
static const char *const other_suffixes[] = {".safetensors", ".bin", ".pth", ".ckpt",
                                             ".gguf",        ".ort", ".h5",  ".tflite",
                                             ".keras",       ".pb",  NULL};

static bool has_suffix(const char *name, const char *const *suffixes) {
  const char *suffix = strrchr(name, '.');
  for (; suffix && *suffixes; ++suffixes)
    if (strcmp(suffix, *suffixes) == 0)
      return true;
  return false;
}

/* Hugging Face's cache has its models at snapshots/HASH/onnx/NAME. */
enum { MAX_DEPTH = 4, MAX_ENTRIES = 10000, MAX_NAMES = 12 };

typedef struct search {
  const char *const *suffixes;
  size_t root_length, entries, found;
  qc_explanation_t names;
} search_t;

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

/* Lists the files that lie exactly `depth` levels below the folder. */
static void search_level(search_t *search, const char *folder, int depth) {
  struct dirent **entries = NULL;
  int count = scandir(folder, &entries, is_visible, alphasort);
  for (int i = 0; i < count; ++i) {
    char path[PATH_MAX];
    struct stat status;
    if (++search->entries <= MAX_ENTRIES &&
        snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name) < (int)sizeof path &&
        stat(path, &status) == 0) {
      if (depth > 1 && S_ISDIR(status.st_mode))
        search_level(search, path, depth - 1);
      else if (depth == 1 && S_ISREG(status.st_mode) && has_suffix(path, search->suffixes) &&
               ++search->found <= MAX_NAMES)
        append(&search->names, "%s%s", search->found > 1 ? ", " : "",
               path + search->root_length + 1);
    }
    free(entries[i]);
  }
  free((void *)entries);
}

/* The names of the files with these suffixes, nearest first. */
static qc_explanation_t list_files(const char *folder, const char *const *suffixes) {
  search_t search = {.suffixes = suffixes, .root_length = strlen(folder)};
  for (int depth = 1; depth <= MAX_DEPTH; ++depth)
    search_level(&search, folder, depth);
  if (search.found > MAX_NAMES)
    append(&search.names, " and %zu more", search.found - MAX_NAMES);
  return search.names;
}

static void explain_folder(const char *path, qc_explanation_t *to) {
  qc_explanation_t names = list_files(path, model_suffixes);
  if (*names.text) {
    append(to, "this is a folder; pass one of the model files in it: %s", names.text);
    return;
  }
  append(to, "this is a folder with no ONNX model or PyTorch archive in it");
  names = list_files(path, other_suffixes);
  if (*names.text)
    append(to, ", only %s; " EXPORT_ADVICE, names.text);
  else
    append(to, "; pass the model's file");
}

/* `name` or `owner/name`, where no folder is called `owner` and the name is not that of a file. */
static bool is_like_hub_name(const char *path) {
  static const char allowed[] =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./";
  const char *slash = strchr(path, '/');
  if (!isalnum((unsigned char)*path) || path[strspn(path, allowed)] ||
      slash != strrchr(path, '/') || has_suffix(path, model_suffixes) ||
      has_suffix(path, other_suffixes))
    return false;
  qc_explanation_t owner = {0};
  append(&owner, "%.*s", (int)strcspn(path, "/"), path);
  return access(owner.text, F_OK) != 0;
}

qc_explanation_t qc_explain_path(const char *path) {
  qc_explanation_t explanation = {0};
  struct stat status;
  if (stat(path, &status) == 0) {
    if (S_ISDIR(status.st_mode))
      explain_folder(path, &explanation);
    return explanation;
  }
  append(&explanation, "cannot open: %s", strerror(errno));
  if (lstat(path, &status) == 0)
    append(&explanation, "; this is a link whose target is missing, as after a copy out of Hugging "
                         "Face's cache without `cp -L`");
  else if (strstr(path, ":/"))
    append(&explanation, "; this looks like a URL, and quantc downloads nothing: download the "
                         "file, and pass its path");
  else if (is_like_hub_name(path))
    append(&explanation,
           "; if this names a model on a hub, quantc downloads nothing: fetch it with `hf download "
           "%s --local-dir model` and pass the .onnx file, or export one with `optimum-cli export "
           "onnx`",
           path);
  return explanation;
}
