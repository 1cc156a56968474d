// Operators that move elements without changing them.

#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

static Object same(Call &call) { return call.get("self"); }
static Object copy(Call &call) { return call["self"]; }
static Object reshape(Call &call) {
  return reshapeInferring(call, call["self"], call.getSizes("shape"));
}
static Object reinterpret(Call &call) {
  call.check(call.getDType({}) == call.getCell("self").getType(),
             "viewing the bits as another type is not supported");
  return same(call);
}
static Object reshapeLike(Call &call) { return call.reshape(call["self"], getDims(call["other"])); }
static Object expandLike(Call &call) {
  return broadcast(call, call["self"], getDims(call["other"]));
}
static Object reorder(Call &call) { return permute(call, call["self"], call.getInts("dims")); }

static Object transpose(Call &call) {
  return swapAxes(call, call["self"], call.getInt("dim0"), call.getInt("dim1"));
}

static Object moveOneAxis(Call &call) {
  return moveAxis(call, call["self"], call.getInt("source"), call.getInt("destination"));
}

static Object reverseAxes(Call &call) {
  return permute(call, call["self"],
                 llvm::to_vector(llvm::reverse(llvm::seq(getRank(call["self"])))));
}

static Object flatten(Call &call) {
  int64_t first = call.getInt("start_dim"), last = call.getInt("end_dim");
  if (!call.check(first <= last, "start_dim comes after end_dim"))
    return {};
  return mergeAxes(call, call["self"], first, last + 1);
}

static Object unflatten(Call &call) {
  Dims dims = getDims(call["self"]), sizes = call.getSizes("sizes");
  dims.insert(dims.erase(dims.begin() + call.getInt("dim")), sizes.begin(), sizes.end());
  return reshapeInferring(call, call["self"], dims);
}

static Value addAxis(Call &call, Value x, int64_t position) {
  int64_t axis = call.normalizeAxis(position, getRank(x) + 1).value_or(0);
  return replaceAxes(call, x, axis, axis, Dim(1));
}

static Object unsqueeze(Call &call) { return addAxis(call, call["self"], call.getInt("dim")); }

static Object squeeze(Call &call) {
  SmallVector<int64_t> axes;
  for (auto [axis, size] : llvm::enumerate(getDims(call["self"]))) {
    if (call.has("dim") && !llvm::is_contained(call.getInts("dim"), axis))
      continue;
    // The rank must be known at compile time, so an axis of open size stays, and must not be 1 in a
    // run.
    if (size == 1)
      axes.push_back(static_cast<int64_t>(axis));
    else if (!size.getConstant())
      call.requireAtLeast(size, 2);
  }
  return dropAxes(call, call["self"], axes);
}

static Object expand(Call &call) {
  Dims sizes = call.getSizes("size"), dims = getDims(call["self"]);
  for (auto [size, old] : llvm::zip(llvm::reverse(sizes), llvm::reverse(dims)))
    if (size == -1)
      size = old;
  return broadcast(call, call["self"], sizes);
}

static Object repeat(Call &call) {
  Dims repeats = call.getSizes("repeats");
  int64_t missing = std::max<int64_t>(llvm::size(repeats) - getRank(call["self"]), 0);
  return tile(call, replaceAxes(call, call["self"], 0, 0, Dims(missing, 1)), repeats);
}

static Object repeatEach(Call &call) {
  int64_t axis = call.getInt("dim");
  Value column = addAxis(call, call["self"], axis + 1);
  Value repeated =
      broadcast(call, column, getDims(withSize(column, axis + 1, call.getSize("repeats"))));
  return mergeAxes(call, repeated, axis, axis + 2);
}

static Object takeSlice(Call &call) {
  return slice(call, call["self"], call.getInt("dim"),
               call.has("start") ? call.getSize("start") : 0,
               call.has("end") ? call.getSize("end") : INT64_MAX, call.getInt("step"));
}

static Value takeRun(Call &call, const Dim &start, const Dim &length) {
  int64_t axis = call.getInt("dim");
  Dim first = resolveIndex(call, start, getDims(call["self"])[axis]);
  return call.create<SliceOp>(call["self"], axis, first, length);
}

static Object narrow(Call &call) {
  return takeRun(call, call.getSize("start"), call.getSize("length"));
}

static Object selectOne(Call &call) {
  return dropAxes(call, takeRun(call, call.getSize("index"), 1), call.getInt("dim"));
}

