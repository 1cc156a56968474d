/* Counts the memory that all the states of a model hold, and allocates the blocks among it. */

#ifndef QUANTC_RUNTIME_ACCOUNTS_H
#define QUANTC_RUNTIME_ACCOUNTS_H

#include "quantc/abi.h"

/* A model has one for as long as it has states. Any thread may change it. */
typedef struct qc_account qc_account_t;

/* Each state opens its model's account, and closes it last of all. Returns NULL if memory is short.
 */
qc_account_t *qc_open_account(const qc_model_t *model);
void qc_close_account(qc_account_t *account);
void qc_charge(qc_account_t *account, size_t bytes);
void qc_refund(qc_account_t *account, size_t bytes);
size_t qc_count_model_bytes(const qc_model_t *model);
/* A number that no other run of the model's living states has. */
uint64_t qc_number_run(qc_account_t *account);

/* A *block* is memory that lasts until its last holder releases it. Only a sole holder may write
 * it. It starts as zeros, and kernels may read past its end. One that stays zeros takes no memory,
 * and so needs no account. Returns NULL if memory is short. */
char *qc_create_block(qc_account_t *account, size_t bytes);
/* These three allow NULL. */
char *qc_hold_block(char *block);
void qc_release_block(char *block);
/* The bytes that releasing the block would refund. */
size_t qc_count_own_block_bytes(char *block);
bool qc_is_block_shared(char *block);
/* What a block of this size is charged. */
size_t qc_measure_block(size_t bytes);

#endif
