/* Runs AMX machine code on a processor without AMX. Preloaded into a program, it catches the SIGILL
 * of each tile instruction, decodes it, and does what Intel's manual says. It ends the program if
 * an instruction would fault on a real unit. It was not compared with hardware. */

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

enum { TILES = 8, MAX_ROWS = 16, MAX_ROW_BYTES = 64 };

/* The opcode in map 0F38, then VEX.pp, which stands for a prefix. */
enum {
  LDTILECFG_OR_TILERELEASE = 0x490,
  TILEZERO = 0x493,
  TILESTORED = 0x4b2,
  TILELOADD = 0x4b3,
  TILELOADDT1 = 0x4b1,
  TDPBUSD = 0x5e1
};

typedef struct tile {
  int rows, row_bytes;
  uint8_t data[MAX_ROWS][MAX_ROW_BYTES];
} tile_t;

/* The operand of ldtilecfg. */
typedef struct configuration {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} configuration_t;

typedef struct instruction {
  int operation;
  /* The register numbers in ModRM.reg, ModRM.rm and VEX.vvvv. */
  int reg, rm, vvvv;
  bool has_address, has_sib;
  /* A tile's rows are `scaled_index` bytes apart. Other instructions add it to the address. */
  uint8_t *address;
  int64_t scaled_index;
  int length;
} instruction_t;

/* A signal handler must not allocate, as the other models of thread-local storage may. */
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
  bool is_configured;
  tile_t tiles[TILES];
} unit;

static atomic_long products, configured_units;

static void require(bool condition, const char *rule) {
  if (condition)
    return;
  (void)fprintf(stderr, "AMX rule broken: %s\n", rule);
  _exit(EXIT_FAILURE);
}

static int64_t read_register(const mcontext_t *state, int number) {
  static const int by_number[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                  REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                  REG_R12, REG_R13, REG_R14, REG_R15};
  return state->gregs[by_number[number]];
}

/* Reads what follows ModRM: an optional SIB byte, and a displacement of 0, 1 or 4 bytes. */
static void decode_address(const uint8_t *code, const mcontext_t *state, instruction_t *decoded) {
  enum { NO_INDEX = 4, NO_BASE = 5 };
  /* VEX holds the fourth bit of the index's and the base's number, inverted. */
  int index_high = code[1] & 0x40 ? 0 : 8, base_high = code[1] & 0x20 ? 0 : 8;
  int mod = code[4] >> 6, base = decoded->rm;
  if (decoded->has_sib) {
    int sib = code[decoded->length++], index = (sib >> 3 & 7) | index_high;
    if (index != NO_INDEX)
      decoded->scaled_index = read_register(state, index) * (1 << (sib >> 6));
    base = sib & 7;
  }
  require(mod != 0 || base != NO_BASE, "an address has a base register");
  int32_t displacement = 0;
  if (mod == 1) {
    int byte = code[decoded->length++];
    displacement = byte < 128 ? byte : byte - 256;
  } else if (mod == 2) {
    memcpy(&displacement, code + decoded->length, sizeof displacement);
    decoded->length += sizeof displacement;
  }
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  decoded->address = (uint8_t *)(read_register(state, base | base_high) + displacement);
}

/* A tile instruction is three bytes of VEX, an opcode, ModRM, and perhaps an address. */
static instruction_t decode(const mcontext_t *state) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  const uint8_t *code = (const uint8_t *)state->gregs[REG_RIP];
  require(code[0] == 0xc4 && (code[1] & 0x9f) == 0x82 && (code[2] & 0x84) == 0,
          "the instruction is VEX.128.0F38.W0");
  instruction_t decoded = {.operation = code[3] << 4 | (code[2] & 3),
                           .reg = code[4] >> 3 & 7,
                           .rm = code[4] & 7,
                           .vvvv = ~code[2] >> 3 & 15,
                           .has_address = code[4] >> 6 != 3,
                           .length = 5};
  decoded.has_sib = decoded.has_address && decoded.rm == 4;
  if (decoded.has_address)
    decode_address(code, state, &decoded);
  return decoded;
}

static void release(void) {
  configured_units -= unit.is_configured;
  memset(&unit, 0, sizeof unit);
}

