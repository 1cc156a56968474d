#include "Families.h"
#include "quantc/Suggestion.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qc;

Type Dot::getLhsType(MLIRContext *context) const {
  if (lhs == Lhs::F32)
    return Float32Type::get(context);
  return IntegerType::get(context, 8,
                          lhs == Lhs::U8 ? IntegerType::Unsigned : IntegerType::Signless);
}

ArrayRef<Target> qc::getAllTargets() {
  static const std::vector<Target> targets = [] {
    std::vector<Target> all = getX86Targets();
    llvm::append_range(all, getAArch64Targets());
    return all;
  }();
  return targets;
}

const Target *qc::findNativeTarget() {
  uint32_t features = qc_detect_features();
  const Target *found = llvm::find_if(getAllTargets(), [&](const Target &target) {
    return !(target.machine.features & ~features);
  });
  return found == getAllTargets().end() ? nullptr : found;
}

static bool selects(StringRef name, const Target &target) {
  bool isX86 = target.machine.architecture == Architecture::X86_64;
  return name == target.name || name == (isX86 ? "x86-64" : "aarch64") ||
         (name == "native" && &target == findNativeTarget());
}

llvm::Expected<std::vector<Target>> qc::resolveTargets(ArrayRef<std::string> names, bool emulate,
                                                       bool keepMatrixUnit) {
  const Target *native = findNativeTarget();
  if (!native && (emulate || llvm::is_contained(names, "native")))
    return llvm::createStringError("this processor runs no target; name one with --target");
  for (const std::string &name : names) {
    if (llvm::none_of(getAllTargets(), [&](const Target &each) { return selects(name, each); })) {
      SmallVector<std::string> known = {"native", "x86-64", "aarch64"};
      for (const Target &each : getAllTargets())
        known.push_back(each.name.str());
      return llvm::createStringError("unknown target '" + name + "'" + suggestName(name, known) +
                                     "; expected " + llvm::join(known, ", "));
    }
  }

  std::vector<Target> targets;
  for (const Target &target : getAllTargets())
    if (llvm::any_of(names, [&](StringRef name) { return selects(name, target); }))
      targets.push_back(target);
  if (targets.front().machine.architecture != targets.back().machine.architecture)
    return llvm::createStringError("one file cannot hold targets of two architectures");
  if (emulate && targets.size() > 1)
    return llvm::createStringError("--emulate takes one target");
  if (emulate) {
    Target &target = targets.front();
    Machine real = std::exchange(target.machine, native->machine);
    if (keepMatrixUnit && target.integerDot.matrixUnit)
      target.machine.llvmFeatures = real.llvmFeatures;
    else
      target.integerDot = getEmulation(target.integerDot);
  }
  return targets;
}
