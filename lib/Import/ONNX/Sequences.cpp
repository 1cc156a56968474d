#include "Sequences.h"

#include "OperatorTable.h"
#include "quantc/Builder/Control.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

Value Sequences::create(Location loc, ArrayRef<Value> tensors) {
  contents.emplace_back(tensors);
  return handles.addArgument(NoneType::get(loc.getContext()), loc);
}

SmallVector<Value> Sequences::getTensors(Value sequence) const {
  return contents[cast<BlockArgument>(sequence).getArgNumber()];
}

Flattened Sequences::flatten(ArrayRef<Value> values) const {
  Flattened flat;
  for (Value value : values) {
    SmallVector<Value> tensors = isSequence(value) ? getTensors(value) : SmallVector<Value>{value};
    flat.tensors.append(tensors);
    flat.lengths.push_back(isSequence(value) ? std::optional(tensors.size()) : std::nullopt);
  }
  return flat;
}

SmallVector<Value> Sequences::regroup(Location loc, const Flattened &flat) {
  SmallVector<Value> values;
  ArrayRef<Value> rest = flat.tensors;
  for (std::optional<size_t> length : flat.lengths) {
    values.push_back(length ? create(loc, rest.take_front(*length)) : rest.front());
    rest = rest.drop_front(length.value_or(1));
  }
  llvm::append_range(values, rest);
  return values;
}

Value onnx_import::stackAlong(Composer &c, SmallVector<Value> tensors, int64_t axis) {
  for (Value &tensor : tensors)
    if (c.checkRank(tensor, axis, kMaxRank - 1, "a tensor to stack"))
      tensor = replaceAxes(c, tensor, axis, axis, Dim(1));
  return concat(c, tensors, axis);
}

/// `tensors[position]`. A position that only a run knows becomes branches, so that the tensors may
/// differ in their sizes.
static Results choose(Node &node, ArrayRef<Value> tensors, const Dim &position) {
  if (tensors.size() == 1)
    return SmallVector<Value>{tensors.front()};
  int64_t half = llvm::size(tensors) / 2;
  return branch(
      node, Expr(node, node.sizeScalar(position - half)) < 0,
      [&] { return choose(node, tensors.take_front(half), position); },
      [&] { return choose(node, tensors.drop_front(half), position - half); });
}

/// A position in `[0, last]`, which is `last` if the input is omitted. A negative one counts from
/// the end of the sequence.
static FailureOr<Dim> readPosition(Node &node, size_t input, int64_t length, int64_t last) {
  FailureOr<Dims> given = node.getInput(input) ? node.getSizes(input) : Dims{last};
  if (failed(given) || !node.check(given->size() == 1, "expected one position"))
    return failure();
  Dim position = given->front() + node.getBuilder().sizes.isLess(given->front(), 0) * length;
  std::string problem = "the position is outside a sequence of length " + std::to_string(length);
  for (const Dim &margin : {position, last - position}) {
    if (!node.check(last >= 0 && !margin.isKnownNegative(), problem))
      return failure();
    node.require(margin, problem);
  }
  return position;
}

static Results takeTensor(Node &node, ArrayRef<Value> tensors) {
  FailureOr<Dim> position = readPosition(node, 1, llvm::size(tensors), llvm::size(tensors) - 1);
  if (failed(position))
    return failure();
  return choose(node, tensors, *position);
}

/// The list of `tensors[source(index)]` for each index below `length`.
static Results rearrange(Node &node, ArrayRef<Value> tensors, int64_t length,
                         function_ref<Dim(int64_t)> source) {
  SmallVector<Value> arranged;
  for (int64_t index : llvm::seq(length)) {
    Dim position = source(index);
    std::optional<int64_t> known = position.getConstant();
    Results chosen = known ? SmallVector<Value>{tensors[*known]} : choose(node, tensors, position);
    if (failed(chosen))
      return failure();
    arranged.append(*chosen);
  }
  return arranged;
}

static Results insertTensor(Node &node, SmallVector<Value> tensors) {
  int64_t length = llvm::size(tensors);
  FailureOr<Dim> position = readPosition(node, 2, length, length);
  if (failed(position))
    return failure();
  tensors.push_back(node[1]);
  const SizeEvaluator &sizes = node.getBuilder().sizes;
  return rearrange(node, tensors, length + 1, [&](int64_t index) {
    Dim isBefore = sizes.isLess(index, *position), isAfter = sizes.isLess(*position, index);
    return isBefore * index + isAfter * (index - 1) + (1 - isBefore - isAfter) * length;
  });
}

