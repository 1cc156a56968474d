// Brings a left operand into the form that the microkernel for packed weights reads.

#include "Kernels.h"
#include "Pointwise.h"
#include "quantc/Target/Panels.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// The lanes of an instruction meet one code from each of a tuple's four bytes. With 4 bits, those
/// are first the codes 0, 2, 4 and 6, and then 1, 3, 5 and 7. Split codes follow their low bits.
static SmallVector<int64_t> getUnpackingOrder(int64_t bits, int64_t lanes) {
  int64_t codesInByte = 8 / bits, codesInTuple = codesInByte * kCodeTupleBytes;
  return llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) {
    int64_t inTuple = lane % codesInTuple;
    return lane - inTuple + inTuple % kCodeTupleBytes * codesInByte + inTuple / kCodeTupleBytes;
  });
}

/// Combines the integers that `next` gives for each vector of a block's floats.
static Value reduceBlock(NestEmitter &e, const PackedFormat &format, Value floats,
                         function_ref<Value(Value, Value)> combine,
                         function_ref<Value(const Index &, Value values)> next) {
  Type f32 = e.getF32Type();
  Values lanes = {e.constant(e.getVectorType(e.getI32Type()), 0)};
  e.withLanes(std::gcd(format.blockSize, 2 * kLanes), [&] {
    lanes = e.loop(e.size(0), e.size(format.blockSize), e.getLanes(), lanes,
                   [&](const Index &at, ValueRange old) {
                     Value values = e.load(e.getVectorType(f32), e.advance(floats, f32, at));
                     return Values{e.combineParts(old.front(), next(at, values), combine,
                                                  /*inAnyOrder=*/true)};
                   });
  });
  return e.reduceLanes(lanes.front(), combine);
}

/// Stores the block's scale, and returns the factor that brings its floats to the range of bytes.
static Value scaleBlock(NestEmitter &e, const PackedFormat &format, Value floats, Value packed) {
  Type f32 = e.getF32Type();
  VectorArithmetic m{e};
  // Floats without a sign compare as their bits do, and a NaN then counts as the largest.
  Value peak = e.make<arith::BitcastOp>(
      f32, reduceBlock(
               e, format, floats, [&](Value a, Value b) { return e.make<arith::MaxSIOp>(a, b); },
               [&](const Index &, Value values) { return m.toBits(m.abs(values)); }));
  Value zero = e.constant(f32, 0), largest = e.constant(f32, kLargestBlockByte);
  e.store(m.div(peak, largest), e.advance(packed, e.getI8Type(), e.size(format.blockSize)));
  return e.select(emitCompare(e, Predicate::Equal, f32, peak, zero), zero, m.div(largest, peak));
}

static void roundBlock(NestEmitter &e, const PackedFormat &format, Value floats, Value factor,
                       Value packed) {
  Type f32 = e.getF32Type(), i32 = e.getI32Type(), byte = e.getI8Type();
  VectorArithmetic m{e};
  Value sum = reduceBlock(
      e, format, floats, [&](Value a, Value b) { return e.make<arith::AddIOp>(a, b); },
      [&](const Index &at, Value values) {
        Value scaled = m.higher(m.constant(-kLargestBlockByte), m.mul(values, e.splat(factor)));
        scaled = m.round(m.lower(m.constant(kLargestBlockByte), scaled));
        Value whole = e.make<arith::FPToSIOp>(e.getVectorType(i32), scaled);
        Value bytes = emitCast(e, whole, i32, byte);
        e.store(e.make<vector::ShuffleOp>(bytes, bytes,
                                          getUnpackingOrder(format.getLowBits(), e.getLanes())),
                e.advance(packed, byte, at));
        return whole;
      });
  Value end = e.advance(packed, byte, e.size(format.blockSize));
  e.store(e.make<arith::MulIOp>(sum, e.constant(i32, static_cast<double>(-format.getCenter()))),
          e.advance(end, f32, e.size(1)));
  if (format.hasOffsets)
    e.store(m.mul(e.load(f32, end), e.make<arith::SIToFPOp>(f32, sum)),
            e.advance(end, f32, e.size(2)));
}

/// A block's steps all depend on each other. In two short loops the processor overlaps more blocks
/// than in one long one. The factors wait after the floats.
static void roundRow(NestEmitter &e, const PackedFormat &format, const Dim &blocks, Value floats,
                     Value row) {
  Type f32 = e.getF32Type();
  auto forEachBlock = [&](function_ref<void(Value from, Value factor, Value to)> body) {
    e.loop(e.size(0), e.size(blocks), 1, [&](const Index &block) {
      body(e.advance(floats, f32, block * format.blockSize),
           e.advance(floats, f32, block + blocks * format.blockSize),
           e.advance(row, e.getI8Type(), block * format.getRowBlockBytes()));
    });
  };
  forEachBlock([&](Value from, Value factor, Value to) {
    e.store(scaleBlock(e, format, from, to), factor);
  });
  forEachBlock([&](Value from, Value factor, Value to) {
    roundBlock(e, format, from, e.load(f32, factor), to);
  });
}

void codegen::emitAnchor(NestEmitter &e, plan::PackRowsOp op) {
  Type f32 = e.getF32Type();
  PackedFormat format = op.getPacked().getFormat();
  int64_t blockSize = format.blockSize;
  Dim depth = e.shape.back(), blocks = Dim::ceilDiv(depth, blockSize), padded = blocks * blockSize;
  if (format.isInteger)
    e.reserveScratch((padded + blocks) * sizeof(float));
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
    if (format.isInteger)
      roundRow(e, format, blocks, floats, row);
  });
}
