// What is known of one tensor, in two runs of a model. The long run has a whole padded batch. The
// short run has one row, cut after its real positions and a few extra ones.
//
// Take the scores of attention, `[batch * 12, length, length]`. Their axes have the factors row,
// 12, position and position. Their elements fall into four cases, by which of the two positions are
// padding, and the mask gives those with a padded key a range far below the others.

#ifndef QUANTC_LIB_ANALYSIS_PADDING_FACTS_H
#define QUANTC_LIB_ANALYSIS_PADDING_FACTS_H

#include "Interval.h"

#include "quantc/Analysis/Index.h"
#include "llvm/ADT/SmallBitVector.h"

namespace mlir::qc::padding {

/// An axis, or one of the axes that a reshape has merged into it. An axis of size 1 has none.
struct Factor {
  enum class Kind : uint8_t {
    /// Counts the rows of the batch.
    Row,
    /// Counts the positions of a row. Its size is the length plus a constant.
    Position,
    /// Has the same size in both runs.
    Fixed
  };
  static constexpr int64_t kUnlimited = INT32_MAX;

  bool isPosition() const { return kind == Kind::Position; }

  Kind kind;
  Dim size;
  int64_t axis;
  /// How many of the short run's last positions may differ from the long run's. A convolution adds
  /// to this, since it reads positions beyond the cut.
  int64_t lookahead = 0;
  /// The most padded positions on which the two runs agree, however long the short one is. If this
  /// is negative, real positions may differ too.
  int64_t agreeingPadding = kUnlimited;
  /// The inputs of the model that this factor comes from, by their numbers.
  llvm::SmallBitVector inputs = {};
};
using Factors = SmallVector<Factor, 4>;

/// An integer tensor as `terms + rest`. The terms are a polynomial in sizes and in the symbols
/// below. The rest comes from data, and is the same in both runs.
struct IndexFormula {
  /// An element's index along the factor with this number.
  static Dim getIndex(size_t factor);
  /// The number of real positions in the element's row, which is at least 1.
  static Dim getCount();
  /// Stands for an index that an op has made unknown.
  static Dim getUnknown();

  Dim terms;
  Interval rest = Interval::of(0);
};

/// Whether the tensor has a type that can have a formula.
inline bool holdsIndices(Value value) {
  Type element = getElementTypeOrSelf(value);
  return element.isSignlessInteger(32) || element.isSignlessInteger(64);
}

/// Says where a factor of an op's operand ends up in the result.
struct Destination {
  /// The factor of the result that has the same positions. If there is none, the op reads only real
  /// positions.
  std::optional<size_t> factor;
  /// The index along the operand's factor, in terms of the result's indices.
  Dim index = IndexFormula::getUnknown();
};

/// The index of any element of a tensor with these factors. Each factor is a digit, whose value is
/// IndexFormula::getIndex of its number.
Position getDigits(ArrayRef<Factor> factors);

/// A set of position factors, with a bit for each in their order. As a case, it is the elements
/// whose index is padding along these factors, and real along the others.
using Case = unsigned;

/// Both runs give the tensor the same elements, except as its factors and its formula say.
struct Facts {
  Facts(Factors factors, const Interval &range);

  /// The bit of a position factor in a case.
  Case getBit(size_t factor) const;
  /// The numbers of the factors of one axis.
  SmallVector<size_t> findFactors(int64_t axis) const;
  /// The range of all elements.
  Interval uniteCases() const;
  /// Gives all cases one range, and drops the formula.
  void forgetCases(const Interval &range);

  /// The formula if there is one, and otherwise one that holds only the elements' range.
  IndexFormula getFormula() const;
  /// Bounds a polynomial over the elements of one case, or over the diagonal if no case is given.
  Interval bound(const Dim &terms, std::optional<Case> which) const;
  /// Sets the formula, and narrows the ranges by it.
  void setFormula(const IndexFormula &given);

  /// The same elements under other factors, given a destination for each present one.
  Facts moveTo(Factors others, ArrayRef<Destination> destinations) const;
  /// The facts without the factors of one axis. Along a position factor, only the real elements
  /// count from then on.
  Facts dropAxis(int64_t axis) const;
  /// Moves the factors of an operand to the axes of the result. Those on a mixed axis go to
  /// `mixedAxis`. The factors stay in the order of their axes.
  Facts mapAxes(const AxisMap &map, unsigned operand, int64_t mixedAxis = 0) const;

  Factors factors;
  /// A range for each case.
  SmallVector<Interval> cases;
  /// The range of the real elements whose index is the same along all position factors. It shows
  /// that a query sees at least itself, as under a local window.
  Interval diagonal;
  /// With a formula the elements may differ between the runs, as `row * length + position` does.
  std::optional<IndexFormula> formula;
};

} // namespace mlir::qc::padding

#endif