static Results eraseTensor(Node &node, ArrayRef<Value> tensors) {
  int64_t length = llvm::size(tensors);
  FailureOr<Dim> position = readPosition(node, 1, length, length - 1);
  if (failed(position))
    return failure();
  return rearrange(node, tensors, length - 1, [&](int64_t index) {
    return index + 1 - node.getBuilder().sizes.isLess(index, *position);
  });
}

static Results joinTensors(Node &node, const SmallVector<Value> &tensors) {
  bool stacks = node.getFlag("new_axis");
  if (!node.check(!tensors.empty(), "the sequence is empty"))
    return failure();
  FailureOr<int64_t> axis = node.getAxis(0, getRank(tensors.front()) + (stacks ? 1 : 0));
  if (failed(axis))
    return failure();
  return SmallVector<Value>{stacks ? stackAlong(node, tensors, *axis)
                                   : concat(node, tensors, *axis)};
}

static Results splitTensor(Node &node) {
  FailureOr<int64_t> axis = node.getAxis(0, getRank(node[0]));
  FailureOr<Dims> lengths = node.getInput(1) ? node.getSizes(1) : Dims{1};
  bool keepsAxis = node.getFlag("keepdims", true);
  if (failed(axis) || failed(lengths))
    return failure();
  if (node.getInput(1) && getRank(node[1]) > 0)
    return split(node, node[0], *axis, *lengths);

  Dim size = getDims(node[0])[*axis], each = lengths->front();
  node.requireAtLeast(each, 1);
  std::optional<int64_t> count = Dim::ceilDiv(size, each).getConstant();
  if (!count)
    return node.emitError() << "the length of a sequence must be known when the model is compiled, "
                            << "but " << size.getLabel() << " is split into parts of "
                            << each.getLabel() << "; --dim can fix a size";
  if (!node.check(*count >= 0 && *count <= kMaxSequenceLength,
                  "a sequence holds at most " + Twine(kMaxSequenceLength) + " tensors"))
    return failure();
  if (count == 0)
    return SmallVector<Value>();
  lengths->assign(*count, each);
  lengths->back() = size - each * (*count - 1);
  SmallVector<Value> parts = split(node, node[0], *axis, *lengths);
  // ONNX Runtime drops the axis also if `split` is the scalar 1, and PyTorch's exporter relies on
  // it.
  if (!keepsAxis)
    for (Value &part : parts)
      part = dropAxes(node, part, *axis);
  return parts;
}

LogicalResult Sequences::import(StringRef name, Node &node) {
  auto giveTensor = [&](Results one) { return failed(one) ? failure() : node.setOutputs(*one); };
  auto giveSequence = [&](Results all) {
    return failed(all) ? failure() : node.setOutput(create(node.getLoc(), *all));
  };
  if (name == "SplitToSequence")
    return giveSequence(splitTensor(node));
  if (name == "SequenceEmpty")
    node.getInt("dtype", 0); // Each tensor that is inserted has its own type.
  if (name == "SequenceEmpty" || name == "SequenceConstruct")
    return giveSequence(SmallVector<Value>(node.getInputs()));

  if (!node.check(isSequence(node[0]), "expected a sequence, got a tensor"))
    return failure();
  SmallVector<Value> tensors = getTensors(node[0]);
  if (name == "SequenceLength")
    return node.setOutput(node.sizeScalar(llvm::size(tensors)));
  if (name == "SequenceAt")
    return giveTensor(takeTensor(node, tensors));
  if (name == "ConcatFromSequence")
    return giveTensor(joinTensors(node, tensors));
  return giveSequence(name == "SequenceInsert" ? insertTensor(node, tensors)
                                               : eraseTensor(node, tensors));
}

void onnx_import::registerSequenceOps(OperatorTable &table) {
  table.add("ConcatFromSequence", Opsets{11}, Inputs{1}, nullptr);
  table.add("SequenceAt", Opsets{11}, Inputs{2}, nullptr);
  table.add("SequenceConstruct", Opsets{11}, Inputs{1, Inputs::kAny}, nullptr);
  table.add("SequenceEmpty", Opsets{11}, Inputs{0}, nullptr);
  table.add("SequenceErase", Opsets{11}, Inputs{1, 2}, nullptr);
  table.add("SequenceInsert", Opsets{11}, Inputs{2, 3}, nullptr);
  table.add("SequenceLength", Opsets{11}, Inputs{1}, nullptr);
  table.add("SequenceMap", Opsets{17}, Inputs{1, Inputs::kAny}, nullptr);
  table.add("SplitToSequence", Opsets{11}, Inputs{1, 2}, nullptr,
            "The number of parts must be constant");
}
