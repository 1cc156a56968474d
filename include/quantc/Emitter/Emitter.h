// Building one function of loops over vectors.

#ifndef QUANTC_EMITTER_EMITTER_H
#define QUANTC_EMITTER_EMITTER_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "quantc/Emitter/FunctionLibrary.h"
#include "quantc/Interpreter/Functions.h"

namespace mlir::qc {

class Emitter;

/// An i64 value, with arithmetic that reads as in C. Division needs operands that are not negative.
class Index {
public:
  Index(Emitter &emitter, Value value) : emitter(&emitter), value(value) {}
  operator Value() const { return value; }

  Index operator+(const Index &rhs) const { return apply<arith::AddIOp>(rhs); }
  Index operator-(const Index &rhs) const { return apply<arith::SubIOp>(rhs); }
  Index operator*(const Index &rhs) const { return apply<arith::MulIOp>(rhs); }
  Index operator/(const Index &rhs) const { return apply<arith::DivUIOp>(rhs); }
  Index operator%(const Index &rhs) const { return apply<arith::RemUIOp>(rhs); }
  Index min(const Index &rhs) const { return apply<arith::MinSIOp>(rhs); }
  Index operator+(const Dim &rhs) const { return *this + lift(rhs); }
  Index operator*(const Dim &rhs) const { return *this * lift(rhs); }
  Index operator/(const Dim &rhs) const { return *this / lift(rhs); }
  Index operator%(const Dim &rhs) const { return *this % lift(rhs); }
  Index min(const Dim &rhs) const { return min(lift(rhs)); }
  /// These comparisons return an i1.
  Value isLess(const Index &rhs) const;
  Value isEqual(const Dim &rhs) const;

private:
  Index lift(const Dim &dim) const;
  template <typename Op>
  Index apply(const Index &rhs) const;

  Emitter *emitter;
  Value value;
};

/// Memory is reached through LLVM pointers, since strides are symbolic and buffers have no fixed
/// type. Vector elements are signless.
class Emitter : public ImplicitLocOpBuilder {
public:
  using Values = SmallVector<Value>;

  /// Starts a function of the library. Its first parameter is the list of sizes.
  Emitter(FunctionLibrary &library, Location loc, StringRef kind, TypeRange moreParameters,
          TypeRange results);
  func::FuncOp finish(ValueRange results);

  /// Position 0 is the first parameter after the list of sizes.
  Value getParameter(unsigned position) { return function.getArgument(position + 1); }
  Value getSizeList() { return function.getArgument(0); }
  FunctionLibrary &getLibrary() { return library; }
  Type getPointerType() { return LLVM::LLVMPointerType::get(getContext()); }

  template <typename Op, typename... Args>
  Value make(Args &&...args) {
    return Op::create(*this, std::forward<Args>(args)...)->getResult(0);
  }
  /// Makes the function align its frame to a cache line. LLVM does not do that for spilled vectors
  /// alone, and a loop that spills can take half as long again if they straddle cache lines.
  void alignStack();
  /// Emits code that executes once, when the function starts.
  Value atEntry(function_ref<Value()> emit);

  /// A constant, or an entry of the list of sizes.
  Index size(const Dim &dim);
  /// Gives a local symbol of the SizeTable its value. `size` needs one from the function's start.
  void bindSize(const Dim &symbol, Value value) { localSizes[symbol] = value; }
  /// As `size`, but what depends on local symbols is computed here and not at the start.
  Index computeSize(const Dim &dim);
  /// The coordinates of a row-major position.
  SmallVector<Index> delinearize(Index position, ArrayRef<Dim> shape);

  /// The length of the vectors being emitted: kLanes, or more inside forEachVector.
  int64_t getLanes() const { return lanes; }
  /// Lets `body` emit vectors of `count` lanes, a multiple of kLanes.
  void withLanes(int64_t count, function_ref<void()> body);
  VectorType getVectorType(Type element) const;
  /// A scalar, or a vector with the value in each lane.
  Value constant(Type type, double value);
  Value splat(Value scalar, int64_t count);
  Value splat(Value scalar) { return splat(scalar, lanes); }
  /// The floats for a vector of `f16` or `bf16`, which registers hold as their bits.
  Value widenHalves(Value bits, Type half);
  /// The vector 0, 1, 2 and so on.
  Value laneNumbers(Type element);
  /// A mask of the first `count` lanes. For a store, `count` must be less than kLanes.
  Value firstLanes(const Index &count);
  Value select(Value condition, Value onTrue, Value onFalse) {
    return make<arith::SelectOp>(condition, onTrue, onFalse);
  }
  /// The `count` that gave a mask; null if it is not from firstLanes.
  Value findLaneCount(Value mask) const { return laneCounts.lookup(mask); }
  /// Cuts `vector` into parts of kLanes, and combines them with `total` from first to last. With
  /// `inAnyOrder`, `total` is combined last, so that a loop's iterations depend on each other
  /// through only one operation.
  Value combineParts(Value total, Value vector, function_ref<Value(Value, Value)> combine,
                     bool inAnyOrder = false);
  /// Combines the upper half of the lanes with the lower until one is left.
  Value reduceLanes(Value vector, function_ref<Value(Value, Value)> combine);

  /// Memory on the stack, aligned for any vector.
  Value allocate(Type type, int64_t count);
  /// Moves a pointer by `count` elements. A vector of counts gives a vector of pointers.
  Value advance(Value pointer, Type element, Value count);
  /// Masked lanes load as zero. No alignment is assumed.
  Value load(Type type, Value pointer, Value mask = {});
  void store(Value value, Value pointer, Value mask = {});
  /// Prefetches into the second-level cache. The address need not be valid.
  void prefetch(Value pointer);

  /// The body takes and returns the values that pass from one iteration to the next.
  Values loop(const Index &begin, const Index &end, int64_t step, ValueRange initial,
              function_ref<Values(const Index &, ValueRange)> body);
  void loop(const Index &begin, const Index &end, int64_t step,
            function_ref<void(const Index &)> body);
  /// A loop whose body also returns the next position.
  Values
  loopWithVaryingStep(const Index &begin, const Index &end, ValueRange initial,
                      function_ref<std::pair<Index, Values>(const Index &, ValueRange)> body);
  void when(Value condition, function_ref<void()> then, function_ref<void()> otherwise = nullptr);

  /// Part of an axis.
  struct Span {
    Index begin, end;
    /// The length of the whole axis. `begin` is a multiple of every vector's length, and so is
    /// `end` unless the axis ends there.
    Dim length;
    /// The most lanes to use, a multiple of kLanes. Vectors of several registers let the processor
    /// overlap long sequences of dependent instructions.
    int64_t widest = kLanes;
  };

  /// Visits the widest vectors and then narrower ones, with a null mask, and then what is left
  /// with a mask.
  Values forEachVector(Span span, ValueRange initial,
                       function_ref<Values(const Index &, Value mask, ValueRange)> body);
  void forEachVector(const Span &span, function_ref<void(const Index &, Value mask)> body);

private:
  FunctionLibrary &library;
  int64_t lanes = kLanes;
  func::FuncOp function;
  /// Marks the end of the code emitted by atEntry.
  Operation *entryEnd;
  std::map<Dim, Value> loadedSizes, localSizes;
  DenseMap<Value, Value> laneCounts;
};

template <typename Op>
Index Index::apply(const Index &rhs) const {
  return {*emitter, emitter->createOrFold<Op>(value, rhs.value)};
}

/// The type of a tensor's element in registers, and in memory, where a boolean is a byte.
Type getRegisterType(Type element);
Type getMemoryType(Type element);

} // namespace mlir::qc

#endif
