#include "quantc/Builder/Draft.h"

#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

OwningOpRef<ModuleOp> qc::importInAttempts(MLIRContext &context,
                                           function_ref<OwningOpRef<ModuleOp>(Attempt &)> import) {
  Attempt general;
  std::vector<Diagnostic> diagnostics;
  OwningOpRef<ModuleOp> module;
  {
    ScopedDiagnosticHandler holdBack(
        &context, [&](Diagnostic &diagnostic) { diagnostics.push_back(std::move(diagnostic)); });
    module = import(general);
  }
  if (!module && general.avoidedAssumption) {
    Attempt usual = {/*assumesUsualSizes=*/true};
    return import(usual);
  }
  for (Diagnostic &diagnostic : diagnostics)
    context.getDiagEngine().emit(std::move(diagnostic));
  return module;
}

Draft::Draft(ModuleOp module, Attempt &attempt)
    : builder(module.getBodyRegion()), attempt(attempt) {
  function =
      func::FuncOp::create(builder, module.getLoc(), "main", builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(function.addEntryBlock());
}

static DictionaryAttr getNameAttr(Builder &builder, StringRef name) {
  return builder.getDictionaryAttr(builder.getNamedAttr(kNameAttr, builder.getStringAttr(name)));
}

Type Draft::separateSizes(Type type) {
  Dims dims = getDims(type);
  for (Dim &size : dims)
    if (std::optional<StringRef> label = size.getSymbol())
      size = namer.makeSymbol(*label);
  return getTensorType(dims, getElementTypeOrSelf(type));
}

Value Draft::addInput(StringRef name, Type type) {
  if (failed(function.insertArgument(function.getNumArguments(), type, getNameAttr(builder, name),
                                     locate("input '" + name + "'"))) ||
      failed(verifyInputs(function)))
    return {};
  return function.getArguments().back();
}

LogicalResult Draft::applyOptions(const ShapeOptions &options) {
  FailureOr<FixedInputs> fixed = applyShapeOptions(function, options);
  if (failed(fixed))
    return failure();
  fixedInputs = *fixed;
  for (auto [input, constant] : fixedInputs)
    if (std::optional<Tensor> elements = evaluateConstant(constant))
      sizes.assume(input, *elements);
  // The options may have given a name to a symbol that an earlier rewrite had replaced.
  llvm::erase_if(rewrites, [sources = getSymbolSources(function)](const auto &rewrite) {
    return sources.count(rewrite.first.name);
  });
  namer = SymbolNamer(function);
  std::map<std::string, Dim> firstWithLabel;
  for (const auto &[name, source] : getSymbolSources(function)) {
    Dim symbol = Dim::symbol(name);
    const Dim &first = firstWithLabel.try_emplace(symbol.getLabel(), symbol).first->second;
    if (first == symbol || !haveSameName(first, symbol))
      continue;
    attempt.avoidedAssumption = true;
    if (attempt.assumesUsualSizes && failed(unify(function.getLoc(), first, symbol)))
      return failure();
  }
  return success();
}

Dim Draft::makeLateSymbol(StringRef label) {
  Dim symbol = namer.makeSymbol(label);
  lateSymbols.insert(getAtom(symbol).name);
  return symbol;
}

void Draft::discard(Operation *op) {
  op->dropAllReferences();
  op->moveBefore(&discarded, discarded.end());
}

bool Draft::assumesIndexSigns() {
  attempt.avoidedAssumption = true;
  return attempt.assumesUsualSizes;
}

LogicalResult Draft::finish(ArrayRef<std::string> names, ArrayRef<Value> outputs) {
  auto end = func::ReturnOp::create(builder, function.getLoc(), outputs);
  if (failed(removeFixedInputs(function, fixedInputs)) || failed(tieLookups()) ||
      failed(hoistBroadcasts()))
    return failure();
  for (auto [index, name, output] : llvm::enumerate(names, end.getOperands()))
    if (failed(function.insertResult(index, output.getType(), getNameAttr(builder, name))))
      return failure();
  return success();
}
