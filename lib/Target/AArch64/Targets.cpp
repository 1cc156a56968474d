#include "Families.h"
#include "LaneDot.h"
#include "Microkernels/Emulation.h"
#include "Microkernels/PackedDot.h"
#include "Smmla.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::qc;

static Value fmla(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  return math::FmaOp::create(builder, lhs, rhs, sums);
}

static Value sdot(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  return callIntrinsic(builder, "llvm.aarch64.neon.sdot", sums.getType(), {sums, rhs, lhs});
}

static Value smmla(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  return callIntrinsic(builder, "llvm.aarch64.neon.smmla", sums.getType(), {sums, lhs, rhs});
}

/// Adds pairs of products, for each half of the operands in a register of its own.
static Value smullSadalp(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  constexpr int64_t kHalf = 8;
  auto addPairs = [&](int64_t first) {
    auto take = [&](Value bytes) -> Value {
      return vector::ShuffleOp::create(builder, bytes, bytes,
                                       llvm::to_vector(llvm::seq(first, first + kHalf)));
    };
    Value products =
        callIntrinsic(builder, "llvm.aarch64.neon.smull",
                      VectorType::get(kHalf, builder.getI16Type()), {take(lhs), take(rhs)});
    return callIntrinsic(builder, "llvm.aarch64.neon.saddlp",
                         VectorType::get(kHalf / 2, builder.getI32Type()), products);
  };
  Value lower = addPairs(0), upper = addPairs(kHalf);
  return arith::AddIOp::create(
      builder, sums,
      vector::ShuffleOp::create(builder, lower, upper, llvm::to_vector(llvm::seq(kHalf))));
}

static Value sdotOfCodes(ImplicitLocOpBuilder &builder, Value sums, Value codes, Value bytes) {
  return sdot(builder, sums, bytes, codes);
}

/// Keeps a 16-bit sum for each byte of a tuple. LLVM selects `smlal` for it.
static Value addProductsToWords(ImplicitLocOpBuilder &builder, Value words, Value codes,
                                Value bytes) {
  Type type = cast<VectorType>(codes.getType()).clone(builder.getI16Type());
  Value left = arith::ExtSIOp::create(builder, type, codes);
  Value products =
      arith::MulIOp::create(builder, left, arith::ExtSIOp::create(builder, type, bytes));
  return words ? arith::AddIOp::create(builder, words, products) : products;
}

std::vector<Target> qc::getAArch64Targets(Emulation emulation) {
  bool isReal = emulation == Emulation::None;
  // All three have their weights in the same layouts, and so share them in one file.
  auto floats = makeLaneDot({Geometry::Lhs::F32, /*lanes=*/4, /*tupleSize=*/1, {{5, 1}}},
                            {fmla, /*tuplesInLoad=*/4});
  // Plain widening arithmetic is what LLVM selects `smlal` for.
  auto int16 = makeLaneDot({Geometry::Lhs::I16, /*lanes=*/8, /*tupleSize=*/1, {{5, 1}}},
                           {emulateSdot, /*tuplesInLoad=*/4});
  auto bytesInTile = [](Tile tile, LaneDot dot) {
    return makeLaneDot({Geometry::Lhs::I8, /*lanes=*/4, /*tupleSize=*/4, {tile}}, dot);
  };
  DotInstruction byteDot = isReal ? sdot : emulateSdot, matrix = isReal ? smmla : emulateSmmla;
  auto bytes = bytesInTile({4, 1}, {byteDot, /*tuplesInLoad=*/4});
  PackedInstructions packed = {isReal ? sdotOfCodes : emulateSdot, /*widen=*/nullptr,
                               WholeBytes::Signed, /*tuplesInLoad=*/4};
  return {{"aarch64-i8mm",
           {Architecture::AArch64, "generic", "neoverse-v1", "+neon,+dotprod,+i8mm",
            QC_FEATURE_NEON | QC_FEATURE_DOTPROD | QC_FEATURE_I8MM},
           kServerCaches,
           kVectorRates,
           floats,
           int16,
           addSmmlaForBytes(bytes, matrix),
           addSmmlaForPacked(makePackedDot(4, {4, 1}, packed), matrix),
           /*prefersWinogradForBytes=*/false,
           byteDot},
          {"aarch64-dotprod",
           {Architecture::AArch64, "generic", "neoverse-n1", "+neon,+dotprod",
            QC_FEATURE_NEON | QC_FEATURE_DOTPROD},
           kServerCaches,
           kVectorRates,
           floats,
           int16,
           bytes,
           makeUnpackingDot(4, {4, 1}, packed),
           /*prefersWinogradForBytes=*/false,
           byteDot},
          {"aarch64-neon",
           {Architecture::AArch64, "generic", "generic", "+neon", QC_FEATURE_NEON},
           kServerCaches,
           kVectorRates,
           floats,
           int16,
           bytesInTile({2, 1}, {isReal ? smullSadalp : emulateSdot, /*tuplesInLoad=*/1,
                                /*hasHalfSums=*/true}),
           makeUnpackingDot(4, {2, 1}, {addProductsToWords, emulateVpmaddwd})}};
}
