#include "quantc/Interpreter/BlockWeights.h"

#include "quantc/Dialect/Ops.h"
#include "quantc/Interpreter/HalfWeights.h"

using namespace mlir;
using namespace mlir::qc;

static bool isGiven(const Tensor &tensor) { return tensor.getElementType() != nullptr; }

static Type getByteType(const Tensor &any) {
  return IntegerType::get(any.getElementType().getContext(), 8, IntegerType::Unsigned);
}

/// Turns `[columns, turns, width]` into `[panels, turns, 16, width]`, padded with zeros.
static Tensor arrangeInPanels(const Tensor &source, int64_t columns, int64_t turns, int64_t width) {
  Tensor result(source.getElementType(), {llvm::divideCeilSigned(columns, kCodePanelColumns), turns,
                                          kCodePanelColumns, width});
  for (int64_t column = 0; column < columns; ++column) {
    int64_t first = column / kCodePanelColumns * turns, lane = column % kCodePanelColumns;
    for (int64_t turn = 0; turn < turns; ++turn)
      result.copyRun(((first + turn) * kCodePanelColumns + lane) * width, source,
                     (column * turns + turn) * width, width);
  }
  return result;
}

/// Null for an absent parameter.
static ElementsAttr arrangeParameters(const Tensor &source, int64_t columns, int64_t count) {
  if (!isGiven(source))
    return {};
  Tensor panels = arrangeInPanels(source, columns, count, 1);
  return panels.reshape(panels.getShape().drop_back()).toAttr("blocks");
}

/// Takes these positions from each column. One past the column's end gives zero.
static Tensor takeFromColumns(const Tensor &source, int64_t columns, ArrayRef<int64_t> positions) {
  int64_t length = source.size() / columns, count = llvm::size(positions);
  Tensor result(source.getElementType(), {columns, count});
  for (int64_t column = 0; column < columns; ++column)
    for (int64_t i = 0; i < count; ++i)
      if (positions[i] < length)
        result.copyRun(column * count + i, source, column * length + positions[i], 1);
  return result;
}

bool BlockWeights::Format::isValid() const {
  return getBlockFormat().isValid() && std::min(columns, depth) > 0 &&
         std::max({columns, depth, blockSize}) <= INT32_MAX;
}

BlockWeights::BlockWeights(const Format &format, const Tensor &codes, const Parameters &parameters)
    : BlockWeights(format, codes, parameters, /*order=*/{}) {}

BlockWeights::BlockWeights(const Format &format, const Tensor &codes, const Parameters &parameters,
                           ArrayRef<int64_t> order)
    : format(format), order(order), stored(format), table(parameters.table) {
  if (!order.empty())
    stored.depth = llvm::size(order);
  int64_t columns = stored.columns, blocks = stored.getBlocks();
  this->codes =
      arrangeInPanels(codes, columns, stored.getColumnBytes() / kCodeTupleBytes, kCodeTupleBytes)
          .toAttr("codes");
  // Importers widen halves to floats. This gives such parameters their own type back.
  auto narrow = [](const Tensor &floats) { return narrowIfExact(floats, /*fewest=*/1); };
  scales = arrangeParameters(narrow(parameters.scales), columns, stored.getSuperBlocks());
  offsets = arrangeParameters(narrow(parameters.offsets), columns, stored.getSuperBlocks());
  subScales = arrangeParameters(parameters.subScales, columns, blocks);
  subOffsets = arrangeParameters(parameters.subOffsets, columns, blocks);
  Tensor zeros =
      isGiven(parameters.zeroPoints) ? parameters.zeroPoints : Tensor(getByteType(codes), {});
  bool areEqual = zeros.allOf([&](double zero) { return zero == zeros.getNumber(0); });
  zeroPoints = areEqual && zeros.size() > 0 ? zeros.copyStrided({}, {}).toAttr()
                                            : arrangeParameters(zeros, columns, blocks);
}

