// Brings a left operand into the form that the microkernel for packed weights reads.

#include "Kernels.h"
#include "Pointwise.h"
#include "quantc/Target/Panels.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// The lanes of an instruction meet one code from each of a tuple's four bytes. With 4 bits, those
/// are first the codes 0, 2, 4 and 6, and then 1, 3, 5 and 7. Split codes follow their low bits.
static SmallVector<int64_t> getUnpackingOrder(int64_t bits) {
  int64_t codesInByte = 8 / bits, codesInTuple = codesInByte * kCodeTupleBytes;
  return llvm::map_to_vector(llvm::seq<int64_t>(kLanes), [&](int64_t lane) {
    int64_t inTuple = lane % codesInTuple;
    return lane - inTuple + inTuple % kCodeTupleBytes * codesInByte + inTuple / kCodeTupleBytes;
  });
}

static void roundBlock(NestEmitter &e, const PackedFormat &format, Value floats, Value packed) {
  Type f32 = e.getF32Type(), i32 = e.getI32Type(), byte = e.getI8Type();
  VectorArithmetic m{e};
  Value zeros = e.constant(e.getVectorType(i32), 0);
  auto reduceBlock = [&](function_ref<Value(Value, Value)> combine,
                         function_ref<Value(const Index &, Value values)> next) {
    Values lanes = e.loop(e.size(0), e.size(format.blockSize), kLanes, zeros,
                          [&](const Index &at, ValueRange old) {
                            Value values = e.load(e.getVectorType(f32), e.advance(floats, f32, at));
                            return Values{combine(old.front(), next(at, values))};
                          });
    return e.reduceLanes(lanes.front(), combine);
  };
  // Floats without a sign compare as their bits do, and a NaN then counts as the largest.
  Value peak = e.make<arith::BitcastOp>(
      f32, reduceBlock([&](Value a, Value b) { return e.make<arith::MaxSIOp>(a, b); },
                       [&](const Index &, Value values) {
                         return e.make<arith::BitcastOp>(zeros.getType(), m.abs(values));
                       }));
  Value zero = e.constant(f32, 0), largest = e.constant(f32, kLargestBlockByte);
  Value inverse = e.splat(
      e.select(emitCompare(e, Predicate::Equal, f32, peak, zero), zero, m.div(largest, peak)));
  Value sum = reduceBlock(
      [&](Value a, Value b) { return e.make<arith::AddIOp>(a, b); },
      [&](const Index &at, Value values) {
        Value scaled = m.higher(m.constant(-kLargestBlockByte), m.mul(values, inverse));
        scaled = e.make<math::RoundEvenOp>(m.lower(m.constant(kLargestBlockByte), scaled));
        Value whole = e.make<arith::FPToSIOp>(zeros.getType(), scaled);
        Value bytes = emitCast(e, whole, i32, byte);
        e.store(e.make<vector::ShuffleOp>(bytes, bytes, getUnpackingOrder(format.getLowBits())),
                e.advance(packed, byte, at));
        return whole;
      });
  Value end = e.advance(packed, byte, e.size(format.blockSize));
  Value scale = m.div(peak, largest);
  e.store(scale, end);
  e.store(e.make<arith::MulIOp>(sum, e.constant(i32, static_cast<double>(-format.getCenter()))),
          e.advance(end, f32, e.size(1)));
  if (format.hasOffsets)
    e.store(m.mul(scale, e.make<arith::SIToFPOp>(f32, sum)), e.advance(end, f32, e.size(2)));
}

void codegen::emitAnchor(NestEmitter &e, plan::PackRowsOp op) {
  Type f32 = e.getF32Type();
  PackedFormat format = op.getPacked().getFormat();
  int64_t blockSize = format.blockSize;
  Dim depth = e.shape.back(), blocks = Dim::ceilDiv(depth, blockSize), padded = blocks * blockSize;
  if (format.isInteger)
    e.reserveScratch(padded * sizeof(float));
  e.forEachTask(ArrayRef(e.shape).drop_back(), [&](SmallVector<Index> point) {
    Value row = e.getAddress(Access::of(op.getRows()), point);
    Value floats = format.isInteger ? e.getScratch() : row;
    Value zeros = e.constant(e.getVectorType(f32), 0);
    point.push_back(e.size(0));
    e.forEachVector({e.size(0), e.size(depth), depth}, [&](const Index &at, Value mask) {
      point.back() = at;
      Value values = e.evaluate(op.getInput(), {point, point.size() - 1, mask});
      e.store(mask ? e.select(mask, values, zeros) : values, e.advance(floats, f32, at));
    });
    e.loop(e.size(Dim::ceilDiv(depth, kLanes) * kLanes), e.size(padded), kLanes,
           [&](const Index &at) { e.store(zeros, e.advance(floats, f32, at)); });
    if (!format.isInteger)
      return;
    e.loop(e.size(0), e.size(blocks), 1, [&](const Index &block) {
      roundBlock(e, format, e.advance(floats, f32, block * blockSize),
                 e.advance(row, e.getI8Type(), block * format.getRowBlockBytes()));
    });
  });
}
