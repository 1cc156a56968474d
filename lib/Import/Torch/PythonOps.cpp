// Operators on Python's numbers and lists, which are evaluated during import.

#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

static SymBool isAtLeast(const Dim &lhs, const Dim &rhs) {
  return {Dim::min(Dim::max(lhs - rhs + 1, 0), 1)};
}

static SymBool areEqual(const Dim &lhs, const Dim &rhs) {
  return {isAtLeast(lhs, rhs).value * isAtLeast(rhs, lhs).value};
}

static StringRef getBareName(const Call &call) { return call.name.split("::").second; }

static Object applyToSizes(Call &call) {
  Dim a = call.getSize("a"), b = call.getSize("b");
  StringRef name = getBareName(call);
  if (name == "floordiv" || name == "remainder" || name == "mod") {
    call.check(b != 0, "division by zero");
    return name == "floordiv" ? floorQuotient(a, b) : floorRemainder(a, b);
  }
  if (name.ends_with("min") || name.ends_with("max"))
    return name.ends_with("min") ? Dim::min(a, b) : Dim::max(a, b);
  return name == "add" ? a + b : name == "sub" ? a - b : a * b;
}

/// Export's guards merge nested calls of `min` or `max` into one.
static Object findExtremeSize(Call &call) {
  Dim extreme = call.getSize("a");
  for (const Object &each : call.getArguments())
    if (const Dim *size = each.get<Dim>())
      extreme = (call.name.ends_with("min") ? Dim::min : Dim::max)(extreme, *size);
  return extreme;
}

static Object compareSizes(Call &call) {
  Dim a = call.getSize("a"), b = call.getSize("b");
  StringRef name = getBareName(call);
  if (name == "eq" || name == "ne")
    return name == "eq" ? areEqual(a, b) : SymBool{1 - areEqual(a, b).value};
  if (name.starts_with("l"))
    std::swap(a, b);
  return isAtLeast(a, name.ends_with("t") ? b + 1 : b);
}

static Object applyToFloats(Call &call) {
  double a = call.getFloat("a"), b = call.getFloat("b");
  return llvm::StringSwitch<Object>(getBareName(call))
      .Case("add", Object(a + b))
      .Case("sub", Object(a - b))
      .Case("mul", Object(a * b))
      .Case("pow", Object(std::pow(a, b)))
      .Case("min", Object(std::min(a, b)))
      .Case("max", Object(std::max(a, b)))
      .Case("eq", Object::fromBool(a == b))
      .Case("ne", Object::fromBool(a != b))
      .Case("lt", Object::fromBool(a < b))
      .Case("le", Object::fromBool(a <= b))
      .Case("gt", Object::fromBool(a > b))
      .Case("ge", Object::fromBool(a >= b))
      .Default(Object(a / b));
}

static Object toInteger(Call &call, double whole) {
  return Dim(call.check(std::abs(whole) < 0x1p63, "a float is too large for an integer")
                 ? static_cast<int64_t>(whole)
                 : 0);
}

static Object applyToFloat(Call &call) {
  double a = call.getFloat("a");
  StringRef name = getBareName(call);
  if (name == "floor" || name == "ceil")
    return toInteger(call, name == "floor" ? std::floor(a) : std::ceil(a));
  return Object(name == "neg"    ? -a
                : name == "sqrt" ? std::sqrt(a)
                : name == "log"  ? std::log(a)
                                 : std::exp(a));
}

static Object raiseSize(Call &call) {
  constexpr int64_t kMaxExponent = 8;
  int64_t exponent = call.getInt("b");
  if (call.getSize("a").getConstant())
    return applyToFloats(call);
  if (!call.check(exponent >= 0 && exponent <= kMaxExponent, "a size's exponent must be 0 to 8"))
    return {};
  return product(Dims(exponent, call.getSize("a")));
}

static Object negateSize(Call &call) { return 0 - call.getSize("a"); }
static Object invert(Call &call) { return areEqual(call.getSize("a"), 0); }

static Object combineTruths(Call &call) {
  const Dim &a = call.get("a").get<SymBool>()->value, &b = call.get("b").get<SymBool>()->value;
  return SymBool{call.name.contains("and") ? a * b : a + b - a * b};
}

static SymBool areSame(const Object &a, const Object &b) {
  if (a.get<Dim>() && b.get<Dim>())
    return areEqual(*a.get<Dim>(), *b.get<Dim>());
  if (a.getNumber() && b.getNumber())
    return {a.getNumber() == b.getNumber() ? 1 : 0};
  if (a.get<std::string>() && b.get<std::string>())
    return {*a.get<std::string>() == *b.get<std::string>() ? 1 : 0};
  bool isSame = a.data.index() == b.data.index() && a.getShared<Cell>() == b.getShared<Cell>() &&
                a.getShared<StoredTensor>() == b.getShared<StoredTensor>() &&
                a.getShared<Instance>() == b.getShared<Instance>() &&
                a.getShared<List>() == b.getShared<List>();
  return {isSame ? 1 : 0};
}

