#include "Program.h"
#include "quantc/Builder/Compositions.h"
#include "quantc/Builder/Control.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

static constexpr StringLiteral kStateName = "model";
static constexpr int kMaxOutputNesting = 16;

static ArrayAttr toPathAttr(OpBuilder &builder, const Path &path) {
  return builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(path));
}

Value Program::readState(Composer &c, const Path &path, Attribute value, Type type) {
  state.try_emplace(path, value);
  return c.create<GetAttrOp>(type, kStateName, toPathAttr(c.getBuilder(), path));
}

void Program::writeState(Composer &c, const Path &path, Value value) {
  SetAttrOp::create(c.getBuilder(), c.getLoc(), kStateName, toPathAttr(c.getBuilder(), path),
                    value);
}

Value Program::readStored(Composer &c, const Object &stored) {
  std::optional<Tensor> tensor = stored.getShared<StoredTensor>()->loadWeights(c.getLoc());
  if (!tensor) {
    c.markFailed();
    return {};
  }
  ElementsAttr data = tensor->toAttr();
  Value value = stored.path ? readState(c, *stored.path, data, data.getType())
                            : Value(c.create<ConstantOp>(data));
  if (isHalf(tensor->getElementType()))
    return c.cast(value, c.getF32Type());
  if (stored.path) {
    stateValues[value] = *tensor;
    builder.sizes.assume(value, *tensor);
  }
  return value;
}

std::optional<Tensor> Program::peek(Value value) const {
  auto found = stateValues.find(value);
  return found == stateValues.end() ? evaluateConstant(value) : found->second;
}

/// A cell for a value that PyTorch has in this type, which may be null.
static std::shared_ptr<Cell> makeCell(Value value, Type type) {
  auto cell = std::make_shared<Cell>(Cell{value});
  cell->half = type && isHalf(type) ? type : Type();
  return cell;
}

Object Program::readInput(Value input) {
  Type type = getElementTypeOrSelf(input);
  Composer c(builder, input.getLoc());
  return makeCell(isHalf(type) ? c.cast(input, c.getF32Type()) : input, type);
}

/// The tracer keeps the number in `x * 0.5` or `x + 1` as a constant of f64 or i64.
static bool isLiteral(const StoredTensor &stored) {
  return stored.sizes.empty() && (stored.dtype == llvm::to_underlying(DType::Float64) ||
                                  stored.dtype == llvm::to_underlying(DType::Int64));
}

std::shared_ptr<Cell> Program::readLiteral(Composer &c, const StoredTensor &stored) {
  std::optional<Tensor> number = stored.load(c.getLoc());
  if (!number) {
    c.markFailed();
    return nullptr;
  }
  auto cell =
      std::make_shared<Cell>(Cell{number->isFloat() ? c.scalar(c.getF32Type(), number->getNumber(0))
                                                    : c.create<ConstantOp>(number->toAttr())});
  if (number->isFloat())
    doubles[cell->value] = number->getNumber(0);
  cell->isLiteral = true;
  return cell;
}

std::shared_ptr<Cell> Program::readTensor(Composer &c, const Object &object) {
  const StoredTensor &stored = *object.getShared<StoredTensor>();
  bool isQuantized = !stored.scale.isNone();
  Value values = readStored(c, isQuantized ? object.under(object, "int_repr") : object);
  if (!values || !isQuantized)
    return values ? makeCell(values, getElementType(values.getContext(), stored.dtype)) : nullptr;
  Type integer = getElementTypeOrSelf(values);
  std::shared_ptr<Cell> scale = toCell(c, stored.scale.under(object, "scale"), c.getF32Type());
  std::shared_ptr<Cell> zero = toCell(c, stored.zeroPoint.under(object, "zero_point"), integer);
  if (!c.check(scale && zero && getElementTypeOrSelf(zero->value).isInteger(),
               "expected a scale and a whole zero point; only embeddings may have a float one"))
    return nullptr;
  QParams qparams = {c.cast(scale->value, c.getF32Type()), c.cast(zero->value, integer)};
  return std::make_shared<Cell>(
      Cell{c.create<DequantizeOp>(values, qparams.scale, qparams.zeroPoint, stored.axis),
           stored.axis ? std::nullopt : std::optional(qparams)});
}