static void configure(const uint8_t *operand) {
  static const uint8_t zeros[14];
  configuration_t given;
  memcpy(&given, operand, sizeof given);
  require(given.palette == 1 && given.start_row == 0, "the palette is 1, and rows start at 0");
  require(memcmp(given.reserved, zeros, sizeof zeros) == 0, "reserved bytes are zero");
  release();
  unit.is_configured = true;
  ++configured_units;
  for (size_t i = 0; i < sizeof given.rows; ++i) {
    require(given.rows[i] <= (i < TILES ? MAX_ROWS : 0) && given.row_bytes[i] <= MAX_ROW_BYTES,
            "a tile fits its register");
    require(!given.rows[i] == !given.row_bytes[i], "a tile has both sizes or neither");
    if (i < TILES)
      unit.tiles[i] = (tile_t){.rows = given.rows[i], .row_bytes = given.row_bytes[i]};
  }
}

static tile_t *use_tile(int number) {
  require(number < TILES && unit.tiles[number].rows > 0, "a tile is configured before its use");
  require(unit.tiles[number].row_bytes % 4 == 0, "a row has whole groups of four bytes");
  return &unit.tiles[number];
}

static void transfer(const instruction_t *instruction) {
  require(instruction->has_sib, "a tile's address has a SIB byte");
  tile_t *tile = use_tile(instruction->reg);
  for (int row = 0; row < tile->rows; ++row) {
    uint8_t *memory = instruction->address + row * instruction->scaled_index;
    if (instruction->operation == TILESTORED)
      memcpy(memory, tile->data[row], (size_t)tile->row_bytes);
    else
      memcpy(tile->data[row], memory, (size_t)tile->row_bytes);
  }
}

/* Unsigned `lhs` times signed `rhs`, a row of which holds four bytes of each column. */
static void multiply_add(tile_t *sums, const tile_t *lhs, const tile_t *rhs) {
  require(sums != lhs && sums != rhs && lhs != rhs, "a product's three tiles differ");
  require(sums->rows == lhs->rows && sums->row_bytes == rhs->row_bytes &&
              lhs->row_bytes == 4 * rhs->rows,
          "a product's shapes agree");
  for (int row = 0; row < sums->rows; ++row) {
    uint32_t totals[MAX_ROW_BYTES / 4];
    memcpy(totals, sums->data[row], sizeof totals);
    for (int k = 0; k < lhs->row_bytes; ++k)
      for (int column = 0; column < sums->row_bytes / 4; ++column)
        totals[column] += lhs->data[row][k] * (int8_t)rhs->data[k / 4][4 * column + k % 4];
    memcpy(sums->data[row], totals, sizeof totals);
  }
  ++products;
}

static void execute(const instruction_t *instruction) {
  switch (instruction->operation) {
  case LDTILECFG_OR_TILERELEASE:
    if (instruction->has_address)
      configure(instruction->address + instruction->scaled_index);
    else
      release();
    break;
  case TILEZERO:
    memset(use_tile(instruction->reg)->data, 0, sizeof unit.tiles->data);
    break;
  case TILELOADD:
  case TILELOADDT1:
  case TILESTORED:
    transfer(instruction);
    break;
  default:
    require(instruction->operation == TDPBUSD && !instruction->has_address,
            "the instruction is one that this file knows");
    multiply_add(use_tile(instruction->reg), use_tile(instruction->rm),
                 use_tile(instruction->vvvv));
  }
}

static void handle_illegal_instruction(int signal_number, siginfo_t *info, void *context) {
  (void)signal_number;
  (void)info;
  mcontext_t *state = &((ucontext_t *)context)->uc_mcontext;
  instruction_t instruction = decode(state);
  execute(&instruction);
  state->gregs[REG_RIP] += instruction.length;
}

__attribute__((constructor)) static void install(void) {
  struct sigaction action = {.sa_sigaction = handle_illegal_instruction, .sa_flags = SA_SIGINFO};
  sigaction(SIGILL, &action, NULL);
}

__attribute__((destructor)) static void check_at_exit(void) {
  require(products > 0, "the program multiplies on the unit");
  require(configured_units == 0, "each thread releases its tiles");
}
