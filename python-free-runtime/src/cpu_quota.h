/* The CPU time that Linux's control groups allow this process. */

#ifndef QUANTC_CPU_QUOTA_H
#define QUANTC_CPU_QUOTA_H

#include <stddef.h>

/* The least quota of the process's cgroup and of those above it, in whole processors, rounded up.
 * SIZE_MAX if there is none. */
size_t qc_cpu_quota(void);

#endif
