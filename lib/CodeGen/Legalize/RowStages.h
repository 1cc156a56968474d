// Decides which ops of a ragged loop run once on the rows of all its steps.

#ifndef QUANTC_LIB_CODEGEN_LEGALIZE_ROWSTAGES_H
#define QUANTC_LIB_CODEGEN_LEGALIZE_ROWSTAGES_H

#include "quantc/Dialect/Model.h"

namespace mlir::qc::codegen {

/// Cuts the body of a ragged loop into stages that run one after another. An even stage is a loop
/// over the same steps. An odd one is *packed*: its ops run once, with the total in place of the
/// length.
///
/// A product of a step's rows and a matrix from outside is packed. Any other op joins the latest
/// stage of its inputs, where it can fuse with them, unless that is packed and the op mixes rows:
///
///     %x = qc.gather %table, %ids     0
///     %q = qc.dense %x, %w            1
///     %h = qc.reshape %q              1
///     %s = qc.batch_matmul %h, %k     2, since both operands belong to the step
///     %p = qc.softmax %s              2
///     %y = qc.dense %p, %v            3, if %v is from outside
///
/// A tensor of fixed sizes, such as the last position, counts as one row for each step. An op that
/// names an axis cannot take a further one, so it needs a first axis of 1 to hold those rows.
class RowStages {
public:
  explicit RowStages(RaggedLoopOp loop);

  static bool isPacked(unsigned stage) { return stage % 2 == 1; }
  /// Whether the op computes so little that each loop that needs it has a copy. A state cannot
  /// leave a loop, so the write that gives it is repeated too, and stores the same values again.
  static bool isRepeated(Operation *op) {
    return isa<ViewOpInterface, IotaOp, SizesOp, BindSizeOp>(op) || isStateOp(op);
  }

  unsigned getStage(Operation *op) const { return stages.at(op); }
  /// The first loop that can read the value.
  unsigned getFirstLoop(Value value) const;
  bool hasPackedStage() const { return llvm::any_of(stages.values(), isPacked); }
  /// False if a later stage needs a value or a symbol whose size follows from the step's data.
  bool canSplit() const;

  bool isInside(Value value) const { return value.getParentBlock() == body; }
  /// Whether the size can differ between the steps.
  bool varies(const Dim &size) const { return !findSymbols(size, symbols).empty(); }
  /// The first axis that is as long as the step, or else a fixed multiple of that, as the rows of
  /// experts are. Without one, the steps' values are stacked.
  std::optional<int64_t> findJoinedAxis(ArrayRef<Dim> dims) const;
  /// The same, if no other size of the value varies.
  std::optional<int64_t> findRowAxis(Value value) const;
  /// Whether the op takes the values of all steps as they are stacked, along a further first axis.
  bool takesStacks(Operation *op) const;
  /// The axis along which any other packed op's result has its rows, and their number in a step.
  std::optional<std::pair<int64_t, Dim>> findRows(Operation *op) const;
  /// Whether an operand of such an op has those rows too, so that the op takes it for all steps.
  bool hasRows(OpOperand &operand, const Dim &rows) const;
  /// The values from the loop's body that an op or its regions read.
  SetVector<Value> getInputs(Operation *op) const;
  /// The other ops of the body that bind a symbol which this one uses.
  SetVector<Operation *> getBinders(Operation *op) const;

private:
  bool canStack(Value value) const;
  bool treatsRowsAlone(Operation *op) const;
  bool canSpread(Value value) const;
  unsigned chooseStage(Operation *op) const;
  bool hasInputsIn(Operation *op, unsigned stage) const;
  bool reaches(Value value, unsigned stage) const;

  Block *body;
  Dim length;
  /// The symbols of the loop, those that its body binds, and in a batch loop the inputs' sizes.
  llvm::StringSet<> symbols;
  llvm::StringMap<Operation *> binders;
  DenseMap<Operation *, unsigned> stages;
};

} // namespace mlir::qc::codegen

#endif