static Object negateIfAsked(const Call &call, const SymBool &truth) {
  return call.name == "aten::ne" || call.name == "aten::__isnot__" ? SymBool{1 - truth.value}
                                                                   : truth;
}

static Object compareObjects(Call &call) {
  return negateIfAsked(call, areSame(call.get("a"), call.get("b")));
}

static Object compareLists(Call &call) {
  Dims a = call.getSizes("a"), b = call.getSizes("b");
  Dim all = a.size() == b.size() ? 1 : 0;
  for (auto [left, right] : llvm::zip(a, b))
    all = all * areEqual(left, right).value;
  return negateIfAsked(call, {all});
}

static List &getList(Call &call, StringRef parameter = "self") {
  return *call.get(parameter).getShared<List>();
}

static Object contains(Call &call) {
  Dim none = 1;
  for (const Object &item : getList(call))
    none = none * (1 - areSame(item, call.get("item")).value);
  return SymBool{1 - none};
}

static Object getLength(Call &call) { return Dim(llvm::size(getList(call))); }
static Object copyList(Call &call) { return getList(call); }

static Object append(Call &call) {
  getList(call).push_back(call.get("item"));
  return call.get("self");
}

static Object extend(Call &call) {
  llvm::append_range(getList(call), List(getList(call, "other")));
  return {};
}

static Object joinSizes(Call &call) {
  List joined = getList(call, "a");
  llvm::append_range(joined, getList(call, "b"));
  return joined;
}

static Object getItem(Call &call) {
  List &list = getList(call);
  FailureOr<int64_t> index = call.normalizeAxis(call.getInt("index"), llvm::size(list));
  return failed(index) ? Object() : list[*index].under(call.get("self"), std::to_string(*index));
}

static Object setItem(Call &call) {
  List &list = getList(call);
  if (FailureOr<int64_t> index = call.normalizeAxis(call.getInt("index"), llvm::size(list));
      succeeded(index))
    list[*index] = call.get("item");
  return call.get("self");
}

static Object getEntry(Call &call) {
  auto *dictionary = call.get("self").getShared<Instance>();
  std::string key = call.getString("key").str();
  if (!call.check(dictionary && dictionary->members.count(key), "no entry is named '" + key + "'"))
    return {};
  return dictionary->members[key].under(call.get("self"), key);
}

static Object sliceSizes(Call &call) {
  const List &list = getList(call);
  int64_t size = llvm::size(list);
  auto resolve = [&](StringRef bound, int64_t fallback) {
    int64_t index = call.has(bound) ? call.getInt(bound) : fallback;
    return list.begin() + std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  };
  call.check(call.getInt("step") == 1, "only a step of 1 is supported on lists");
  return List(resolve("start", 0), std::max(resolve("start", 0), resolve("end", size)));
}

static Object countRange(Call &call) {
  return Dim::countSteps(call.getSize("start"), call.getSize("end"), call.getInt("step"));
}

static Object deriveIndex(Call &call) {
  return call.getSize("start") + call.getSize("index") * call.getSize("step");
}

static Object getSizes(Call &call) {
  Dims dims = getDims(call["self"]);
  for (const Dim &size : dims)
    call.getBuilder().sizes.assumeSize(size);
  return List(dims.begin(), dims.end());
}

static Object getSize(Call &call) {
  Dim size = getDims(call["self"])[call.getInt("dim")];
  call.getBuilder().sizes.assumeSize(size);
  return size;
}
static Object getFirstSize(Call &call) {
  return call.checkRank(call["self"], 1, kMaxRank, "a tensor") ? getDims(call["self"]).front() : 0;
}
static Object countAxes(Call &call) { return Dim(getRank(call["self"])); }
static Object countElements(Call &call) { return product(getDims(call["self"])); }
static Object isFloatingPoint(Call &call) {
  return Object::fromBool(isReal(call["self"].getElement()));
}
static Object isQuantizedTensor(Call &call) {
  return Object::fromBool(call.getCell("self").qparams.has_value());
}
static Object getDevice(Call &) { return std::string("cpu"); }
static Object getFalse(Call &) { return Object::fromBool(false); }
static Object getFirst(Call &call) { return call.getArguments().front(); }
static Object ignore(Call &) { return {}; }

