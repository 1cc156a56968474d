// Instruction sets, described by what the one contraction generator needs to know.

#ifndef QUANTC_TARGET_TARGET_H
#define QUANTC_TARGET_TARGET_H

#include "mlir/IR/Builders.h"
#include "llvm/Support/Error.h"

#include <vector>

namespace mlir::qc {

/// The right operand of a product is stored in panels of this many columns.
inline constexpr int64_t kPanelColumns = 16;

/// A block of results that stays in registers.
struct Tile {
  int64_t rows, panels;
};

/// Registers that each hold up to kRows rows of 64 bytes, and are named by number. `state` is
/// kStateBytes of memory, the same from `configure` to `release`.
struct MatrixUnit {
  static constexpr int64_t kRegisters = 8, kRows = 16, kStateBytes = 8256;
  /// The stride is in bytes.
  struct Rows {
    Value start, stride;
  };

  virtual ~MatrixUnit() = default;
  /// Gives each register its number of rows, which is at least one.
  virtual void configure(ImplicitLocOpBuilder &b, Value state, ArrayRef<Value> rows) const = 0;
  virtual void release(ImplicitLocOpBuilder &b) const = 0;
  virtual void zero(ImplicitLocOpBuilder &b, Value state, int64_t to) const = 0;
  virtual void load(ImplicitLocOpBuilder &b, Value state, int64_t to, Rows from) const = 0;
  virtual void store(ImplicitLocOpBuilder &b, Value state, int64_t from, Rows to) const = 0;
  /// `rhs` holds one step of a panel, and `lhs` and `sums` have equally many rows.
  virtual void accumulate(ImplicitLocOpBuilder &b, Value state, int64_t sums, int64_t lhs,
                          int64_t rhs) const = 0;
};

/// An instruction, or a short sequence, that adds a few products to each lane of an accumulator.
struct Dot {
  enum class Lhs : uint8_t { F32, U8, I8 };
  /// `lhs` and `rhs` are vectors of `lanes * depth` elements, with those of one lane adjacent.
  using Accumulate = Value (*)(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs);

  /// The two halves of an `accumulate` that first adds each pair of products in a word of 16 bits,
  /// with saturation.
  struct Words {
    Value (*multiply)(ImplicitLocOpBuilder &builder, Value lhs, Value rhs);
    Value (*widen)(ImplicitLocOpBuilder &builder, Value sums, Value words);
  };

  Type getLhsType(MLIRContext *context) const;
  int64_t getRhsBytes() const { return lhs == Lhs::F32 ? 4 : 1; }

  /// The right operand is f32 with a float, and i8 otherwise.
  Lhs lhs;
  /// The columns in one register.
  int64_t lanes;
  /// The products that one instruction adds to each column.
  int64_t depth;
  Accumulate accumulate;
  /// The tiles that fit the registers, best first.
  std::vector<Tile> tiles;
  /// The instructions in a row that take their left operand from one load.
  int64_t unroll = 1;
  std::optional<Words> words = {};
  /// The rows in one register of sums. If there are two, `lhs` has a lane for each.
  int64_t rows = 1;
  /// Takes the place of `accumulate`.
  const MatrixUnit *matrixUnit = nullptr;
};

enum class Architecture : uint8_t { X86_64, AArch64 };

/// What LLVM may emit, and what the runtime checks before running it.
struct Machine {
  Architecture architecture;
  StringRef cpu, tuneCpu, llvmFeatures;
  /// QC_FEATURE_* bits.
  uint32_t features;
};

struct Target {
  StringRef name;
  Machine machine;
  Dot floatDot, integerDot;
};

/// Every target, best first within an architecture.
ArrayRef<Target> getAllTargets();

/// The best that this processor runs, or null.
const Target *findNativeTarget();

/// Resolves `native`, architectures and target names to targets of one architecture, best first.
/// With `emulate`, they keep their layouts and tiles but run on this processor. With
/// `keepMatrixUnit` too, a matrix unit keeps its real instructions, for a test that traps them.
llvm::Expected<std::vector<Target>> resolveTargets(ArrayRef<std::string> names, bool emulate,
                                                   bool keepMatrixUnit = false);

} // namespace mlir::qc

#endif
