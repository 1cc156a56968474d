// A function that generates tokens. It takes the new tokens, the earlier ones, any inputs of an
// encoder, and then its states. It gives the logits, and then the states.

#include "quantc/Dialect/Model.h"

using namespace mlir;
using namespace mlir::qc;

SmallVector<GeneratorState> qc::getGeneratorStates(func::FuncOp function) {
  SmallVector<GeneratorState> states;
  auto context = function->getAttrOfType<IntegerAttr>(kContextAttr);
  for (BlockArgument argument : function.getArguments()) {
    auto result = function.getArgAttrOfType<IntegerAttr>(argument.getArgNumber(), kStateAttr);
    if (!context || !result)
      continue;
    GeneratorState state = {argument, static_cast<unsigned>(result.getValue().getLimitedValue()),
                            std::nullopt, getDims(argument)};
    Dim *growing = llvm::find(state.capacity, product(getDims(function.getArgument(1))));
    if (growing != state.capacity.end()) {
      state.growingAxis = growing - state.capacity.begin();
      *growing = context.getValue().getSExtValue();
    }
    states.push_back(state);
  }
  return states;
}

/// Whether `next` starts with a state that grows, or is one that does not. A region that never
/// reads the state is that of the first run, which finds it empty; qc-cut-prompts checks that.
static bool extends(Value next, const GeneratorState &state) {
  if (auto concat = next.getDefiningOp<ConcatOp>())
    return concat.getAxis() == state.growingAxis && concat.getInputs().front() == state.argument;
  auto branch = next.getDefiningOp<IfOp>();
  if (!branch)
    return next == state.argument && !state.growingAxis;
  return llvm::all_of(branch->getRegions(), [&](Region &region) {
    auto isInside = [&](Operation *user) { return region.isAncestor(user->getParentRegion()); };
    return llvm::none_of(state.argument.getUsers(), isInside) ||
           extends(region.front().back().getOperand(cast<OpResult>(next).getResultNumber()), state);
  });
}

LogicalResult qc::verifyGenerator(func::FuncOp function) {
  if (!function->hasAttr(kContextAttr))
    return success();
  auto isTokenList = [&](unsigned index) {
    return index < function.getNumArguments() &&
           getElementTypeOrSelf(function.getArgument(index)).isSignlessInteger(64) &&
           getRank(function.getArgument(index)) == 1 &&
           getDims(function.getArgument(index)).front().getSymbol();
  };
  auto context = function->getAttrOfType<IntegerAttr>(kContextAttr);
  auto pieces = function->getAttrOfType<DenseI64ArrayAttr>(kPiecesAttr);
  OperandRange results = function.front().getTerminator()->getOperands();
  if (!isTokenList(0) || !isTokenList(1) || !context ||
      context.getValue().getLimitedValue() - 1 >= INT32_MAX || !pieces || pieces.size() != 2 ||
      std::min(pieces[0], pieces[1]) < 1 || results.empty() || getRank(results[0]) != 1 ||
      !getElementTypeOrSelf(results[0]).isF32() ||
      getDims(results[0]).front().getConstant().value_or(0) < 1)
    return emitError(function.getLoc(),
                     "a generator takes two lists of tokens and gives a list of logits, and has a "
                     "positive context and two positive sizes of pieces");
  SmallVector<GeneratorState> states = getGeneratorStates(function);
  for (auto [index, state] : llvm::enumerate(states)) {
    if (results.size() != states.size() + 1 || state.result != index + 1 ||
        state.argument.getArgNumber() != function.getNumArguments() - states.size() + index ||
        state.argument.getArgNumber() < 2)
      return emitError(function.getLoc(), "the states must be the last arguments and results");
    if (!extends(results[state.result], state))
      return emitError(function.getLoc())
             << "output '" << getOutputName(function, state.result) << "' is not input '"
             << getInputName(function, state.argument.getArgNumber())
             << "' followed by new positions, so it cannot grow in place";
  }
  return success();
}
