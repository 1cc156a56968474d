#include "Script.h"

#include "StateDict.h"
#include "llvm/ADT/SetOperations.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

using Kind = Syntax::Kind;

static constexpr int kMaxCallDepth = 64;
static constexpr int64_t kMaxSteps = 1000000;

InFlightDiagnostic ScriptRunner::emitError() {
  return mlir::emitError(program.builder.locate("code of '" + place + "'"));
}

/// `__torch__.a.b.C` is in `code/__torch__/a/b.py`. `member` is empty for a function.
std::optional<StringRef> ScriptRunner::findDefinition(StringRef owner, StringRef member) {
  auto [module, name] = owner.rsplit('.');
  std::string entry = "code/" + llvm::join(llvm::split(module, '.'), "/") + ".py";
  auto [file, isNew] = files.try_emplace(entry);
  if (isNew && archive->has(entry))
    file->second.text = archive->read(entry);
  if (isNew && file->second.text)
    file->second.definitions = indexDefinitions(*file->second.text);
  auto found = file->second.definitions.find((name + (member.empty() ? "" : ".") + member).str());
  return found == file->second.definitions.end() ? std::nullopt : std::optional(found->second);
}

const Syntax *ScriptRunner::findFunction(StringRef owner, StringRef member) {
  std::string name = (owner + (member.empty() ? "" : ".") + member).str();
  if (!functions.contains(name)) {
    std::optional<StringRef> text = findDefinition(owner, member);
    if (!text) {
      emitError() << "the archive has no code for " << name;
      return nullptr;
    }
    FailureOr<Syntax> function = parseFunction(program.builder.locate(name), *text);
    if (failed(function))
      return nullptr;
    functions.try_emplace(name, std::move(*function));
  }
  return &functions.find(name)->second;
}

const Syntax *ScriptRunner::findMethod(const Object &object, StringRef name) {
  return findFunction(object.getShared<Instance>()->className, name);
}

FailureOr<Object> ScriptRunner::callFunction(const Syntax &function, Arguments arguments) {
  llvm::SaveAndRestore nesting(depth, depth + 1);
  const std::vector<Syntax> &parameters = function.children[0].children;
  if (depth > kMaxCallDepth)
    return emitError() << "calls nest deeper than " << kMaxCallDepth;
  Variables variables;
  for (auto [parameter, argument] : llvm::zip(parameters, arguments.positional))
    variables[parameter.text] = argument;
  for (const auto &[name, argument] : arguments.named)
    variables[name] = argument;
  for (const Syntax &parameter : parameters) {
    if (variables.contains(parameter.text))
      continue;
    if (parameter.children.empty())
      return emitError() << function.text << " lacks its argument '" << parameter.text << "'";
    FailureOr<Object> fallback = evaluate(parameter.children[0], variables);
    if (failed(fallback))
      return failure();
    variables[parameter.text] = *fallback;
  }
  Outcome outcome = execute(function.children[1], variables);
  if (failed(outcome))
    return failure();
  return outcome->value_or(Object());
}

FailureOr<Object> ScriptRunner::callMethod(const Object &object, StringRef name,
                                           Arguments arguments) {
  Path path = object.path.value_or(Path());
  llvm::SaveAndRestore here(place, path.empty() ? place : llvm::join(path, "."));
  const Syntax *method = findMethod(object, name);
  if (!method)
    return failure();
  auto run = [&](Arguments given) {
    given.positional.insert(given.positional.begin(), object);
    return callFunction(*method, std::move(given));
  };
  if (stateDict && name.starts_with("forward"))
    return stateDict->runModule(path, std::move(arguments), run);
  return run(std::move(arguments));
}

/// A module that pickles a tuple builds its attributes from it.
LogicalResult ScriptRunner::restoreState(const Object &object) {
  Instance &instance = *object.getShared<Instance>();
  if (instance.state.isNone() || !findDefinition(instance.className, "__setstate__"))
    return success();
  llvm::SaveAndRestore restoring(isRestoring, true);
  return callMethod(object, "__setstate__", {{std::exchange(instance.state, {})}});
}

