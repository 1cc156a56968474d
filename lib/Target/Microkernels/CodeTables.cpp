#include "CodeTables.h"

#include "Families.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

static constexpr int64_t kNeonBytes = 16, kYmmBytes = 32, kZmmBytes = 64;

/// The size of the registers that look up these codes. An emulated target has the vectors of one
/// machine, and the instructions of another.
static int64_t getRegisterBytes(Emitter &e, Value codes) {
  const Machine &machine = e.getLibrary().getMachine();
  if (machine.architecture == Architecture::AArch64)
    return kNeonBytes;
  auto type = cast<VectorType>(codes.getType());
  bool isWide = type.getNumElements() * getByteWidth(type.getElementType()) >= kZmmBytes;
  return isWide && (machine.features & QC_FEATURE_AVX512) ? kZmmBytes : kYmmBytes;
}

template <typename Element>
static Value makeVector(Emitter &e, Type element, ArrayRef<Element> elements) {
  return e.make<arith::ConstantOp>(
      DenseElementsAttr::get(VectorType::get(llvm::size(elements), element), elements));
}

Value qc::lookUpCodes(Emitter &e, ArrayRef<int8_t> table, Value codes) {
  int64_t bytes = getRegisterBytes(e, codes);
  StringRef name = bytes == kNeonBytes  ? "llvm.aarch64.neon.tbl1"
                   : bytes == kYmmBytes ? "llvm.x86.avx2.pshuf.b"
                                        : "llvm.x86.avx512.pshuf.b.512";
  Value entries = joinLanes(e, Values(bytes / table.size(), makeVector(e, e.getI8Type(), table)));
  return mapRegisters(e, codes, bytes, [&](Value part) {
    return callIntrinsic(e, name, part.getType(), {entries, part});
  });
}

/// `tbl` picks bytes, so each code becomes the numbers of its float's four.
static Value lookUpWithNeon(Emitter &e, ArrayRef<float> table, Value codes) {
  Type words = codes.getType();
  auto bytes = VectorType::get(kNeonBytes, e.getI8Type());
  Values operands = llvm::map_to_vector(llvm::seq(4), [&](int part) {
    return e.make<vector::BitCastOp>(bytes,
                                     makeVector(e, e.getF32Type(), table.slice(4 * part, 4)));
  });
  Value starts = e.make<arith::MulIOp>(e.make<arith::AndIOp>(codes, e.constant(words, 15)),
                                       e.constant(words, 0x04040404));
  operands.push_back(e.make<vector::BitCastOp>(
      bytes, e.make<arith::AddIOp>(starts, e.constant(words, 0x03020100))));
  return e.make<vector::BitCastOp>(VectorType::get(4, e.getF32Type()),
                                   callIntrinsic(e, "llvm.aarch64.neon.tbl4", bytes, operands));
}

/// `vpermps` picks from 8 floats, so bit 3 of a code chooses between two of them.
static Value lookUpWithAvx2(Emitter &e, ArrayRef<float> table, Value codes) {
  auto permute = [&](ArrayRef<float> half) {
    Value entries = makeVector(e, e.getF32Type(), half);
    return callIntrinsic(e, "llvm.x86.avx2.permps", entries.getType(), {entries, codes});
  };
  Value lower = permute(table.take_front(8)), upper = permute(table.take_back(8));
  Value signs = e.make<arith::ShLIOp>(codes, e.constant(codes.getType(), 28));
  return callIntrinsic(e, "llvm.x86.avx.blendv.ps.256", lower.getType(),
                       {lower, upper, e.make<arith::BitcastOp>(lower.getType(), signs)});
}

static Value lookUpWithAvx512(Emitter &e, ArrayRef<float> table, Value codes) {
  Value entries = makeVector(e, e.getF32Type(), table);
  return callIntrinsic(e, "llvm.x86.avx512.permvar.sf.512", entries.getType(), {entries, codes});
}

Value qc::lookUpCodes(Emitter &e, ArrayRef<float> table, Value codes) {
  int64_t bytes = getRegisterBytes(e, codes);
  auto *lookUp = bytes == kNeonBytes  ? lookUpWithNeon
                 : bytes == kYmmBytes ? lookUpWithAvx2
                                      : lookUpWithAvx512;
  return mapRegisters(e, codes, bytes / int64_t{sizeof(float)},
                      [&](Value part) { return lookUp(e, table, part); });
}
