/* Compiles the functions that a C program gets inline, so that libquantc exports them. */

#pragma GCC visibility push(default)
#include "quantc/libquantc.h"

#include "quantc/api_table.h"
#pragma GCC visibility pop