static Object unfold(Call &call) {
  Window window = {call.getInt("size"), call.getInt("step")};
  int64_t axis = call.getInt("dimension");
  if (!call.check(window.isValid(), "expected a positive size and step"))
    return {};
  call.requireAtLeast(getDims(call["self"])[axis], window.size);
  return moveAxis(call, call.create<WindowOp>(call["self"], axis, window), axis + 1,
                  getRank(call["self"]));
}

static Object flipAxes(Call &call) {
  Value result = call["self"];
  for (int64_t axis : call.getInts("dims"))
    result = flip(call, result, axis);
  return result;
}

static List splitInto(Call &call, ArrayRef<Dim> lengths) {
  SmallVector<Value> parts = split(call, call["self"], call.getInt("dim"), lengths);
  return {parts.begin(), parts.end()};
}

/// Pieces of this length, of which the last may be shorter.
static List splitEvenly(Call &call, const Dim &length) {
  constexpr int64_t kMaxPieces = 65536;
  Dim size = getDims(call["self"])[call.getInt("dim")];
  int64_t count = size.divideExactly(length)
                      .value_or(Dim::floorDiv(size + length - 1, length))
                      .getConstant()
                      .value_or(0);
  if (!call.check(count > 0 && count <= kMaxPieces, "expected a constant number of pieces"))
    return {};
  Dims lengths(count, length);
  lengths.back() = size - length * (count - 1);
  return splitInto(call, lengths);
}

static Object splitByLengths(Call &call) { return splitInto(call, call.getSizes("split_sizes")); }
static Object splitByLength(Call &call) { return splitEvenly(call, call.getSize("split_size")); }

static Object chunk(Call &call) {
  return splitEvenly(
      call, Dim::ceilDiv(getDims(call["self"])[call.getInt("dim")], call.getInt("chunks")));
}

/// The first pieces are longer by one, where the size is no multiple of their number.
static Object splitIntoSections(Call &call) {
  constexpr int64_t kMaxSections = 65536;
  int64_t count = call.getInt("sections");
  if (!call.check(count > 0 && count <= kMaxSections, "expected a positive number of sections"))
    return {};
  Dim size = getDims(call["self"])[call.getInt("dim")];
  return splitInto(call, llvm::map_to_vector(llvm::seq(count), [&](int64_t index) {
                     return Dim::ceilDiv(size - index, count);
                   }));
}

/// Each piece is a Python slice from one position to the next.
static Object splitAtPositions(Call &call) {
  int64_t axis = call.getInt("dim");
  Dims ends = call.getSizes("indices");
  ends.push_back(getDims(call["self"])[axis]);
  List pieces;
  Dim start = 0;
  for (const Dim &end : ends)
    pieces.emplace_back(slice(call, call["self"], axis, std::exchange(start, end), end));
  return pieces;
}

static Object unbind(Call &call) {
  List parts = splitEvenly(call, 1);
  for (Object &part : parts)
    part = dropAxes(call, part.getShared<Cell>()->value, call.getInt("dim"));
  return parts;
}

/// A quantized result has the scale and zero point of the first part.
static Object join(Call &call) {
  auto cells = llvm::map_to_vector(
      *call.get("tensors").getShared<List>(),
      [](const Object &part) -> const Cell * { return part.getShared<Cell>(); });
  // PyTorch lets an empty tensor of rank 1 be concatenated with tensors of any rank.
  if (call.name != "aten::stack" && cells.size() > 1)
    llvm::erase_if(cells, [](const Cell *cell) { return getDims(cell->value) == Dims{0}; });
  if (!call.check(!cells.empty(), "expected a tensor"))
    return {};
  Type common = call.getCommonType(cells);
  auto parts = llvm::map_to_vector(cells, [&](const Cell *cell) {
    Value part = call.getAs(*cell, common);
    return call.name == "aten::stack" ? addAxis(call, part, call.getInt("dim")) : part;
  });
  FailureOr<int64_t> axis = call.normalizeAxis(call.getInt("dim"), getRank(parts.front()));
  if (failed(axis))
    return {};
  Value joined = concat(call, parts, *axis);
  if (!llvm::all_equal(
          llvm::map_range(cells, [](const Cell *cell) { return cell->qparams.has_value(); })))
    call.program.noteRefusal(call.getLoc(), "float and quantized tensors are joined");
  const std::optional<QParams> &qparams = cells.front()->qparams;
  return qparams ? call.roundImplicitly(joined, *qparams) : joined;
}

