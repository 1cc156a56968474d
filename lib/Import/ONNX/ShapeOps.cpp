// Operators that keep all of a tensor's elements and change its shape.

#include "OperatorTable.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

/// Resolves Reshape's special values 0 and -1 in the sizes that come from data.
static void resolveLateSizes(Node &node, Dims &to, bool zeroIsLiteral) {
  Dims from = getDims(node[0]), inferred(to.size());
  const SizeEvaluator &sizes = node.getBuilder().sizes;
  // A symbol for each size keeps their product a short formula.
  auto name = [&](const Dim &size) { return node.bindSize(node.sizeScalar(size), "reshaped"); };
  for (auto [axis, size, isInferred] : llvm::enumerate(to, inferred)) {
    if (!node.getBuilder().isLate(size) || sizes.isNonNegative(size))
      continue;
    node.require(size + 1, "the shape has a size below -1");
    isInferred = sizes.isLess(size, 0);
    Dim isCopied = zeroIsLiteral || axis >= from.size() ? 0 : sizes.isLess(size, 1) - isInferred;
    size = name(sizes.max(size, isInferred) + (isCopied == 0 ? 0 : isCopied * from[axis]));
  }
  bool isTaken = llvm::is_contained(to, -1);
  node.require((isTaken ? 0 : 1) - llvm::sum_of(inferred), "the shape has -1 twice");
  Dim rest = Dim::floorDiv(product(from), product(to));
  for (auto [size, isInferred] : llvm::zip(to, inferred))
    if (!isTaken && isInferred != 0)
      size = name(size + isInferred * (rest - 1));
}

static LogicalResult importReshape(Node &node) {
  Dims from = getDims(node.getInput(0));
  bool zeroIsLiteral = node.getInt("allowzero", 0) != 0;
  FailureOr<Dims> requested =
      node.getOpset() < 5 ? node.getList("shape", 1, /*since=*/5) : node.getSizes(1);
  if (failed(requested))
    return failure();

  Dims to = *requested;
  for (auto [axis, size] : llvm::enumerate(to)) {
    if (zeroIsLiteral || size.isKnownNegative() || (axis < from.size() && size == from[axis]))
      continue;
    if (size == 0 && axis < from.size())
      size = from[axis];
    else if (!node.getBuilder().isLate(
                 size)) // A size that came out as zero would mean "copy" instead.
      node.requireAtLeast(size, 1);
    else if (axis < from.size() && node.getBuilder().sizes.isNonNegative(size))
      node.requireAtLeast(size, Dim::min(from[axis], 1));
  }
  resolveLateSizes(node, to, zeroIsLiteral);
  return node.setOutput(reshapeInferring(node, node[0], to));
}

static LogicalResult importFlatten(Node &node) {
  Dims dims = getDims(node.getInput(0));
  int64_t rank = getRank(node.getInput(0));
  FailureOr<int64_t> split = node.getInt("axis", 1) == rank ? rank : node.getAxis(1, rank);
  if (failed(split))
    return failure();
  Dims matrix = {product(ArrayRef(dims).take_front(*split)),
                 product(ArrayRef(dims).drop_front(*split))};
  return node.setOutput(node.create<ReshapeOp>(node.getInput(0), matrix));
}

/// The axes that Squeeze drops by default. A rank must be known at compile time, so the declared
/// rank of the output decides whether all open sizes are 1 or none is. Each run checks that.
static FailureOr<SmallVector<int64_t>> findAxesOfOne(Node &node) {
  Dims dims = getDims(node.getInput(0));
  SmallVector<int64_t> ones, open;
  for (int64_t axis : llvm::seq(llvm::size(dims)))
    if (dims[axis].getConstant().value_or(1) == 1)
      (dims[axis] == 1 ? ones : open).push_back(axis);
  int64_t highestRank = llvm::size(dims) - llvm::size(ones);
  if (open.empty() || node.getDeclaredRank() == highestRank - llvm::size(open))
    return llvm::to_vector(llvm::concat<int64_t>(ones, open));
  if (node.getDeclaredRank() != highestRank)
    return node.emitError() << "without axes, the rank would depend on " << dims[open.front()].str()
                            << "; name the axes or fix that size with --dim";
  for (int64_t axis : open)
    node.require(Dim::max(dims[axis] - 2, 0 - dims[axis]),
                 "an open size of 1 would be squeezed, but the file declares a rank that keeps it");
  return ones;
}

