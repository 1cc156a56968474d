#include "Access.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

Access Access::contiguous(const Buffer *buffer, Type element, ArrayRef<Dim> dims) {
  Access access = {buffer, element, 0, {}};
  for (size_t axis = 0; axis < dims.size(); ++axis)
    access.strides.push_back(product(dims.drop_front(axis + 1)));
  return access;
}

Access Access::moveTo(ArrayRef<Dim> index) const {
  Access result = *this;
  for (auto [position, stride] : llvm::zip_equal(index, strides))
    result.offset = result.offset + position * stride;
  return result;
}

Access Access::spread(ArrayRef<Dim> dims, int64_t rank, int64_t firstAxis) const {
  Access result = {buffer, element, offset, Dims(rank, 0)};
  for (auto [axis, size] : llvm::enumerate(dims))
    if (size != 1)
      result.strides[firstAxis + axis] = strides[axis];
  return result;
}

/// A reshape keeps its data in place if each new axis lies within one evenly spaced run of old
/// ones.
static std::optional<Access> reshape(Access access, Dims runs, ArrayRef<Dim> to) {
  collapseAxes(runs, &access, 0);
  Dims runStrides = std::exchange(access.strides, Dims(to.size(), 0));
  Dim covered = 1;
  for (size_t axis = to.size(); axis-- > 0 && !runs.empty();) {
    access.strides[axis] = runStrides.back() * covered;
    covered = covered * to[axis];
    // The first run takes whatever is left, since the totals are checked to be equal.
    if (runs.size() > 1 && covered == runs.back()) {
      runs.pop_back();
      runStrides.pop_back();
      covered = 1;
    }
  }
  return runs.size() <= 1 ? std::optional(access) : std::nullopt;
}

std::optional<Access> Access::view(Operation *op) const {
  Dims from = getDims(op->getOperand(0)), to = getDims(op->getResult(0));
  if (isa<ReshapeOp>(op))
    return reshape(*this, from, to);
  if (isa<BroadcastOp>(op)) {
    auto rank = static_cast<int64_t>(to.size());
    int64_t first = rank - static_cast<int64_t>(from.size());
    Access result = spread(from, rank, first);
    // An open size is either the result's or 1, so the quotient keeps its stride or makes it zero.
    for (auto [axis, size] : llvm::enumerate(from))
      if (const Dim &wide = to[first + axis]; size != wide)
        result.strides[first + axis] = result.strides[first + axis] * Dim::floorDiv(size, wide);
    return result;
  }
  Access result = *this;
  if (auto transpose = dyn_cast<TransposeOp>(op)) {
    result.strides = applyPermutation(strides, transpose.getPerm());
    return result;
  }
  if (auto window = dyn_cast<WindowOp>(op)) {
    int64_t axis = window.getAxis();
    result.strides[axis] = strides[axis] * window.getDilation();
    result.strides.insert(result.strides.begin() + axis, strides[axis] * window.getStep());
    return result;
  }
  auto slice = cast<SliceOp>(op);
  Dim &stride = result.strides[slice.getAxis()];
  result.offset = offset + slice.getStart().getValue() * stride;
  stride = stride * slice.getStep();
  return result;
}

void codegen::collapseAxes(Dims &shape, ArrayRef<Access *> accesses, size_t keep) {
  auto erase = [&](size_t axis) {
    shape.erase(shape.begin() + axis);
    for (Access *access : accesses)
      access->strides.erase(access->strides.begin() + axis);
  };
  for (size_t axis = shape.size() - keep; axis-- > 0;) {
    auto continuesNext = [&](const Access *access) {
      return access->strides[axis] == access->strides[axis + 1] * shape[axis + 1];
    };
    if (shape[axis] == 1) {
      erase(axis);
    } else if (axis + 1 < shape.size() - keep && llvm::all_of(accesses, continuesNext)) {
      shape[axis + 1] = shape[axis] * shape[axis + 1];
      erase(axis);
    }
  }
}

void codegen::insertAxis(Dims &shape, ArrayRef<Access *> accesses, size_t position) {
  shape.insert(shape.begin() + position, 1);
  for (Access *access : accesses)
    access->strides.insert(access->strides.begin() + position, 0);
}
