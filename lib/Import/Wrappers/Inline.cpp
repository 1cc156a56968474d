#include "quantc/Import/Wrappers.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::qc;

namespace {

class Inliner {
public:
  explicit Inliner(Composer &c) : c(c), builder(c.getBuilder()) {}

  FailureOr<SmallVector<Value>> run(func::FuncOp model, ArrayRef<Value> arguments) {
    for (auto [input, argument] : llvm::zip_equal(model.getArguments(), arguments))
      for (const Dims &dims : {getDims(input), getGivenDims(model, input.getArgNumber())})
        for (auto [size, given] : llvm::zip(dims, getDims(argument)))
          if (std::optional<StringRef> name = size.getSymbol())
            symbols.try_emplace(*name, given);
    for (auto [input, argument] : llvm::zip_equal(model.getArguments(), arguments)) {
      Dims wanted = translate(getDims(input)), given = getDims(argument);
      auto mayFit = [](const Dim &a, const Dim &b) {
        return (a - b).getConstant().value_or(0) == 0;
      };
      if (!llvm::equal(wanted, given, mayFit) ||
          getElementTypeOrSelf(input) != getElementTypeOrSelf(argument))
        return c.emitError() << "input '" << getInputName(model, input.getArgNumber()) << "' is "
                             << getElementName(getElementTypeOrSelf(input))
                             << formatDims(getDims(input)) << ", and cannot take "
                             << getElementName(getElementTypeOrSelf(argument)) << formatDims(given);
      values.map(input, wanted == given ? argument : c.reshape(argument, wanted));
    }
    return copyBlock(model.front());
  }

private:
  Dim translate(const Dim &size) const {
    return size.substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
      if (atom.kind != Dim::Atom::Kind::Symbol)
        return std::nullopt;
      return symbols.lookup(atom.name);
    });
  }

  Dims translate(ArrayRef<Dim> dims) const {
    return llvm::map_to_vector<4>(dims, [&](const Dim &size) { return translate(size); });
  }

  /// Returns what the terminator has as operands.
  SmallVector<Value> copyBlock(Block &block) {
    for (Operation &op : block.without_terminator())
      if (!resolveBranch(&op))
        copy(&op);
    return llvm::map_to_vector(block.getTerminator()->getOperands(),
                               [&](Value value) { return values.lookup(value); });
  }

  bool resolveBranch(Operation *op) {
    auto branch = dyn_cast<IfOp>(op);
    std::optional<Dims> truth =
        branch ? c.getBuilder().sizes.evaluate(values.lookup(branch.getCondition())) : std::nullopt;
    if (!truth || !truth->front().getConstant())
      return false;
    Region &taken = op->getRegion(truth->front() != 0 ? 0 : 1);
    values.map(op->getResults(), copyBlock(taken.front()));
    for (const auto &[name, size] : branch.getBindings(taken))
      symbols[name] = translate(size);
    return true;
  }

  /// A model may be inlined twice, so each symbol that an op binds gets a new name.
  void renameSymbols(BindingOpInterface op) {
    SmallVector<StringRef> names;
    for (StringRef name : op.getBoundSymbols()) {
      Dim &symbol = symbols[name] = c.getBuilder().makeLateSymbol(getSymbolLabel(name));
      names.push_back(builder.getStringAttr(getAtom(symbol).name));
    }
    if (auto size = dyn_cast<BindSizeOp>(*op))
      return size.setSymbol(names.front());
    if (auto branch = dyn_cast<IfOp>(*op))
      return branch.setBindsAttr(builder.getStrArrayAttr(names));
    auto loop = cast<LoopOp>(*op);
    loop.setCounter(names.pop_back_val());
    loop.setBindsAttr(builder.getStrArrayAttr(names));
  }

  void copy(Operation *op) {
    Operation *clone = builder.cloneWithoutRegions(*op, values);
    if (auto binding = dyn_cast<BindingOpInterface>(clone))
      renameSymbols(binding);
    for (auto [from, to] : llvm::zip_equal(op->getRegions(), clone->getRegions())) {
      Block &block = to.emplaceBlock();
      for (BlockArgument argument : from.getArguments())
        values.map(argument, block.addArgument(argument.getType(), argument.getLoc()));
    }
    substituteSizes(clone, [&](const Dim &size) { return translate(size); });
    for (auto [from, to] : llvm::zip_equal(op->getRegions(), clone->getRegions())) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToEnd(&to.front());
      YieldOp::create(builder, from.front().back().getLoc(), copyBlock(from.front()));
    }
    if (isa<ConvOp, WindowOp>(clone)) {
      restoreOutputSizeFormula(clone);
      values.map(op->getResult(0), builder.getInsertionBlock()->back().getResult(0));
    }
  }

  Composer &c;
  OpBuilder &builder;
  IRMapping values;
  llvm::StringMap<Dim> symbols;
};

} // namespace

FailureOr<SmallVector<Value>> qc::inlineModel(Composer &c, func::FuncOp model,
                                              ArrayRef<Value> arguments) {
  return Inliner(c).run(model, arguments);
}
