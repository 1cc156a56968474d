// Follows the rows and positions of a padded batch through a function's ops; see Facts.h.
//
// An op keeps a factor if it treats each index along it alone, or along positions reads only a few
// neighbours. It may combine all positions if the mask has made the padded ones neutral. No op may
// combine rows. Anything else is an obstacle, which counts only if it reaches an output.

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
  /// For a value without facts.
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
  /// For a result that is known even if an operand is not, such as one size out of a shape.
  Result findWithoutOperands(Operation *op);
  Result transfer(Operation *op);
  Result iota(IotaOp op);
  Result transferUnrelated(Operation *op, Value result);
  /// Notes the reason for the present op, and gives no result.
  std::nullopt_t refuse(StringRef why);
  /// Spells the sizes that are the mask's as `batch` and `length`.
  Dim respell(const Dim &size) const;
  Dims getSizes(Value value) const;
  /// Whether the size differs between the runs.
  bool varies(const Dim &size) const;
  /// Whether the elements do.
  bool varies(const Facts &facts) const;
  /// The factors of an axis whose elements do not tell: rows, then positions, then the rest.
  std::optional<Factors> splitSize(const Dim &size, int64_t axis) const;
  /// Broadcasts operands to one shape, and so to the same factors. Their axes have been renumbered.
  Aligned align(ArrayRef<Facts> operands, ArrayRef<Dim> sizes);
  Result alignOne(const Facts &operand, Value result);
  /// Fails unless all factors of the axis are fixed.
  Result dropFixedAxis(const Facts &facts, int64_t axis);
  /// Has both runs agree on the real positions.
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
  Result gather(GatherOp op);
  /// Splits an index into one for each factor of the table's axis.
  std::optional<SmallVector<Destination>> splitIndex(const Facts &table, int64_t axis,
                                                     const Facts &indices);

  // In Arithmetic.cpp.

  /// An operand whose last axes are those of a result of this rank.
  Facts getTrailing(Value operand, int64_t rank) const;
  Result pointwise(Operation *op);
  /// Combines an axis. `isNeutral` tells whether padded elements leave the real ones' result alone.
  Result combineAxis(const Facts &facts, int64_t axis,
                     function_ref<bool(const Interval &padded, double highestReal)> isNeutral);
  Result reduce(Operation *op);
  Result softmax(SoftmaxOp op);
  Result multiply(ProductOpInterface op);
  Result convolve(ConvOp op);

  Dim batch, length;
  /// The same two, as the model spells them.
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
