// Each architecture's targets, and what their definitions share.

#ifndef QUANTC_LIB_TARGET_FAMILIES_H
#define QUANTC_LIB_TARGET_FAMILIES_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "quantc/Target/Target.h"
#include "quantc/abi.h"

namespace mlir::qc {

/// The caches of Skylake-SP and Zen 4. Other server cores of both architectures come near them.
inline constexpr Caches kServerCaches = {/*level1=*/32 << 10, /*level2=*/1 << 20};

/// Rough rates for a core with vector units. A cycle counts as 64 multiply-adds of either type,
/// which lies between such a core's rates in int8 and in float. The runtime's least cost for a
/// thread's share of a dispatch is tuned to these, so change the two together.
inline constexpr Rates kVectorRates = {/*unitsPerCycle=*/64,  /*floatFactor=*/1,
                                       /*depthwiseFactor=*/4, /*weightByte=*/10,
                                       /*inputByte=*/12,      /*operandLoad=*/2,
                                       /*pointwiseOp=*/8};

/// Under an emulation, these return targets whose multipliers use plain arithmetic. The caller must
/// still replace each target's machine with the host's.
std::vector<Target> getX86Targets(Emulation emulation);
std::vector<Target> getAArch64Targets(Emulation emulation);

inline Value callIntrinsic(ImplicitLocOpBuilder &builder, StringRef name, Type result,
                           ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(builder, result, builder.getStringAttr(name), operands)
      .getResult(0);
}

} // namespace mlir::qc

#endif
