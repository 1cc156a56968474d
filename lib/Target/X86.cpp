#include "Families.h"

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

static Value vpmaddwd(ImplicitLocOpBuilder &builder, Value sums, Value words) {
  StringRef name = getLanes(sums) == 16 ? "llvm.x86.avx512.pmaddw.d.512" : "llvm.x86.avx2.pmadd.wd";
  Value ones = arith::ConstantOp::create(builder, builder.getOneAttr(words.getType()));
  return arith::AddIOp::create(builder, sums,
                               callIntrinsic(builder, name, sums.getType(), {words, ones}));
}

static Value vpdpbusd(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) {
  StringRef name =
      getLanes(sums) == 16 ? "llvm.x86.avx512.vpdpbusd.512" : "llvm.x86.avx512.vpdpbusd.256";
  return callIntrinsic(builder, name, sums.getType(), {sums, lhs, rhs});
}

std::vector<Target> qc::getX86Targets() {
  // Eight rows are as many as have their addresses in registers.
  std::vector<Tile> zmmTiles = {{8, 3}, {6, 4}, {8, 2}, {8, 1}};
  // These have smaller tiles, which leave registers for the weights of two steps.
  auto bytePairs = [](int64_t lanes, std::vector<Tile> tiles) {
    Dot dot = {Dot::Lhs::U8, lanes, /*depth=*/4, nullptr, std::move(tiles)};
    return throughWords<vpmaddubsw, vpmaddwd>(dot);
  };
  constexpr uint32_t kAvx512 = QC_FEATURE_AVX2 | QC_FEATURE_AVX512;
  Dot amx = {Dot::Lhs::U8, /*lanes=*/16, /*depth=*/4, nullptr, {{32, 2}, {32, 1}}, /*unroll=*/16};
  amx.matrixUnit = getAmx(/*emulated=*/false);
  return {{"x86-amx",
           {Architecture::X86_64, "x86-64-v4", "sapphirerapids", "+amx-tile,+amx-int8",
            kAvx512 | QC_FEATURE_AVX512_VNNI | QC_FEATURE_AVX_VNNI | QC_FEATURE_AMX},
           makeFloatDot(16, zmmTiles),
           amx},
          {"x86-avx512vnni",
           {Architecture::X86_64, "x86-64-v4", "icelake-server", "+avx512vnni",
            kAvx512 | QC_FEATURE_AVX512_VNNI},
           makeFloatDot(16, zmmTiles),
           {Dot::Lhs::U8, /*lanes=*/16, /*depth=*/4, vpdpbusd, zmmTiles}},
          {"x86-avxvnni",
           {Architecture::X86_64, "x86-64-v3", "alderlake", "+avxvnni",
            QC_FEATURE_AVX2 | QC_FEATURE_AVX_VNNI},
           makeFloatDot(8, {{6, 1}}),
           {Dot::Lhs::U8, /*lanes=*/8, /*depth=*/4, vpdpbusd, {{6, 1}}}},
          {"x86-avx512",
           {Architecture::X86_64, "x86-64-v4", "skylake-avx512", "", kAvx512},
           makeFloatDot(16, zmmTiles),
           bytePairs(16, {{6, 3}, {4, 4}, {8, 2}, {8, 1}})},
          {"x86-avx2",
           {Architecture::X86_64, "x86-64-v3", "x86-64-v3", "", QC_FEATURE_AVX2},
           makeFloatDot(8, {{6, 1}}),
           bytePairs(8, {{4, 1}})}};
}
