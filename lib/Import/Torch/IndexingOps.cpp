// Operators that pick or change some of a tensor's elements.

#include "Call.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/Builder/Control.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

/// Indices are floats only if a quantizer has quantized integers. qc-restore-indices handles that.
static Value toIndices(Call &call, Value indices) {
  Type element = getElementTypeOrSelf(indices);
  call.check(!element.isInteger(1), "expected integers as indices");
  return element.isSignlessInteger(32) ? indices : call.cast(indices, call.getI64Type());
}

/// A table with a scale for each row stays in bytes, and only the rows that are used are scaled.
Object torch_import::lookUpEmbedding(Call &call, const Object &table) {
  Value indices = toIndices(call, call["indices"]);
  auto lookUp = [&](Value rows) {
    if (!call.check(rows != nullptr, "expected a table") || !call.checkRank(rows, 1, 2, "a table"))
      return Expr(call, indices);
    Value unpacked = lookUpPacked(call, rows, indices);
    return Expr(call, unpacked ? unpacked : call.create<GatherOp>(rows, indices, 0));
  };
  auto read = [&](const Object &tensor) {
    std::shared_ptr<Cell> cell = call.program.toCell(call, tensor);
    return cell ? cell->value : Value();
  };
  const auto *stored = table.getShared<StoredTensor>();
  if (!stored || stored->axis != 0) {
    std::shared_ptr<Cell> rows = call.program.toCell(call, table);
    call.resultType = rows ? rows->getType() : Type();
    return lookUp(rows ? rows->value : Value());
  }
  auto perRow = [&](const Object &list, StringRef name) {
    Expr values = lookUp(read(list.under(table, name))).cast(call.getF32Type());
    return values.with(replaceAxes(call, values, getRank(values), getRank(values), Dim(1)));
  };
  Expr zeroPoints = perRow(stored->zeroPoint, "zero_point"),
       scales = perRow(stored->scale, "scale");
  Expr rows = lookUp(call.program.readStored(call, table.under(table, "int_repr")));
  return (rows.cast(call.getF32Type()) - zeroPoints) * scales;
}

static Object embed(Call &call) { return lookUpEmbedding(call, call.get("weight")); }

/// For each of `count` positions, how many of the offsets lie at it or before it.
static Expr countOffsets(Call &call, Value offsets, const Dim &count) {
  Value marks = broadcast(call, call.scalar(call.getI64Type(), 0), count + 1);
  marks = scatterAt(call, marks, offsets, call.scalarLike(marks, 1), Combiner::Add);
  Value sums = call.create<RunningSumOp>(marks.getType(), marks, 0);
  return {call, call.create<SliceOp>(sums, 0, Dim(0), count)};
}

Value torch_import::reduceBags(Call &call, const Object &table,
                               std::optional<int64_t> paddingIndex) {
  enum Mode : uint8_t { Sum, Mean, Max };
  int64_t mode = call.getInt("mode"), rank = call.has("offsets") ? 1 : 2;
  Expr indices = call["indices"], rows(call, lookUpEmbedding(call, table).getShared<Cell>()->value);
  if (!call.checkRank(indices, rank, rank, "indices") ||
      !call.checkRank(rows, rank + 1, rank + 1, "rows") ||
      !call.check(mode == Sum || (rank == 1 && (mode == Mean || mode == Max)),
                  "the mode is not supported"))
    return rows;
  if (call.has("per_sample_weights"))
    rows = rows *
           rows.with(call.reshape(call["per_sample_weights"], getDims(withSize(rows, rank, 1))));
  if (!call.has("offsets"))
    return dropAxes(call, reduce(rows, Combiner::Add, 1), 1);

  // Bags are numbered from 1. Bag 0 collects the rows that belong to none.
  Value offsets = toIndices(call, call["offsets"]);
  Dim slots = product(getDims(offsets)) + 1;
  Dim count = slots - (call.getFlag("include_last_offset") ? 2 : 1);
  call.requireAtLeast(count, 0);
  Expr bags = countOffsets(call, offsets, getDims(indices).front());
  if (paddingIndex)
    bags = select(equal(indices, static_cast<double>(*paddingIndex)), 0, bags);
  auto collect = [&](Value values, const Dim &width, Combiner combiner) {
    Value start = call.create<ConstantOp>(getNeutralValue(combiner, rows.getElement()));
    Value all =
        scatterAt(call, broadcast(call, start, {slots, width}), Value(bags), values, combiner);
    return Expr(call, call.create<SliceOp>(all, 0, Dim(1), count));
  };
  Expr result = collect(rows, getDims(rows).back(), mode == Max ? Combiner::Max : Combiner::Add);
  if (mode == Sum)
    return result;
  Expr sizes = collect(call.scalarLike(result, 1), 1, Combiner::Add);
  return mode == Mean ? result / max(sizes, 1) : select(sizes > 0, result, 0);
}

