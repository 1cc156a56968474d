#include "Amx.h"
#include "Families.h"
#include "Microkernels/Emulation.h"
#include "Microkernels/FloatDot.h"
#include "Microkernels/RegisterDot.h"
#include "X86/Vpmaddubsw/WordDot.h"
#include "quantc/Target/BlockTile.h"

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
  auto vnni = [&](int64_t lanes, const std::vector<Tile> &tiles) {
    return makeRegisterDot({Geometry::Lhs::U8, lanes, /*tupleSize=*/4, tiles},
                           {isReal ? vpdpbusd : emulateVpdpbusd});
  };
  WordInstructions words = {isReal ? vpmaddubsw : emulateVpmaddubsw,
                            isReal ? vpmaddwd : emulateVpmaddwd};
  auto codesByVnni = [&](int64_t lanes, Tile tile) {
    return std::make_shared<CodeDot>(CodeDot{lanes, tile, isReal ? vpdpbusd : emulateVpdpbusd,
                                             /*widen=*/nullptr, /*takesWholeBytes=*/true});
  };
  auto codesByWords = [&](int64_t lanes, Tile tile) {
    return std::make_shared<CodeDot>(CodeDot{
        lanes, tile, isReal ? addWords<vpmaddubsw> : addWords<emulateVpmaddubsw>, words.widen});
  };
  auto pairsOfWords = [&](int64_t lanes, const std::vector<Tile> &tiles) {
    return makeRegisterDot({Geometry::Lhs::I16, lanes, /*tupleSize=*/2, tiles},
                           {isReal ? addProductsOfWords : emulateSdot});
  };
  constexpr uint32_t kAvx512 = QC_FEATURE_AVX2 | QC_FEATURE_AVX512;
  return {{"x86-amx",
           {Architecture::X86_64, "x86-64-v4", "sapphirerapids",
            isReal ? "+amx-tile,+amx-int8,+avx512vnni" : "+amx-tile,+amx-int8",
            kAvx512 | QC_FEATURE_AVX512_VNNI | QC_FEATURE_AVX_VNNI | QC_FEATURE_AMX},
           zmmFloats,
           makeMatrixMultiplier(getAmx(/*emulated=*/emulation == Emulation::Full)),
           codesByVnni(16, {8, 2})},
          {"x86-avx512vnni",
           {Architecture::X86_64, "x86-64-v4", "icelake-server", "+avx512vnni",
            kAvx512 | QC_FEATURE_AVX512_VNNI},
           zmmFloats,
           vnni(16, zmmTiles),
           codesByVnni(16, {8, 2})},
          {"x86-avxvnni",
           {Architecture::X86_64, "x86-64-v3", "alderlake", "+avxvnni",
            QC_FEATURE_AVX2 | QC_FEATURE_AVX_VNNI},
           ymmFloats,
           vnni(8, ymmTiles),
           codesByVnni(8, {4, 1})},
          // These two have smaller tiles, which leave registers for the weights of two iterations.
          {"x86-avx512",
           {Architecture::X86_64, "x86-64-v4", "skylake-avx512", "", kAvx512},
           zmmFloats,
           makeWordDot(16, {{6, 3}, {4, 4}, {8, 2}, {8, 1}}, words),
           codesByWords(16, {8, 2}),
           pairsOfWords(16, zmmTiles)},
          {"x86-avx2",
           {Architecture::X86_64, "x86-64-v3", "x86-64-v3", "", QC_FEATURE_AVX2},
           ymmFloats,
           makeWordDot(8, {{4, 1}}, words),
           codesByWords(8, {4, 1}),
           pairsOfWords(8, ymmTiles)}};
}