std::shared_ptr<Cell> Program::toCell(Composer &c, const Object &object, Type element) {
  if (const auto *cell = object.get<std::shared_ptr<Cell>>())
    return *cell;
  if (const auto *stored = object.getShared<StoredTensor>()) {
    if (!object.path)
      return isLiteral(*stored) ? readLiteral(c, *stored) : readTensor(c, object);
    if (!stateCells[*object.path])
      if (std::shared_ptr<Cell> cell = readTensor(c, object))
        (stateCells[*object.path] = cell)->statePath = object.path;
    return stateCells[*object.path];
  }

  Value value;
  if (element && object.path && object.getNumber()) {
    Attribute number = builder.getF64FloatAttr(object.getNumber().value_or(0));
    if (std::optional<int64_t> integer = object.getInt())
      number = builder.getI64IntegerAttr(*integer);
    value = readState(c, *object.path, number, RankedTensorType::get({}, element));
  } else if (const auto *real = object.get<double>()) {
    value = c.scalar(c.getF32Type(), *real);
    builder.sizes.assumeDouble(value, *real);
    doubles[value] = *real;
  } else if (const auto *integer = object.get<Dim>()) {
    value = c.sizeScalar(builder.update(*integer));
  } else if (const auto *truth = object.get<SymBool>()) {
    value = c.cast(c.sizeScalar(builder.update(truth->value)), builder.getI1Type());
  }
  return value ? std::make_shared<Cell>(Cell{value, std::nullopt, /*isNumber=*/true}) : nullptr;
}

FailureOr<List> Program::branch(Location loc, const Object &condition,
                                function_ref<FailureOr<List>(bool)> follow) {
  Composer c(builder, loc);
  SmallVector<std::shared_ptr<Cell>> cells;
  auto buildSide = [&](bool holds) -> compose::Results {
    // What a side reads of the state exists only in its region.
    llvm::SaveAndRestore forget(stateCells);
    FailureOr<List> objects = follow(holds);
    if (failed(objects))
      return failure();
    SmallVector<Value> values;
    cells.clear();
    for (const Object &object : *objects) {
      std::shared_ptr<Cell> cell = toCell(c, object);
      if (!cell || cell->qparams)
        return c.emitError() << "a branch that a run decides can give only numbers, and tensors "
                                "that are not quantized";
      values.push_back(cell->value);
      cells.push_back(cell);
    }
    return values;
  };
  std::shared_ptr<Cell> truth = toCell(c, condition);
  if (!truth)
    return c.emitError() << "expected a condition";
  compose::Results results = compose::branch(
      c, c.cast(truth->value, builder.getI1Type()), [&] { return buildSide(true); },
      [&] { return buildSide(false); });
  if (failed(results) || failed(c.finish()))
    return failure();
  List objects;
  for (auto [value, cell] : llvm::zip(*results, cells))
    objects.emplace_back(
        std::make_shared<Cell>(Cell{value, std::nullopt, cell->isNumber, cell->half}));
  return objects;
}

/// 1 or 0, for a tensor of one element. That is a late size unless it follows from sizes.
static Dim readTruth(Composer &c, Value tensor) {
  Value truth =
      c.cast(compose::replaceAxes(c, tensor, 0, getRank(tensor), {}), c.getBuilder().getI1Type());
  std::optional<Dims> known = c.getBuilder().sizes.evaluate(truth);
  return known ? known->front() : c.bindSize(truth, "condition");
}

