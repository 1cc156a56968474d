// Operators that rotate elements along axes, or trade them between channels and positions.

#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

static Value rollAxis(Call &call, Value x, int64_t axis, const Dim &shift) {
  Dim size = getDims(x)[axis], cut = floorRemainder(0 - shift, Dim::max(size, 1));
  if (cut == 0)
    return x;
  Value tail = call.create<SliceOp>(x, axis, cut, size - cut);
  return concat(call, {tail, call.create<SliceOp>(x, axis, Dim(0), cut)}, axis);
}

/// Without axes, the tensor rolls as one list.
static Object roll(Call &call) {
  Value x = call["self"];
  Dims shifts = call.getSizes("shifts");
  SmallVector<int64_t> axes = call.getInts("dims");
  if (!call.check(shifts.size() == std::max<size_t>(axes.size(), 1),
                  "expected one shift for each axis"))
    return {};
  if (axes.empty())
    return call.reshape(rollAxis(call, mergeAxes(call, x, 0, getRank(x)), 0, shifts.front()),
                        getDims(x));
  for (auto [axis, shift] : llvm::zip(axes, shifts))
    x = rollAxis(call, x, axis, shift);
  return x;
}

static Object shufflePixels(Call &call) {
  Value x = call["self"];
  Dim factor = call.getInt("factor");
  if (!call.checkRank(x, 3, kMaxRank, "an input") ||
      !call.check(call.getInt("factor") > 0, "the factor must be positive"))
    return {};
  Dims dims = getDims(x);
  Dim width = dims.pop_back_val(), height = dims.pop_back_val(), channels = dims.pop_back_val();
  Dim batch = product(dims);
  if (call.name == "aten::pixel_shuffle") {
    channels = Dim::floorDiv(channels, factor * factor);
    x = call.reshape(x, {batch, channels, factor, factor, height, width});
    dims.append({channels, height * factor, width * factor});
    return call.reshape(permute(call, x, {0, 1, 4, 2, 5, 3}), dims);
  }
  Dim rows = Dim::floorDiv(height, factor), columns = Dim::floorDiv(width, factor);
  x = call.reshape(x, {batch, channels, rows, factor, columns, factor});
  dims.append({channels * factor * factor, rows, columns});
  return call.reshape(permute(call, x, {0, 1, 3, 5, 2, 4}), dims);
}

static Object shuffleChannels(Call &call) {
  if (!call.checkRank(call["self"], 3, kMaxRank, "an input"))
    return {};
  Value groups = splitAxis(call, call["self"], 1, call.getInt("groups"));
  return mergeAxes(call, swapAxes(call, groups, 1, 2), 1, 3);
}

void torch_import::registerShuffleOps(OperatorTable &table) {
  table.add("roll", "Tensor self, size[] shifts, axis[] dims=[]", roll, Sharing::QParams);
  table.add("pixel_shuffle pixel_unshuffle", "Tensor self, int factor", shufflePixels,
            Sharing::QParams);
  table.add("channel_shuffle native_channel_shuffle", "Tensor self, int groups", shuffleChannels,
            Sharing::QParams);
}