static LogicalResult importSqueeze(Node &node) {
  Value input = node.getInput(0);
  FailureOr<SmallVector<int64_t>> axes = node.getAxes(1, /*since=*/13, getRank(input));
  if (succeeded(axes) && axes->empty())
    axes = findAxesOfOne(node);
  if (failed(axes))
    return failure();
  Dims kept;
  for (auto [axis, size] : llvm::enumerate(getDims(input))) {
    if (llvm::is_contained(*axes, axis))
      node.requireEqual(size, 1);
    else
      kept.push_back(size);
  }
  return node.setOutput(node.create<ReshapeOp>(input, kept));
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
  return node.setOutput(node.create<ReshapeOp>(input, dims));
}

static LogicalResult importTranspose(Node &node) {
  int64_t rank = getRank(node.getInput(0));
  SmallVector<int64_t> perm =
      node.hasAttr("perm") ? node.getInts("perm") : llvm::to_vector(llvm::reverse(llvm::seq(rank)));
  return node.setOutput(permute(node, node[0], perm));
}

static LogicalResult importExpand(Node &node) {
  FailureOr<Dims> shape = node.getSizes(1);
  if (failed(shape))
    return failure();
  Dims from = getDims(node[0]);
  // Of an open size and one from data, either may be 1.
  for (auto [size, own] : llvm::zip(llvm::reverse(*shape), llvm::reverse(from))) {
    if (!node.getBuilder().isLate(size) || node.getBuilder().sizes.isNonNegative(size) || own == 1)
      continue;
    Dim misfit = (size - 1) * (size - own) * (own - 1);
    for (const Dim &margin : {misfit, 0 - misfit})
      node.require(margin, "the shape does not fit " + formatDims(from));
    size = own.getConstant()
               ? own
               : node.bindSize(node.sizeScalar(Dim::broadcast({own, size})), "expanded");
    own = size;
  }
  Value input = from == getDims(node[0]) ? node[0] : node.create<BroadcastOp>(node[0], from);
  return node.setOutput(broadcast(node, input, node.join(from, *shape)));
}

static LogicalResult importTile(Node &node) {
  FailureOr<Dims> repeats = node.getSizes(1);
  return failed(repeats) ? failure() : node.setOutput(tile(node, node[0], *repeats));
}

/// DepthToSpace and SpaceToDepth both view the tensor with more channels as six axes: batch,
/// channels, two within a block, and two spatial ones.
template <bool ToSpace>
static LogicalResult importBlockShuffle(Node &node) {
  int64_t block = node.getInt("blocksize", 0);
  if (!node.checkRank(node[0], 4, 4, "an input") ||
      !node.check(block > 0, "blocksize must be positive"))
    return failure();
  bool channelsLead = node.getChoice("mode", {"DCR", "CRD"}) == 1;
  SmallVector<int64_t> order = {0, 3, 4, 1, 5, 2};
  if (channelsLead)
    order = {0, 1, 4, 2, 5, 3};
  Dims dims = getDims(node[0]);
  Dim area = Dim(block) * block;
  if (ToSpace) {
    Dim channels = Dim::floorDiv(dims[1], area);
    Value deep =
        replaceAxes(node, node[0], 1, 2,
                    channelsLead ? Dims{channels, block, block} : Dims{block, block, channels});
    return node.setOutput(node.reshape(permute(node, deep, order),
                                       {dims[0], channels, dims[2] * block, dims[3] * block}));
  }
  Dim height = Dim::floorDiv(dims[2], block), width = Dim::floorDiv(dims[3], block);
  Value wide = replaceAxes(node, node[0], 2, 4, {height, block, width, block});
  return node.setOutput(mergeAxes(node, permute(node, wide, invertPermutationVector(order)), 1, 4));
}

