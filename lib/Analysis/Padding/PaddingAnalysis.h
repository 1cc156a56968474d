// Follows the rows and positions of a padded batch through a function's ops; see Facts.h.
//
// An op needs no rule here if its AxisMap leaves all rows and positions independent. Some ops may
// also mix positions: a convolution may read a few neighbours, and a sum may combine all of them if
// the mask has made the padded ones neutral. No op may mix rows. Anything else is an obstacle,
// which counts only if it reaches an output.

#ifndef QUANTC_LIB_ANALYSIS_PADDING_PADDINGANALYSIS_H
#define QUANTC_LIB_ANALYSIS_PADDING_PADDINGANALYSIS_H

#include "Facts.h"

#include "quantc/Dialect/Model.h"
#include "quantc/Interpreter/SizeEvaluator.h"

#include <set>

namespace mlir::qc::padding {

/// Why nothing is known of a value.
struct Obstacle {
  Location loc;
  /// Completes a sentence that starts with the node's name.
  StringRef reason;
};

class PaddingAnalysis {
public:
  /// Analyzes the whole function.
  PaddingAnalysis(func::FuncOp function, BlockArgument mask);

  /// Null if the value may differ between the runs.
  const Facts *getFacts(Value value) const;
  /// Says why getFacts has returned null for the value.
  Obstacle getObstacle(Value value) const;
  /// How many padded positions the short run must keep for all facts to hold.
  int64_t getExtraPositions() const { return extraPositions; }
  /// The inputs whose positions meet the mask's, one to one.
  const llvm::SmallBitVector &getMaskedInputs() const { return maskedInputs; }
  /// Whether the size is the length itself.
  bool isLength(const Dim &size) const { return size == length; }

private:
  using Result = std::optional<Facts>;
  using Aligned = std::optional<std::vector<Facts>>;

  static constexpr StringLiteral kMixesRows = "lets one row of the batch depend on the others";
  static constexpr StringLiteral kReadsPadding =
      "may let padded positions change real results, since the mask does not hide them there";
  static constexpr StringLiteral kUsesSize =
      "uses the size of the batch, the padded length or a row's number as a value";
  static constexpr StringLiteral kLosesTrack =
      "regroups rows or positions in a way that is not followed";
  static constexpr StringLiteral kHasRegions =
      "is a branch or a loop, through which rows and positions are not followed";
  static constexpr StringLiteral kUnknownOp = "may combine rows, or padded and real positions";

  // In PaddingAnalysis.cpp.

  void visit(Operation *op);
  /// The facts of a result that is known even if an operand is not, such as one size of a shape.
  Result findWithoutOperands(Operation *op);
  /// The facts of an op's first result, given those of its operands.
  Result transfer(Operation *op);
  Result iota(IotaOp op);
  Result transferIndependent(Operation *op, const AxisMap &map);
  Result transferUnrelated(Operation *op, Value result);
  /// Records why the op that is being visited is an obstacle.
  std::nullopt_t refuse(StringRef why);
  /// Renames the symbols of the mask's sizes to `batch` and `length`.
  Dim renameSymbols(const Dim &size) const;
  Dims getSizes(Value value) const;
  /// Whether the size differs between the runs.
  bool varies(const Dim &size) const;
  /// Whether the elements differ between the runs.
  bool varies(const Facts &facts) const;
  bool hasVaryingAttribute(Operation *op) const;
  /// The factors of an axis that comes from no operand. Its elements only repeat, so any order
  /// would do. This takes rows, then positions, then the rest.
  std::optional<Factors> splitSize(const Dim &size, int64_t axis) const;
  /// Broadcasts operands to one shape, and so to the same factors. They must already have the
  /// result's axes.
  Aligned align(ArrayRef<Facts> operands, ArrayRef<Dim> sizes);
  Result alignOne(const Facts &operand, Value result);
  /// Aligns an op's operands with its result. Fails if the op mixes rows or positions.
  Aligned alignOperands(Operation *op, const AxisMap &map);
  /// Removes the factors of a mixed axis. Fails unless all of them are fixed.
  Result dropFixedAxis(const Facts &facts, int64_t axis);
  /// Keeps enough padding for both runs to agree on the real positions. False if none is enough.
  bool requireAgreement(const Factor &factor);
  const Facts &get(Value operand) const { return known.at(operand); }

  // In Movements.cpp.

  Result reshape(ReshapeOp op);
  Result slice(SliceOp op);
  /// Position `i` of the result reads the positions `[i + first, i + last]`.
  Result shift(Facts facts, int64_t axis, const Dim &size, int64_t first, int64_t last);
  Result pad(PadOp op);
  Result concat(ConcatOp op);
  Result slide(const Facts &facts, int64_t axis, const Window &window, const Dim &size);
  Result gather(GatherOp op, const AxisMap &map);
  /// Splits a gather's index into one digit for each factor of the table's axis.
  std::optional<SmallVector<Destination>> splitIndex(const Facts &table, int64_t axis,
                                                     const Facts &indices);

  // In Arithmetic.cpp.

  Result pointwise(Operation *op, ArrayRef<Facts> operands);
  /// Combines an axis. `isNeutral` tells whether padded elements leave the real ones' result alone.
  Result combineAxis(const Facts &facts, int64_t axis,
                     function_ref<bool(const Interval &padded, double highestReal)> isNeutral);
  Result reduce(Operation *op);
  Result softmax(SoftmaxOp op);
  Result multiply(ProductOpInterface op, const AxisMap &map);
  Result convolve(ConvOp op);

  Dim batch, length;
  /// The model's own names for those two sizes.
  Dims maskSizes;
  unsigned maskIndex;
  /// The symbols that differ between the runs: those two, and late ones that follow from them.
  std::set<Dim> varyingSymbols;
  DenseMap<Value, Facts> known;
  DenseMap<Value, Obstacle> obstacles;
  SizeEvaluator sizeEvaluator;
  StringRef reason;
  int64_t extraPositions = 0;
  llvm::SmallBitVector maskedInputs;
};

} // namespace mlir::qc::padding

#endif
