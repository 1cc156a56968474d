#include "Amx.h"
#include "Families.h"
#include "Microkernels/Emulation.h"
#include "Microkernels/FloatDot.h"
#include "Microkernels/PackedDot.h"
#include "Microkernels/RegisterDot.h"
#include "X86/Vpmaddubsw/VpmaddubswDot.h"

using namespace mlir;
using namespace mlir::qc;

static int64_t getLanes(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

static Value vpmaddubsw(ImplicitLocOpBuilder &builder, Value lhs, Value rhs) {
  StringRef name =
      getLanes(lhs) == 64 ? "llvm.x86.avx512.pmaddubs.w.512" : "llvm.x86.avx2.pmadd.ub.sw";
  return callIntrinsic(builder, name, VectorType::get(getLanes(lhs) / 2, builder.getI16Type()),
                       {lhs, rhs});
}

static Value addProductsOfWords(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  StringRef name = getLanes(sums) == 16 ? "llvm.x86.avx512.pmaddw.d.512" : "llvm.x86.avx2.pmadd.wd";
  return arith::AddIOp::create(builder, sums,
                               callIntrinsic(builder, name, sums.getType(), {lhs, rhs}));
}

static Value vpmaddwd(ImplicitLocOpBuilder &builder, Value sums, Value words) {
  Value ones = arith::ConstantOp::create(builder, builder.getOneAttr(words.getType()));
  return addProductsOfWords(builder, sums, words, ones);
}

static Value vpdpbusd(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  StringRef name =
      getLanes(sums) == 16 ? "llvm.x86.avx512.vpdpbusd.512" : "llvm.x86.avx512.vpdpbusd.256";
  return callIntrinsic(builder, name, sums.getType(), {sums, lhs, rhs});
}

static Value vpdpwssd(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  StringRef name =
      getLanes(sums) == 16 ? "llvm.x86.avx512.vpdpwssd.512" : "llvm.x86.avx512.vpdpwssd.256";
  return callIntrinsic(builder, name, sums.getType(), {sums, lhs, rhs});
}

template <auto Multiply>
static Value addWords(ImplicitLocOpBuilder &builder, Value words, Value codes, Value bytes) {
  Value products = Multiply(builder, codes, bytes);
  return words ? arith::AddIOp::create(builder, words, products) : products;
}

std::vector<Target> qc::getX86Targets(Emulation emulation) {
  bool isReal = emulation == Emulation::None;
  // With more than eight rows, their addresses would not all stay in registers.
  std::vector<Tile> zmmTiles = {{8, 3}, {6, 4}, {8, 2}, {8, 1}}, ymmTiles = {{6, 1}};
  auto zmmFloats = makeFloatDot(16, zmmTiles), ymmFloats = makeFloatDot(8, ymmTiles);
  DotInstruction byteDot = isReal ? vpdpbusd : emulateVpdpbusd;
  auto vnni = [&](int64_t lanes, const std::vector<Tile> &tiles) {
    return makeRegisterDot({Geometry::Lhs::U8, lanes, /*tupleSize=*/4, tiles}, {byteDot});
  };
  auto int16 = [&](int64_t lanes, const std::vector<Tile> &tiles, DotInstruction dot) {
    return makeRegisterDot({Geometry::Lhs::I16, lanes, /*tupleSize=*/2, tiles},
                           {isReal ? dot : emulateSdot});
  };
  WordInstructions words = {isReal ? vpmaddubsw : emulateVpmaddubsw,
                            isReal ? vpmaddwd : emulateVpmaddwd};
  PackedInstructions packedByVnni = {byteDot, /*widen=*/nullptr, WholeBytes::Unsigned};
  PackedInstructions packedByWords = {isReal ? addWords<vpmaddubsw> : addWords<emulateVpmaddubsw>,
                                      words.widen};
  const MatrixUnit &amx = getAmx(/*emulated=*/emulation == Emulation::Full);
  constexpr uint32_t kAvx512 = QC_FEATURE_AVX2 | QC_FEATURE_AVX512;
  // The size of the caches decides how deep float weights are cut for K blocking. So targets that
  // are to share their weights in one file need the same caches.
  return {{"x86-amx",
           {Architecture::X86_64, "x86-64-v4", "sapphirerapids",
            isReal ? "+amx-tile,+amx-int8,+avx512vnni" : "+amx-tile,+amx-int8",
            kAvx512 | QC_FEATURE_AVX512_VNNI | QC_FEATURE_AVX_VNNI | QC_FEATURE_AMX},
           kServerCaches,
           kVectorRates,
           zmmFloats,
           int16(16, zmmTiles, vpdpwssd),
           makeMatrixMultiplier(amx, vnni(16, zmmTiles)),
           addMatrixUnitForPacked(makePackedDot(16, {MatrixUnit::kRows, 2}, packedByVnni), amx,
                                  byteDot),
           /*prefersWinogradForBytes=*/false,
           byteDot},
          {"x86-avx512vnni",
           {Architecture::X86_64, "x86-64-v4", "icelake-server", "+avx512vnni",
            kAvx512 | QC_FEATURE_AVX512_VNNI},
           kServerCaches,
           kVectorRates,
           zmmFloats,
           int16(16, zmmTiles, vpdpwssd),
           vnni(16, zmmTiles),
           makeUnpackingDot(16, {8, 2}, packedByVnni),
           /*prefersWinogradForBytes=*/false,
           byteDot},
          {"x86-avxvnni",
           {Architecture::X86_64, "x86-64-v3", "alderlake", "+avxvnni",
            QC_FEATURE_AVX2 | QC_FEATURE_AVX_VNNI},
           kServerCaches,
           kVectorRates,
           ymmFloats,
           int16(8, ymmTiles, vpdpwssd),
           vnni(8, ymmTiles),
           makeUnpackingDot(8, {4, 1}, packedByVnni),
           /*prefersWinogradForBytes=*/false,
           byteDot},
          // These two have smaller tiles, which leave registers for the weights of two iterations.
          {"x86-avx512",
           {Architecture::X86_64, "x86-64-v4", "skylake-avx512", "", kAvx512},
           kServerCaches,
           kVectorRates,
           zmmFloats,
           int16(16, zmmTiles, addProductsOfWords),
           makeVpmaddubswDot(16, {{6, 3}, {4, 4}, {8, 2}, {8, 1}}, words),
           makeUnpackingDot(16, {8, 2}, packedByWords),
           /*prefersWinogradForBytes=*/true},
          {"x86-avx2",
           {Architecture::X86_64, "x86-64-v3", "x86-64-v3", "", QC_FEATURE_AVX2},
           kServerCaches,
           kVectorRates,
           ymmFloats,
           int16(8, ymmTiles, addProductsOfWords),
           makeVpmaddubswDot(8, {{4, 1}}, words),
           makeUnpackingDot(8, {4, 1}, packedByWords),
           /*prefersWinogradForBytes=*/true}};
}
