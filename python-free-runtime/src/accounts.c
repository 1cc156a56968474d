#include "accounts.h"

#include "virtual_memory.h"

#include <stdatomic.h>
#include <stdlib.h>

struct qc_account {
  const qc_model_t *model;
  qc_account_t *next;
  size_t states;
  atomic_size_t bytes;
  _Atomic uint64_t runs;
};

/* A model is read-only, and static archives share a runtime, so the accounts are listed here. */
static qc_account_t *accounts;

/* The link that points to the model's account, or else the last one. Call it with the lock. */
static qc_account_t **find_account(const qc_model_t *model) {
  qc_account_t **link = &accounts;
  while (*link && (*link)->model != model)
    link = &(*link)->next;
  return link;
}

qc_account_t *qc_open_account(const qc_model_t *model) {
  qc_lock_sharing();
  qc_account_t **link = find_account(model);
  if (!*link)
    *link = calloc(1, sizeof **link);
  qc_account_t *account = *link;
  if (account) {
    account->model = model;
    ++account->states;
  }
  qc_unlock_sharing();
  return account;
}

void qc_close_account(qc_account_t *account) {
  qc_lock_sharing();
  if (account && --account->states == 0) {
    *find_account(account->model) = account->next;
    free(account);
  }
  qc_unlock_sharing();
}

void qc_charge(qc_account_t *account, size_t bytes) { account->bytes += bytes; }
void qc_refund(qc_account_t *account, size_t bytes) { account->bytes -= bytes; }
uint64_t qc_number_run(qc_account_t *account) { return ++account->runs; }

size_t qc_count_model_bytes(const qc_model_t *model) {
  qc_lock_sharing();
  qc_account_t *account = *find_account(model);
  size_t bytes = account ? account->bytes : 0;
  qc_unlock_sharing();
  return bytes;
}

/* This lies QC_ALIGNMENT bytes before a block. */
typedef struct header {
  qc_account_t *account;
  size_t bytes;
  atomic_size_t holders;
} header_t;

static header_t *get_header(char *block) { return (header_t *)(block - QC_ALIGNMENT); }

size_t qc_measure_block(size_t bytes) {
  size_t page = qc_page_bytes();
  return (QC_ALIGNMENT + bytes + QC_OVERREAD + page - 1) / page * page;
}

char *qc_create_block(qc_account_t *account, size_t bytes) {
  bytes = qc_measure_block(bytes);
  char *start = qc_map_zeros(bytes);
  if (!start)
    return NULL;
  *(header_t *)start = (header_t){account, bytes, 1};
  if (account)
    qc_charge(account, bytes);
  return start + QC_ALIGNMENT;
}

char *qc_hold_block(char *block) {
  if (block)
    ++get_header(block)->holders;
  return block;
}

void qc_release_block(char *block) {
  header_t *header = block ? get_header(block) : NULL;
  if (!header || --header->holders > 0)
    return;
  if (header->account)
    qc_refund(header->account, header->bytes);
  qc_unmap((char *)header, header->bytes);
}

bool qc_is_block_shared(char *block) { return get_header(block)->holders > 1; }

size_t qc_count_own_block_bytes(char *block) {
  bool is_own = block && get_header(block)->account && !qc_is_block_shared(block);
  return is_own ? get_header(block)->bytes : 0;
}