FailureOr<Object> ScriptRunner::getAttribute(const Object &object, const std::string &name) {
  if (const auto *global = object.get<Global>())
    return evaluateName(global->name + "." + name);
  auto *instance = object.getShared<Instance>();
  if (!instance)
    return emitError() << "a " << object.describe() << " has no attribute '" << name << "'";
  if (failed(restoreState(object)))
    return failure();
  if (auto *member = instance->members.find(name); member != instance->members.end()) {
    Object value = member->second.under(object, name);
    return stateDict ? stateDict->replace(value) : value;
  }
  std::optional<StringRef> text = findDefinition(instance->className, name);
  if (!text)
    return emitError() << "attribute '" << name << "' does not exist";
  FailureOr<Syntax> constant = parseExpression(program.builder.locate(name), *text);
  if (failed(constant))
    return failure();
  // A constant is evaluated without variables, so that it cannot refer to itself.
  Variables none;
  return evaluate(*constant, none);
}

FailureOr<Object> ScriptRunner::evaluateName(const std::string &name) {
  if (name == "None")
    return Object();
  if (name == "True" || name == "False")
    return Object::fromBool(name == "True");
  if (name == "inf" || name == "nan")
    return Object(name == "inf" ? double{INFINITY} : double{NAN});
  if (StringRef digits = name; digits.consume_front("CONSTANTS.c")) {
    if (size_t index = 0; llvm::to_integer(digits, index, 10) && index < constants.size())
      return constants[index];
    return emitError() << name << " does not exist";
  }
  return Object(Global{name});
}

FailureOr<Object> ScriptRunner::callGlobal(StringRef name, Arguments arguments) {
  const List &given = arguments.positional;
  if (name.starts_with("__torch__.")) {
    const Syntax *function = findFunction(name, "");
    if (!function)
      return failure();
    return callFunction(*function, std::move(arguments));
  }
  if (name == "getattr" && given.size() == 2 && given[1].get<std::string>())
    return getAttribute(given[0], *given[1].get<std::string>());
  if (name == "ops.prim.RaiseException") {
    const std::string *message = given.empty() ? nullptr : given[0].get<std::string>();
    return emitError() << "raises an exception: " << (message ? *message : "");
  }
  std::string op = llvm::StringSwitch<std::string>(name)
                       .Case("int", "aten::Int")
                       .Case("float", "aten::Float")
                       .Case("bool", "aten::Bool")
                       .Case("number", "aten::item")
                       .Default("aten::" + name.substr(name.rfind('.') + 1).str());
  if (name.consume_front("ops."))
    op = llvm::join(llvm::split(name, '.'), "::");
  return program.call(op, std::move(arguments), place);
}

FailureOr<Object> ScriptRunner::evaluateCall(const Syntax &call, Variables &variables) {
  const Syntax &callee = call.children[0];
  ArrayRef<Syntax> operands = ArrayRef(call.children).drop_front();
  // The first operand of these is a type.
  if (callee.kind == Kind::Name && callee.text == "uninitialized")
    return Object();
  if (callee.kind == Kind::Name && operands.size() == 2 &&
      (callee.text == "annotate" || callee.text == "unchecked_cast")) {
    FailureOr<Object> value = evaluate(operands[1], variables);
    bool converts = llvm::is_contained({"int", "float", "number"}, operands[0].text);
    if (failed(value) || !converts || value->describe() != "Tensor")
      return value;
    return callGlobal(operands[0].text, {{*value}});
  }

  bool isMember = callee.kind == Kind::Attribute;
  FailureOr<Object> target = evaluate(isMember ? callee.children[0] : callee, variables);
  if (failed(target))
    return failure();
  Arguments arguments;
  for (const Syntax &operand : operands) {
    bool isNamed = operand.kind == Kind::Keyword;
    FailureOr<Object> value = evaluate(isNamed ? operand.children[0] : operand, variables);
    if (failed(value))
      return failure();
    if (isNamed)
      arguments.named.emplace_back(operand.text, *value);
    else
      arguments.positional.push_back(*value);
  }
  if (const auto *global = target->get<Global>())
    return callGlobal(isMember ? global->name + "." + callee.text : global->name,
                      std::move(arguments));
  if (isMember && target->getShared<Instance>())
    return callMethod(*target, callee.text, std::move(arguments));
  arguments.positional.insert(arguments.positional.begin(), *target);
  return callGlobal(callee.text, std::move(arguments));
}