static LogicalResult importConcat(Node &node) {
  Value first = node.getInput(0);
  if (node.getOpset() >= 4 && !node.hasAttr("axis"))
    return node.emitError() << "attribute 'axis' is missing";
  FailureOr<int64_t> axis = node.getAxis(1, getRank(first));
  if (failed(axis))
    return failure();
  return node.setOutput(concat(node, node.getInputs(), *axis));
}

static LogicalResult importPad(Node &node) {
  auto border =
      static_cast<Border>(node.getChoice("mode", {"constant", "edge", "reflect", "wrap"}));
  int64_t rank = getRank(node[0]);
  FailureOr<Dims> pads = node.getList("pads", 1, /*since=*/11);
  FailureOr<SmallVector<int64_t>> axes = node.getAxes(3, /*since=*/1, rank);
  if (failed(pads) || failed(axes))
    return failure();
  if (!node.getInput(3))
    *axes = llvm::to_vector(llvm::seq(rank));
  if (pads->size() != 2 * axes->size())
    return node.emitError() << "expected " << 2 * axes->size() << " pads, got " << pads->size();

  Dims before(rank, 0), after(rank, 0);
  for (auto [index, axis] : llvm::enumerate(*axes)) {
    before[axis] = (*pads)[index];
    after[axis] = (*pads)[index + axes->size()];
  }
  Value fill =
      node.getOpset() < 11 ? node.scalarLike(node[0], node.getFloat("value", 0)) : node.getInput(2);
  return node.setOutput(pad(node, node[0], before, after, border, fill));
}

static LogicalResult importCenterCropPad(Node &node) {
  int64_t rank = getRank(node[0]);
  FailureOr<Dims> sizes = node.getSizes(1);
  FailureOr<SmallVector<int64_t>> axes = node.normalizeAxes(
      node.hasAttr("axes") ? node.getInts("axes") : llvm::to_vector(llvm::seq(rank)), rank);
  if (failed(sizes) || failed(axes) ||
      !node.check(sizes->size() == axes->size(), "expected a size for each axis"))
    return failure();
  Dims before(rank, 0), after = before;
  for (auto [axis, size] : llvm::zip(*axes, *sizes)) {
    Dim growth = size - getDims(node[0])[axis];
    before[axis] = node.getBuilder().sizes.truncatedQuotient(growth, 2);
    after[axis] = growth - before[axis];
  }
  return node.setOutput(pad(node, node[0], before, after));
}

void onnx_import::registerShapeOps(OperatorTable &table) {
  table.add("CenterCropPad", Opsets{18}, Inputs{2}, importCenterCropPad);
  table.add("Concat", Opsets{1}, Inputs{1, Inputs::kAny}, importConcat);
  table.add("DepthToSpace", Opsets{1}, Inputs{1}, importBlockShuffle</*ToSpace=*/true>);
  table.add("Expand", Opsets{8}, Inputs{2}, importExpand);
  table.add("Flatten", Opsets{1}, Inputs{1}, importFlatten);
  table.add("Pad", Opsets{2}, Inputs{1, 4}, importPad);
  table.add("Reshape", Opsets{1}, Inputs{1, 2}, importReshape);
  table.add("SpaceToDepth", Opsets{1}, Inputs{1}, importBlockShuffle</*ToSpace=*/false>);
  table.add("Squeeze", Opsets{1}, Inputs{1, 2}, importSqueeze);
  table.add("Tile", Opsets{6}, Inputs{2}, importTile);
  table.add("Transpose", Opsets{1}, Inputs{1}, importTranspose);
  table.add("Unsqueeze", Opsets{1}, Inputs{1, 2}, importUnsqueeze);
}
