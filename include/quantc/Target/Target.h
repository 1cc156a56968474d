// The instruction sets that quantc generates code for.

#ifndef QUANTC_TARGET_TARGET_H
#define QUANTC_TARGET_TARGET_H

#include "mlir/IR/Builders.h"
#include "quantc/Analysis/CostModel.h"
#include "llvm/Support/Error.h"

#include <vector>

namespace mlir::qc {

class Multiplier;

enum class Architecture : uint8_t { X86_64, AArch64 };

/// What LLVM may emit, and what the runtime checks before running it.
struct Machine {
  Architecture architecture;
  StringRef cpu, tuneCpu, llvmFeatures;
  /// QC_FEATURE_* bits.
  uint32_t features;
};

/// The bytes of data cache that schedules may count on for each core. Compiled files move between
/// machines, so these are typical of the target's processors, and never those of the host.
struct Caches {
  int64_t level1, level2;
};

/// Emits an instruction, or a few, that adds a tuple of products to each lane of `sums`.
using DotInstruction = Value (*)(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs);

/// For tests, a target can keep its layouts and tiles but run on this processor.
enum class Emulation : uint8_t {
  None,
  /// Plain arithmetic takes the place of the target's multiply-add.
  Full,
  /// The same, but a matrix unit keeps its real instructions, for a test that traps them.
  KeepMatrixUnit
};

struct Target {
  /// The name under which lookUpTarget finds it: its own, and a suffix if it is emulated.
  std::string getSpelling() const;
  /// The multiplier for a left operand of this element type, or else the one for packed weights.
  const Multiplier &getMultiplier(Type element, bool isPacked = false) const {
    if (isPacked)
      return *packedMultiplier;
    return element.isF32()         ? *floatMultiplier
           : element.isInteger(16) ? *int16Multiplier
                                   : *int8Multiplier;
  }

  StringRef name;
  Machine machine;
  Caches caches;
  Rates rates;
  std::shared_ptr<const Multiplier> floatMultiplier, int16Multiplier, int8Multiplier,
      packedMultiplier;
  /// Whether convolutions of bytes gain from Winograd's algorithm. It does 4/9 of the multiply-adds
  /// but has factors of 16 bits, so the int16 rate must be above 4/9 of the int8 rate.
  bool prefersWinogradForBytes = false;
  /// Adds four exact products of bytes to each lane, with the types of `int8Multiplier`. Depthwise
  /// convolutions use it. Null if the target has no such instruction.
  DotInstruction byteDot = nullptr;
  Emulation emulation = Emulation::None;
};

/// Every target, best first within an architecture. With an emulation, the list is empty if this
/// processor runs no target itself.
ArrayRef<Target> getAllTargets(Emulation emulation = Emulation::None);

/// The best target that this processor runs, or null.
const Target *findNativeTarget();

/// Resolves `native`, `usable`, architectures and target names to targets of one architecture, best
/// first. `usable` is the best that this processor runs under QUANTC_MAX_TARGET.
llvm::Expected<std::vector<Target>> resolveTargets(ArrayRef<std::string> names,
                                                   Emulation emulation = Emulation::None);

/// Null if no target has this spelling.
const Target *lookUpTarget(StringRef spelling);

/// The attribute that holds the spelling of the target that an op's body is meant for.
inline constexpr StringLiteral kTargetAttr = "qc.target";
/// The target of the op or of its nearest parent that has one. Null after an error.
const Target *getTargetOf(Operation *op);

} // namespace mlir::qc

#endif