LogicalResult Program::require(Location loc, const Object &condition, const Twine &message) {
  Composer c(builder, loc);
  std::shared_ptr<Cell> cell = condition.get<SymBool>() ? nullptr : toCell(c, condition);
  if (!cell && !condition.get<SymBool>())
    return c.emitError() << "expected a condition";
  Dim margin =
      builder.update(cell ? readTruth(c, cell->value) : condition.get<SymBool>()->value) - 1;
  if (failed(c.finish()))
    return failure();
  if (margin.isKnownNegative())
    return emitError(loc, message);
  if (!margin.isKnownNonNegative())
    RequireOp::create(builder, loc, DimAttr::get(loc.getContext(), margin), message.str());
  return success();
}

void Program::noteRefusal(Location loc, StringRef cause) {
  if (!toleratesMixing)
    refusals.emplace_back(loc, cause);
}

LogicalResult Program::collectOutputs(const Object &result, const std::string &name,
                                      std::vector<std::string> &names, SmallVector<Value> &values,
                                      int depth) {
  Composer c(builder, builder.locate("output " + Twine(values.size())));
  if (depth > kMaxOutputNesting)
    return c.emitError() << "the outputs nest deeper than " << kMaxOutputNesting;
  auto collect = [&](const Object &item, const std::string &itemName) {
    return succeeded(collectOutputs(item, itemName, names, values, depth + 1));
  };
  if (auto *items = result.getShared<List>())
    return success(llvm::all_of(*items, [&](const Object &item) { return collect(item, ""); }));
  if (auto *dictionary = result.getShared<Instance>())
    return success(llvm::all_of(dictionary->members, [&](const auto &member) {
      return collect(member.second, member.first);
    }));
  if (result.isNone())
    return success();
  // This also checks that a tensor is not stale.
  FailureOr<Object> copy = call("prim::NumToTensor", {{result}}, "output");
  if (failed(copy))
    return failure();
  bool hasOwnName = !name.empty() && !llvm::is_contained(names, name);
  names.push_back(hasOwnName ? name : "output_" + std::to_string(values.size()));
  const Cell &cell = *copy->getShared<Cell>();
  values.push_back(c.cast(cell.value, cell.getType()));
  return c.finish();
}

using StateIterator = std::map<Path, Attribute>::const_iterator;

/// Nests the entries, which share their first `depth` names, into dictionaries.
static Attribute nestState(Builder &builder, StateIterator first, StateIterator end, size_t depth) {
  if (first != end && first->first.size() == depth)
    return first->second;
  SmallVector<NamedAttribute> members;
  while (first != end) {
    const std::string &name = first->first[depth];
    auto next =
        std::find_if(first, end, [&](const auto &entry) { return entry.first[depth] != name; });
    members.push_back(builder.getNamedAttr(name, nestState(builder, first, next, depth + 1)));
    first = next;
  }
  return builder.getDictionaryAttr(members);
}

LogicalResult Program::finish(const Object &result) {
  std::vector<std::string> names;
  SmallVector<Value> outputs;
  if (failed(collectOutputs(result, "", names, outputs, 0)) ||
      failed(builder.finish(names, outputs)))
    return failure();
  if (outputs.empty())
    return emitError(builder.function.getLoc(), "the model returns no tensor");
  OpBuilder outside(builder.function);
  GlobalOp::create(outside, builder.function.getLoc(), kStateName,
                   nestState(builder, state.begin(), state.end(), 0));
  if (refusals.empty())
    return success();

  for (DequantizeOp rounded : impliedRoundings)
    rounded.replaceAllUsesWith(rounded.getInput().getDefiningOp()->getOperand(0));
  InFlightDiagnostic warning = emitWarning(refusals.front().first);
  warning << "PyTorch would refuse here, since " << refusals.front().second;
  if (refusals.size() > 1)
    warning << ", and at " << refusals.size() - 1 << " more nodes";
  warning << "; quantc computes on real values, and rounds where the model has a scale";
  return success();
}
