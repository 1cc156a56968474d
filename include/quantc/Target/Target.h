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

/// An instruction, or a short sequence, that adds a few products to each lane of an accumulator.
struct Dot {
  enum class Lhs : uint8_t { F32, U8, I8 };
  /// `lhs` and `rhs` are vectors of `lanes * depth` elements, with those of one lane adjacent.
  using Accumulate = Value (*)(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs);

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
  /// Whether each pair of products is first added in 16 bits, with saturation.
  bool saturatesPairs = false;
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

/// Resolves `native`, architectures and target names to targets of one architecture, best first.
/// With `emulate`, they keep their layouts and tiles but run on this processor.
llvm::Expected<std::vector<Target>> resolveTargets(ArrayRef<std::string> names, bool emulate);

} // namespace mlir::qc

#endif
