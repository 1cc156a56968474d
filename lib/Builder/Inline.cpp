// MLIR clones the model's ops, and this file then substitutes their sizes. A `func.call` and MLIR's
// inliner would not do, since they need the arguments to have the callee's types. Nor can constant
// branches wait for the canonicalizer: the side that is not taken may be invalid at the new sizes,
// and the caller needs the shapes of the results to go on building.

#include "quantc/Builder/Inline.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qc;

namespace {

/// Rewrites a model's ops in place, from its own symbols to the sizes that they stand for.
class SizeSubstitution {
public:
  SizeSubstitution(ModelBuilder &builder, func::FuncOp model, ArrayRef<Value> arguments)
      : builder(builder) {
    for (auto [input, argument] : llvm::zip_equal(model.getArguments(), arguments))
      for (const Dims &dims : {getDims(input), getGivenDims(model, input.getArgNumber())})
        for (auto [size, given] : llvm::zip(dims, getDims(argument)))
          if (std::optional<StringRef> name = size.getSymbol())
            symbols.try_emplace(*name, given);
  }

  Dim operator()(const Dim &size) const {
    return size.substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
      if (atom.kind != Dim::Atom::Kind::Symbol)
        return std::nullopt;
      return symbols.lookup(atom.name);
    });
  }

  void apply(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block)) {
      if (auto branch = dyn_cast<IfOp>(op); branch && resolveIfConstant(branch))
        continue;
      if (auto binding = dyn_cast<BindingOpInterface>(op))
        renameBoundSymbols(binding);
      substituteSizes(&op, *this);
      for (Region &region : op.getRegions())
        apply(region.front());
      restoreOutputSizeFormula(&op);
    }
  }

private:
  bool resolveIfConstant(IfOp op) {
    std::optional<Dims> truth = builder.sizes.evaluate(op.getCondition());
    if (!truth || !truth->front().getConstant())
      return false;
    Region &taken = op->getRegion(truth->front() != 0 ? 0 : 1);
    apply(taken.front());
    // The results still have the model's symbols, and what the region yields has the new sizes.
    Operation *yield = taken.front().getTerminator();
    for (auto [result, yielded] : llvm::zip_equal(op.getResults(), yield->getOperands()))
      for (auto [size, given] : llvm::zip_equal(getDims(result), getDims(yielded)))
        if (std::optional<StringRef> name = size.getSymbol();
            name && llvm::is_contained(op.getBoundSymbols(), *name))
          symbols[*name] = given;

    IRRewriter rewriter(op);
    rewriter.inlineBlockBefore(&taken.front(), op);
    rewriter.replaceOp(op, yield->getOperands());
    rewriter.eraseOp(yield);
    return true;
  }

  /// A model may be inlined twice, so each symbol that an op binds gets a new name.
  void renameBoundSymbols(BindingOpInterface op) {
    SmallVector<StringRef> names;
    for (StringRef name : op.getBoundSymbols()) {
      Dim &symbol = symbols[name] = builder.makeLateSymbol(getSymbolLabel(name));
      names.push_back(builder.getStringAttr(getAtom(symbol).name));
    }
    if (auto size = dyn_cast<BindSizeOp>(*op))
      return size.setSymbol(names.front());
    if (auto branch = dyn_cast<IfOp>(*op))
      return branch.setBindsAttr(builder.getStrArrayAttr(names));
    if (auto ragged = dyn_cast<RaggedLoopOp>(*op)) {
      ragged.setCounter(names[0]);
      ragged.setStart(names[1]);
      return ragged.setLength(names[2]);
    }
    auto loop = cast<LoopOp>(*op);
    loop.setCounter(names.pop_back_val());
    loop.setBindsAttr(builder.getStrArrayAttr(names));
  }

  ModelBuilder &builder;
  llvm::StringMap<Dim> symbols;
};

} // namespace

FailureOr<SmallVector<Value>> qc::inlineModel(Composer &c, func::FuncOp model,
                                              ArrayRef<Value> arguments) {
  ModelBuilder &builder = c.getBuilder();
  SizeSubstitution substitution(builder, model, arguments);
  IRMapping values;
  for (auto [input, argument] : llvm::zip_equal(model.getArguments(), arguments)) {
    Dims wanted = llvm::map_to_vector<4>(getDims(input), std::cref(substitution));
    Dims given = getDims(argument);
    auto mayFit = [](const Dim &a, const Dim &b) { return (a - b).getConstant().value_or(0) == 0; };
    if (!llvm::equal(wanted, given, mayFit) ||
        getElementTypeOrSelf(input) != getElementTypeOrSelf(argument))
      return c.emitError() << "input '" << getInputName(model, input.getArgNumber()) << "' is "
                           << getElementName(getElementTypeOrSelf(input))
                           << formatDims(getDims(input)) << ", and cannot take "
                           << getElementName(getElementTypeOrSelf(argument)) << formatDims(given);
    values.map(input, wanted == given ? argument : c.reshape(argument, wanted));
  }

  // The clone starts as a block of its own, so that the substitution touches no other op.
  Block *block = builder.getInsertionBlock();
  model.getBody().cloneInto(block->getParent(), values);
  Block &body = block->getParent()->back();
  substitution.apply(body);
  SmallVector<Value> results(body.back().getOperands());
  body.back().erase();
  IRRewriter(builder.getContext()).inlineBlockBefore(&body, block, builder.getInsertionPoint());
  return results;
}
