/* The --output-dir flag. The folder always holds the outputs of one run. */

#include "quantc/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct outputs {
  const char *folder;
  size_t count;
  const char *const *sources;
  size_t source_count;
} outputs_t;

typedef struct output_paths {
  char final[PATH_MAX];
  char partial[PATH_MAX];
} output_paths_t;

static output_paths_t paths_for(const char *folder, size_t index) {
  output_paths_t paths;
  (void)snprintf(paths.final, PATH_MAX, "%s/output_%zu.npy", folder, index);
  (void)snprintf(paths.partial, PATH_MAX, "%s/output_%zu.npy.%d.partial", folder, index, getpid());
  return paths;
}

static bool make_folders(const char *folder) {
  char path[PATH_MAX];
  for (size_t end = 1; end <= strlen(folder); ++end) {
    if (folder[end] != '/' && folder[end] != '\0')
      continue;
    (void)snprintf(path, sizeof path, "%.*s", (int)end, folder);
    if (mkdir(path, 0777) != 0 && errno != EEXIST)
      return qc_complain(path, "cannot create the folder: %s", strerror(errno));
  }
  return true;
}

/* A name and a path may both hold `=`, so each way to read the source counts. */
static bool leads_to(const char *source, const struct stat *file) {
  struct stat status;
  if (stat(source, &status) == 0 && status.st_dev == file->st_dev && status.st_ino == file->st_ino)
    return true;
  const char *equals = strchr(source, '=');
  return equals && leads_to(equals + 1, file);
}

/* Tells the files of qc_write_npy from NumPy's, whose header has a comma after the shape. */
static bool is_own_output(const char *path) {
  enum { BINARY_PREFIX = 10 };
  char header[256] = "";
  FILE *file = fopen(path, "rb");
  if (!file)
    return false;
  bool is_own =
      fread(header, sizeof header - 1, 1, file) == 1 && strstr(header + BINARY_PREFIX, ")}  ");
  (void)fclose(file);
  return is_own;
}

static bool check_earlier(const outputs_t *outputs, size_t index) {
  output_paths_t paths = paths_for(outputs->folder, index);
  struct stat status;
  if (stat(paths.final, &status) != 0)
    return true;
  if (!S_ISREG(status.st_mode))
    return qc_complain(paths.final, "cannot write: this is no regular file");
  for (size_t i = 0; i < outputs->source_count; ++i)
    if (leads_to(outputs->sources[i], &status))
      return qc_complain(paths.final,
                         "the outputs would replace this input; choose another --output-dir");
  if (index >= outputs->count && !is_own_output(paths.final))
    return qc_complain(paths.final, "this would pass for an output, but quantc did not write it; "
                                    "move it, or choose another --output-dir");
  return true;
}

static bool remove_if_further(const outputs_t *outputs, size_t index) {
  output_paths_t paths = paths_for(outputs->folder, index);
  return index < outputs->count || unlink(paths.final) == 0 || errno == ENOENT ||
         qc_complain(paths.final, "cannot remove this earlier output: %s", strerror(errno));
}

/* Visits the number of each output that the folder holds. */
static bool for_each_earlier(const outputs_t *outputs, DIR *entries,
                             bool (*visit)(const outputs_t *, size_t)) {
  static const char prefix[] = "output_";
  rewinddir(entries);
  for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries))
    if (strncmp(entry->d_name, prefix, strlen(prefix)) == 0 &&
        !visit(outputs, strtoul(entry->d_name + strlen(prefix), NULL, 10)))
      return false;
  return true;
}

static bool write_partial(const output_paths_t *paths, const qc_tensor_t *tensor) {
  struct stat earlier;
  bool replaces = stat(paths->final, &earlier) == 0;
  int file = open(paths->partial, O_WRONLY | O_CREAT | O_CLOEXEC, replaces ? 0600 : 0666);
  if (file < 0)
    return qc_complain(paths->final, "cannot write: %s", strerror(errno));
  bool written = qc_write_npy(paths->partial, tensor) &&
                 (!replaces || qc_pass_on_access(paths->final, file) ||
                  qc_complain(paths->final, "cannot keep the mode: %s", strerror(errno)));
  close(file);
  return written;
}

bool qc_pass_on_access(const char *path, int file) {
  struct stat earlier, now;
  if (stat(path, &earlier) != 0 || fstat(file, &now) != 0)
    return errno == ENOENT;
  mode_t mode = earlier.st_mode & ACCESSPERMS;
  /* Only root may give a file away, but anyone may choose among their own groups. Another group
   * gets no more than everyone had. */
  if (fchown(file, earlier.st_uid, earlier.st_gid) != 0 &&
      fchown(file, (uid_t)-1, earlier.st_gid) != 0 && now.st_gid != earlier.st_gid)
    mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  /* A file system without modes refuses to set one, but gives all files the same. */
  return (now.st_mode & ACCESSPERMS) == mode || fchmod(file, mode) == 0;
}

bool qc_write_outputs(const char *folder, const qc_tensor_t *tensors, size_t count,
                      const char *const *sources, size_t source_count) {
  if (!*folder || strlen(folder) > PATH_MAX - NAME_MAX)
    return qc_complain("--output-dir", "the folder's name is empty or too long");
  if (!make_folders(folder))
    return false;
  DIR *entries = opendir(folder);
  if (!entries)
    return qc_complain(folder, "cannot write: %s", strerror(errno));
  /* Runs that end together take turns, where the file system has locks. */
  (void)flock(dirfd(entries), LOCK_EX);
  outputs_t outputs = {folder, count, sources, source_count};
  bool written = for_each_earlier(&outputs, entries, check_earlier);
  for (size_t i = 0; written && i < count; ++i) {
    output_paths_t paths = paths_for(folder, i);
    written = write_partial(&paths, &tensors[i]);
  }
  written = written && for_each_earlier(&outputs, entries, remove_if_further);
  for (size_t i = 0; i < count; ++i) {
    output_paths_t paths = paths_for(folder, i);
    if (written && rename(paths.partial, paths.final) != 0)
      written = qc_complain(paths.final, "cannot write: %s", strerror(errno));
    if (!written)
      unlink(paths.partial);
  }
  closedir(entries);
  return written;
}
