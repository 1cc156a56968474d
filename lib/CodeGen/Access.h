// Where the elements of a tensor are at run time.

#ifndef QUANTC_LIB_CODEGEN_ACCESS_H
#define QUANTC_LIB_CODEGEN_ACCESS_H

#include "quantc/Dialect/Ops.h"
#include "quantc/Interpreter/Tensor.h"

namespace mlir::qc::codegen {

struct Buffer {
  /// A block is some rows that pass between the stages of a chain, in a thread's own memory.
  enum class Place : uint8_t { Input, Output, Arena, Weights, Block };

  /// Whether a kernel may read up to QC_OVERREAD bytes past the end.
  bool allowsOverread() const { return place != Place::Input && place != Place::Output; }

  Place place;
  /// Of the input or output.
  unsigned index = 0;
  /// Of a buffer in the arena, or of one row of a block.
  Dim bytes = 0;
  /// Of a buffer in the weights.
  Tensor data = {};
};

/// The element at `index` is number `offset + dot(index, strides)` of the buffer.
struct Access {
  /// Row-major from the start of the buffer.
  static Access contiguous(const Buffer *buffer, Type element, ArrayRef<Dim> dims);

  /// Applies a reshape, broadcast, transpose, slice or window. Only a reshape can be impossible.
  std::optional<Access> view(Operation *op) const;
  /// Starts at another element.
  Access moveTo(ArrayRef<Dim> index) const;
  /// For a tensor of shape `dims` whose axes run along a larger space from `firstAxis` on.
  Access spread(ArrayRef<Dim> dims, int64_t rank, int64_t firstAxis) const;

  const Buffer *buffer;
  Type element;
  Dim offset;
  Dims strides;
};

inline bool isView(Operation *op) {
  return isa<ReshapeOp, BroadcastOp, TransposeOp, SliceOp, WindowOp>(op);
}

/// Drops axes of size 1, and merges neighbours that every access walks as one. The last `keep`
/// axes stay as they are.
void collapseAxes(Dims &shape, ArrayRef<Access *> accesses, size_t keep);
/// Adds an axis of size 1.
void insertAxis(Dims &shape, ArrayRef<Access *> accesses, size_t position);

} // namespace mlir::qc::codegen

#endif
