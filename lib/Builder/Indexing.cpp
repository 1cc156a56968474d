#include "quantc/Builder/Compositions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

/// Turns indices for the leading axes into row-major positions. Each index first goes through a
/// gather from 0, 1, 2, ..., which checks it against its own axis and resolves a negative one.
static Value flattenIndices(Composer &c, ArrayRef<Dim> dims, ArrayRef<Value> indices) {
  if (indices.size() == 1)
    return indices.front();
  auto checked = [&](size_t axis) {
    return Expr(c, c.create<GatherOp>(c.iota(dims[axis]), indices[axis], 0));
  };
  Expr flat = checked(0);
  for (size_t axis = 1; axis < indices.size(); ++axis)
    flat = flat * flat.with(c.sizeScalar(dims[axis])) + checked(axis);
  return flat;
}

static bool checkIndexCount(Composer &c, Value data, ArrayRef<Value> indices) {
  return c.check(!indices.empty() && llvm::size(indices) <= getRank(data),
                 "expected indices for 1 to " + Twine(getRank(data)) + " axes");
}

Value compose::gatherAt(Composer &c, Value data, ArrayRef<Value> indices) {
  if (!checkIndexCount(c, data, indices))
    return data;
  Value flat = flattenIndices(c, getDims(data), indices);
  return c.create<GatherOp>(mergeAxes(c, data, 0, llvm::size(indices)), flat, 0);
}

Value compose::scatterAt(Composer &c, Value data, ArrayRef<Value> indices, Value updates,
                         Combiner combiner) {
  if (!checkIndexCount(c, data, indices))
    return data;
  Dims dims = getDims(data);
  ArrayRef<Dim> row = ArrayRef(dims).drop_front(indices.size());
  Value flat = flattenIndices(c, dims, indices);
  Dims updated = getDims(flat);
  Dim count = product(updated);
  llvm::append_range(updated, row);
  Value matrix = c.reshape(data, {product(ArrayRef(dims).drop_back(row.size())), product(row)});
  updates = c.reshape(broadcast(c, updates, updated), {count, product(row)});
  flat = c.reshape(flat, count);
  return c.reshape(c.create<ScatterOp>(matrix.getType(), combiner, matrix, flat, updates), dims);
}

SmallVector<Value> compose::indicesAlongAxis(Composer &c, Value data, Value indices, int64_t axis) {
  int64_t rank = getRank(data);
  if (!c.checkRank(indices, rank, rank, "indices"))
    return {};
  return llvm::map_to_vector(llvm::seq(rank), [&](int64_t each) {
    return each == axis ? indices : alongAxis(c, c.iota(getDims(indices)[each]), each, rank);
  });
}

Value compose::triangle(Composer &c, Value x, Value diagonal, bool keepsUpper) {
  if (!c.checkRank(x, 2, kMaxRank, "matrices"))
    return x;
  Dims dims = getDims(x);
  Expr offsets = keyOffsets(c, dims[dims.size() - 2], dims.back()), limit(c, diagonal);
  return select(keepsUpper ? offsets >= limit : offsets <= limit, Expr(c, x), 0);
}

Value compose::topPositions(Composer &c, Value x, int64_t axis, const Dim &count, bool largest) {
  int64_t last = getRank(x) - 1;
  Expr keys(c, moveAxis(c, x, axis, last));
  // Reverses the order. Integers are complemented, since negating the lowest one would overflow.
  if (!largest)
    keys = isReal(keys.getElement()) ? -keys : -keys - 1;
  c.requireAtLeast(count, 0);
  Type type = getTensorType(getDims(withSize(keys, last, count)), c.getI64Type());
  return moveAxis(c, c.create<TopKOp>(type, Value(keys)), last, axis);
}
