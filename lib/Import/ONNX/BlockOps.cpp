// Operators on weights of 2, 4 or 8 bits, which have a scale for each block.

#include "OperatorTable.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;
using Format = BlockWeights::Format;

static Type getByteType(Node &node) {
  return node.getBuilder().getIntegerType(8, /*isSigned=*/false);
}

/// ONNX packs codes of these widths as BlockFormat does, and has no others.
static bool isValid(const Format &format) {
  return llvm::is_contained({2, 4, 8}, format.bits) && format.isValid();
}

/// Gives each field of `bits` a byte of its own. The fields of a row are packed with the low bits
/// first, and padded to `rowBytes`.
static Tensor unpackRows(const Tensor &packed, int64_t bits, int64_t rowBytes, int64_t length) {
  Tensor bytes(packed.getElementType(), {packed.size() / rowBytes, length});
  for (int64_t i : llvm::seq(bytes.size())) {
    int64_t bit = i % length * bits;
    bytes.setInt(i, packed.getInt(i / length * rowBytes + bit / 8) >> bit % 8 & ((1 << bits) - 1));
  }
  return bytes;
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

FailureOr<BlockWeights> onnx_import::readPacked(Node &node, const Format &format,
                                                const PackedInputs &inputs,
                                                ArrayRef<int64_t> groups) {
  if (!isValid(format))
    return node.emitError() << "expected 2, 4 or 8 bits, blocks of a multiple of 16, and a matrix "
                               "that is not empty";
  bool hasZeroPoints = node.getInput(inputs.zeroPoints) != nullptr;
  auto read = [&](size_t input) {
    std::optional<Tensor> tensor = evaluateConstant(node[input]);
    if (!tensor || !inputs.areStacks || tensor->getRank() < 2 || tensor->size() == 0)
      return tensor;
    int64_t matrices = tensor->getShape()[0], columns = tensor->getShape()[1];
    return std::optional(BlockWeights::joinStack(
        tensor->reshape({matrices, columns, tensor->size() / (matrices * columns)})));
  };
  std::optional<Tensor> codes = read(inputs.codes), scales = read(inputs.scales);
  std::optional<Tensor> zeroPoints =
      hasZeroPoints ? read(inputs.zeroPoints) : makeSharedZeroPoint(node, 1 << (format.bits - 1));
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
      (hasZeroPoints && !holds(*zeroPoints, byte, zeroBytes) && !holds(*zeroPoints, f32, blocks)))
    return node.emitError() << "the weights, scales or zero points do not fit " << columns
                            << " columns of " << blocks << " blocks";
  if (given < format.getColumnBytes()) {
    Tensor padded(byte, {columns, format.getColumnBytes()});
    for (int64_t column : llvm::seq(columns))
      padded.copyRun(column * format.getColumnBytes(), *codes, column * given, given);
    codes = padded;
  }
  if (hasZeroPoints && !zeroPoints->isFloat())
    zeroPoints = unpackRows(*zeroPoints, format.bits, zeroBytes, blocks);
  if (groups.empty())
    return BlockWeights(format, *codes, *scales, *zeroPoints);
  if (llvm::size(groups) < format.depth ||
      !llvm::all_of(groups, [&](int64_t group) { return group >= 0 && group < blocks; }))
    return node.emitError() << "expected g_idx to name one of the " << blocks
                            << " blocks for each of " << format.depth << " rows";
  return BlockWeights::fromGroups(
      format, unpackRows(*codes, format.bits, format.getColumnBytes(), format.depth),
      {*scales, /*subScales=*/{}, *zeroPoints}, groups.take_front(format.depth));
}