static Object getDType(Call &call) {
  auto codes = llvm::seq_inclusive<int64_t>(0, llvm::to_underlying(DType::UInt64));
  return Dim(*llvm::find_if(codes, [&](int64_t code) {
    return code == codes.end()[-1] ||
           getElementType(call.getLoc().getContext(), code) == call.getCell("self").getType();
  }));
}

/// A tensor of one element as a number, which stays a tensor until its value is needed.
static Object toNumber(Call &call, Type element) {
  Value value = replaceAxes(call, call["self"], 0, getRank(call["self"]), {});
  return std::make_shared<Cell>(Cell{call.cast(value, element), std::nullopt, /*isNumber=*/true});
}

static Object tensorToInt(Call &call) { return toNumber(call, call.getI64Type()); }
static Object tensorToFloat(Call &call) {
  return toNumber(call, call["self"].getElement().isF64() ? call["self"].getElement()
                                                          : call.getF32Type());
}
static Object tensorToBool(Call &call) { return toNumber(call, call.getBuilder().getI1Type()); }
static Object tensorToNumber(Call &call) { return toNumber(call, call["self"].getElement()); }
static Object floatToInt(Call &call) { return toInteger(call, call.getFloat("a")); }
static Object numberToFloat(Call &call) { return Object(call.getFloat("a")); }
static Object sizeToBool(Call &call) { return SymBool{1 - areEqual(call.getSize("a"), 0).value}; }
static Object numberToTensor(Call &call) { return call["self"]; }

void torch_import::registerPythonOps(OperatorTable &table) {
  auto add = [&](StringRef names, StringRef signature, Object (*apply)(Call &)) {
    table.add(names, signature, apply, Sharing::Custom);
  };
  add("add sub mul floordiv remainder mod min max sym_min sym_max prim::min prim::max",
      "size a, size b", applyToSizes);
  add("min max", "size a, size b, size c, size? d=None", findExtremeSize);
  add("pow", "size a, int b", raiseSize);
  add("eq ne lt le gt ge", "size a, size b", compareSizes);
  add("add sub mul div truediv pow min max prim::min prim::max eq ne lt le gt ge",
      "float a, float b", applyToFloats);
  add("neg", "size a", negateSize);
  add("neg sqrt log exp floor ceil", "float a", applyToFloat);
  add("__not__ sym_not", "size a", invert);
  add("__and__ __or__ and_ or_", "bool a, bool b", combineTruths);
  add("__is__ __isnot__", "any a, any b", compareObjects);
  add("eq ne", "str a, str b", compareObjects);
  add("eq ne", "size[] a, size[] b", compareLists);
  add("add", "size[] a, size[] b", joinSizes);
  add("slice", "size[] self, int? start=None, int? end=None, int step=1", sliceSizes);
  add("__contains__", "list self, any item", contains);
  add("len", "Shaped self", getFirstSize);
  add("len", "list self", getLength);
  add("list", "list self", copyList);
  add("append", "list self, any item", append);
  add("extend", "list self, list other", extend);
  add("__getitem__ getitem", "list self, int index", getItem);
  add("__getitem__", "any self, str key", getEntry);
  add("_set_item", "list self, int index, any item", setItem);
  add("__range_length", "size start, size end, int step", countRange);
  add("__derive_index", "size index, size start, size step", deriveIndex);
  add("format", "str self, ...", getFirst);

  add("size", "Shaped self", getSizes);
  add("size sym_size", "Shaped self, axis dim", getSize);
  add("dim", "Shaped self", countAxes);
  add("numel sym_numel", "Shaped self", countElements);
  add("is_floating_point", "Shaped self", isFloatingPoint);
  add("prim::is_quantized", "Shaped self", isQuantizedTensor);
  add("prim::dtype", "Shaped self", getDType);
  add("device prim::device", "...", getDevice);
  add("is_grad_enabled is_autocast_enabled prim::is_nested prim::is_cuda prim::requires_grad",
      "...", getFalse);
  add("warn _assert_tensor_metadata set_grad_enabled", "...", ignore);

  add("Int sym_int floor ceil trunc round", "size a", getFirst);
  add("Int sym_int", "float a", floatToInt);
  add("Int IntImplicit sym_int", "Operand self", tensorToInt);
  add("Float", "float a", numberToFloat);
  add("Float sym_float", "Operand self", tensorToFloat);
  add("Bool", "size a", sizeToBool);
  add("Bool", "Operand self", tensorToBool);
  add("item _local_scalar_dense ScalarImplicit", "Operand self", tensorToNumber);
  add("prim::NumToTensor", "Operand self", numberToTensor);
}
