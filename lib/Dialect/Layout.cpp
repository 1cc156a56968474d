#include "quantc/Dialect/Layout.h"

using namespace mlir;
using namespace mlir::qc;

Layout Layout::contiguous(ArrayRef<Dim> dims) {
  Layout layout = {0, Dims(dims.size(), 1)};
  for (size_t axis = dims.size(); axis-- > 1;)
    layout.strides[axis - 1] = layout.strides[axis] * dims[axis];
  return layout;
}

Layout Layout::moveTo(ArrayRef<Dim> index) const {
  Layout result = *this;
  for (auto [position, stride] : llvm::zip_equal(index, strides))
    result.offset = result.offset + position * stride;
  return result;
}

Layout Layout::spread(ArrayRef<Dim> dims, int64_t rank, int64_t firstAxis) const {
  Layout result = {offset, Dims(rank, 0)};
  for (auto [axis, size] : llvm::enumerate(dims))
    if (size != 1)
      result.strides[firstAxis + axis] = strides[axis];
  return result;
}

/// First merges the old axes that are contiguous with each other. The data can stay in place if
/// each new axis lies within one merged axis.
std::optional<Layout> Layout::reshape(ArrayRef<Dim> from, ArrayRef<Dim> to) const {
  Layout input = *this;
  Dims merged(from);
  collapseAxes(merged, input);
  Layout result = {input.offset, Dims(to.size(), 0)};
  Dim covered = 1;
  for (size_t axis = to.size(); axis-- > 0 && !merged.empty();) {
    result.strides[axis] = input.strides.back() * covered;
    covered = covered * to[axis];
    // The first merged axis takes whatever is left, since the totals are checked to be equal.
    if (merged.size() > 1 && covered == merged.back()) {
      merged.pop_back();
      input.strides.pop_back();
      covered = 1;
    }
  }
  return merged.size() <= 1 ? std::optional(result) : std::nullopt;
}

void qc::collapseAxes(Dims &shape, MutableArrayRef<Layout> layouts, size_t keep) {
  auto erase = [&](size_t axis) {
    shape.erase(shape.begin() + axis);
    for (Layout &layout : layouts)
      layout.strides.erase(layout.strides.begin() + axis);
  };
  for (size_t axis = shape.size() - keep; axis-- > 0;) {
    auto continuesNext = [&](const Layout &layout) {
      return layout.strides[axis] == layout.strides[axis + 1] * shape[axis + 1];
    };
    if (shape[axis] == 1) {
      erase(axis);
    } else if (axis + 1 < shape.size() - keep && llvm::all_of(layouts, continuesNext)) {
      shape[axis + 1] = shape[axis] * shape[axis + 1];
      erase(axis);
    }
  }
}

void qc::insertAxis(Dims &shape, MutableArrayRef<Layout> layouts, size_t position) {
  shape.insert(shape.begin() + position, 1);
  for (Layout &layout : layouts)
    layout.strides.insert(layout.strides.begin() + position, 0);
}
