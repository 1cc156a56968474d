#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

/// Whether a keyword only says where or how PyTorch would store the result, and can be ignored.
static bool isAboutStorage(StringRef keyword) {
  return llvm::is_contained({"layout", "device", "pin_memory", "memory_format", "non_blocking",
                             "copy", "requires_grad", "implicit"},
                            keyword);
}

std::optional<Object> Call::matchOne(StringRef type, const Object &given) {
  const Cell *cell = given.getShared<Cell>();
  bool isTensor = (cell && !cell->isNumber) || given.getShared<StoredTensor>();
  bool isNumber =
      (cell && cell->isNumber) || given.get<Dim>() || given.get<double>() || given.get<SymBool>();
  if (type == "any" || (type == "list" && given.getShared<List>()) ||
      (type == "bool" && given.get<SymBool>()) || (type == "str" && given.get<std::string>()) ||
      (type == "Operand" && (isTensor || isNumber)) ||
      ((type == "Tensor" || type == "Shaped") && isTensor))
    return given;
  // A boolean in the place of an axis means that another overload is called.
  if (type == "axis" && given.get<SymBool>())
    return std::nullopt;

  std::optional<Dim> integer;
  if (given.get<Dim>() || given.get<SymBool>()) {
    integer = builder.update(given.get<Dim>() ? *given.get<Dim>() : given.get<SymBool>()->value);
  } else if (cell && cell->isNumber) {
    if (std::optional<Dims> sizes = builder.sizes.evaluate(cell->value))
      integer = sizes->front();
    else if (takesLateSizes && type == "size" && getElementTypeOrSelf(cell->value).isInteger())
      integer = product(readSizes(cast(cell->value, getI64Type())).value_or(Dims()));
  }
  bool isConstant = integer && integer->getConstant();
  if (integer &&
      (type == "size" || (isConstant && (type == "int" || type == "axis" || type == "float"))))
    return Object(*integer);
  if (type == "float" && cell && cell->isNumber)
    if (std::optional<Tensor> known = program.peek(cell->value))
      return Object(known->getNumber(0));
  return type == "float" && given.get<double>() ? std::optional(given) : std::nullopt;
}

bool Call::match(const Overload &overload, const Arguments &arguments) {
  const auto &parameters = overload.parameters;
  bool isOpen = overload.signature.ends_with("...");
  if (arguments.positional.size() > parameters.size() && !isOpen)
    return false;
  std::vector<std::optional<Object>> given(arguments.positional.begin(),
                                           arguments.positional.end());
  given.resize(parameters.size());
  for (const auto &argument : arguments.named) {
    auto found =
        llvm::find_if(parameters, [&](const auto &each) { return each.name == argument.first; });
    if (found != parameters.end())
      given[found - parameters.begin()] = argument.second;
    else if (argument.first == "out" || (!isOpen && !isAboutStorage(argument.first)))
      return false;
  }

  matched = &overload;
  values.clear();
  for (auto [parameter, argument] : llvm::zip(parameters, given)) {
    std::optional<Object> value = argument ? argument : parameter.fallback;
    if (!value)
      return false;
    if (value->isNone() && parameter.isOptional) {
      values.emplace_back();
      continue;
    }
    List items = {*value};
    if (parameter.isList && value->getShared<List>())
      items = *value->getShared<List>();
    for (Object &item : items) {
      std::optional<Object> fitting =
          item.isNone() && parameter.isOptional ? item : matchOne(parameter.type, item);
      if (!fitting)
        return false;
      item = *fitting;
    }
    values.push_back(parameter.isList ? Object(items) : items.front());
  }
  return true;
}

Object Call::convertOne(StringRef type, const Object &given) {
  if (given.isNone())
    return given;
  if (type == "axis") {
    const Object &first = values.front();
    const List *list = first.getShared<List>();
    const Cell *cell = (list && !list->empty() ? list->back() : first).getShared<Cell>();
    return Dim(
        normalizeAxis(given.getInt().value_or(0), cell ? getRank(cell->value) : 0).value_or(0));
  }
  if (type != "Tensor" && type != "Operand" && type != "Shaped")
    return given;
  std::shared_ptr<Cell> cell = program.toCell(*this, given);
  if (!cell) {
    hasFailed = true;
    return {};
  }
  check(type == "Shaped" || cell->writesSeen == *cell->writes,
        "reads a tensor that may share memory with one that was changed in place; clone it first");
  return cell;
}

LogicalResult Call::convert() {
  for (auto [parameter, value] : llvm::zip(matched->parameters, values)) {
    if (List *items = parameter.isList ? value.getShared<List>() : nullptr) {
      for (Object &item : *items)
        item = convertOne(parameter.type, item);
    } else {
      value = convertOne(parameter.type, value);
    }
  }
  return failure(hasFailed);
}

const Object &Call::get(StringRef parameter) const {
  auto found =
      llvm::find_if(matched->parameters, [&](const auto &each) { return each.name == parameter; });
  assert(found != matched->parameters.end() && "the signature has no such parameter");
  return values[found - matched->parameters.begin()];
}

Expr Call::operator[](StringRef parameter) {
  return {*this, has(parameter) ? getCell(parameter).value : Value()};
}

SmallVector<Value> Call::getTensors(StringRef parameter) const {
  return llvm::map_to_vector(get(parameter).getItems(), [](const Object &item) {
    return item.isNone() ? Value() : item.getShared<Cell>()->value;
  });
}

Dims Call::getSizes(StringRef parameter) const {
  return llvm::map_to_vector<4>(get(parameter).getItems(), [](const Object &item) {
    return item.isNone() ? 0 : *item.get<Dim>();
  });
}

SmallVector<int64_t> Call::getInts(StringRef parameter) const {
  return llvm::map_to_vector(get(parameter).getItems(),
                             [](const Object &item) { return item.getInt().value_or(0); });
}

Object Call::round(Value value, const QParams &qparams) {
  Value integers = create<QuantizeOp>(cast(value, getF32Type()), qparams.scale, qparams.zeroPoint,
                                      std::nullopt, /*reciprocal=*/true);
  return std::make_shared<Cell>(
      Cell{create<DequantizeOp>(integers, qparams.scale, qparams.zeroPoint), qparams});
}

Object Call::roundImplicitly(Value value, const QParams &qparams) {
  Object rounded = round(value, qparams);
  program.impliedRoundings.push_back(
      rounded.getShared<Cell>()->value.getDefiningOp<DequantizeOp>());
  return rounded;
}
