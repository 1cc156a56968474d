#include "quantc/Target/ByteRounding.h"

#include "Families.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;

/// Four registers of floats narrow to one register of bytes.
static constexpr int64_t kRegisters = 4;

static int64_t getRegisterLanes(const Machine &machine) {
  return machine.features & QC_FEATURE_AVX512 ? 16 : 8;
}

bool qc::canRoundToBytes(Emitter &e, const Machine &machine) {
  return machine.architecture == Architecture::X86_64 && e.getLanes() > getRegisterLanes(machine);
}

/// `vcvtps2dq` gives the lowest integer for NaN and for all that is out of its range. So only large
/// positive floats need a clamp.
static Value convert(Emitter &e, Value floats) {
  auto type = cast<VectorType>(floats.getType()).clone(e.getI32Type());
  Value limit = e.constant(floats.getType(), INT16_MAX);
  floats = e.select(e.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, limit, floats), limit, floats);
  if (type.getNumElements() == 8)
    return callIntrinsic(e, "llvm.x86.avx.cvt.ps2dq.256", type, floats);
  constexpr int kPresentRoundingMode = 4;
  return callIntrinsic(e, "llvm.x86.avx512.mask.cvtps2dq.512", type,
                       {floats, e.constant(type, 0), /*mask=*/e.constant(e.getI16Type(), -1),
                        e.constant(e.getI32Type(), kPresentRoundingMode)});
}

/// Narrows two registers into one. Each 16 bytes of the result come from those bytes of both.
static Value pack(Emitter &e, StringRef instruction, Value first, Value second) {
  auto from = cast<VectorType>(first.getType());
  auto to = VectorType::get(2 * from.getNumElements(),
                            e.getIntegerType(from.getElementTypeBitWidth() / 2));
  bool isZmm = from.getNumElements() * from.getElementTypeBitWidth() == 512;
  std::string name =
      llvm::formatv(isZmm ? "llvm.x86.avx512.{0}.512" : "llvm.x86.avx2.{0}", instruction);
  return callIntrinsic(e, name, to, {first, second});
}

Value qc::roundToBytes(Emitter &e, const Machine &machine, Value floats, Value zeroPoint,
                       Type element) {
  int64_t lanes = getRegisterLanes(machine);
  Value zero = isUnsigned(element) ? e.make<arith::ExtUIOp>(e.getI16Type(), zeroPoint)
                                   : e.make<arith::ExtSIOp>(e.getI16Type(), zeroPoint);
  // If the last group has fewer than four registers, the vector's first ones serve as filler.
  auto getWords = [&](int64_t first) {
    Value lower = convert(e, takeLanes(e, floats, first % e.getLanes(), lanes));
    Value upper = convert(e, takeLanes(e, floats, (first + lanes) % e.getLanes(), lanes));
    Value words = pack(e, "packssdw", lower, upper);
    return e.make<LLVM::SAddSat>(words, e.splat(zero, 2 * lanes));
  };
  // Packing works within 16 bytes, so it interleaves the registers in runs of four lanes. This
  // shuffle restores the order.
  auto order = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t index) {
    return index % (lanes / 4) * kRegisters + index / (lanes / 4);
  });
  Emitter::Values groups;
  for (int64_t first = 0; first < e.getLanes(); first += kRegisters * lanes) {
    Value lower = getWords(first);
    Value upper = first + 2 * lanes < e.getLanes() ? getWords(first + 2 * lanes) : lower;
    Value bytes = pack(e, isUnsigned(element) ? "packuswb" : "packsswb", lower, upper);
    Value fours = e.make<vector::BitCastOp>(VectorType::get(lanes, e.getI32Type()), bytes);
    groups.push_back(
        e.make<vector::BitCastOp>(bytes.getType(), e.make<vector::ShuffleOp>(fours, fours, order)));
  }
  return takeLanes(e, joinLanes(e, groups), 0, e.getLanes());
}