static LogicalResult importMatMulNBits(Node &node) {
  constexpr int64_t kIntegerLevel = 4;
  node.requireDefault("weight_prepacked", 0);
  Format format = {node.getInt("N", 0), node.getInt("K", 0), node.getInt("bits", 4),
                   node.getInt("block_size", 0)};
  FailureOr<SmallVector<double>> groups = node.getConstantNumbers(4);
  if (failed(groups))
    return failure();
  FailureOr<BlockWeights> weights =
      readPacked(node, format, {/*codes=*/1}, llvm::map_to_vector(*groups, [](double group) {
                   return static_cast<int64_t>(std::llround(group));
                 }));
  if (failed(weights))
    return failure();
  Value result =
      multiplyBlocks(node, node[0], *weights, node.getInt("accuracy_level", 0) == kIntegerLevel);
  return node.setOutput(scaleAndShift({node, result}, {}, node.getInput(5)));
}

/// The values of bitsandbytes' codes: FP4's, and then NF4's, which are quantiles of a normal
/// distribution.
static constexpr std::array<std::array<float, kCodeTableSize>, 2> kBnb4Tables = {
    {{0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3,
      -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
     {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
      0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1}}};

/// The blocks run through the whole `[N, K]` matrix, so one may end in the row after its first.
static LogicalResult importMatMulBnb4(Node &node) {
  node.getFlag("training_mode"); // It changes no result.
  node.requireDefault("transB", 1);
  int64_t kind = node.getInt("quant_type", -1), fileBlock = node.getInt("block_size", 0);
  Format format = {node.getInt("N", 0), node.getInt("K", 0), 4, fileBlock};
  if (!format.isValid() || (kind != 0 && kind != 1))
    return node.emitError() << "expected FP4 or NF4, blocks of a multiple of 16, and a matrix that "
                               "is not empty";
  int64_t count = format.columns * format.depth;
  std::optional<Tensor> packed = evaluateConstant(node[1]), scales = evaluateConstant(node[2]);
  if (!packed || !scales)
    return node.emitError() << "the weights and scales must be constant";
  if (packed->getElementType() != getByteType(node) || !scales->getElementType().isF32() ||
      packed->size() != llvm::divideCeilSigned(count, 2) ||
      scales->size() != llvm::divideCeilSigned(count, fileBlock))
    return node.emitError() << "the weights or scales do not fit a matrix of " << format.columns
                            << " x " << format.depth;
  const std::array<float, kCodeTableSize> &table = kBnb4Tables[kind];
  // The first code of a byte is in its high bits.
  Tensor codes(getByteType(node), {format.columns, format.depth});
  for (int64_t i : llvm::seq(count))
    codes.setInt(i, packed->getInt(i / 2) >> (i % 2 == 0 ? 4 : 0) & 15);

  // Shorter blocks end with each row. Where those would be too short, the weights become floats.
  format.blockSize = std::gcd(fileBlock, format.depth);
  if (!format.isValid()) {
    Tensor floats(node.getF32Type(), codes.getShape());
    for (int64_t i : llvm::seq(count))
      floats.setFloat(i, table[codes.getInt(i)] * scales->getFloat(i / fileBlock));
    return node.setOutput(linear(node, node[0], node.create<ConstantOp>(floats.toAttr()), {}));
  }
  BlockWeights::Parameters parameters = {Tensor(node.getF32Type(), count / format.blockSize)};
  for (int64_t block : llvm::seq(parameters.scales.size()))
    parameters.scales.setFloat(block, scales->getFloat(block * format.blockSize / fileBlock));
  parameters.table.assign(table.begin(), table.end());
  BlockWeights weights(format, BlockWeights::packCodes(format, codes), parameters);
  return node.setOutput(multiplyBlocks(node, node[0], weights));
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
    return readPacked(node, {shape->front(), shape->back() * 8 / bits, bits, blockSize},
                      {/*codes=*/0});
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
  table.addMicrosoft("MatMulBnb4", Inputs{3, 3}, importMatMulBnb4,
                     "The weights must be constant, and `transB` must be 1");
  table.addMicrosoft("MatMulNBits", Inputs{3, 6}, importMatMulNBits,
                     "The weights and `g_idx` must be constant");
}
