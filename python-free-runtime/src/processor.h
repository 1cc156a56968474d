/* What differs between architectures. */

#ifndef QUANTC_PROCESSOR_H
#define QUANTC_PROCESSOR_H

#include <stdint.h>

/* Selects rounding to nearest, with subnormals and without traps. Returns the earlier mode. */
uint64_t qc_enter_float_mode(void);
void qc_restore_float_mode(uint64_t mode);

/* Tells the processor that this thread is spinning. */
void qc_relax(void);

#endif