/// The other results are for training.
static Object embedBags(Call &call) {
  std::optional<int64_t> padding = call.get("padding_idx").getInt();
  // The public operator counts a negative index from the end. To the others it means none.
  if (padding && *padding < 0 && call.name == "aten::embedding_bag")
    if (std::shared_ptr<Cell> table = call.program.toCell(call, call.get("weight")))
      *padding += getRank(table->value) ? getDims(table->value)[0].getConstant().value_or(0) : 0;
  return List{
      reduceBags(call, call.get("weight"), padding >= 0 ? padding : std::nullopt), {}, {}, {}};
}

static Object selectIndices(Call &call) {
  Value indices = toIndices(call, call["index"]);
  return call.create<GatherOp>(call["self"], call.reshape(indices, product(getDims(indices))),
                               call.getInt("dim"));
}

static Object fillIndices(Call &call) {
  Value rows = moveAxis(call, call["self"], call.getInt("dim"), 0);
  rows = scatterAt(call, rows, toIndices(call, call["index"]),
                   call.getAs("value", call["self"].getElement()), Combiner::Replace);
  return moveAxis(call, rows, 0, call.getInt("dim"));
}

static SmallVector<Value> getElementIndices(Call &call) {
  return indicesAlongAxis(call, call["self"], toIndices(call, call["index"]), call.getInt("dim"));
}

static Object gather(Call &call) { return gatherAt(call, call["self"], getElementIndices(call)); }

static Object scatter(Call &call) {
  Value updates = call.getAs("src", call["self"].getElement());
  // The source may be larger than the indices.
  if (getRank(updates) == getRank(call["index"]))
    for (auto [axis, size] : llvm::enumerate(getDims(call["index"])))
      updates = call.create<SliceOp>(updates, static_cast<int64_t>(axis), Dim(0), size);
  return scatterAt(call, call["self"], getElementIndices(call), updates,
                   call.name == "aten::scatter_add" ? Combiner::Add : Combiner::Replace);
}

/// As an index, a tensor of unsigned bytes is a mask.
static SmallVector<Value> getArrayIndices(Call &call) {
  return llvm::map_to_vector(call.getTensors("indices"), [&](Value each) {
    bool isMask = each && getElementTypeOrSelf(each).isUnsignedInteger(8);
    return isMask ? call.cast(each, call.getBuilder().getI1Type()) : each;
  });
}

namespace {

/// NumPy's indexing by arrays, with the indexed axes brought to the front.
struct ArrayIndex {
  explicit ArrayIndex(Call &call) {
    // A mask stands for the coordinates of its true elements.
    SmallVector<Value> given;
    for (Value each : getArrayIndices(call)) {
      if (!each || !getElementTypeOrSelf(each).isInteger(1)) {
        given.push_back(each);
        continue;
      }
      Dims dims = getDims(call["self"]);
      if (!call.checkRank(each, 1, llvm::size(dims) - llvm::size(given), "a mask"))
        break;
      given.append(findCoordinates(
          call, call.conform(each, ArrayRef(dims).slice(given.size(), getRank(each)))));
    }
    call.check(llvm::size(given) <= getRank(call["self"]), "there are more indices than axes");
    given.resize(getRank(call["self"]));
    SmallVector<int64_t> others;
    for (int64_t axis : llvm::seq(getRank(call["self"]))) {
      (given[axis] ? order : others).push_back(axis);
      if (given[axis])
        rank = std::max(rank, getRank(indices.emplace_back(toIndices(call, given[axis]))));
    }
    if (!order.empty() && order.back() - order.front() + 1 == llvm::size(order))
      position = order.front();
    order.append(others);
  }

  /// Takes the axes of a gathered tensor to where NumPy puts them.
  SmallVector<int64_t> getResultOrder() const {
    auto axes = llvm::to_vector(llvm::seq(rank + llvm::size(order) - llvm::size(indices)));
    std::rotate(axes.begin(), axes.begin() + rank, axes.begin() + rank + position);
    return axes;
  }

  SmallVector<Value> indices;
  SmallVector<int64_t> order;
  /// The rank of the broadcast indices, and where their axes go in the result.
  int64_t rank = 0, position = 0;
};

} // namespace

