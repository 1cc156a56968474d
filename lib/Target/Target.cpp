#include "Families.h"
#include "quantc/Suggestion.h"
#include "llvm/ADT/SmallSet.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qc;

std::string Target::getSpelling() const {
  constexpr std::array kSuffixes = {"", ":emulated", ":emulated-vectors"};
  return name.str() + kSuffixes[static_cast<size_t>(emulation)];
}

static std::vector<Target> listTargets(Emulation emulation) {
  std::vector<Target> targets = getX86Targets(emulation);
  llvm::append_range(targets, getAArch64Targets(emulation));
  return targets;
}

static std::vector<Target> listEmulatedTargets(Emulation emulation) {
  const Target *native = findNativeTarget();
  if (!native)
    return {};
  std::vector<Target> targets = listTargets(emulation);
  for (Target &target : targets) {
    Machine real = std::exchange(target.machine, native->machine);
    if (emulation == Emulation::KeepMatrixUnit && (real.features & QC_FEATURE_AMX))
      target.machine.llvmFeatures = real.llvmFeatures;
    target.emulation = emulation;
  }
  return targets;
}

ArrayRef<Target> qc::getAllTargets(Emulation emulation) {
  static const std::vector<Target> real = listTargets(Emulation::None);
  if (emulation == Emulation::None)
    return real;
  static const std::vector<Target> full = listEmulatedTargets(Emulation::Full),
                                   partial = listEmulatedTargets(Emulation::KeepMatrixUnit);
  return emulation == Emulation::Full ? full : partial;
}

static const Target *findBestTarget(uint32_t features) {
  const Target *found = llvm::find_if(getAllTargets(), [&](const Target &target) {
    return !(target.machine.features & ~features);
  });
  return found == getAllTargets().end() ? nullptr : found;
}

const Target *qc::findNativeTarget() { return findBestTarget(qc_detect_features()); }

/// The runtime's choice among all targets. It reports a cap that is no target of this processor.
static const Target *findUsableTarget() {
  const Target *cap = lookUpTarget(std::getenv("QUANTC_MAX_TARGET"));
  const Target *capped =
      cap ? findBestTarget(qc_detect_features() & cap->machine.features) : nullptr;
  return capped ? capped : findNativeTarget();
}

static bool selects(StringRef name, const Target &target) {
  bool isX86 = target.machine.architecture == Architecture::X86_64;
  return name == target.name || name == (isX86 ? "x86-64" : "aarch64") ||
         (name == "native" && &target == findNativeTarget()) ||
         (name == "usable" && &target == findUsableTarget());
}

llvm::Expected<std::vector<Target>> qc::resolveTargets(ArrayRef<std::string> names,
                                                       Emulation emulation) {
  bool isEmulated = emulation != Emulation::None;
  if (!findNativeTarget() &&
      (isEmulated || llvm::is_contained(names, "native") || llvm::is_contained(names, "usable")))
    return llvm::createStringError("this processor runs no target; name one with --target");
  for (const std::string &name : names) {
    if (llvm::none_of(getAllTargets(), [&](const Target &each) { return selects(name, each); })) {
      SmallVector<std::string> known = {"native", "usable", "x86-64", "aarch64"};
      for (const Target &each : getAllTargets())
        known.push_back(each.name.str());
      return llvm::createStringError("unknown target '" + name + "'" + suggestName(name, known) +
                                     "; expected " + llvm::join(known, ", "));
    }
  }

  std::vector<Target> targets;
  llvm::SmallSet<Architecture, 2> architectures;
  for (auto [real, target] : llvm::zip_equal(getAllTargets(), getAllTargets(emulation))) {
    if (llvm::any_of(names, [&, &real = real](StringRef name) { return selects(name, real); })) {
      targets.push_back(target);
      architectures.insert(real.machine.architecture);
    }
  }
  if (architectures.size() > 1)
    return llvm::createStringError("one file cannot hold targets of two architectures");
  if (isEmulated && targets.size() > 1)
    return llvm::createStringError("--emulate takes one target");
  return targets;
}

const Target *qc::lookUpTarget(StringRef spelling) {
  for (Emulation emulation : {Emulation::None, Emulation::Full, Emulation::KeepMatrixUnit})
    for (const Target &target : getAllTargets(emulation))
      if (target.getSpelling() == spelling)
        return &target;
  return nullptr;
}

const Target *qc::getTargetOf(Operation *op) {
  Operation *owner = op;
  while (owner && !owner->hasAttrOfType<StringAttr>(kTargetAttr))
    owner = owner->getParentOp();
  if (!owner) {
    op->emitOpError() << "has no '" << kTargetAttr << "'; run qc-assign-targets";
    return nullptr;
  }
  StringRef spelling = owner->getAttrOfType<StringAttr>(kTargetAttr);
  const Target *target = lookUpTarget(spelling);
  if (!target)
    owner->emitOpError() << "names the unknown target '" << spelling << "'";
  return target;
}
