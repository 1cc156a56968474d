// Looking up columns of packed weights, as gathers from the arrays that products read.

#include "quantc/Interpreter/BlockWeights.h"

using namespace mlir;
using namespace mlir::qc;

namespace {

/// Builds tensors of `[indices, blocks, codes in a block]`. A block's parameters have 1 on the last
/// axis.
class ColumnGatherer {
public:
  ColumnGatherer(ImplicitLocOpBuilder &b, const BlockWeights::Format &format, Value indices)
      : b(b), layout(format.getBlockFormat()), blocks(format.getBlocks()), i64(b.getI64Type()),
        i32(b.getI32Type()), f32(b.getF32Type()) {
    // A gather from 0, 1, 2, ... checks each index, and resolves a negative one. The list is a
    // constant, since each run would have to write a `qc.iota` of the whole vocabulary.
    Value all = tabulate(i32, format.columns, [](int64_t i) { return static_cast<double>(i); });
    Value list = ReshapeOp::create(b, indices, Dims{product(getDims(indices)), 1, 1});
    Value columns = CastOp::create(b, GatherOp::create(b, all, list, 0), i64);
    panels = DivOp::create(b, columns, scalar(kCodePanelColumns));
    lanes = MulAddOp::create(b, panels, scalar(-kCodePanelColumns), columns);
  }

  /// Each code's value, before its scale.
  Value fetchValues(ElementsAttr data, ElementsAttr zeroPoints, ArrayRef<float> table) {
    Value codes = fetchField(data, &BlockFormat::locateLowBits, 0, layout.getLowBits());
    if (layout.getHighBits())
      codes = AddOp::create(b, codes,
                            fetchField(data, &BlockFormat::locateHighBits, layout.getLowBits(),
                                       layout.getHighBits()));
    if (table.empty())
      return SubOp::create(b, codes, CastOp::create(b, fetchParameters(zeroPoints, 1), f32));
    Value entries = tabulate(f32, kCodeTableSize, [&](int64_t code) { return table[code]; });
    return GatherOp::create(b, entries, CastOp::create(b, codes, i32), 0);
  }

  /// Each block's scale or offset. `factors` is null for one level.
  Value fetchLevels(ElementsAttr floats, ElementsAttr factors) {
    Value upper = fetchParameters(floats, layout.getBlocksPerScale());
    if (floats.getElementType().isInteger())
      upper = GatherOp::create(b, tabulate(f32, UINT8_MAX + 1, decodePowerOfTwo),
                               CastOp::create(b, upper, i32), 0);
    else if (isHalf(floats.getElementType()))
      upper = CastOp::create(b, upper, f32);
    if (!factors)
      return upper;
    return MulOp::create(b, upper, CastOp::create(b, fetchParameters(factors, 1), f32));
  }

private:
  Value scalar(int64_t value) {
    return createScalar(b, b.getLoc(), i64, static_cast<double>(value));
  }

  Value tabulate(Type type, ArrayRef<int64_t> shape, function_ref<double(int64_t)> element) {
    Tensor list(type, shape);
    for (int64_t i : llvm::seq(list.size()))
      list.isFloat() ? list.setReal(i, element(i))
                     : list.setInt(i, static_cast<int64_t>(element(i)));
    return ConstantOp::create(b, list.toAttr());
  }

  /// Gathers `count` elements for each block. Element `i` of all those is number `position(i)` of
  /// its column, of which `width` lie side by side.
  Value fetch(ElementsAttr data, int64_t width, int64_t count,
              function_ref<int64_t(int64_t)> position) {
    Value table = ConstantOp::create(b, data);
    if (getRank(table) == 0)
      return table;
    int64_t panelElements = data.getShapedType().getDimSize(1) * kCodePanelColumns * width;
    Value starts =
        MulAddOp::create(b, panels, scalar(panelElements), MulOp::create(b, lanes, scalar(width)));
    Value distances = tabulate(i64, {blocks, count}, [&](int64_t i) {
      return position(i) / width * kCodePanelColumns * width + position(i) % width;
    });
    return GatherOp::create(b, ReshapeOp::create(b, table, Dim(data.getNumElements())),
                            AddOp::create(b, starts, distances), 0);
  }

  Value fetchParameters(ElementsAttr data, int64_t blocksForEach) {
    return fetch(data, 1, 1, [&](int64_t block) { return block / blocksForEach; });
  }

  /// The bits of each code from `lowestBit` on, as a float. They are masked in place in their byte,
  /// and then shifted by an exact multiplication.
  Value fetchField(ElementsAttr data, BlockFormat::Place (BlockFormat::*locate)(int64_t) const,
                   int64_t lowestBit, int64_t width) {
    auto place = [&](int64_t k) { return (layout.*locate)(k); };
    Value bytes =
        fetch(data, kCodeTupleBytes, layout.blockSize, [&](int64_t k) { return place(k).byte; });
    Value masks = tabulate(i32, layout.blockSize,
                           [&](int64_t k) { return ((1 << width) - 1) << place(k).shift; });
    Value units = tabulate(f32, layout.blockSize, [&](int64_t k) {
      return std::ldexp(1, static_cast<int>(lowestBit - place(k).shift));
    });
    Value fields = AndOp::create(b, CastOp::create(b, bytes, i32), masks);
    return MulOp::create(b, CastOp::create(b, fields, f32), units);
  }

  ImplicitLocOpBuilder &b;
  BlockFormat layout;
  int64_t blocks;
  Type i64, i32, f32;
  /// Those of each index.
  Value panels, lanes;
};

} // namespace

Value BlockWeights::createLookup(ImplicitLocOpBuilder &b, Value indices) const {
  ColumnGatherer columns(b, stored, indices);
  Value weights = columns.fetchValues(codes, zeroPoints, table);
  Value scale = columns.fetchLevels(scales, subScales);
  if (offsets)
    weights = MulAddOp::create(b, weights, scale, columns.fetchLevels(offsets, subOffsets));
  else
    weights = MulOp::create(b, weights, scale);

  Dims dims = getDims(indices);
  int64_t depthAxis = llvm::size(dims);
  dims.push_back(stored.getBlocks() * stored.blockSize);
  weights = ReshapeOp::create(b, weights, dims);
  if (order.empty())
    return dims.back() == format.depth ? weights
                                       : SliceOp::create(b, weights, depthAxis, 0, format.depth);
  SmallVector<int64_t> places(format.depth);
  for (int64_t place : llvm::seq(stored.depth))
    if (order[place] < format.depth)
      places[order[place]] = place;
  return GatherOp::create(b, weights, ConstantOp::create(b, b.getI64TensorAttr(places)), depthAxis);
}
