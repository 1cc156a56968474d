// Formulas for the elements of what a generator computes from sizes alone, such as masks and
// angles.

#ifndef QUANTC_ANALYSIS_POSITIONFORMULAS_H
#define QUANTC_ANALYSIS_POSITIONFORMULAS_H

#include "quantc/Analysis/Index.h"
#include "quantc/Dialect/Model.h"
#include "quantc/Interpreter/SizeEvaluator.h"

namespace mlir::qc {

/// The value of one element. Two elements with the same text are equal, whatever their symbols
/// stand for.
struct Formula {
  std::string text;
  /// Set if the element is known to be this whole number.
  std::optional<Dim> integer = std::nullopt;
  /// Set if the element is known to be this constant.
  std::optional<double> constant = std::nullopt;
};

/// Whether all the sizes in the op's attributes, such as the start of a slice, are constants.
bool hasConstantAttributes(Operation *op);

/// Derives an element's formula by following its index back through the ops that compute it.
///
/// For example, a mask `iota(past + new) <= iota(new) + past` has the element 0 at row `q` and
/// column `past + q + 1 + d`, for all `q` and `d`. An element that cannot be followed gets a
/// formula that equals no other.
class PositionFormulas {
public:
  /// The numbers of earlier and new tokens in a run.
  struct Run {
    Dim past, count;
  };

  explicit PositionFormulas(func::FuncOp generator);

  /// Writes a size in terms of `count` and `total`, without the clamps that never take effect.
  Dim normalize(const Dim &size) const;
  /// The value's sizes, normalized. The digits of an index must have sizes in this form.
  Dims getSizes(Value value) const;

  Formula evaluate(Value value, const Index &index, const Run &run);
  /// What the element at `index` of an op's result reads of an operand. The op must have an
  /// AxisMap, and the formula stands for all positions of the operand's mixed axes.
  Formula evaluate(OpOperand &operand, const Index &index, const Run &run);

  /// If the value is one integer that changes only where the total length passes some constants,
  /// returns those, and from then on treats the value as the same in all runs.
  std::optional<std::set<int64_t>> findSwitches(Value value, bool takesOneToken);
  /// Whether findSwitches has succeeded for the value.
  bool isSwitched(Value value) const { return switched.contains(value); }

  /// The number of new tokens, and that of all tokens.
  const Dim count, total = Dim::symbol("all tokens");

private:
  Formula at(Value value, const Index &index);
  Formula atOperand(OpOperand &operand, const AxisMap &map, const Index &index);
  /// The element at `position` along one axis.
  Formula along(Value value, Index index, int64_t axis, const Dim &position);
  Formula evaluateOp(Operation *op, const Index &index);
  Formula evaluateConstant(ConstantOp op, const Index &index);
  Formula evaluateConcat(ConcatOp op, const Index &index);
  Formula evaluateGather(GatherOp op, const Index &index);
  Formula evaluateScatter(ScatterOp op, const Index &index);
  Formula evaluateReduction(Operation *op, const Index &index);
  /// For an op without a rule of its own, of which only the AxisMap is known.
  Formula evaluateMapped(Operation *op, const Index &index);
  Formula evaluatePointwise(Operation *op, ArrayRef<Formula> operands);

  /// Whether a size is never negative in a run that fits the context.
  bool holdsInContext(const Dim &margin) const;
  /// Removes each minimum and maximum that goes the same way in all runs that fit the context.
  Dim dropClamps(const Dim &size) const;
  /// The value of a size in the run that is being evaluated.
  Dim resolve(const Dim &size);
  /// The same for a symbol that a branch binds.
  Dim resolveChosenSize(IfOp branch, const std::string &symbol);
  Dim flatten(const Position &position);
  /// A symbol for any position of an axis. It differs from those that the callers of this
  /// evaluation have made.
  Dim makeAnyPosition(int64_t axis) const;
  /// The result of `op` as an uninterpreted function: equal arguments give an equal formula.
  Formula apply(Operation *op, ArrayRef<Formula> arguments);
  Formula makeUnknown() { return {"?" + std::to_string(unknowns++)}; }

  Dim past;
  int64_t contextLength;
  Run run;
  int depth = 0, unknowns = 0;
  SizeEvaluator sizes;
  /// The branch that binds each late symbol, and the symbols that resolveChosenSize has made.
  llvm::StringMap<IfOp> branches;
  std::set<Dim> chosenSizes;
  DenseMap<Value, Formula> switched;
  std::map<std::pair<void *, Dims>, Formula> known;
  std::map<std::pair<Operation *, std::string>, size_t> applications;
};

} // namespace mlir::qc

#endif
