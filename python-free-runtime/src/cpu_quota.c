/* /proc/self/cgroup names the process's group, such as /system.slice/app.service, and
 * /proc/self/mountinfo says which part of the hierarchy is mounted where. A container may see only
 * the part below its own group. cgroups(7) and proc(5) give the formats. */

#include "cpu_quota.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef enum cgroup_version { CGROUP_V1, CGROUP_V2 } cgroup_version_t;

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* Reads up to two numbers from a file. One that is missing or is not a number becomes zero. */
static void read_numbers(const char *folder, const char *name, long *first, long *second) {
  char path[PATH_MAX], text[64] = "";
  bool fits = (size_t)snprintf(path, sizeof path, "%s/%s", folder, name) < sizeof path;
  FILE *file = fits ? fopen(path, "re") : NULL;
  if (file) {
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    (void)fclose(file);
  }
  char *rest = text;
  *first = strtol(text, &rest, 10);
  *second = strtol(rest, NULL, 10);
}

static size_t read_quota(cgroup_version_t version, const char *folder) {
  long quota = 0, period = 0, unused = 0;
  if (version == CGROUP_V2) {
    read_numbers(folder, "cpu.max", &quota, &period);
  } else {
    read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
    read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
  }
  return quota > 0 && period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

/* The least quota from the folder `mount_point` + `group` up to `mount_point`. */
static size_t read_nested_quotas(cgroup_version_t version, const char *mount_point,
                                 const char *group) {
  char folder[PATH_MAX];
  if ((size_t)snprintf(folder, sizeof folder, "%s%s", mount_point, group) >= sizeof folder)
    return SIZE_MAX;
  size_t quota = read_quota(version, folder);
  for (char *slash; (slash = strrchr(folder + strlen(mount_point), '/'));) {
    *slash = '\0';
    quota = smaller(quota, read_quota(version, folder));
  }
  return quota;
}

/* "cpu,cpuacct" lists the cpu controller, and "cpuset" does not. */
static bool lists_cpu(char *list) {
  while (list)
    if (strcmp(strsep(&list, ","), "cpu") == 0)
      return true;
  return false;
}

/* Drops `skipped` fields of a line, and takes the next. It is empty if the line has ended. */
static char *take_field(char **line, const char *separators, int skipped) {
  for (; skipped > 0; --skipped)
    strsep(line, separators);
  return *line ? strsep(line, separators) : "";
}

/* mountinfo writes a space or a backslash in a path as a backslash and three octal digits. */
static const char *unescape(char *path) {
  for (char *at = path; (at = strchr(at, '\\')) && strlen(at) >= 4; ++at) {
    *at = (char)((at[1] - '0') * 64 + (at[2] - '0') * 8 + (at[3] - '0'));
    memmove(at + 1, at + 4, strlen(at + 4) + 1);
  }
  return path;
}

/* The rest of the path of `group` after `root`; NULL unless it is that group or one below it. */
static const char *path_below(const char *root, const char *group) {
  size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
  bool is_below = strncmp(group, root, length) == 0 && (!group[length] || group[length] == '/');
  return is_below ? group + length : NULL;
}

static size_t find_quota(cgroup_version_t version, const char *group) {
  size_t quota = SIZE_MAX, capacity = 0;
  bool is_mounted = false;
  char *line = NULL;
  FILE *mounts = fopen("/proc/self/mountinfo", "re");
  /* 37 36 0:33 ROOT MOUNT_POINT rw,relatime shared:9 - TYPE cgroup rw,cpu,cpuacct */
  while (mounts && getline(&line, &capacity, mounts) > 0) {
    char *head = line, *tail = strstr(line, " - ");
    const char *type = take_field(&tail, " ", 2);
    if (version == CGROUP_V2
            ? strcmp(type, "cgroup2") != 0
            : strcmp(type, "cgroup") != 0 || !lists_cpu(take_field(&tail, " \n", 1)))
      continue;
    const char *below = path_below(unescape(take_field(&head, " ", 3)), group);
    const char *mount_point = unescape(take_field(&head, " ", 0));
    /* The list also holds mounts that later ones hide. */
    if (below && access(mount_point, F_OK) == 0) {
      is_mounted = true;
      quota = smaller(quota, read_nested_quotas(version, mount_point, below));
    }
  }
  free(line);
  if (mounts)
    (void)fclose(mounts);
  const char *usual_place = version == CGROUP_V2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
  return is_mounted ? quota : read_nested_quotas(version, usual_place, group);
}

size_t qc_cpu_quota(void) {
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups)
    return smaller(find_quota(CGROUP_V2, "/"), find_quota(CGROUP_V1, "/"));
  size_t quota = SIZE_MAX, capacity = 0;
  char *line = NULL;
  /* 4:CONTROLLERS:GROUP, with no controllers for version 2. */
  while (getline(&line, &capacity, groups) > 0) {
    char *rest = line, *controllers = take_field(&rest, ":", 1);
    cgroup_version_t version = *controllers ? CGROUP_V1 : CGROUP_V2;
    if (version == CGROUP_V2 || lists_cpu(controllers))
      quota = smaller(quota, find_quota(version, take_field(&rest, "\n", 0)));
  }
  free(line);
  (void)fclose(groups);
  return quota;
}
