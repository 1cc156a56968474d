#include "quantc/Target/ByteTuples.h"

#include "Families.h"

using namespace mlir;
using namespace mlir::qc;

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

Value qc::joinIntoTuples(Emitter &e, const Machine &machine, ArrayRef<Value> vectors) {
  Value tuples = spread(e, machine, vectors.front(), 0);
  for (int64_t position = 1; position < llvm::size(vectors); ++position)
    tuples = e.make<arith::OrIOp>(tuples, spread(e, machine, vectors[position], position));
  return tuples;
}
