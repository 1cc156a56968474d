// The qc dialect, its attributes and its ops.

#ifndef QUANTC_DIALECT_OPS_H
#define QUANTC_DIALECT_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "quantc/Dialect/Types.h"

namespace mlir::qc {

/// Marks an op whose result elements each follow from one element of each operand.
template <typename ConcreteOp>
class Pointwise : public OpTrait::TraitBase<ConcreteOp, Pointwise> {};

LogicalResult verifyBroadcasts(Operation *op);

/// Marks an op whose result has its operands' shapes, broadcast.
template <typename ConcreteOp>
class Broadcasts : public OpTrait::TraitBase<ConcreteOp, Broadcasts> {
public:
  static LogicalResult verifyTrait(Operation *op) { return verifyBroadcasts(op); }
};

LogicalResult verifyReduction(Operation *op);

/// Marks an op that combines the elements along its `axis` into one.
template <typename ConcreteOp>
class Reduction : public OpTrait::TraitBase<ConcreteOp, Reduction> {
public:
  static LogicalResult verifyTrait(Operation *op) { return verifyReduction(op); }
};

/// A window that slides along one axis.
struct Window {
  /// Each must be below this, so that no product of two overflows.
  static constexpr int64_t kLimit = int64_t{1} << 31;

  bool isValid() const {
    return std::min({size, step, dilation}) > 0 && std::max({size, step, dilation}) < kLimit;
  }
  int64_t getSpan() const { return (size - 1) * dilation + 1; }
  Dim countIn(const Dim &length) const { return Dim::floorDiv(length - getSpan(), step) + 1; }

  int64_t size, step = 1, dilation = 1;
};

/// The attribute `axis` of an op that has one.
inline int64_t getAxis(Operation *op) { return op->getAttrOfType<IntegerAttr>("axis").getSInt(); }

/// For an operand of a pointwise op, the result axis that its first axis runs along. Its other
/// axes follow in order. The op's `axis`, if it needs one, must be resolved.
int64_t getFirstResultAxis(OpOperand &operand);

/// The attribute for an optional axis; null if there is none.
IntegerAttr getAxisAttr(MLIRContext *context, std::optional<int64_t> axis);

/// Checks `0 <= axis < rank`.
LogicalResult verifyAxis(Operation *op, int64_t axis, int64_t rank);
/// Checks the shape of an op's only result.
LogicalResult verifyResultDims(Operation *op, ArrayRef<Dim> expected);

} // namespace mlir::qc

#include "quantc/Dialect/Dialect.h.inc"
#include "quantc/Dialect/Enums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "quantc/Dialect/Attributes.h.inc"

#define GET_OP_CLASSES
#include "quantc/Dialect/Ops.h.inc"

namespace mlir::qc {

/// What `qc.dense`, `qc.batch_matmul` and `qc.conv` have in common.
struct Product {
  static std::optional<Product> match(Operation *op);

  /// The last axis of `rhs` that is summed over.
  int64_t getRhsDepthAxis() const { return getRank(rhs) - (isa<BatchMatmulOp>(op) ? 2 : 1); }
  /// The axis of `rhs` that becomes the result's last.
  int64_t getRhsColumnAxis() const { return isa<BatchMatmulOp>(op) ? getRank(rhs) - 1 : 0; }
  /// The length of each sum.
  Dim getDepth() const;
  Value getResult() const { return op->getResult(0); }
  bool isInteger() const { return !getElementTypeOrSelf(getResult()).isF32(); }
  /// Builds the same kind of product on other operands.
  Value rebuild(OpBuilder &builder, Value newLhs, Value newRhs, Type element,
                Value newLhsZeroPoint = {}, Value newRhsZeroPoint = {}) const;

  Operation *op;
  Value lhs, rhs, lhsZeroPoint, rhsZeroPoint;
};

/// How a reduction or a running sum combines its elements.
Combiner getCombiner(Operation *op);
/// The value of rank 0 that leaves any other as it is. `combiner` is not Replace.
DenseElementsAttr getNeutralValue(Combiner combiner, Type element);

/// What to say when an index of a gather or scatter is out of range. Names the inputs that the
/// indices come from.
std::string describeBadIndex(Operation *op);

/// The lowest and the highest of the elements and zero, each of rank 0.
std::pair<Value, Value> createRangeEnds(OpBuilder &builder, Location loc, Value input);
/// The scale and `ui8` zero point that span the input, as in ONNX's DynamicQuantizeLinear.
std::pair<Value, Value> chooseByteParameters(OpBuilder &builder, Location loc, Value input);

/// A constant of rank 0. `value` must be exact in an integer `element`.
Value createScalar(OpBuilder &builder, Location loc, Type element, double value);

} // namespace mlir::qc

#endif