Tensor BlockWeights::packCodes(const Format &format, const Tensor &bytes) {
  BlockFormat layout = format.getBlockFormat();
  Tensor packed(getByteType(bytes), {format.columns, format.getColumnBytes()});
  auto addFields = [&](auto locate, int64_t lowestBit, int64_t width) {
    auto places = llvm::map_to_vector(llvm::seq(format.depth),
                                      [&](int64_t k) { return (layout.*locate)(k); });
    for (int64_t column = 0; column < format.columns; ++column) {
      auto *to = reinterpret_cast<uint8_t *>(packed.getMutableBytes().data()) +
                 column * format.getColumnBytes();
      const char *from = bytes.getBytes().data() + column * format.depth;
      for (BlockFormat::Place place : places)
        to[place.byte] |= (*from++ >> lowestBit & ((1 << width) - 1)) << place.shift;
    }
  };
  addFields(&BlockFormat::locateLowBits, 0, layout.getLowBits());
  if (layout.getHighBits())
    addFields(&BlockFormat::locateHighBits, layout.getLowBits(), layout.getHighBits());
  return packed;
}

Tensor BlockWeights::joinStack(const Tensor &stack) {
  int64_t matrices = stack.getShape()[0], columns = stack.getShape()[1],
          width = stack.getShape()[2];
  int64_t padded = llvm::divideCeilSigned(columns, kCodePanelColumns) * kCodePanelColumns;
  if (padded == columns)
    return stack.reshape({matrices * columns, width});
  Tensor joined(stack.getElementType(), {matrices * padded, width});
  for (int64_t matrix : llvm::seq(matrices))
    joined.copyRun(matrix * padded * width, stack, matrix * columns * width, columns * width);
  return joined;
}

BlockWeights BlockWeights::fromGroups(const Format &format, const Tensor &bytes,
                                      const Parameters &parameters, ArrayRef<int64_t> groups) {
  assert(format.superBlockSize == 0 && llvm::size(groups) == format.depth);
  SmallVector<SmallVector<int64_t, 0>> members(format.getBlocks());
  for (int64_t k : llvm::seq(format.depth))
    members[groups[k]].push_back(k);
  // Groups may differ in size, so each is padded to whole blocks, which repeat its parameters.
  SmallVector<int64_t> order, blockGroups;
  for (int64_t group : llvm::seq(format.getBlocks())) {
    if (members[group].empty())
      continue;
    order.resize(blockGroups.size() * format.blockSize, format.depth);
    order.append(members[group]);
    blockGroups.resize(llvm::divideCeilSigned(llvm::size(order), format.blockSize), group);
  }

  Parameters sorted = parameters;
  for (Tensor *each : {&sorted.scales, &sorted.zeroPoints, &sorted.offsets})
    if (each->size() == format.columns * format.getBlocks())
      *each = takeFromColumns(*each, format.columns, blockGroups);
  if (llvm::equal(order, llvm::seq(format.depth)))
    return {format, packCodes(format, bytes), sorted};
  Format padded = format;
  padded.depth = llvm::size(order);
  return {format, packCodes(padded, takeFromColumns(bytes, format.columns, order)), sorted, order};
}

Value BlockWeights::createIndexedProduct(ImplicitLocOpBuilder &builder, Value lhs, Value indices,
                                         int64_t columns, bool prefersIntegers) const {
  int64_t depthAxis = getRank(lhs) - 1;
  if (stored.depth > format.depth) {
    Dims before(depthAxis + 1, 0), after = before;
    after.back() = 1;
    Value zero = createScalar(builder, builder.getLoc(), builder.getF32Type(), 0);
    lhs = PadOp::create(builder, lhs, zero, before, after);
  }
  // Equal lists are one attribute, so the layers that share an order also share this gather.
  if (!order.empty())
    lhs = GatherOp::create(builder, lhs,
                           ConstantOp::create(builder, builder.getI64TensorAttr(order)), depthAxis);
  SmallVector<Value> operands;
  for (ElementsAttr data : {codes, scales, zeroPoints, subScales, offsets, subOffsets})
    if (data)
      operands.push_back(ConstantOp::create(builder, data));
  if (indices)
    operands.push_back(indices);
  auto product = BlockDenseOp::create(
      builder, withSize(lhs, depthAxis, columns), lhs, operands[0], operands[1], operands[2],
      ArrayRef(operands).drop_front(3), format.bits, format.blockSize,
      /*super_block_size=*/nullptr, /*with_offsets=*/offsets != nullptr,
      table.empty() ? nullptr : builder.getDenseF32ArrayAttr(table),
      /*indexed=*/indices != nullptr);
  if (format.superBlockSize)
    product.setSuperBlockSize(format.superBlockSize);
  product.setInteger(prefersIntegers && product.canBeInteger());
  return product;
}
