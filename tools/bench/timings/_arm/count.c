/* A plugin for QEMU 7.2 that estimates an AArch64 program's cycles on a Neoverse N1. At the end it
 * prints a line for each basic block: "block", its address, its quarter cycles and its dot
 * instructions.
 *
 * Each block costs what its busiest resource needs: two vector pipes, two memory pipes, or four
 * instructions decoded in a cycle. Latencies and caches are left out. */

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Debian has no package with QEMU's header for plugins. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *block));
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int add, void *counter, uint64_t amount);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*)(uint64_t, void *), void *);
uint64_t qemu_plugin_tb_vaddr(void *block);
size_t qemu_plugin_tb_n_insns(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t index);
const void *qemu_plugin_insn_data(void *instruction);

int qemu_plugin_version = 1;

typedef struct price {
  uint64_t address, quarter_cycles, dots, runs;
  struct price *earlier;
} price_t;

static price_t *latest;

/* sdot and udot, plain or by element. */
static bool is_dot(uint32_t word) {
  return (word & 0x9fe0fc00) == 0x0e809400 || (word & 0x9fc0f400) == 0x0f80e000;
}

static uint64_t vector_slots(uint32_t word) {
  if ((word & 0x0e000000) != 0x0e000000)
    return 0;
  bool is_fdiv = (word & 0xffe0fc00) == 0x6e20fc00, is_fsqrt = (word & 0xfffffc00) == 0x6ea1f800;
  return is_fdiv || is_fsqrt ? 14 : 1;
}

static uint64_t memory_slots(uint32_t word) {
  static const uint8_t registers[16] = {4, 1, 4, 1, 3, 1, 3, 1, 2, 1, 2, 1, 1, 1, 1, 1};
  if ((word & 0x0a000000) != 0x08000000)
    return 0;
  if ((word & 0xbf200000) == 0x0c000000) /* ld1 to ld4, and st1 to st4. */
    return registers[word >> 12 & 15];
  bool is_pair_of_vectors = (word & 0xfe000000) == 0xac000000;
  return is_pair_of_vectors ? 2 : 1;
}

static void translate(uint64_t id, void *block) {
  uint64_t count = qemu_plugin_tb_n_insns(block), vector = 0, memory = 0, dots = 0;
  for (size_t i = 0; i < count; ++i) {
    uint32_t word;
    memcpy(&word, qemu_plugin_insn_data(qemu_plugin_tb_get_insn(block, i)), sizeof word);
    vector += vector_slots(word);
    memory += memory_slots(word);
    dots += is_dot(word);
  }
  uint64_t pipes = 2 * (vector > memory ? vector : memory);
  price_t *price = malloc(sizeof *price);
  if (!price)
    abort();
  *price = (price_t){qemu_plugin_tb_vaddr(block), pipes > count ? pipes : count, dots, 0, latest};
  latest = price;
  qemu_plugin_register_vcpu_tb_exec_inline(block, 0, &price->runs, 1);
}

static void report(uint64_t id, void *unused) {
  for (const price_t *price = latest; price; price = price->earlier)
    fprintf(stderr, "block %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", price->address,
            price->quarter_cycles * price->runs, price->dots * price->runs);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
  qemu_plugin_register_atexit_cb(id, report, NULL);
  return 0;
}