FailureOr<Object> ScriptRunner::evaluate(const Syntax &expression, Variables &variables) {
  const std::string &text = expression.text;
  if (expression.kind == Kind::Call)
    return evaluateCall(expression, variables);
  if (expression.kind == Kind::Name)
    return variables.contains(text) ? variables[text] : evaluateName(text);
  if (expression.kind == Kind::String)
    return Object(text);
  if (expression.kind == Kind::Number) {
    if (int64_t integer = 0; llvm::to_integer(text, integer, 10))
      return Object(Dim(integer));
    if (double real = 0; llvm::to_float(text, real))
      return Object(real);
    return emitError() << "'" << text << "' is not a number";
  }

  List items;
  for (const Syntax &child : expression.children) {
    FailureOr<Object> item = evaluate(child, variables);
    if (failed(item))
      return failure();
    items.push_back(*item);
  }
  if (expression.kind == Kind::Attribute)
    return getAttribute(items[0], text);
  if (expression.kind != Kind::Dict)
    return Object(items);
  auto dictionary = std::make_shared<Instance>();
  for (size_t i = 0; i < items.size(); i += 2) {
    if (!items[i].get<std::string>())
      return emitError() << "only strings can be keys";
    dictionary->members[*items[i].get<std::string>()] = items[i + 1];
  }
  return Object(dictionary);
}

LogicalResult ScriptRunner::assign(const Syntax &target, const Object &value,
                                   Variables &variables) {
  if (target.kind == Kind::Name) {
    variables[target.text] = value;
    return success();
  }
  if (target.kind == Kind::List) {
    const auto *items = value.getShared<List>();
    if (!items || items->size() != target.children.size())
      return emitError() << "expected " << target.children.size() << " values to unpack";
    for (auto [index, part, item] : llvm::enumerate(target.children, List(*items)))
      if (failed(assign(part, item.under(value, std::to_string(index)), variables)))
        return failure();
    return success();
  }
  FailureOr<Object> owner =
      target.kind == Kind::Attribute ? evaluate(target.children[0], variables) : Object();
  if (failed(owner))
    return failure();
  if (!owner->getShared<Instance>())
    return emitError() << "only variables and attributes can be assigned";
  if (Object member = value.under(*owner, target.text);
      !isRestoring && owner->path && member.path) {
    // A tensor that is only written, such as saved attention weights, changes no result.
    if (!value.getShared<Cell>())
      return emitError() << "attribute '" << target.text << "' changes while the model runs";
    Composer c(program.builder, program.builder.locate("code of '" + place + "'"));
    program.writeState(c, *member.path, value.getShared<Cell>()->value);
  }
  owner->getShared<Instance>()->members[target.text] = value;
  return success();
}

FailureOr<Dim> ScriptRunner::evaluateCondition(const Syntax &expression, Variables &variables) {
  FailureOr<Object> value = evaluate(expression, variables);
  if (succeeded(value))
    value = callGlobal("bool", {{*value}});
  if (failed(value))
    return failure();
  // A stored flag becomes known only once it is a number.
  if (value->getShared<Cell>() && program.builder.sizes.evaluate(value->getShared<Cell>()->value))
    value = callGlobal("bool", {{*value}});
  if (succeeded(value) && value->get<SymBool>())
    return value->get<SymBool>()->value;
  if (failed(value) || !value->getShared<Cell>())
    return emitError() << "expected a condition";
  Composer c(program.builder, program.builder.locate("code of '" + place + "'"));
  return Dim::min(c.bindSize(value->getShared<Cell>()->value, "condition"), 1);
}

static void collectAssigned(const Syntax &syntax, bool isTarget, std::set<std::string> &names) {
  if (isTarget && syntax.kind == Kind::Name)
    names.insert(syntax.text);
  for (auto [index, child] : llvm::enumerate(syntax.children))
    collectAssigned(
        child, syntax.kind == Kind::Assign ? index == 0 : isTarget && syntax.kind == Kind::List,
        names);
}

/// A snapshot of what could change in place: each tensor's count of writes, and each list's length.
static SmallVector<int64_t> takeFingerprint(const Variables &variables) {
  SmallVector<int64_t> marks;
  for (const Object &object : llvm::make_second_range(variables))
    marks.push_back(object.getShared<Cell>() ? *object.getShared<Cell>()->writes
                                             : llvm::size(object.getItems()));
  return marks;
}

