/* Reports what a kernel did wrong, and ends the process with status 3. */

#ifndef QUANTC_TEST_GUARDED_FAULTS_H
#define QUANTC_TEST_GUARDED_FAULTS_H

/* From now on, messages name this kernel, and an access to a guard page is reported as its fault.
 * With NULL, no kernel is running. */
void blame_kernel(const char *name);

__attribute__((format(printf, 1, 2))) _Noreturn void report_fault(const char *format, ...);

#endif
