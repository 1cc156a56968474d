#include "Emulation.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qc;

static Value addAdjacent(ImplicitLocOpBuilder &builder, Value terms) {
  auto halves = vector::DeinterleaveOp::create(builder, terms);
  return arith::AddIOp::create(builder, halves.getRes1(), halves.getRes2());
}

static Type withElement(Value vector, Type element) {
  return cast<VectorType>(vector.getType()).clone(element);
}

template <typename ExtendLhsOp>
static Value multiply(ImplicitLocOpBuilder &builder, Value lhs, Value rhs) {
  Type wide = withElement(lhs, builder.getI32Type());
  Value left = ExtendLhsOp::create(builder, wide, lhs);
  return arith::MulIOp::create(builder, left, arith::ExtSIOp::create(builder, wide, rhs));
}

static Value addToLanes(ImplicitLocOpBuilder &builder, Value sums, Value terms) {
  while (terms.getType() != sums.getType())
    terms = addAdjacent(builder, terms);
  return arith::AddIOp::create(builder, sums, terms);
}

template <typename ExtendLhsOp>
static Value emulate(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  return addToLanes(builder, sums, multiply<ExtendLhsOp>(builder, lhs, rhs));
}

/// Each product fits a word. Shifts take the bytes apart, since LLVM is slow to compile shuffles.
Value qc::emulateVpmaddubsw(ImplicitLocOpBuilder &builder, Value lhs, Value rhs) {
  auto words =
      VectorType::get(cast<VectorType>(lhs.getType()).getNumElements() / 2, builder.getI16Type());
  Value eight = arith::ConstantOp::create(builder, DenseElementsAttr::get(words, int16_t{8}));
  auto multiplyHighBytes = [&](Value left, Value right) -> Value {
    Value first = arith::ShRUIOp::create(builder, left, eight);
    return arith::MulIOp::create(builder, first, arith::ShRSIOp::create(builder, right, eight));
  };
  lhs = vector::BitCastOp::create(builder, words, lhs);
  rhs = vector::BitCastOp::create(builder, words, rhs);
  Value high = multiplyHighBytes(lhs, rhs);
  lhs = arith::ShLIOp::create(builder, lhs, eight);
  rhs = arith::ShLIOp::create(builder, rhs, eight);
  return LLVM::SAddSat::create(builder, multiplyHighBytes(lhs, rhs), high);
}

Value qc::emulateVpmaddwd(ImplicitLocOpBuilder &builder, Value sums, Value words) {
  return addToLanes(
      builder, sums,
      arith::ExtSIOp::create(builder, withElement(words, builder.getI32Type()), words));
}

Value qc::emulateVpdpbusd(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  return emulate<arith::ExtUIOp>(builder, sums, lhs, rhs);
}

Value qc::emulateSdot(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  return emulate<arith::ExtSIOp>(builder, sums, lhs, rhs);
}

/// `smmla` multiplies two rows of 8 bytes by two columns, and so adds to four sums.
Value qc::emulateSmmla(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  auto spread = [&](Value operand, ArrayRef<int64_t> halves) {
    SmallVector<int64_t> positions;
    for (int64_t half : halves)
      llvm::append_range(positions, llvm::seq(8 * half, 8 * half + 8));
    return vector::ShuffleOp::create(builder, operand, operand, positions);
  };
  Value rows = spread(lhs, {0, 0, 1, 1}), columns = spread(rhs, {0, 1, 0, 1});
  return emulateSdot(builder, sums, rows, columns);
}
