// Finds an operator's overload, and tracks the quantization parameters and aliases of its tensors.

#include "Call.h"

#include "quantc/Interpreter/Rewriting.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

static Object parseDefault(StringRef text) {
  if (int64_t integer = 0; llvm::to_integer(text, integer))
    return Dim(integer);
  if (double real = 0; llvm::to_float(text, real))
    return Object(real);
  if (text == "None" || text == "[]")
    return text == "[]" ? Object(List()) : Object();
  return text.str();
}

void OperatorTable::add(StringRef names, StringRef signature, Object (*apply)(Call &),
                        Sharing sharing) {
  Overload overload = {signature, {}, apply, sharing};
  for (StringRef text : llvm::split(signature, ", ")) {
    auto [type, rest] = text.split(' ');
    auto [name, fallback] = rest.split('=');
    if (name.empty())
      continue;
    bool isList = type.consume_back("[]"), isOptional = type.consume_back("?");
    overload.parameters.push_back(
        {type, name, isList, isOptional,
         fallback.empty() ? std::nullopt : std::optional(parseDefault(fallback))});
  }
  for (StringRef name : llvm::split(names, ' '))
    overloads[(name.contains("::") ? "" : "aten::") + name.str()].push_back(overload);
}

const OperatorTable &OperatorTable::get() {
  static const OperatorTable table = [] {
    OperatorTable all;
    // Python's own arithmetic comes first, since the tensors' would take numbers too.
    for (auto *add :
         {registerPythonOps, registerActivationOps, registerArithmeticOps, registerCheckOps,
          registerIndexingOps, registerLayerOps, registerMovementOps, registerPackedOps,
          registerQuantizationOps, registerQuantizedOps, registerRecurrentOps, registerReductionOps,
          registerResamplingOps, registerShuffleOps, registerSourceOps, registerTorchaoOps})
      add(all);
    return all;
  }();
  return table;
}

std::vector<std::string> qc::listTorchOperators() {
  auto names = llvm::make_first_range(OperatorTable::get().overloads);
  return {names.begin(), names.end()};
}

void qc::describeTorchOperators(raw_ostream &os) {
  std::map<StringRef, SmallVector<std::string>> byNamespace;
  for (StringRef name : llvm::make_first_range(OperatorTable::get().overloads))
    byNamespace[name.split("::").first].push_back("`" + name.split("::").second.str() + "`");
  os << "Each also in its in-place form.\n";
  for (const auto &[space, names] : byNamespace)
    os << "\n**" << space << ":** " << llvm::join(names, ", ") << "\n";
}

/// The name of the operator that computes what an in-place one writes, or the name itself.
static std::string withoutInPlace(StringRef name) {
  if (OperatorTable::get().overloads.count(name.str()))
    return name.str();
  if (name.consume_front("aten::__i"))
    return "aten::__" + name.str();
  return name.drop_back(name.ends_with("_") ? 1 : 0).str();
}

bool Program::supports(StringRef name) {
  return OperatorTable::get().overloads.count(withoutInPlace(name));
}

static bool hasQuantizedOperand(ArrayRef<Object> arguments) {
  return llvm::any_of(arguments, [](const Object &argument) {
    return argument.getShared<Cell>() && argument.getShared<Cell>()->qparams;
  });
}

static void inherit(Call &call, Sharing sharing, Object &result) {
  if (auto *parts = result.getShared<List>())
    for (Object &part : *parts)
      inherit(call, sharing, part);
  const auto *source = call.getArguments().front().get<std::shared_ptr<Cell>>();
  Cell *cell = result.getShared<Cell>();
  if (!cell || !source || cell == source->get())
    return;
  const Cell &from = **source;
  if (cell->getType() != from.getType())
    return;
  if (sharing == Sharing::Requantized && from.qparams)
    result = call.roundImplicitly(cell->value, *from.qparams);
  else
    cell->qparams = from.qparams;
  if (sharing >= Sharing::Alias) {
    cell->writes = from.writes;
    cell->writesSeen = from.writesSeen;
    cell->statePath = from.statePath;
    cell->base = sharing == Sharing::View ? *source : nullptr;
  }
}

