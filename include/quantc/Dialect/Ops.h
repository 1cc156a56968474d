// The qc dialect, its attributes and its ops.

#ifndef QUANTC_DIALECT_OPS_H
#define QUANTC_DIALECT_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "quantc/Dialect/AxisMap.h"
#include "quantc/Dialect/Layout.h"
#include "quantc/Dialect/Types.h"

namespace mlir::qc {

/// Marks an op whose result elements each follow from one element of each operand.
template <typename ConcreteOp>
class Pointwise : public OpTrait::TraitBase<ConcreteOp, Pointwise> {
public:
  AxisMap getAxisMap() { return AxisMap::pointwise(this->getOperation()); }
};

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
  AxisMap getAxisMap() {
    return AxisMap::allBut(this->getOperation(), static_cast<ConcreteOp *>(this)->getAxis());
  }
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

/// The limit on a late size and on a loop's steps. No run has the memory or the time for more.
inline constexpr int64_t kMaxLateSize = int64_t{1} << 48;
/// Late symbols with their new values, which are all computed before any symbol changes.
using SizeBindings = std::map<std::string, Dim>;

/// The layout of `qc.block_dense`'s codes: the columns in a panel, and the consecutive bytes that
/// belong to one column.
inline constexpr int64_t kCodePanelColumns = 16, kCodeTupleBytes = 4;
/// The longest block whose integer sum a float holds exactly.
inline constexpr int64_t kMaxIntegerBlock = 512;

/// Receives one condition: `margins` must all be non-negative, and `describe` returns the error
/// message for when one is not.
using RequireFn = function_ref<void(ArrayRef<Dim> margins, function_ref<std::string()> describe)>;
/// Whether an op with RequirementsOpInterface has a requirement that is not known to hold.
bool hasOpenRequirements(Operation *op);

/// For an operand of a pointwise op, the result axis that its first axis runs along. Its other
/// axes follow in order. The op's `axis`, if it needs one, must be resolved.
int64_t getFirstResultAxis(OpOperand &operand);

/// The attribute for an optional axis; null if there is none.
IntegerAttr getAxisAttr(MLIRContext *context, std::optional<int64_t> axis);

/// Checks `0 <= axis < rank`.
LogicalResult verifyAxis(Operation *op, int64_t axis, int64_t rank);
/// Checks that there is one index for each row of a product's left operand.
LogicalResult verifyRowIndices(Operation *op, Value lhs, Value indices);
/// Checks the shape of an op's only result.
LogicalResult verifyResultDims(Operation *op, ArrayRef<Dim> expected);

} // namespace mlir::qc

#include "quantc/Dialect/Dialect.h.inc"
#include "quantc/Dialect/Enums.h.inc"
#include "quantc/Dialect/Interfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "quantc/Dialect/Attributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "quantc/Dialect/Types.h.inc"

#define GET_OP_CLASSES
#include "quantc/Dialect/Ops.h.inc"

namespace mlir::qc {

/// The axis that an op works along, if it has one.
inline std::optional<int64_t> findAxis(Operation *op) {
  auto along = dyn_cast<AxisOpInterface>(op);
  return along ? along.getOptionalAxis() : std::nullopt;
}
/// The same, for an op that is known to have one.
inline int64_t getAxis(Operation *op) { return *findAxis(op); }

/// Whether the op is a view that has each element of its input exactly once. `op` may be null.
inline bool isRearrangement(Operation *op) {
  auto view = dyn_cast_if_present<ViewOpInterface>(op);
  return view && !view.repeatsElements() && !view.dropsElements();
}

/// Where the input of a reshape or a transpose must lie for its result to lie at `result`. Nothing
/// for any other op, or if no strides express it.
std::optional<Layout> findInputLayout(Operation *view, const Layout &result);

/// These take a cache or another state as their first operand. A write has the values as its
/// second.
inline bool isStateRead(Operation *op) { return isa_and_present<CacheReadOp, StateReadOp>(op); }
inline bool isStateWrite(Operation *op) { return isa<CacheAppendOp, StateUpdateOp>(op); }
inline bool isStateOp(Operation *op) {
  return isa<StateOp>(op) || isStateRead(op) || isStateWrite(op);
}

/// The ops of one kind in `root`, also those in regions, in the order in which they are written.
template <typename Op>
SmallVector<Op> collectOps(Operation *root) {
  SmallVector<Op> ops;
  root->walk<WalkOrder::PreOrder>([&](Op op) { ops.push_back(op); });
  return ops;
}

/// How a reduction or a running sum combines its elements.
Combiner getCombiner(Operation *op);
/// Whether the op is a sum or a product of signed integers that does not wrap.
bool isSaturating(Operation *op);
/// Whether combining never rounds, so that the order plays no part.
inline bool isExact(Combiner combiner, Type element) {
  return !isReal(element) || combiner == Combiner::Min || combiner == Combiner::Max;
}
/// The combiner's identity element, as a tensor of rank 0. `combiner` must not be Replace.
DenseElementsAttr getNeutralValue(Combiner combiner, Type element);

/// The error message for an index of a gather or scatter that is out of range. It names the inputs
/// that the indices come from.
std::string describeBadIndex(Operation *op);

/// Builds the minimum and the maximum of the input, each of rank 0, widened to include zero.
std::pair<Value, Value> createRangeEnds(OpBuilder &builder, Location loc, Value input);
/// The scale and `ui8` zero point that span the input, as in ONNX's DynamicQuantizeLinear.
std::pair<Value, Value> chooseByteParameters(OpBuilder &builder, Location loc, Value input);

/// A constant of rank 0. `value` must be exact in an integer `element`.
Value createScalar(OpBuilder &builder, Location loc, Type element, double value);

} // namespace mlir::qc

#endif
