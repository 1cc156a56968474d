// Formulas for the elements of what a generator computes from sizes alone, such as masks and
// angles.

#ifndef QUANTC_ANALYSIS_POSITIONFORMULAS_H
#define QUANTC_ANALYSIS_POSITIONFORMULAS_H

#include "quantc/Dialect/Model.h"
#include "quantc/Interpreter/SizeEvaluator.h"

namespace mlir::qc {

/// One element. Two with the same text are equal, whatever their symbols stand for.
struct Formula {
  std::string text;
  /// Set if the element is known to be this whole number, or this constant.
  std::optional<Dim> whole = std::nullopt;
  std::optional<double> constant = std::nullopt;
};

/// For example, a mask `iota(past + new) <= iota(new) + past` has the element 0 at row `q` and
/// column `past + q + 1 + d`, for all `q` and `d`. What cannot be followed equals nothing else.
class PositionFormulas {
public:
  /// The numbers of earlier and new tokens in a run.
  struct Run {
    Dim past, count;
  };
  /// An axis that joins several, such as heads and tokens, has a digit for each. `size` is spelled
  /// as getSizes spells it.
  struct Digit {
    Dim value, size;
  };
  using Position = SmallVector<Digit, 1>;
  using Index = SmallVector<Position, 4>;

  explicit PositionFormulas(func::FuncOp generator);

  /// The value's sizes, in terms of `count` and `total`.
  Dims getSizes(Value value) const;
  Dim respell(const Dim &size) const;

  Formula evaluate(Value value, const Index &index, const Run &run);

  /// If the value is one integer that changes only where the total length passes some constants,
  /// returns those, and from then on treats the value as the same in all runs.
  std::optional<std::set<int64_t>> findSwitches(Value value, bool takesOneToken);

  /// The number of new tokens, and that of all tokens.
  const Dim count, total = Dim::symbol("all tokens");

private:
  Formula at(Value value, const Index &index);
  Formula evaluateOp(Operation *op, const Index &index);
  Formula evaluateConstant(ConstantOp op, const Index &index);
  Formula evaluateReshape(ReshapeOp op, const Index &index);
  Formula evaluateConcat(ConcatOp op, const Index &index);
  Formula evaluateGather(GatherOp op, const Index &index);
  Formula evaluateScatter(ScatterOp op, const Index &index);
  Formula evaluateReduction(Operation *op, const Index &index);
  Formula evaluateProduct(BatchMatmulOp op, const Index &index);
  Formula evaluatePointwise(Operation *op, const Index &index);
  /// The element of an operand that is broadcast, with its axes placed from `firstAxis` on.
  Formula atBroadcast(Value operand, const Index &index, int64_t firstAxis);
  /// The element at `position` along one axis.
  Formula along(Value value, Index index, int64_t axis, const Dim &position);

  bool holdsInContext(const Dim &margin) const;
  /// Settles each minimum and maximum that goes the same way for all runs that fit the context.
  Dim dropClamps(const Dim &size) const;
  /// A size in the run that is being evaluated.
  Dim resolve(const Dim &size) const;
  Dim flatten(const Position &position) const;
  /// Stands for any position. It differs from those that the callers of this evaluation made.
  Dim makeAnyPosition() const { return Dim::symbol("any " + std::to_string(depth)); }
  /// What `op` makes of these arguments.
  Formula apply(Operation *op, ArrayRef<Formula> arguments);
  Formula makeUnknown() { return {"?" + std::to_string(unknowns++)}; }

  Dim past;
  int64_t contextLength;
  Run run;
  int depth = 0, unknowns = 0;
  SizeEvaluator sizes;
  DenseMap<Value, Formula> switched;
  std::map<std::pair<void *, Dims>, Formula> known;
  std::map<std::pair<Operation *, std::string>, size_t> applications;
};

} // namespace mlir::qc

#endif