using ViewSteps = SmallVector<Operation *>;

/// The ops that lead from `base` to its view, from the last to the first.
static std::optional<ViewSteps> findSteps(Value base, Value view) {
  ViewSteps steps;
  for (; view != base; view = steps.back()->getOperand(0)) {
    steps.push_back(view.getDefiningOp());
    // A write to an element that the view repeats would be ambiguous.
    if (auto op = dyn_cast_if_present<ViewOpInterface>(steps.back()); !op || op.repeatsElements())
      return std::nullopt;
  }
  return steps;
}

static Value takeView(Call &call, const ViewSteps &steps, Value base) {
  for (Operation *step : llvm::reverse(steps))
    base = cloneMovement(call.getBuilder(), step, base);
  return base;
}

static bool slicesFixedAxis(Operation *op) {
  constexpr int64_t kLongestAxis = 4096;
  auto slice = dyn_cast<SliceOp>(op);
  return slice && slice.getStart().getValue().getConstant() &&
         getDims(slice)[slice.getAxis()].getConstant() &&
         getDims(slice.getInput())[slice.getAxis()].getConstant().value_or(INT64_MAX) <=
             kLongestAxis;
}

/// The input of such a slice, with the sliced positions taken from `updates`.
static Value replaceSlice(Call &call, SliceOp slice, Value updates) {
  int64_t axis = slice.getAxis(), size = slice.getInput().getType().getDimSize(axis);
  auto sources = llvm::to_vector_of<Dim>(llvm::seq(size));
  for (int64_t position : llvm::seq(slice.getType().getDimSize(axis)))
    if (int64_t at = *slice.getStart().getValue().getConstant() + position * slice.getStep();
        at >= 0 && at < size)
      sources[at] = size + position;
  return call.create<GatherOp>(compose::concat(call, {slice.getInput(), updates}, axis),
                               call.sizeList(sources), axis);
}

/// Returns `base` with the elements of a view replaced, or null. To find those elements, the view's
/// ops are applied to a tensor of the base's positions.
static Value writeThrough(Call &call, Value base, Value view, Value updates) {
  std::optional<ViewSteps> steps = findSteps(base, view);
  if (!steps)
    return {};
  Dims dims = getDims(base);
  // A scatter would hide from the proofs about axes that the open ones are left alone.
  if (!product(dims).getConstant() && llvm::all_of(*steps, [](Operation *step) {
        return isa<ReshapeOp>(step) || slicesFixedAxis(step);
      })) {
    for (Operation *step : *steps)
      updates = isa<SliceOp>(step) ? replaceSlice(call, cast<SliceOp>(step), updates)
                                   : call.reshape(updates, getDims(step->getOperand(0)));
    return updates;
  }
  Value positions = takeView(call, *steps, call.reshape(call.iota(product(dims)), dims));
  Value flat = call.reshape(base, product(dims));
  return call.reshape(compose::scatterAt(call, flat, positions, updates, Combiner::Replace), dims);
}

static void overwrite(Call &call, Cell &target, const Cell &result) {
  Value value =
      compose::broadcast(call, call.getAs(result, target.getType()), getDims(target.value));
  if (target.statePath)
    call.program.writeState(call, *target.statePath, value);
  int64_t before = (*target.writes)++;
  Cell *root = &target;
  while (root->base)
    root = root->base.get();
  if (root != &target && root->writesSeen == before) {
    if (Value updated = writeThrough(call, root->value, target.value, value)) {
      // The views between the two stay readable, as `row` does after `row[::2] = 0`.
      for (Cell *view = target.base.get(); view != root; view = view->base.get()) {
        if (std::optional<ViewSteps> steps = findSteps(root->value, view->value)) {
          view->value = takeView(call, *steps, updated);
          view->writesSeen = *view->writes;
        }
      }
      root->value = updated;
      root->writesSeen = *root->writes;
    }
  }
  target.value = value;
  target.qparams = result.qparams;
  target.writesSeen = *target.writes;
}

