// Each architecture's targets, and what their definitions share.

#ifndef QUANTC_LIB_TARGET_FAMILIES_H
#define QUANTC_LIB_TARGET_FAMILIES_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "quantc/Target/Target.h"
#include "quantc/abi.h"

namespace mlir::qc {

/// An emulation changes only the multipliers here. The caller replaces the machines.
std::vector<Target> getX86Targets(Emulation emulation);
std::vector<Target> getAArch64Targets(Emulation emulation);

inline Value callIntrinsic(ImplicitLocOpBuilder &builder, StringRef name, Type result,
                           ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(builder, result, builder.getStringAttr(name), operands)
      .getResult(0);
}

} // namespace mlir::qc

#endif
