// Operators on weights of 2, 4 or 8 bits, which have a scale for each block.

#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;
using Format = BlockWeights::Format;

static Type getByteType(Node &node) {
  return node.getBuilder().getIntegerType(8, /*isSigned=*/false);
}

static bool isValid(const Format &format) {
  return llvm::is_contained({2, 4, 8}, format.bits) && format.blockSize > 0 &&
         format.blockSize % 16 == 0 && format.blockSize <= INT32_MAX &&
         std::min(format.columns, format.depth) > 0 &&
         std::max(format.columns, format.depth) <= INT32_MAX;
}

static Tensor makeSharedZeroPoint(Node &node, int64_t value) {
  Tensor zero(getByteType(node), {});
  zero.setInt(0, value);
  return zero;
}

Value onnx_import::lookUpBlocks(Node &node, const BlockWeights &table, Value indices) {
  ImplicitLocOpBuilder builder(node.getLoc(), node.getBuilder());
  return table.createLookup(builder, indices);
}

Value onnx_import::multiplyBlocks(Node &node, Value lhs, const BlockWeights &weights,
                                  bool prefersIntegers) {
  if (!node.checkRank(lhs, 1, kMaxRank, "an input"))
    return lhs;
  lhs = node.conform(lhs, getDims(withSize(lhs, getRank(lhs) - 1, weights.format.depth)));
  ImplicitLocOpBuilder builder(node.getLoc(), node.getBuilder());
  return weights.createProduct(builder, lhs, prefersIntegers);
}

/// Nothing unless the tensor is a constant matrix, in blocks that the kernels take.
static std::optional<BlockWeights> pack(Node &node, const BlockedTensor &blocked) {
  Type element = getElementTypeOrSelf(blocked.codes);
  if (getRank(blocked.codes) != 2 || !element.isInteger(8))
    return std::nullopt;
  unsigned width = node.getModel().narrowWidths.lookup(blocked.codes);
  int64_t bits = width ? width : 8, shift = isUnsigned(element) ? 0 : 1 << (bits - 1);
  // Brings the depth to the last axis, and makes integers unsigned.
  auto read = [&](Value value) -> std::optional<Tensor> {
    std::optional<Tensor> tensor = getRank(value) == 2 ? evaluateConstant(value) : std::nullopt;
    if (tensor && blocked.axis == 0)
      tensor = tensor->copyStrided({tensor->getShape()[1], tensor->getShape()[0]},
                                   {1, tensor->getShape()[1]});
    if (!tensor || tensor->isFloat())
      return tensor;
    Tensor bytes(getByteType(node), tensor->getShape());
    for (int64_t i : llvm::seq(bytes.size()))
      bytes.setInt(i, tensor->getInt(i) + shift);
    return bytes;
  };
  std::optional<Tensor> codes = read(blocked.codes), scales = read(blocked.scales);
  std::optional<Tensor> zeroPoints =
      blocked.zeroPoints ? read(blocked.zeroPoints) : makeSharedZeroPoint(node, shift);
  if (!codes || !scales || !zeroPoints)
    return std::nullopt;
  Format format = {codes->getShape()[0], codes->getShape()[1], bits, blocked.blockSize};
  if (!isValid(format) ||
      scales->getShape() != ArrayRef<int64_t>{format.columns, format.getBlocks()} ||
      (blocked.zeroPoints && zeroPoints->getShape() != scales->getShape()))
    return std::nullopt;
  return BlockWeights(format, BlockWeights::packCodes(format, *codes), *scales, *zeroPoints);
}

std::optional<BlockWeights> onnx_import::findBlockWeights(Node &node, Value matrix,
                                                          int64_t depthAxis) {
  if (auto swap = matrix.getDefiningOp<TransposeOp>();
      swap && swap.getPerm() == ArrayRef<int64_t>{1, 0})
    return findBlockWeights(node, swap.getInput(), 1 - depthAxis);
  auto found = node.getModel().blockedTensors.find(matrix);
  if (found == node.getModel().blockedTensors.end() || found->second.axis != depthAxis)
    return std::nullopt;
  return pack(node, found->second);
}

