// Along which axes an op treats positions alone.

#ifndef QUANTC_DIALECT_AXISMAP_H
#define QUANTC_DIALECT_AXISMAP_H

#include "mlir/IR/Operation.h"
#include "quantc/Dialect/Dim.h"

namespace mlir::qc {

/// Says which axes of an op's operands run along which axes of its only result.
///
/// An axis of the result is *independent* if each position `i` along it is computed in the same
/// way, and reads only position `i` of the operand axes that map to it. An operand axis of size 1
/// is broadcast. So slicing, reordering or repeating those operand axes does the same to the
/// result. Every other axis is *mixed*: the op combines, shifts or selects its positions.
///
/// For `qc.batch_matmul` of `[b, m, k]` and `[b, k, n]`, all three axes of the result are
/// independent. The left operand's axes map to `(0, 1, mixed)`, and the right one's to
/// `(0, mixed, 2)`.
class AxisMap {
public:
  /// Starts with every axis mixed.
  explicit AxisMap(Operation *op);

  /// The map of an op whose operands all broadcast to its result; see getFirstResultAxis.
  static AxisMap pointwise(Operation *op);
  /// The map of an op whose operands are aligned with its result, and that mixes one axis.
  static AxisMap allBut(Operation *op, int64_t axis);

  /// Makes an axis of the result independent, and maps an operand's axis to it.
  void map(unsigned operand, int64_t axis, int64_t resultAxis);
  /// The same for all the operand's axes, in order.
  void mapAll(unsigned operand, int64_t firstResultAxis);
  /// Makes an axis of the result independent although no operand has it, so that it only repeats.
  void repeat(int64_t resultAxis) { independent[resultAxis] = true; }
  /// Makes an axis of the result mixed, together with the operand axes that map to it.
  void mix(int64_t resultAxis);

  bool isIndependent(int64_t resultAxis) const { return independent[resultAxis]; }
  /// Nothing if the operand's axis is mixed.
  std::optional<int64_t> getResultAxis(unsigned operand, int64_t axis) const {
    return resultAxes[operand][axis];
  }
  /// Nothing if no axis of the operand maps to this one.
  std::optional<int64_t> getOperandAxis(unsigned operand, int64_t resultAxis) const;
  /// The sizes of the mixed axes of the operands and of the result.
  Dims getMixedSizes() const;

private:
  Operation *op;
  SmallVector<SmallVector<std::optional<int64_t>, 4>, 2> resultAxes;
  SmallVector<bool, 8> independent;
};

/// Nothing if the op lacks AxisMapOpInterface. Such an op may mix all its axes.
std::optional<AxisMap> findAxisMap(Operation *op);

} // namespace mlir::qc

#endif