/// In saved code, the results of an `if` are the names that both its sides assign.
LogicalResult ScriptRunner::executeBothSides(const Syntax &statement, const Dim &condition,
                                             Variables &variables) {
  std::set<std::string> names, others;
  collectAssigned(statement.children[1], /*isTarget=*/false, names);
  collectAssigned(statement.children[2], /*isTarget=*/false, others);
  llvm::set_intersect(names, others);
  SmallVector<int64_t> before = takeFingerprint(variables);
  FailureOr<List> results = program.branch(
      program.builder.locate("code of '" + place + "'"), SymBool{condition},
      [&](bool holds) -> FailureOr<List> {
        Variables own = variables;
        Outcome outcome = execute(statement.children[holds ? 1 : 2], own);
        if (failed(outcome))
          return failure();
        if (*outcome || takeFingerprint(variables) != before)
          return emitError()
                 << "a branch that a run decides cannot change a tensor or a list in place";
        List values;
        for (const std::string &name : names)
          values.push_back(own.lookup(name));
        return values;
      });
  if (failed(results))
    return failure();
  for (auto [name, value] : llvm::zip(names, *results))
    variables[name] = value;
  return success();
}

static bool raises(const Syntax &block) {
  return llvm::any_of(block.children, [](const Syntax &statement) {
    return statement.kind == Kind::Call && statement.children[0].text == "RaiseException";
  });
}

ScriptRunner::Outcome ScriptRunner::executeIf(const Syntax &statement, Variables &variables) {
  FailureOr<Dim> condition = evaluateCondition(statement.children[0], variables);
  if (failed(condition))
    return failure();
  const Syntax &then = statement.children[1], &otherwise = statement.children[2];
  if (condition->getConstant())
    return execute(*condition != 0 ? then : otherwise, variables);
  if (!raises(then) && !raises(otherwise))
    return failed(executeBothSides(statement, *condition, variables)) ? Outcome(failure())
                                                                      : std::optional<Object>();
  if (failed(program.require(program.builder.locate("code of '" + place + "'"),
                             SymBool{raises(then) ? 1 - *condition : *condition},
                             "the model raises an exception for these inputs")))
    return failure();
  return execute(raises(then) ? otherwise : then, variables);
}

ScriptRunner::Outcome ScriptRunner::executeLoop(const Syntax &loop, Variables &variables) {
  const Syntax &head = loop.children[0];
  std::optional<int64_t> count;
  if (loop.kind == Kind::For && head.children.size() == 2 && head.children[0].text == "range") {
    FailureOr<Object> limit = evaluate(head.children[1], variables);
    if (failed(limit))
      return failure();
    count = limit->getInt();
  }
  for (int64_t turn = 0;; ++turn) {
    FailureOr<Dim> goesOn = Dim(turn < count ? 1 : 0);
    if (loop.kind == Kind::While)
      goesOn = evaluateCondition(head, variables);
    if (failed(goesOn))
      return failure();
    if (!goesOn->getConstant() || (loop.kind == Kind::For && !count))
      return emitError()
             << "a loop depends on tensor values or an open size; fix the size with --input-shape";
    if (*goesOn == 0)
      return std::optional<Object>();
    variables[loop.text] = Dim(turn);
    if (Outcome outcome = execute(loop.children[1], variables); failed(outcome) || *outcome)
      return outcome;
  }
}

ScriptRunner::Outcome ScriptRunner::execute(const Syntax &statement, Variables &variables) {
  if (++steps > kMaxSteps)
    return emitError() << "the model takes more than " << kMaxSteps << " statements";
  if (statement.kind == Kind::If)
    return executeIf(statement, variables);
  if (statement.kind == Kind::For || statement.kind == Kind::While)
    return executeLoop(statement, variables);
  if (statement.kind == Kind::Block) {
    for (const Syntax &each : statement.children)
      if (Outcome outcome = execute(each, variables); failed(outcome) || *outcome)
        return outcome;
    return std::optional<Object>();
  }
  bool hasValue = statement.kind == Kind::Assign || statement.kind == Kind::Return;
  FailureOr<Object> value = evaluate(hasValue ? statement.children.back() : statement, variables);
  if (failed(value) ||
      (statement.kind == Kind::Assign && failed(assign(statement.children[0], *value, variables))))
    return failure();
  return statement.kind == Kind::Return ? std::optional<Object>(value) : std::nullopt;
}
