// Follows a transpose through a reshape, as where tokens become a feature map.

#ifndef QUANTC_INTERPRETER_TRANSPOSES_H
#define QUANTC_INTERPRETER_TRANSPOSES_H

#include "quantc/Dialect/Ops.h"

namespace mlir::qc {

/// If `op` only splits the last axis of a transpose's result, the permutation that would give its
/// result had the axis been split before the transpose. Otherwise empty.
inline SmallVector<int64_t> findTransposeAfterSplit(ReshapeOp op) {
  auto source = op.getInput().getDefiningOp<TransposeOp>();
  if (!source || getRank(source) == 0 || getRank(op) <= getRank(source))
    return {};
  int64_t kept = getRank(source) - 1, added = getRank(op) - getRank(source);
  int64_t split = source.getPerm().back();
  Dims from = getDims(source), to = getDims(op);
  if (split == kept || ArrayRef(from).take_front(kept) != ArrayRef(to).take_front(kept))
    return {};
  SmallVector<int64_t> order;
  for (int64_t axis : source.getPerm().drop_back())
    order.push_back(axis > split ? axis + added : axis);
  llvm::append_range(order, llvm::seq_inclusive(split, split + added));
  return order;
}

} // namespace mlir::qc

#endif
