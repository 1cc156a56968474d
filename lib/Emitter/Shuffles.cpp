#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

/// Shuffles that stay within this many bytes of a register are the cheapest, on x86 and on Arm.
static constexpr int64_t kCheapShuffleBytes = 16;

static int64_t countLanes(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

Value qc::takeLanes(Emitter &e, Value vector, int64_t first, int64_t count, int64_t step) {
  auto lanes = llvm::map_to_vector(llvm::seq(count), [&](int64_t i) { return first + i * step; });
  return e.make<vector::ShuffleOp>(vector, vector, lanes);
}

Value qc::joinLanes(Emitter &e, ArrayRef<Value> vectors) {
  if (vectors.size() == 1)
    return vectors.front();
  // LLVM shuffles only vectors of one length, so the last vector is repeated to fill the halves.
  Values padded(vectors);
  padded.resize(llvm::bit_ceil(vectors.size()), vectors.back());
  size_t half = padded.size() / 2;
  Value lower = joinLanes(e, ArrayRef(padded).take_front(half));
  Value upper = joinLanes(e, ArrayRef(padded).drop_front(half));
  return e.make<vector::ShuffleOp>(
      lower, upper, llvm::to_vector(llvm::seq(llvm::size(vectors) * countLanes(vectors.front()))));
}

Value qc::mapRegisters(Emitter &e, Value vector, int64_t width, function_ref<Value(Value)> map) {
  int64_t lanes = countLanes(vector);
  if (lanes == width)
    return map(vector);
  Values results;
  for (int64_t first = 0; first < lanes; first += width) {
    auto taken = llvm::map_to_vector(llvm::seq(first, first + width), [&](int64_t lane) {
      return lane < lanes ? lane : vector::ShuffleOp::kPoisonIndex;
    });
    results.push_back(
        map(e.make<LLVM::FreezeOp>(e.make<vector::ShuffleOp>(vector, vector, taken))));
  }
  return takeLanes(e, joinLanes(e, results), 0, lanes);
}

Value qc::interleave(Emitter &e, ArrayRef<Value> vectors) {
  int64_t count = llvm::size(vectors), length = countLanes(vectors.front());
  if (llvm::isPowerOf2_64(count)) {
    Values merged(vectors);
    for (int64_t half = count / 2; half > 0; half /= 2)
      for (int64_t i : llvm::seq(half))
        merged[i] = e.make<vector::InterleaveOp>(merged[i], merged[i + half]);
    return merged.front();
  }
  Value all = joinLanes(e, vectors);
  return e.make<vector::ShuffleOp>(all, all,
                                   llvm::map_to_vector(llvm::seq(count * length), [&](int64_t i) {
                                     return i % count * length + i / count;
                                   }));
}

Value qc::zip(Emitter &e, Value a, Value b, int64_t unit, int64_t span, int64_t half) {
  int64_t length = countLanes(a);
  return e.make<vector::ShuffleOp>(a, b, llvm::map_to_vector(llvm::seq(length), [&](int64_t lane) {
                                     int64_t piece = lane % span / unit;
                                     return piece % 2 * length + lane / span * span +
                                            half * span / 2 + piece / 2 * unit + lane % unit;
                                   }));
}

/// Within each span, transposes the square of units that these vectors form.
static Values transposeUnits(Emitter &e, Values vectors, int64_t unit, int64_t span) {
  size_t count = vectors.size();
  for (size_t done = 1; done < count; done *= 2) {
    Values zipped;
    for (size_t i = 0; i < count; ++i)
      zipped.push_back(zip(e, vectors[i / 2], vectors[(i + count) / 2], unit, span,
                           static_cast<int64_t>(i % 2)));
    vectors = zipped;
  }
  return vectors;
}

/// The matrix is a square of small squares. Each of those is transposed where it lies, and then
/// they change places. Each shuffle is one instruction; given one long shuffle, LLVM takes 2.6
/// times as many.
Values qc::transposeSquare(Emitter &e, Values rows) {
  int64_t side = llvm::size(rows);
  int64_t small = std::min(side, kCheapShuffleBytes / getByteWidth(getElementTypeOrSelf(rows[0])));
  for (int64_t first = 0; first < side; first += small)
    llvm::copy(transposeUnits(e, Values(ArrayRef(rows).slice(first, small)), 1, small),
               rows.begin() + first);
  for (int64_t first : llvm::seq(small)) {
    Values spaced;
    for (int64_t row = first; row < side; row += small)
      spaced.push_back(rows[row]);
    for (auto [index, column] : llvm::enumerate(transposeUnits(e, spaced, small, side)))
      rows[first + index * small] = column;
  }
  return rows;
}
