#include "ExportedSizes.h"

#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

/// Reads what SymPy's `srepr` prints, as in `Mul(Integer(2), Symbol('s0', integer=True))`.
static FailureOr<Dim> readFormula(Location loc, const Syntax &size) {
  StringRef function = size.children.size() > 1 ? size.children[0].text : StringRef();
  if (function == "Symbol")
    return Dim::symbol(size.children[1].text);
  if (int64_t number = 0;
      function == "Integer" && llvm::to_integer(size.children[1].text, number, 10))
    return Dim(number);
  if (function != "Add" && function != "Mul" && function != "FloorDiv")
    return emitError(loc) << "a size has a formula with '" << function
                          << "'; expected sums, products and quotients";
  FailureOr<Dim> result = readFormula(loc, size.children[1]);
  for (const Syntax &operand : llvm::drop_begin(size.children, 2)) {
    FailureOr<Dim> next = readFormula(loc, operand);
    if (failed(result) || failed(next))
      return failure();
    result = function == "Add"   ? *result + *next
             : function == "Mul" ? *result * *next
                                 : Dim::floorDiv(*result, *next);
    if (result->countFactors() > kMaxSizeFactors)
      return emitError(loc) << "a size has more than " << kMaxSizeFactors << " factors";
  }
  return result;
}

Value ExportedSizes::addInput(Location loc, const std::string &name, Type element,
                              ArrayRef<Json> sizes) {
  Dims formulas, dims;
  // A symbol is named after the first axis that has it as its size.
  std::map<Dim, Dim> symbols;
  for (const auto &[symbol, source] : sources)
    symbols.emplace(Dim::symbol(symbol), source.getSymbolValue());
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    FailureOr<Dim> formula = Dim(size["as_int"].getInt().value_or(-1));
    if (Json expression = size["as_expr"]) {
      FailureOr<Syntax> parsed = parseExpression(loc, expression["expr_str"].getText());
      if (failed(parsed))
        return {};
      formula = readFormula(loc, *parsed);
    }
    if (failed(formula))
      return {};
    formulas.push_back(*formula);
    Dim own = formula->getConstant() ? *formula : Dim::symbol(name + "." + std::to_string(axis));
    dims.push_back(symbols.try_emplace(*formula, own).first->second);
  }
  Value input = builder.addInput(name, getTensorType(dims, element));
  if (!input)
    return {};
  for (auto [axis, formula] : llvm::enumerate(formulas)) {
    if (std::optional<StringRef> symbol = formula.getSymbol())
      sources.try_emplace(symbol->str(), Source{input, axis});
    else if (!formula.getConstant())
      derived.push_back({input, axis, formula});
  }
  inputs->members[name] = input;
  positions.push_back(name);
  return input;
}

/// For `2 * Dim("n")`, no axis need have the size `n` itself.
LogicalResult ExportedSizes::findSourcesInFormulas() {
  for (const auto &[input, axis, formula] : derived) {
    for (const Dim &symbol : collectSymbols(formula)) {
      Dim::Atom atom = getAtom(symbol);
      int64_t offset = formula.substitute(atom, 0).getConstant().value_or(0);
      int64_t scale = (formula.substitute(atom, 1) - offset).getConstant().value_or(0);
      if (scale > 0 && formula == symbol * scale + offset)
        sources.try_emplace(atom.name, Source{input, axis, scale, offset});
    }
  }
  for (const Derived &each : derived)
    for (const Dim &symbol : collectSymbols(each.formula))
      if (!sources.count(getAtom(symbol).name))
        return emitError(each.input.getLoc(),
                         "a size is derived from one that no axis gives; export it as Dim.DYNAMIC");
  return success();
}

LogicalResult ExportedSizes::unifyDerivedSizes() {
  for (const auto &[input, axis, formula] : derived) {
    Dim actual = getDims(input)[axis];
    Dim expected = formula.substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
      if (atom.kind != Dim::Atom::Kind::Symbol)
        return std::nullopt;
      return sources.at(atom.name).getSymbolValue();
    });
    // Where the formula has the axis's own size, as `2 * (size // 2)` does, it is only a condition.
    if (actual.getSymbol() && !collectSymbols(expected).count(actual)) {
      if (failed(builder.unify(input.getLoc(), actual, expected)))
        return failure();
      continue;
    }
    Composer c(builder, input.getLoc());
    for (const Dim &margin : {actual - expected, expected - actual})
      c.require(margin, actual.getLabel() + " must equal " + expected.getLabel());
    if (failed(c.finish()))
      return failure();
  }
  return success();
}

