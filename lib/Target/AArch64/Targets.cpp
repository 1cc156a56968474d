#include "Families.h"
#include "Microkernels/Emulation.h"
#include "Microkernels/FloatDot.h"
#include "Microkernels/PackedDot.h"
#include "Microkernels/RegisterDot.h"

using namespace mlir;
using namespace mlir::qc;

/// The left operand repeats one lane of a wider load, so LLVM selects the indexed form of `sdot`.
static Value sdot(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  return callIntrinsic(builder, "llvm.aarch64.neon.sdot", sums.getType(), {sums, rhs, lhs});
}

static Value smmla(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  return callIntrinsic(builder, "llvm.aarch64.neon.smmla", sums.getType(), {sums, lhs, rhs});
}

static Value smullSadalp(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  Value products = callIntrinsic(builder, "llvm.aarch64.neon.smull",
                                 VectorType::get(8, builder.getI16Type()), {lhs, rhs});
  return arith::AddIOp::create(
      builder, sums, callIntrinsic(builder, "llvm.aarch64.neon.saddlp", sums.getType(), products));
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
  auto floats = makeFloatDot(4, {{5, 1}});
  // Plain widening arithmetic is what LLVM selects `smlal` for.
  auto int16 = makeRegisterDot(
      {Geometry::Lhs::I16, /*lanes=*/8, /*tupleSize=*/1, {{5, 1}}, /*unroll=*/4}, {emulateSdot});
  auto packed = makePackedDot(4, {4, 1}, {isReal ? sdotOfCodes : emulateSdot});
  return {
      {"aarch64-i8mm",
       {Architecture::AArch64, "generic", "neoverse-v1", "+neon,+dotprod,+i8mm",
        QC_FEATURE_NEON | QC_FEATURE_DOTPROD | QC_FEATURE_I8MM},
       kServerCaches,
       kVectorRates,
       floats,
       int16,
       makeRegisterDot({Geometry::Lhs::I8, /*lanes=*/2, /*tupleSize=*/8, {{4, 1}}, /*unroll=*/2},
                       {isReal ? smmla : emulateSmmla, /*rows=*/2}),
       packed},
      {"aarch64-dotprod",
       {Architecture::AArch64, "generic", "neoverse-n1", "+neon,+dotprod",
        QC_FEATURE_NEON | QC_FEATURE_DOTPROD},
       kServerCaches,
       kVectorRates,
       floats,
       int16,
       makeRegisterDot({Geometry::Lhs::I8, /*lanes=*/4, /*tupleSize=*/4, {{4, 1}}, /*unroll=*/4},
                       {isReal ? sdot : emulateSdot}),
       packed},
      {"aarch64-neon",
       {Architecture::AArch64, "generic", "generic", "+neon", QC_FEATURE_NEON},
       kServerCaches,
       kVectorRates,
       floats,
       int16,
       makeRegisterDot({Geometry::Lhs::I8, /*lanes=*/4, /*tupleSize=*/2, {{4, 1}}},
                       {isReal ? smullSadalp : emulateSdot}),
       makePackedDot(4, {2, 1}, {addProductsToWords, emulateVpmaddwd})}};
}