/// Reads ONNX Runtime's packed form: codes at input `first`, and scales and zero points from input
/// 2 on. Each column's zero points are packed as its codes are, and padded to a whole byte.
static FailureOr<BlockWeights> readPacked(Node &node, const Format &format, size_t first) {
  if (!isValid(format))
    return node.emitError() << "expected 2, 4 or 8 bits, blocks of a multiple of 16, and a matrix "
                               "that is not empty";
  std::optional<Tensor> codes = evaluateConstant(node[first]), scales = evaluateConstant(node[2]);
  std::optional<Tensor> zeroPoints = node.getInput(3)
                                         ? evaluateConstant(node[3])
                                         : makeSharedZeroPoint(node, 1 << (format.bits - 1));
  if (!codes || !scales || !zeroPoints)
    return node.emitError() << "the weights, scales and zero points must be constant";
  int64_t blocks = format.getBlocks(), columns = format.columns;
  int64_t zeroBytes = llvm::divideCeilSigned(blocks * format.bits, 8);
  auto holds = [&](const Tensor &tensor, Type element, int64_t width) {
    return tensor.getElementType() == element && tensor.size() == columns * width;
  };
  Type byte = getByteType(node), f32 = node.getF32Type();
  // The rows of a table need not fill their last block.
  int64_t given = codes->size() / columns;
  if (!holds(*codes, byte, given) || given > format.getColumnBytes() ||
      given * 8 < format.depth * format.bits || !holds(*scales, f32, blocks) ||
      (node.getInput(3) && !holds(*zeroPoints, byte, zeroBytes) &&
       !holds(*zeroPoints, f32, blocks)))
    return node.emitError() << "the weights, scales or zero points do not fit " << columns
                            << " columns of " << blocks << " blocks";
  if (given < format.getColumnBytes()) {
    Tensor padded(byte, {columns, format.getColumnBytes()});
    for (int64_t column : llvm::seq(columns))
      padded.copyRun(column * format.getColumnBytes(), *codes, column * given, given);
    codes = padded;
  }
  if (node.getInput(3) && !zeroPoints->isFloat()) {
    Tensor unpacked(byte, {columns, blocks});
    for (int64_t i : llvm::seq(unpacked.size())) {
      int64_t bit = i % blocks * format.bits;
      unpacked.setInt(i, zeroPoints->getInt(i / blocks * zeroBytes + bit / 8) >> bit % 8 &
                             ((1 << format.bits) - 1));
    }
    zeroPoints = unpacked;
  }
  return BlockWeights(format, *codes, *scales, *zeroPoints);
}

static LogicalResult importMatMulNBits(Node &node) {
  constexpr int64_t kIntegerLevel = 4;
  node.requireDefault("weight_prepacked", 0);
  Format format = {node.getInt("N", 0), node.getInt("K", 0), node.getInt("bits", 4),
                   node.getInt("block_size", 0)};
  FailureOr<BlockWeights> weights = readPacked(node, format, 1);
  FailureOr<SmallVector<double>> groups = node.getConstantNumbers(4);
  if (failed(weights) || failed(groups))
    return failure();
  for (auto [k, group] : llvm::enumerate(*groups))
    if (std::llround(group) != static_cast<int64_t>(k) / format.blockSize)
      return node.emitError() << "g_idx reorders the blocks, which is not supported; quantize the "
                                 "model without activation order";
  Value result =
      multiplyBlocks(node, node[0], *weights, node.getInt("accuracy_level", 0) == kIntegerLevel);
  return node.setOutput(scaleAndShift({node, result}, {}, node.getInput(5)));
}

static LogicalResult importGatherBlockQuantized(Node &node) {
  int64_t blockSize = node.getInt("block_size", 128), bits = node.getInt("bits", 4);
  if (!node.checkRank(node[0], 2, 2, "a table") ||
      !node.check(node.getInt("gather_axis", 0) % 2 == 0 &&
                      node.getInt("quantize_axis", 1) % 2 != 0 && bits > 0,
                  "expected gather_axis = 0, quantize_axis = 1, and some bits"))
    return failure();
  FailureOr<SmallVector<int64_t>> shape = node.toConstants(getDims(node[0]), "the table's shape");
  if (failed(shape))
    return failure();
  auto read = [&]() -> std::optional<BlockWeights> {
    if (node.getModel().narrowWidths.contains(node[0]))
      return pack(node, {node[0], node[2], node.getInput(3), 1, blockSize});
    return readPacked(node, {shape->front(), shape->back() * 8 / bits, bits, blockSize}, 0);
  };
  std::optional<BlockWeights> table = read();
  if (!table)
    return node.emitError()
           << "expected a constant table, with scales for blocks of a multiple of 16";
  // An index outside the table gives zeros here, and no error.
  Expr indices = node[1].cast(node.getI64Type()), rows(node, node.sizeScalar(shape->front()));
  Expr isValid = (indices >= -rows) & (indices < rows);
  Expr values(node, lookUpBlocks(node, *table, select(isValid, indices, 0)));
  int64_t rank = getRank(indices);
  return node.setOutput(
      select(isValid.with(replaceAxes(node, isValid, rank, rank, Dim(1))), values, 0));
}

void onnx_import::registerBlockOps(OperatorTable &table) {
  table.addMicrosoft("GatherBlockQuantized", Inputs{3, 4}, importGatherBlockQuantized,
                     "The data must be a constant matrix of integers, and its rows are gathered");
  table.addMicrosoft("MatMulNBits", Inputs{3, 6}, importMatMulNBits,
                     "The weights must be constant, and `g_idx` must not reorder their blocks");
}
