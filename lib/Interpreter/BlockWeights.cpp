#include "quantc/Interpreter/BlockWeights.h"

#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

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

static ElementsAttr arrangeParameters(const Tensor &source, const BlockWeights::Format &format) {
  Tensor panels = arrangeInPanels(source, format.columns, format.getBlocks(), 1);
  return panels.reshape(panels.getShape().drop_back()).toAttr("blocks");
}

BlockWeights::BlockWeights(const Format &format, const Tensor &codes, const Tensor &scales,
                           const Tensor &zeroPoints)
    : format(format),
      codes(arrangeInPanels(codes, format.columns, format.getColumnBytes() / kCodeTupleBytes,
                            kCodeTupleBytes)
                .toAttr("codes")),
      scales(arrangeParameters(scales, format)) {
  bool areEqual = zeroPoints.allOf([&](double zero) { return zero == zeroPoints.getNumber(0); });
  this->zeroPoints = areEqual && zeroPoints.size() > 0 ? zeroPoints.copyStrided({}, {}).toAttr()
                                                       : arrangeParameters(zeroPoints, format);
}

Tensor BlockWeights::packCodes(const Format &format, const Tensor &bytes) {
  Type byte = IntegerType::get(bytes.getElementType().getContext(), 8, IntegerType::Unsigned);
  Tensor packed(byte, {format.columns, format.getColumnBytes()});
  for (int64_t column = 0; column < format.columns; ++column) {
    auto *to = reinterpret_cast<uint8_t *>(packed.getMutableBytes().data()) +
               column * format.getColumnBytes();
    const char *from = bytes.getBytes().data() + column * format.depth;
    for (int64_t k = 0; k < format.depth; ++k)
      to[k * format.bits / 8] |= from[k] << (k * format.bits % 8);
  }
  return packed;
}

Value BlockWeights::createProduct(ImplicitLocOpBuilder &builder, Value lhs,
                                  bool prefersIntegers) const {
  auto operands = llvm::map_to_vector(ArrayRef{codes, scales, zeroPoints}, [&](ElementsAttr data) {
    return ConstantOp::create(builder, data).getResult();
  });
  auto product =
      BlockDenseOp::create(builder, withSize(lhs, getRank(lhs) - 1, format.columns), lhs,
                           operands[0], operands[1], operands[2], format.bits, format.blockSize);
  product.setInteger(prefersIntegers && product.canBeInteger());
  return product;
}

Value BlockWeights::createLookup(ImplicitLocOpBuilder &b, Value indices) const {
  Type i64 = b.getI64Type(), i32 = b.getI32Type(), f32 = b.getF32Type();
  auto scalar = [&](Type type, int64_t value) {
    return createScalar(b, b.getLoc(), type, static_cast<double>(value));
  };
  auto tabulate = [&](Type type, int64_t count, function_ref<int64_t(int64_t)> element) -> Value {
    Tensor list(type, count);
    for (int64_t i : llvm::seq(count))
      list.setInt(i, element(i));
    return ConstantOp::create(b, list.toAttr());
  };

  // A gather from 0, 1, 2, ... checks each index, and resolves a negative one.
  Dim count = product(getDims(indices));
  Value all = IotaOp::create(b, RankedTensorType::get(format.columns, i64));
  Value columns = GatherOp::create(b, all, ReshapeOp::create(b, indices, Dims{count, 1}), 0);
  Value panels = DivOp::create(b, columns, scalar(i64, kCodePanelColumns));
  Value lanes = MulAddOp::create(b, panels, scalar(i64, -kCodePanelColumns), columns);

  // Gathers, for weight `k` of each column, that column's element `position(k)` of `data`.
  auto fetch = [&](ElementsAttr data, int64_t width,
                   function_ref<int64_t(int64_t)> position) -> Value {
    Value table = ConstantOp::create(b, data);
    if (getRank(table) == 0)
      return table;
    int64_t panelElements = data.getShapedType().getDimSize(1) * kCodePanelColumns * width;
    Value starts = MulAddOp::create(b, panels, scalar(i64, panelElements),
                                    MulOp::create(b, lanes, scalar(i64, width)));
    Value offsets = tabulate(i64, format.depth, [&](int64_t k) {
      return position(k) / width * kCodePanelColumns * width + position(k) % width;
    });
    return GatherOp::create(b, ReshapeOp::create(b, table, Dim(data.getNumElements())),
                            AddOp::create(b, starts, offsets), 0);
  };
  auto getBlock = [&](int64_t k) { return k / format.blockSize; };
  auto getShift = [&](int64_t k) { return k * format.bits % 8; };

  // Each code is masked in place in its byte, and then shifted down by an exact division.
  Value bytes = fetch(codes, kCodeTupleBytes, [&](int64_t k) { return k * format.bits / 8; });
  Value masks = tabulate(i32, format.depth,
                         [&](int64_t k) { return ((1 << format.bits) - 1) << getShift(k); });
  Value units = tabulate(i32, format.depth, [&](int64_t k) { return 1 << getShift(k); });
  Value fields = CastOp::create(b, AndOp::create(b, CastOp::create(b, bytes, i32), masks), f32);
  Value centered = SubOp::create(b, DivOp::create(b, fields, CastOp::create(b, units, f32)),
                                 CastOp::create(b, fetch(zeroPoints, 1, getBlock), f32));
  Dims dims = getDims(indices);
  dims.push_back(format.depth);
  return ReshapeOp::create(b, MulOp::create(b, centered, fetch(scales, 1, getBlock)), dims);
}