static Object padEnds(Call &call) {
  Value x = call["self"];
  Dims amounts = call.getSizes("pad"), before(getRank(x), 0), after = before;
  if (!call.check(amounts.size() % 2 == 0 && amounts.size() <= 2 * before.size(),
                  "expected two amounts for each of the last axes"))
    return {};
  for (size_t i = 0; i < amounts.size() / 2; ++i) {
    before[before.size() - 1 - i] = amounts[2 * i];
    after[after.size() - 1 - i] = amounts[2 * i + 1];
  }
  Border border = llvm::StringSwitch<Border>(call.getString("mode"))
                      .Case("replicate", Border::Edge)
                      .Case("reflect", Border::Reflect)
                      .Case("circular", Border::Wrap)
                      .Default(Border::Fill);
  if (border == Border::Reflect) {
    // Padding comes before cropping, since the reflection includes what a negative amount crops.
    auto limit = [](const Dims &sizes, Dim (*pick)(const Dim &, const Dim &)) {
      return llvm::map_to_vector<4>(sizes, [&](const Dim &size) { return pick(size, 0); });
    };
    x = pad(call, x, limit(before, Dim::max), limit(after, Dim::max), border);
    return pad(call, x, limit(before, Dim::min), limit(after, Dim::min));
  }
  return pad(call, x, before, after, border,
             call.has("value") ? Value(call.getAs("value", getElementTypeOrSelf(x))) : Value());
}

void torch_import::registerMovementOps(OperatorTable &table) {
  auto addView = [&](StringRef names, StringRef signature, Object (*apply)(Call &)) {
    table.add(names, signature, apply, Sharing::View);
  };
  addView("alias detach lift_fresh cpu resolve_conj resolve_neg", "Tensor self", same);
  addView("view", "Tensor self, int dtype", reinterpret);
  addView("view _unsafe_view", "Tensor self, size[] shape", reshape);
  addView("view_as", "Tensor self, Shaped other", reshapeLike);
  addView("permute", "Tensor self, axis[] dims", reorder);
  addView("transpose swapaxes", "Tensor self, axis dim0, axis dim1", transpose);
  addView("mT", "Tensor self, axis dim0=-2, axis dim1=-1", transpose);
  addView("movedim", "Tensor self, axis source, axis destination", moveOneAxis);
  addView("t numpy_T", "Tensor self", reverseAxes);
  addView("unflatten", "Tensor self, axis dim, size[] sizes", unflatten);
  addView("unsqueeze", "Tensor self, int dim", unsqueeze);
  addView("squeeze", "Tensor self, axis?[] dim=None", squeeze);
  addView("expand broadcast_to", "Tensor self, size[] size, ...", expand);
  addView("expand_as", "Tensor self, Shaped other", expandLike);
  addView("slice", "Tensor self, axis dim=0, size? start=None, size? end=None, int step=1",
          takeSlice);
  addView("narrow", "Tensor self, axis dim, size start, size length", narrow);
  addView("select", "Tensor self, axis dim, size index", selectOne);
  addView("unfold", "Tensor self, axis dimension, int size, int step", unfold);
  addView("split", "Tensor self, size split_size, axis dim=0", splitByLength);
  addView("split split_with_sizes", "Tensor self, size[] split_sizes, axis dim=0", splitByLengths);
  addView("chunk", "Tensor self, int chunks, axis dim=0", chunk);
  addView("tensor_split", "Tensor self, int sections, axis dim=0", splitIntoSections);
  addView("tensor_split", "Tensor self, size[] indices, axis dim=0", splitAtPositions);
  addView("unbind", "Tensor self, axis dim=0", unbind);

  table.add("contiguous", "Tensor self, ...", copy, Sharing::Alias);
  table.add("reshape", "Tensor self, size[] shape", reshape, Sharing::Alias);
  table.add("reshape_as", "Tensor self, Shaped other", reshapeLike, Sharing::Alias);
  table.add("flatten", "Tensor self, axis start_dim=0, axis end_dim=-1", flatten, Sharing::Alias);
  table.add("clone lift_fresh_copy", "Tensor self, ...", copy, Sharing::QParams);
  table.add("repeat", "Tensor self, size[] repeats", repeat, Sharing::QParams);
  table.add("repeat_interleave", "Tensor self, size repeats, axis dim, ...", repeatEach,
            Sharing::QParams);
  table.add("flip", "Tensor self, axis[] dims", flipAxes, Sharing::QParams);
  table.add("cat concat concatenate stack", "Tensor[] tensors, int dim=0", join, Sharing::Custom);
  table.add("pad", "Tensor self, size[] pad, str mode=constant, Operand? value=None", padEnds,
            Sharing::Requantized);
  table.add("constant_pad_nd", "Tensor self, size[] pad, Operand? value=None, str mode=constant",
            padEnds, Sharing::Requantized);
}
