#include "quantc/Target/ByteTuples.h"

#include "Families.h"
#include "quantc/Emitter/Shuffles.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

static constexpr int64_t kTupleBytes = 4;

/// Widens each byte to a tuple of four, which has the byte at `position` and zeros elsewhere.
static Value spread(Emitter &e, const Machine &machine, Value bytes, int64_t position) {
  int64_t lanes = cast<VectorType>(bytes.getType()).getNumElements();
  auto tuples = VectorType::get(lanes * kTupleBytes, e.getI8Type());
  if (!(machine.features & (lanes == 16 ? QC_FEATURE_AVX512 : QC_FEATURE_AVX2))) {
    Value words = e.make<arith::ExtUIOp>(VectorType::get(lanes, e.getI32Type()), bytes);
    Value shift = e.constant(words.getType(), static_cast<double>(8 * position));
    return e.make<vector::BitCastOp>(tuples, e.make<arith::ShLIOp>(words, shift));
  }
  // `vpshufb` picks within each 16 bytes, or gives zero for a negative index. The load repeats its
  // bytes for free, so this is one instruction where widening and shifting are two.
  SmallVector<int64_t> repeats;
  SmallVector<int8_t> indices;
  for (int64_t byte : llvm::seq(tuples.getNumElements())) {
    repeats.push_back(byte % lanes);
    indices.push_back(
        static_cast<int8_t>(byte % kTupleBytes == position ? byte / kTupleBytes : -1));
  }
  return callIntrinsic(
      e, lanes == 16 ? "llvm.x86.avx512.pshuf.b.512" : "llvm.x86.avx2.pshuf.b", tuples,
      {e.make<vector::ShuffleOp>(bytes, bytes, repeats),
       e.make<arith::ConstantOp>(DenseElementsAttr::get(tuples, ArrayRef(indices)))});
}

/// Interleaves bytes, and then pairs of them. Four registers take eight such instructions, which
/// are the cheapest shuffles. But they work within 16 bytes, so each vector's runs of four bytes
/// first go to the 16 bytes in which their tuples belong.
static Values zipIntoTuples(Emitter &e, int64_t lanes, int64_t registers, ArrayRef<Value> vectors) {
  constexpr int64_t kSpan = 16, kRuns = kSpan / kTupleBytes;
  auto order = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t run) {
    return run % kRuns < registers ? run % kRuns * (lanes / kRuns) + run / kRuns
                                   : vector::ShuffleOp::kPoisonIndex;
  });
  Values placed = llvm::map_to_vector(vectors, [&](Value bytes) {
    Value runs = e.make<vector::BitCastOp>(
        VectorType::get(registers * lanes / kTupleBytes, e.getI32Type()), bytes);
    return e.make<vector::BitCastOp>(VectorType::get(lanes * kTupleBytes, e.getI8Type()),
                                     e.make<vector::ShuffleOp>(runs, runs, order));
  });
  placed.resize(kTupleBytes, placed.back());
  return llvm::map_to_vector(llvm::seq(registers), [&](int64_t index) {
    Value lower = zip(e, placed[0], placed[1], 1, kSpan, index / 2);
    Value upper = vectors.size() > 2 ? zip(e, placed[2], placed[3], 1, kSpan, index / 2) : lower;
    return zip(e, lower, upper, 2, kSpan, index % 2);
  });
}

Values qc::joinIntoTuples(Emitter &e, const Target &target, ArrayRef<Value> vectors) {
  int64_t lanes = target.floatMultiplier->geometry.lanes;
  int64_t registers = cast<VectorType>(vectors.front().getType()).getNumElements() / lanes;
  if (registers > 1)
    return zipIntoTuples(e, lanes, registers, vectors);
  Value tuples = spread(e, target.machine, vectors.front(), 0);
  for (int64_t position = 1; position < llvm::size(vectors); ++position)
    tuples = e.make<arith::OrIOp>(tuples, spread(e, target.machine, vectors[position], position));
  return {tuples};
}
