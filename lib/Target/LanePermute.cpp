#include "quantc/Target/LanePermute.h"

#include "Families.h"

using namespace mlir;
using namespace mlir::qc;

bool qc::canPermuteLanes(const Machine &machine, Type element) {
  int64_t bytes = getByteWidth(element);
  return bytes == 1 || (bytes == 4 && (machine.features & QC_FEATURE_AVX512));
}

Value qc::permuteLanes(Emitter &e, const Machine &machine, Value vector, Value numbers) {
  unsigned bits = getElementTypeOrSelf(vector).getIntOrFloatBitWidth();
  auto type = VectorType::get(kLanes, e.getIntegerType(bits));
  StringRef name = machine.architecture == Architecture::AArch64 ? "llvm.aarch64.neon.tbl1"
                   : bits == 8                                   ? "llvm.x86.ssse3.pshuf.b.128"
                                                                 : "llvm.x86.avx512.permvar.si.512";
  Value integers = e.make<arith::BitcastOp>(type, vector);
  Value permuted = callIntrinsic(e, name, type, {integers, e.make<arith::TruncIOp>(type, numbers)});
  return e.make<arith::BitcastOp>(vector.getType(), permuted);
}