static Object indexByArrays(Call &call) {
  ArrayIndex index(call);
  if (index.indices.size() == 1)
    return call.create<GatherOp>(call["self"], index.indices.front(), index.position);
  Value gathered = gatherAt(call, permute(call, call["self"], index.order), index.indices);
  return permute(call, gathered, index.getResultOrder());
}

static Object putByArrays(Call &call) {
  Expr x = call["self"], updates = call.getAs("values", x.getElement());
  SmallVector<Value> given = getArrayIndices(call);
  if (given.size() == 1 && given[0] && getElementTypeOrSelf(given[0]).isInteger(1) &&
      getRank(given[0]) + getRank(updates) <= getRank(x)) {
    int64_t rank = getRank(given[0]);
    Expr mask(call, replaceAxes(call, given[0], rank, rank, Dims(getRank(x) - rank, 1)));
    return select(mask, call.getFlag("accumulate") ? x + updates : updates, x);
  }
  ArrayIndex index(call);
  SmallVector<int64_t> resultOrder = index.getResultOrder();
  Dims leading(std::max<int64_t>(llvm::size(resultOrder) - getRank(updates), 0), 1);
  Value rows = permute(call, replaceAxes(call, updates, 0, 0, leading),
                       invertPermutationVector(resultOrder));
  Value changed = scatterAt(call, permute(call, x, index.order), index.indices, rows,
                            call.getFlag("accumulate") ? Combiner::Add : Combiner::Replace);
  return permute(call, changed, invertPermutationVector(index.order));
}

static Object listNonzero(Call &call) {
  SmallVector<Value> columns = findCoordinates(call, call["self"]);
  if (call.name != "aten::nonzero")
    return List(columns.begin(), columns.end());
  for (Value &column : columns)
    column = replaceAxes(call, column, 1, 1, Dim(1));
  return call.create<SliceOp>(concat(call, columns, 1), 1, Dim(0), Dim(getRank(call["self"])));
}

static Object selectByMask(Call &call) {
  Dims dims = call.join(getDims(call["self"]), getDims(call["mask"]));
  Value list = call.reshape(broadcast(call, call["self"], dims), product(dims));
  return call.create<GatherOp>(list, findNonzero(call, broadcast(call, call["mask"], dims)), 0);
}

static Object suppressBoxes(Call &call) {
  if (!call.checkRank(call["dets"], 2, 2, "boxes") ||
      !call.checkRank(call["scores"], 1, 1, "scores"))
    return {};
  Value boxes = call.conform(call["dets"], {getDims(call["scores"]).front(), 4});
  return suppressOverlaps(call, boxes, call["scores"], getDims(boxes).front(),
                          call.scalarLike(boxes, call.getFloat("iou_threshold")), /*minScore=*/{});
}

static Object keepTriangle(Call &call) {
  return triangle(call, call["self"], call.sizeScalar(call.getSize("diagonal")),
                  call.name == "aten::triu");
}

void torch_import::registerIndexingOps(OperatorTable &table) {
  table.add("embedding", "any weight, Tensor indices, ...", embed, Sharing::Custom);
  table.add("embedding_bag _embedding_bag _embedding_bag_forward_only",
            "any weight, Tensor indices, Tensor offsets, int scale_grad_by_freq=0, int mode=0, "
            "int sparse=0, Tensor? per_sample_weights=None, int include_last_offset=0, "
            "int? padding_idx=None",
            embedBags, Sharing::Custom);
  table.add("index_select", "Tensor self, axis dim, Tensor index", selectIndices, Sharing::QParams);
  table.add("gather", "Tensor self, axis dim, Tensor index, ...", gather, Sharing::QParams);
  table.add("index _unsafe_index", "Tensor self, Tensor?[] indices", indexByArrays,
            Sharing::QParams);
  table.add("index_fill", "Tensor self, axis dim, Tensor index, Operand value", fillIndices);
  table.add("index_put", "Tensor self, Tensor?[] indices, Tensor values, int accumulate=0",
            putByArrays);
  table.add("masked_select", "Tensor self, Tensor mask", selectByMask, Sharing::QParams);
  table.add("nonzero nonzero_numpy where", "Tensor self", listNonzero);
  table.add("torchvision::nms", "Tensor dets, Tensor scores, float iou_threshold", suppressBoxes);
  table.add("scatter scatter_add", "Tensor self, axis dim, Tensor index, Operand src", scatter);
  table.add("tril triu", "Tensor self, size diagonal=0", keepTriangle);
}
