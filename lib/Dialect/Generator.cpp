// What makes a function a generator, and the exporters' names for a decoder's inputs.

#include "quantc/Dialect/Generation.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::qc;

std::optional<std::string> qc::guessPresentName(StringRef past) {
  if (past.consume_front("past_key_values") || past.consume_front("past"))
    return "present" + past.str();
  return std::nullopt;
}

StringRef qc::getTokenIdsName(bool followsEncoder) {
  return followsEncoder ? "decoder_input_ids" : "input_ids";
}

InputRole qc::getInputRole(StringRef name) {
  return llvm::StringSwitch<InputRole>(name)
      .Cases({"input_ids", "decoder_input_ids"}, InputRole::TokenIds)
      .Cases({"attention_mask", "decoder_attention_mask"}, InputRole::Mask)
      .Cases({"position_ids", "decoder_position_ids", "cache_position"}, InputRole::Positions)
      .Case("use_cache_branch", InputRole::HasPast)
      .Case("encoder_hidden_states", InputRole::EncoderOutput)
      .Case("encoder_attention_mask", InputRole::EncoderMask)
      .Default(guessPresentName(name) ? InputRole::Past : InputRole::Unknown);
}

std::optional<unsigned> qc::findInput(func::FuncOp function, InputRole role) {
  for (unsigned input : llvm::seq(function.getNumArguments()))
    if (getInputRole(getInputName(function, input)) == role)
      return input;
  return std::nullopt;
}

TokenCounts TokenCounts::of(func::FuncOp generator) {
  return {getDims(generator.getArgument(kEarlierTokensInput)).front(),
          getDims(generator.getArgument(kNewTokensInput)).front(),
          generator->getAttrOfType<IntegerAttr>(kContextAttr).getValue().getSExtValue()};
}

Dims TokenCounts::withPast(ArrayRef<Dim> dims, const Dim &length) const {
  return llvm::map_to_vector<4>(dims, [&](const Dim &size) {
    return size.substitute(Dim::Atom::symbol(*past.getSymbol()), length);
  });
}

SmallVector<RaggedLoopOp> qc::collectBatchLoops(func::FuncOp function) {
  return llvm::filter_to_vector(collectOps<RaggedLoopOp>(function),
                                [](RaggedLoopOp loop) { return loop.isBatchLoop(); });
}

/// The fewest and the most writes of the state that a run of the block makes. A loop may repeat
/// its writes any number of times.
static std::pair<int64_t, int64_t> countWrites(Block &block, StateOp state) {
  int64_t fewest = 0, most = 0;
  SetVector<Operation *> holders;
  for (Operation *user : state->getUsers())
    if (Operation *holder = block.findAncestorOpInBlock(*user); holder && isStateWrite(user))
      holders.insert(holder);
  for (Operation *op : holders) {
    std::pair<int64_t, int64_t> first = {1, 1}, second = first;
    if (auto branch = dyn_cast<IfOp>(op)) {
      first = countWrites(branch.getThenRegion().front(), state);
      second = countWrites(branch.getElseRegion().front(), state);
    } else if (!isStateWrite(op)) {
      second = {0, 2};
    }
    fewest += std::min(first.first, second.first);
    most += std::max(first.second, second.second);
  }
  return {fewest, most};
}

static LogicalResult verifyState(StateOp state, const TokenCounts &tokens) {
  auto refuse = [&] { return emitError(state.getLoc()) << "state '" << state.getPast() << "' "; };
  if (!isa<func::FuncOp>(state->getParentOp()))
    return refuse() << "must be declared outside branches and loops";
  auto [fewest, most] = countWrites(*state->getBlock(), state);
  if (most > 1 || (fewest == 0 && !state.getConstant()))
    return refuse() << "must be written exactly once in each run";

  // The memory of a state is sized when a sequence starts, for a full context.
  Dims dims = getDims(state.getType());
  if (auto cache = dyn_cast<CacheType>(state.getType())) {
    if (cache.getLength() != tokens.past)
      return refuse() << "must hold a position for each earlier token";
    dims[cache.getAxis()] = 0;
  }
  llvm::StringSet<> changing = getLateSymbols(state->getParentOfType<func::FuncOp>());
  changing.insert(*tokens.count.getSymbol());
  if (state.getConstant() || isa<CacheType>(state.getType()))
    changing.insert(*tokens.past.getSymbol());
  if (llvm::any_of(dims, [&](const Dim &size) { return !findSymbols(size, changing).empty(); }))
    return refuse() << "has sizes that change from run to run: "
                    << formatDims(getDims(state.getType()));

  Dims next = tokens.withPast(dims, tokens.past + tokens.count);
  for (Operation *user : state->getUsers()) {
    if (isa<StateUpdateOp>(user) && getDims(user->getResult(0)) != next)
      return refuse() << "must be updated with the sizes " << formatDims(next);
    if (isStateWrite(user) && llvm::any_of(user->getUsers(), isStateWrite))
      return refuse() << "must be written exactly once in each run";
  }
  return success();
}

LogicalResult qc::verifyGenerator(func::FuncOp function) {
  SmallVector<StateOp> states = collectOps<StateOp>(function);
  if (!isGenerator(function) && states.empty())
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
  if (!isTokenList(kNewTokensInput) || !isTokenList(kEarlierTokensInput) || !context ||
      context.getValue().getLimitedValue() - 1 >= INT32_MAX || !pieces || pieces.size() != 2 ||
      std::min(pieces[0], pieces[1]) < 1 || results.size() != 1 ||
      !getElementTypeOrSelf(results[0]).isF32() || getRank(results[0]) != 1 ||
      getDims(results[0]).front().getConstant().value_or(0) < 1)
    return emitError(function.getLoc(),
                     "a generator takes two lists of tokens and gives a list of logits, and has a "
                     "positive context and two positive sizes of pieces");
  TokenCounts tokens = TokenCounts::of(function);
  return success(
      llvm::all_of(states, [&](StateOp state) { return succeeded(verifyState(state, tokens)); }));
}

void qc::removeStates(func::FuncOp generator) {
  auto builder = ImplicitLocOpBuilder::atBlockBegin(generator.getLoc(), &generator.front());
  RequireOp::create(builder,
                    DimAttr::get(builder.getContext(), 0 - TokenCounts::of(generator).past),
                    "a generator is measured on its first run, so it takes no earlier tokens");
  // Each state gives way to the tensor that it holds. Since no cache has a past, that is always
  // what was written last.
  DenseMap<Value, Value> contents;
  SmallVector<Operation *> ops;
  generator.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isStateOp(op))
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    builder.setInsertionPoint(op);
    Value result = op->getResult(0);
    if (isa<StateOp>(op)) {
      Value zero = createScalar(builder, op->getLoc(), builder.getF32Type(), 0);
      zero = CastOp::create(builder, zero, getContents(result.getType()).getElementType());
      contents[result] = BroadcastOp::create(builder, zero, getDims(result));
    } else if (isStateWrite(op)) {
      contents[result] = ReshapeOp::create(builder, op->getOperand(1), getDims(result));
    } else {
      result.replaceAllUsesWith(builder.createOrFold<CastOp>(contents.at(op->getOperand(0)),
                                                             getElementTypeOrSelf(result)));
    }
  }
  for (Operation *op : llvm::reverse(ops))
    op->erase();
  generator->removeAttr(kContextAttr);
  generator->removeAttr(kPiecesAttr);
}
