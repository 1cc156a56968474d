#include "quantc/Builder/ModelBuilder.h"

#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

static func::FuncOp createMain(ModuleOp module) {
  OpBuilder builder(module.getBodyRegion());
  auto function =
      func::FuncOp::create(builder, module.getLoc(), "main", builder.getFunctionType({}, {}));
  function.addEntryBlock();
  return function;
}

ModelBuilder::ModelBuilder(ModuleOp module, Attempt &attempt)
    : ModelBuilder(createMain(module), attempt) {}

ModelBuilder::ModelBuilder(func::FuncOp function, Attempt &attempt)
    : OpBuilder(OpBuilder::atBlockEnd(&function.front())), function(function),
      constraints(function), namer(function), attempt(attempt),
      lateSymbols(getLateSymbols(function)) {}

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
  // The options may have given a name to a symbol that an earlier substitution had replaced.
  llvm::erase_if(substitutions, [sources = getSymbolSources(function)](const auto &each) {
    return sources.count(each.first.name);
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
  if (failed(removeFixedInputs(function, fixedInputs)) || failed(unifyGatheredSymbols()))
    return failure();
  for (auto [index, name, output] : llvm::enumerate(names, end.getOperands()))
    if (failed(function.insertResult(index, output.getType(), getNameAttr(*this, name))))
      return failure();
  return success();
}