/// A guard reaches a tensor by its path, as in `L['x'][0]`, and the graph names that input `x_0`.
/// Strict export counts the inputs instead, as in `L['flat_args'][0]`. Returns nothing if a path
/// leads to no input.
std::optional<std::string> ExportedSizes::flattenInputPaths(StringRef guard) const {
  llvm::Regex sizeOfPath(R"(L((\[[^]]+]|\.[[:alnum:]_]+)+)\.size\()");
  std::string flat;
  for (SmallVector<StringRef> found; sizeOfPath.match(guard, &found);) {
    SmallVector<StringRef> keys;
    llvm::SplitString(found[1], keys, "[]'.");
    std::string name = llvm::join(keys, "_");
    if (size_t index = 0; keys.size() == 2 && keys[0] == "flat_args" &&
                          llvm::to_integer(keys[1], index, 10) && index < positions.size())
      name = positions[index];
    if (!inputs->members.count(name))
      for (char &c : name)
        c = llvm::isAlnum(c) ? llvm::toLower(c) : '_';
    // The items of `**kwargs` go by their own keys.
    if (!inputs->members.count(name) && keys.size() == 2)
      name = keys[1].str();
    if (!inputs->members.count(name))
      return std::nullopt;
    flat += std::string(guard.begin(), found[0].begin()) + "L['" + name + "'].size(";
    guard = guard.drop_front(found[0].end() - guard.begin());
  }
  return flat + guard.str();
}

LogicalResult ExportedSizes::requireGuard(Location loc, StringRef guard, ScriptRunner &runner) {
  // How the example lay in memory changes no result, and a constant input is part of the graph.
  if (guard.contains(".stride(") || guard.contains(".storage_offset(") ||
      (guard.contains("L[") && !guard.contains(".size(")))
    return success();
  std::optional<std::string> text = flattenInputPaths(guard);
  if (!text)
    return emitError(loc) << "the graph assumes " << guard
                          << ", which names none of its inputs; pass the program to quantc.compile";
  // The Python package writes guards in export's symbols.
  Variables scope = {{"L", inputs}};
  for (const auto &[name, source] : sources)
    scope[name] = source.getSymbolValue();
  FailureOr<Syntax> condition = parseExpression(loc, *text);
  if (failed(condition))
    return failure();
  FailureOr<Object> value = runner.evaluate(*condition, scope);
  if (failed(value))
    return failure();
  if (condition->children.size() == 3 && condition->children[0].text == "torch.eq") {
    Object lhs = runner.evaluate(condition->children[1], scope).value_or(Object()),
           rhs = runner.evaluate(condition->children[2], scope).value_or(Object());
    auto isSymbol = [](const Object &side) {
      return side.get<Dim>() && side.get<Dim>()->getSymbol();
    };
    if (isSymbol(lhs) && isSymbol(rhs) &&
        failed(builder.unify(loc, *lhs.get<Dim>(), *rhs.get<Dim>())))
      return failure();
  }
  return program.require(loc, *value, "the graph assumes " + *text);
}

LogicalResult ExportedSizes::requireAssumptions(Json model,
                                                const std::shared_ptr<Archive> &archive) {
  if (failed(findSourcesInFormulas()))
    return failure();
  Location loc = builder.locate("export");
  Composer c(builder, loc);
  for (const auto &[name, source] : sources) {
    Json range = model["range_constraints"][name];
    // Export gives each open size a least value of 2, and PyTorch runs it on 0 and 1 all the same.
    if (std::optional<int64_t> least = range["min_val"].getInt(); least > 2)
      c.requireAtLeast(source.getSymbolValue(), least.value_or(0));
    if (std::optional<int64_t> most = range["max_val"].getInt())
      c.requireAtMost(source.getSymbolValue(), *most);
  }
  ScriptRunner runner(program, archive);
  for (Json guard : model["guards_code"].getItems())
    if (failed(requireGuard(loc, guard.getText(), runner)))
      return failure();
  return c.finish();
}
