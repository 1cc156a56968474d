// The instruction sets that quantc generates code for.

#ifndef QUANTC_TARGET_TARGET_H
#define QUANTC_TARGET_TARGET_H

#include "mlir/IR/Operation.h"
#include "llvm/Support/Error.h"

#include <vector>

namespace mlir::qc {

class Multiplier;
struct CodeDot;

enum class Architecture : uint8_t { X86_64, AArch64 };

/// What LLVM may emit, and what the runtime checks before running it.
struct Machine {
  Architecture architecture;
  StringRef cpu, tuneCpu, llvmFeatures;
  /// QC_FEATURE_* bits.
  uint32_t features;
};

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
  /// The one for operands of this element type.
  const Multiplier &getMultiplier(Type element) const {
    return element.isF32() ? *floatMultiplier : *integerMultiplier;
  }

  StringRef name;
  Machine machine;
  std::shared_ptr<const Multiplier> floatMultiplier, integerMultiplier;
  std::shared_ptr<const CodeDot> codeDot;
  /// For words, on a target that multiplies them at more than 4/9 of its speed for bytes.
  /// Winograd's algorithm then pays. Null on the others.
  std::shared_ptr<const Multiplier> wordMultiplier = nullptr;
  Emulation emulation = Emulation::None;
};

/// Every target, best first within an architecture. None can be emulated if this processor runs no
/// target.
ArrayRef<Target> getAllTargets(Emulation emulation = Emulation::None);

/// The best that this processor runs, or null.
const Target *findNativeTarget();

/// Resolves `native`, architectures and target names to targets of one architecture, best first.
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
