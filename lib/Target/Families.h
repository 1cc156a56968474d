// Each architecture's targets, and what their definitions share.

#ifndef QUANTC_LIB_TARGET_FAMILIES_H
#define QUANTC_LIB_TARGET_FAMILIES_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "quantc/Target/Target.h"
#include "quantc/abi.h"

namespace mlir::qc {

std::vector<Target> getX86Targets();
std::vector<Target> getAArch64Targets();

/// The same arithmetic as `dot`, in ops that every processor has.
Dot getEmulation(Dot dot);
Value emulateVpdpbusd(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs);

const MatrixUnit *getAmx(bool emulated);

inline Dot makeFloatDot(int64_t lanes, std::vector<Tile> tiles) {
  auto fma = [](ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) -> Value {
    // vector.fma would leave LLVM free to round twice.
    return math::FmaOp::create(builder, lhs, rhs, sums);
  };
  return {Dot::Lhs::F32, lanes, /*depth=*/1, fma, std::move(tiles)};
}

template <auto Multiply, auto Widen>
Dot throughWords(Dot dot) {
  dot.words = {Multiply, Widen};
  dot.accumulate = [](ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
    return Widen(builder, sums, Multiply(builder, lhs, rhs));
  };
  return dot;
}

inline Value callIntrinsic(ImplicitLocOpBuilder &builder, StringRef name, Type result,
                           ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(builder, result, builder.getStringAttr(name), operands)
      .getResult(0);
}

} // namespace mlir::qc

#endif
