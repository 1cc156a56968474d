// Which algorithms can compute a product. The schedule pass chooses among them, and the packing
// passes check the schedule that they are given against the same rules.

#ifndef QUANTC_LIB_CODEGEN_PLAN_GEMM_H
#define QUANTC_LIB_CODEGEN_PLAN_GEMM_H

#include "NestBuilder.h"
#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"

namespace mlir::qc::codegen {

/// The contiguous pieces in which a microkernel reads one row of the left operand.
struct Segments {
  /// Cuts each segment into equal ones of `depth` terms, which must divide its length.
  Segments cut(int64_t depth) const;

  /// The number of terms in each segment.
  Dim length;
  /// The grid on which they lie. Both lists are empty if there is one segment.
  Dims shape = {}, strides = {};
};

/// A `plan.product` as matrices, for one target.
class Gemm {
public:
  Gemm(plan::ProductOp op, const Target &target);

  /// Reports an error unless qc-legalize-products has given the op what its target needs.
  LogicalResult checkOperands() const;
  /// Says why the algorithm cannot compute the product, or returns nothing if it can.
  std::optional<StringRef> findObstacle(plan::Algorithm algorithm) const;

  /// The algorithm must have no obstacle.
  Segments getSegments(plan::Algorithm algorithm) const;
  Panels getPanels(Tile tile, const Segments &segments) const;
  /// Packs all matrices of constant weights into one list. With K blocking, each segment becomes a
  /// matrix of its own.
  Tensor packWeights(Panels panels, bool isKBlocked) const;
  /// Whether the instruction could saturate, with no zero point to prevent that. `weights` are in
  /// panels, or null if only a run knows them.
  bool couldSaturate(const Tensor *weights) const;

  /// Whether the right operand is known at compile time, and so can be packed then.
  bool hasConstantWeights() const;
  bool isFloat() const { return lhs.element.isF32() && !packed; }
  Dim countRows() const { return product(ArrayRef(shape).drop_back()); }
  Dim countMatrices() const { return product(ArrayRef(matrices).drop_back(2)); }

  const Target &target;
  const Multiplier &multiplier;
  const std::optional<PackedFormat> packed;
  /// The nest's shape, which ends in the rows and the columns.
  const Dims shape;
  const Dim depth;
  const bool hasInt64Sums;
  const Access lhs;
  /// The right operand, and its shape `[batch..., depth, columns]`. A matrix that the nest repeats
  /// along a batch axis is listed only once.
  Access rhs;
  Dims matrices;
  /// Set if the right operand is a state that lies in panels already.
  plan::StateOp cache;

private:
  bool canRead(const Dim &length, const Dim &stride) const;
  std::optional<StringRef> findObstacleToSegments() const;
  std::optional<StringRef> findObstacleToWinograd() const;

  mutable plan::ProductOp op;
  /// The terms of one row of the left operand, with all axes merged that can be.
  Dims termShape;
  Layout termLayout;
};

/// The weights of a depthwise convolution, if the target can multiply them with its dot instruction
/// and each instruction would take more than one line of the window.
std::optional<Tensor> findDotWeights(plan::DepthwiseOp op, const Target &target);

} // namespace mlir::qc::codegen

#endif
