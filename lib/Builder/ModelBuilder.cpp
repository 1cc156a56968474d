#include "quantc/Builder/ModelBuilder.h"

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

ModelBuilder::ModelBuilder(ModuleOp module, Attempt &attempt)
    : OpBuilder(module.getBodyRegion()), attempt(attempt) {
  function = func::FuncOp::create(*this, module.getLoc(), "main", getFunctionType({}, {}));
  setInsertionPointToEnd(function.addEntryBlock());
}

static DictionaryAttr getNameAttr(Builder &builder, StringRef name) {
  return builder.getDictionaryAttr(builder.getNamedAttr(kNameAttr, builder.getStringAttr(name)));
}

Type ModelBuilder::separateSizes(Type type) {
  Dims dims = getDims(type);
  for (Dim &size : dims)
    if (std::optional<StringRef> label = size.getSymbol())
      size = namer.makeSymbol(*label);
  return getTensorType(dims, getElementTypeOrSelf(type));
}

Value ModelBuilder::addInput(StringRef name, Type type) {
  if (failed(function.insertArgument(function.getNumArguments(), type, getNameAttr(*this, name),
                                     locate("input '" + name + "'"))) ||
      failed(verifyInputs(function)))
    return {};
  return function.getArguments().back();
}

LogicalResult ModelBuilder::applyOptions(const ShapeOptions &options) {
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

Dim ModelBuilder::makeLateSymbol(StringRef label) {
  Dim symbol = namer.makeSymbol(label);
  lateSymbols.insert(getAtom(symbol).name);
  return symbol;
}

void ModelBuilder::discard(Operation *op) {
  op->dropAllReferences();
  op->moveBefore(&discarded, discarded.end());
}

bool ModelBuilder::assumesIndexSigns() {
  attempt.avoidedAssumption = true;
  return attempt.assumesUsualSizes;
}

LogicalResult ModelBuilder::finish(ArrayRef<std::string> names, ArrayRef<Value> outputs) {
  auto end = func::ReturnOp::create(*this, function.getLoc(), outputs);
  if (failed(removeFixedInputs(function, fixedInputs)) || failed(tieLookups()) ||
      failed(hoistBroadcasts()))
    return failure();
  for (auto [index, name, output] : llvm::enumerate(names, end.getOperands()))
    if (failed(function.insertResult(index, output.getType(), getNameAttr(*this, name))))
      return failure();
  return success();
}
