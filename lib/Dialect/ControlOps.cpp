#include "quantc/Dialect/Generation.h"
#include "quantc/Dialect/Model.h"

using namespace mlir;
using namespace mlir::qc;

static SmallVector<StringRef> getNames(ArrayAttr symbols) {
  return llvm::to_vector(symbols.getAsValueRange<StringAttr>());
}

/// Binds each symbol of `binds` in the `declared` types to the size in its place in the `given`
/// ones. Returns false if a symbol would get two values, or if the types differ in anything else.
static bool match(TypeRange declared, TypeRange given, ArrayAttr binds, SizeBindings &bindings) {
  SmallVector<StringRef> names = getNames(binds);
  auto fits = [&](const Dim &wanted, const Dim &size) {
    std::optional<StringRef> name = wanted.getSymbol();
    if (name && llvm::is_contained(names, *name))
      return bindings.try_emplace(name->str(), size).first->second == size;
    bool changes = false;
    wanted.walk([&](const Dim::Atom &atom) { changes |= llvm::is_contained(names, atom.name); });
    return !changes && wanted == size;
  };
  return llvm::equal(declared, given, [&](Type wanted, Type type) {
    return getElementTypeOrSelf(wanted) == getElementTypeOrSelf(type) &&
           llvm::equal(getDims(wanted), getDims(type), fits);
  });
}

/// Binds to zero each symbol of `binds` that has no value yet.
static SizeBindings complete(SizeBindings bindings, ArrayAttr binds) {
  for (StringRef name : getNames(binds))
    bindings.try_emplace(name.str(), 0);
  return bindings;
}

static bool endsInYield(Region &region) {
  return !region.front().empty() && isa<YieldOp>(region.front().back());
}

SmallVector<StringRef> BindSizeOp::getBoundSymbols() { return {getSymbol()}; }

std::string BindSizeOp::describeFailure() {
  return getNodeName(*this) + ": the size '" + getSymbolLabel(getSymbol()).str() +
         "' is negative, or makes a size that does not fit 64 bits";
}

SmallVector<StringRef> IfOp::getBoundSymbols() { return getNames(getBinds()); }

SizeBindings IfOp::getBindings(Region &region) {
  SizeBindings bindings;
  match(getResultTypes(), region.front().back().getOperandTypes(), getBinds(), bindings);
  return complete(bindings, getBinds());
}

LogicalResult IfOp::verifyRegions() { // C1
  for (Region *region : getRegions())
    if (SizeBindings bindings;
        !endsInYield(*region) ||
        !match(getResultTypes(), region->front().back().getOperandTypes(), getBinds(), bindings))
      return emitOpError("expects each region to yield the types of the results");
  return success();
}

SmallVector<StringRef> LoopOp::getBoundSymbols() {
  SmallVector<StringRef> names = getNames(getBinds());
  names.push_back(getCounter());
  return names;
}

/// The types that the body must yield, as derived from the op's results.
static SmallVector<Type> getStepTypes(LoopOp op) {
  SmallVector<Type> types(op.getResultTypes());
  for (Type &stack : llvm::drop_begin(types, op.getStates().size()))
    stack = getTensorType(ArrayRef<Dim>(getDims(stack)).drop_front(), getElementTypeOrSelf(stack));
  return types;
}

SizeBindings LoopOp::getFirstBindings() {
  SizeBindings bindings = {{getCounter().str(), 0}};
  match(getBody()->getArgumentTypes(), getStates().getTypes(), getBinds(), bindings);
  return complete(bindings, getBinds());
}

SizeBindings LoopOp::getNextBindings() {
  SizeBindings bindings = {{getCounter().str(), Dim::symbol(getCounter()) + 1}};
  match(getStepTypes(*this), getYielded().getTypes(), getBinds(), bindings);
  return complete(bindings, getBinds());
}

LogicalResult LoopOp::verifyRegions() {
  Type flag = RankedTensorType::get({}, IntegerType::get(getContext(), 1));
  if (getConditional() && (getStates().empty() || getStates().front().getType() != flag)) // C1
    return emitOpError("expects a boolean of rank 0 as its first state");

  size_t states = getStates().size();
  SizeBindings first, next;
  if (getNumResults() < states ||
      !llvm::equal(getBody()->getArgumentTypes(), getResults().take_front(states).getTypes()) ||
      !match(getBody()->getArgumentTypes(), getStates().getTypes(), getBinds(), first)) // C2
    return emitOpError("expects an argument and a result of the type of each state");

  Dim steps = getConditional() ? Dim::symbol(getCounter()) : getLimit().getValue();
  for (Value stack : getStacks())
    if (getRank(stack) == 0 || getDims(stack).front() != steps) // C3
      return emitOpError() << "expects " << steps.str() << " rows in each further result";

  // The counter changes in each step, so the type of a loop-carried value cannot depend on it.
  ArrayAttr changing = Builder(getContext()).getStrArrayAttr(getBoundSymbols());
  if (!endsInYield(getRegion()) ||
      !match(getStepTypes(*this), getYielded().getTypes(), changing, next) ||
      next.count(getCounter().str())) // C2
    return emitOpError("expects its body to yield each state, and a row of each further result");
  return success();
}

SmallVector<StringRef> RaggedLoopOp::getBoundSymbols() {
  return {getCounter(), getStart(), getLength()};
}

Dim RaggedLoopOp::getCount() {
  return isBatchLoop() ? getRunCount() : getDims(getOffsets()).front() - 1;
}

std::optional<int64_t> RaggedLoopOp::getJoinedAxis(unsigned result) {
  Dims part = getDims(getYielded()[result]);
  const Dim *found = llvm::find(part, Dim::symbol(getLength()));
  if (found == part.end() || llvm::size(part) != getRank(getResult(result)))
    return std::nullopt;
  return found - part.begin();
}

Layout RaggedLoopOp::getPart(unsigned result, const Layout &whole) {
  std::optional<int64_t> axis = getJoinedAxis(result);
  Dims index(whole.strides.size(), 0);
  index[axis.value_or(0)] = Dim::symbol(axis ? getStart() : getCounter());
  Layout part = whole.moveTo(index);
  if (!axis)
    part.strides.erase(part.strides.begin());
  return part;
}

std::string RaggedLoopOp::describeFailure() {
  return getNodeName(*this) + ": the offsets do not rise from 0 to the total";
}

LogicalResult RaggedLoopOp::verifyRegions() {
  llvm::StringSet<> symbols(llvm::from_range, getBoundSymbols());
  if (symbols.size() != 3) // C1
    return emitOpError("expects three different symbols");
  if (!endsInYield(getRegion()) || getYielded().size() != getNumResults()) // C2
    return emitOpError("expects its body to yield a part of each result");
  for (auto [index, part, result] : llvm::enumerate(getYielded(), getResults())) {
    Dims dims = getDims(part);
    if (std::optional<int64_t> axis = getJoinedAxis(index))
      dims[*axis] = getTotal().getValue();
    else
      dims.insert(dims.begin(), getCount());
    if (result.getType() != getTensorType(dims, getElementTypeOrSelf(part))) // C2
      return emitOpError() << "expects result " << index << " to join or stack its parts";
    if (llvm::any_of(dims, [&](const Dim &size) { return !findSymbols(size, symbols).empty(); }))
      return emitOpError("expects no size of a result to change with the step"); // C3
  }
  return success();
}