/// An in-place view, such as `squeeze_`, changes no element.
static void reshapeInPlace(Call &call, Cell &target, const Cell &result) {
  if (target.statePath)
    call.program.writeState(call, *target.statePath, result.value);
  target.value = result.value;
}

static void refuseArguments(Call &call, ArrayRef<Overload> overloads, const Arguments &arguments) {
  auto kinds = llvm::map_to_vector(arguments.positional,
                                   [](const Object &each) { return each.describe().str(); });
  for (const auto &[keyword, value] : arguments.named)
    kinds.push_back(keyword + "=" + value.describe().str());
  auto signatures = llvm::map_range(overloads, [](const Overload &each) { return each.signature; });
  call.emitError() << "the arguments (" << llvm::join(kinds, ", ") << ") do not fit ("
                   << llvm::join(signatures, ") or (")
                   << "); an int cannot depend on tensor values or open sizes";
}

/// A loop could otherwise double a list, or the expression for a size, in each turn.
static void checkGrowth(Call &call, const Object &value) {
  constexpr size_t kMaxItems = 65536;
  const Dim *size = value.get<SymBool>() ? &value.get<SymBool>()->value : value.get<Dim>();
  if (value.getItems().size() > kMaxItems)
    call.emitError() << "a list has more than " << kMaxItems << " items";
  if (size && size->countFactors() > kMaxSizeFactors)
    call.emitError() << "a size has more than " << kMaxSizeFactors << " factors";
}

FailureOr<Object> Program::call(StringRef name, Arguments arguments, const Twine &label) {
  std::string plain = withoutInPlace(name);
  Call call(*this, builder.locate(name + " '" + label + "'"), plain);
  constexpr int64_t kMaxCalls = 100000;
  if (++calls > kMaxCalls)
    return call.emitError() << "the model takes more than " << kMaxCalls << " operations";
  if (!supports(name))
    return call.emitError() << "operator " << name << " is not supported";
  const std::vector<Overload> &overloads = OperatorTable::get().overloads.at(plain);
  auto fits = [&](const Overload &each) { return call.match(each, arguments); };
  auto overload = llvm::find_if(overloads, fits);
  call.takesLateSizes = overload == overloads.end();
  if (call.takesLateSizes)
    overload = llvm::find_if(overloads, fits);
  if (overload == overloads.end())
    refuseArguments(call, overloads, arguments);
  if (overload == overloads.end() || failed(call.convert()))
    return failure();

  ArrayRef<Object> given = call.getArguments();
  Object result = overload->apply(call);
  call.markHalves(result);
  checkGrowth(call, result);
  checkGrowth(call, given.empty() ? Object() : given.front());
  if (overload->sharing == Sharing::None && hasQuantizedOperand(given))
    noteRefusal(call.getLoc(), "a quantized tensor reaches a float operator");
  if (overload->sharing >= Sharing::QParams)
    inherit(call, overload->sharing, result);
  if (Cell *cell = result.getShared<Cell>()) {
    Cell *first = given.empty() ? nullptr : given.front().getShared<Cell>();
    auto isTensor = [](const Object &each) {
      return each.getShared<Cell>() && !each.getShared<Cell>()->isNumber;
    };
    if (first && overload->sharing == Sharing::None && getRank(cell->value) == 0 &&
        llvm::none_of(given, isTensor))
      cell->isNumber = true;
    if (first && first != cell && plain != name) {
      (overload->sharing == Sharing::View ? reshapeInPlace : overwrite)(call, *first, *cell);
      result = given.front();
    }
  } else if (plain != name && result.getShared<List>() && !arguments.positional.empty()) {
    // `+=` changes a list in place, so all variables that refer to it see the change.
    if (List *list = arguments.positional.front().getShared<List>()) {
      *list = *result.getShared<List>();
      result = arguments.positional.front();
    }
  }
  if (failed(call.finish()))
    return failure();
  return result;
}
