// Operators that keep all of a tensor's elements and change its shape.

#include "OperatorTable.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

static LogicalResult importReshape(Node &node) {
  Dims from = getDims(node.getInput(0));
  bool zeroIsLiteral = node.getInt("allowzero", 0) != 0;
  FailureOr<Dims> requested = node.getSizes(1);
  if (failed(requested))
    return failure();

  Dims to = *requested;
  std::optional<size_t> inferred;
  for (auto [axis, size] : llvm::enumerate(to)) {
    if (size == -1 && !inferred) {
      inferred = axis;
      size = 1;
    } else if (size == 0 && !zeroIsLiteral && axis < from.size()) {
      size = from[axis];
    } else if (size.isKnownNegative() || (size == 0 && !zeroIsLiteral)) {
      return node.emitError() << "cannot reshape " << formatDims(from) << " to "
                              << formatDims(*requested);
    } else if (!zeroIsLiteral && (axis >= from.size() || size != from[axis])) {
      // A size that came out as zero would mean "copy" instead.
      node.requireAtLeast(size, 1);
    }
  }
  if (inferred)
    to[*inferred] = Dim::floorDiv(product(from), product(to));
  return node.setOutputs(node.create<ReshapeOp>(node.getInput(0), to));
}

static LogicalResult importFlatten(Node &node) {
  Dims dims = getDims(node.getInput(0));
  int64_t rank = getRank(node.getInput(0));
  FailureOr<int64_t> split = node.getInt("axis", 1) == rank ? rank : node.getAxis(1, rank);
  if (failed(split))
    return failure();
  Dims matrix = {product(ArrayRef(dims).take_front(*split)),
                 product(ArrayRef(dims).drop_front(*split))};
  return node.setOutputs(node.create<ReshapeOp>(node.getInput(0), matrix));
}

static LogicalResult importSqueeze(Node &node) {
  Value input = node.getInput(0);
  FailureOr<SmallVector<int64_t>> axes = node.getAxes(1, /*since=*/13, getRank(input));
  if (failed(axes))
    return failure();
  Dims kept;
  for (auto [axis, size] : llvm::enumerate(getDims(input))) {
    if (axes->empty() && !size.getConstant())
      return node.emitError() << "without axes, the rank would depend on " << size.str()
                              << "; name the axes or fix that size with --dim";
    if (axes->empty() ? size == 1 : llvm::is_contained(*axes, axis))
      node.requireEqual(size, 1);
    else
      kept.push_back(size);
  }
  return node.setOutputs(node.create<ReshapeOp>(input, kept));
}

static LogicalResult importUnsqueeze(Node &node) {
  Value input = node.getInput(0);
  FailureOr<Dims> listed = node.getList("axes", 1, /*since=*/13);
  if (failed(listed))
    return failure();
  FailureOr<SmallVector<int64_t>> axes =
      node.getAxes(1, /*since=*/13, getRank(input) + static_cast<int64_t>(listed->size()));
  if (failed(axes))
    return failure();
  llvm::sort(*axes);
  Dims dims = getDims(input);
  for (int64_t axis : *axes)
    dims.insert(dims.begin() + axis, 1);
  return node.setOutputs(node.create<ReshapeOp>(input, dims));
}

static LogicalResult importTranspose(Node &node) {
  int64_t rank = getRank(node.getInput(0));
  SmallVector<int64_t> perm =
      node.hasAttr("perm") ? node.getInts("perm") : llvm::to_vector(llvm::reverse(llvm::seq(rank)));
  if (static_cast<int64_t>(perm.size()) != rank || !isPermutationVector(perm))
    return node.emitError() << "'perm' is not a permutation of " << rank << " axes";
  return node.setOutputs(node.create<TransposeOp>(node.getInput(0), perm));
}

static LogicalResult importExpand(Node &node) {
  FailureOr<Dims> shape = node.getSizes(1);
  if (failed(shape))
    return failure();
  Dims from = getDims(node.getInput(0)), to = broadcastDims(from, *shape);
  for (const Dim &size : *shape)
    node.requireAtLeast(size, 0);
  node.requireBroadcast(from, to);
  node.requireBroadcast(*shape, to);
  return node.setOutputs(node.create<BroadcastOp>(node.getInput(0), to));
}

static LogicalResult importConcat(Node &node) {
  Value first = node.getInput(0);
  if (!node.hasAttr("axis"))
    return node.emitError() << "attribute 'axis' is missing";
  FailureOr<int64_t> axis = node.getAxis(0, getRank(first));
  if (failed(axis))
    return failure();
  for (Value input : node.getInputs()) {
    if (getRank(input) != getRank(first))
      return node.emitError() << "cannot join " << formatDims(getDims(first)) << " and "
                              << formatDims(getDims(input));
    for (int64_t other : llvm::seq(getRank(first)))
      if (other != *axis)
        node.requireEqual(getDims(first)[other], getDims(input)[other]);
  }
  return node.setOutputs(node.create<ConcatOp>(node.getInputs(), *axis));
}

/// Positive amounts add `fill`, and negative ones cut.
static Value padAxis(Node &node, Value input, Value fill, int64_t axis, const Dim &before,
                     const Dim &after) {
  auto border = [&](const Dim &amount) {
    Dims dims = getDims(input);
    dims[axis] = Dim::max(amount, 0);
    return node.create<BroadcastOp>(fill, dims);
  };
  Value padded = node.create<ConcatOp>(ValueRange{border(before), input, border(after)}, axis);
  Dim size = getDims(input)[axis] + before + after;
  node.requireAtLeast(size, 0);
  return node.create<SliceOp>(padded, axis, Dim::max(0 - before, 0), size);
}

static LogicalResult importPad(Node &node) {
  if (std::string mode = node.getString("mode", "constant"); mode != "constant")
    return node.emitError() << "mode '" << mode << "' is not supported; expected 'constant'";
  Value result = node.getInput(0);
  FailureOr<Dims> pads = node.getSizes(1);
  FailureOr<SmallVector<int64_t>> axes = node.getAxes(3, /*since=*/11, getRank(result));
  if (failed(pads) || failed(axes))
    return failure();
  if (!node.getInput(3))
    *axes = llvm::to_vector(llvm::seq(getRank(result)));
  if (pads->size() != 2 * axes->size())
    return node.emitError() << "expected " << 2 * axes->size() << " pads, got " << pads->size();

  Value fill = node.getInput(2) ? node.create<ReshapeOp>(node.getInput(2), Dims())
                                : node.scalarLike(result, 0);
  for (auto [index, axis] : llvm::enumerate(*axes)) {
    const Dim &before = (*pads)[index], &after = (*pads)[index + axes->size()];
    if (before != 0 || after != 0)
      result = padAxis(node, result, fill, axis, before, after);
  }
  return node.setOutputs(result);
}

void onnx_import::registerShapeOps(OperatorTable &table) {
  table.add("Concat", Opsets{4}, Inputs{1, Inputs::kAny}, importConcat);
  table.add("Expand", Opsets{8}, Inputs{2}, importExpand);
  table.add("Flatten", Opsets{1}, Inputs{1}, importFlatten);
  table.add("Pad", Opsets{11}, Inputs{2, 4}, importPad);
  table.add("Reshape", Opsets{5}, Inputs{2}, importReshape);
  table.add("Squeeze", Opsets{1}, Inputs{1, 2}, importSqueeze);
  table.add("Transpose", Opsets{1}, Inputs{1}, importTranspose);
  table.add("Unsqueeze", Opsets{1}, Inputs{1, 2}, importUnsqueeze);
}
