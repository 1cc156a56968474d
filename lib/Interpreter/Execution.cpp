#include "Execution.h"

#include "OpFamilies.h"
#include "llvm/ADT/ScopeExit.h"

#include <deque>

using namespace mlir;
using namespace mlir::qc;

using Tensors = SmallVector<Tensor>;

namespace {
class Execution {
public:
  Execution(func::FuncOp function, SymbolValues symbols, interpreter::StateValues &kept)
      : requirements(collectRequirements(function)), lateSymbols(getLateSymbols(function)),
        symbols(std::move(symbols)), kept(kept) {}

  llvm::Expected<Tensors> run(Block &block, ArrayRef<Tensor> arguments) {
    // Reading a value from a region does not use it up, so it lasts until its own block ends.
    LiveTensors &live = scopes.emplace_back();
    llvm::scope_exit leave([&] { scopes.pop_back(); });
    for (auto [argument, tensor] : llvm::zip_equal(block.getArguments(), arguments))
      live.define(argument, tensor);
    for (Operation &op : block) {
      if (llvm::Error error = check(&op))
        return error;
      auto operands = llvm::map_to_vector<2>(op.getOperands(), [&](Value operand) {
        return operand.getParentBlock() == &block ? live.consume(operand) : findOuter(operand);
      });
      if (&op == block.getTerminator())
        return Tensors(std::move(operands));
      llvm::Expected<Tensors> results = run(&op, operands);
      if (!results)
        return results.takeError();
      for (auto [result, tensor] : llvm::zip_equal(op.getResults(), *results))
        live.define(result, tensor);
    }
    llvm_unreachable("a block ends in a terminator");
  }

private:
  Tensor findOuter(Value value) const {
    auto holds = [&](const LiveTensors &scope) { return scope.getEntries().contains(value); };
    return llvm::find_if(scopes, holds)->getEntries().at(value).tensor;
  }

  llvm::Error check(Operation *op) {
    for (const Requirement &requirement : requirements.late.lookup(op)) {
      if (evaluateDim(requirement.margin, symbols) >= 0)
        continue;
      std::string message = requirement.getMessage();
      for (const std::string &name : findSymbols(requirement.margin, lateSymbols))
        message += "; " + getSymbolLabel(name).str() + " is " + std::to_string(symbols.at(name));
      return llvm::createStringError(message);
    }
    return llvm::Error::success();
  }

  void bind(const SizeBindings &bindings) {
    SymbolValues next;
    for (const auto &[name, size] : bindings)
      next[name] = evaluateDim(size, symbols);
    for (const auto &[name, value] : next)
      symbols[name] = value;
  }

  llvm::Expected<Tensors> run(Operation *op, ArrayRef<Tensor> operands) {
    if (isa<RequireOp, RequireBroadcastOp, JoinSizesOp>(op))
      return Tensors();
    if (auto loop = dyn_cast<LoopOp>(op))
      return repeat(loop, Tensors(operands));
    if (auto loop = dyn_cast<RaggedLoopOp>(op))
      return runPieces(loop, operands[0]);
    if (isa<LinearAttentionOp>(op))
      return interpreter::evaluateLinearAttention(operands);
    if (auto size = dyn_cast<BindSizeOp>(op)) {
      int64_t value = operands[0].getInt(0);
      if (value < 0)
        return llvm::createStringError(size.describeFailure());
      symbols[size.getSymbol().str()] = value;
      return Tensors();
    }
    if (auto branch = dyn_cast<IfOp>(op)) {
      Region &taken = operands[0].getInt(0) ? branch.getThenRegion() : branch.getElseRegion();
      llvm::Expected<Tensors> results = run(taken.front(), {});
      if (results)
        bind(branch.getBindings(taken));
      return results;
    }
    if (auto known = kept.find(op); known != kept.end())
      return Tensors{known->second};
    llvm::Expected<Tensor> result = evaluateOp(op, operands, symbols);
    if (!result)
      return result.takeError();
    if (isStateWrite(op))
      kept[op->getOperand(0).getDefiningOp()] = *result;
    return Tensors{*result};
  }

  llvm::Expected<Tensors> repeat(LoopOp loop, Tensors states) {
    SizeBindings next = loop.getNextBindings();
    int64_t limit = evaluateDim(loop.getLimit().getValue(), symbols);
    std::vector<Tensors> stacks(loop.getStacks().size());
    bind(loop.getFirstBindings());
    for (int64_t step = 0; step < limit && (!loop.getConditional() || states[0].getInt(0));
         ++step) {
      if (llvm::Error error = run(*loop.getBody(), states).moveInto(states))
        return error;
      for (Tensors &rows : llvm::reverse(stacks))
        rows.push_back(states.pop_back_val());
      bind(next);
    }
    for (auto [stack, rows] : llvm::zip_equal(loop.getStacks(), stacks)) {
      Tensor &all = states.emplace_back(makeZeros(stack));
      for (auto [step, row] : llvm::enumerate(rows))
        all.copyRun(static_cast<int64_t>(step) * row.size(), row, 0, row.size());
    }
    return states;
  }

  Tensor makeZeros(Value value) const {
    auto shape = llvm::map_to_vector(getDims(value),
                                     [&](const Dim &size) { return evaluateDim(size, symbols); });
    return {getElementTypeOrSelf(value), shape};
  }

  llvm::Expected<Tensors> runPieces(RaggedLoopOp loop, const Tensor &list) {
    auto offsets =
        llvm::map_to_vector(llvm::seq(list.size()), [&](int64_t i) { return list.getInt(i); });
    if (offsets.empty() || offsets.front() != 0 || !llvm::is_sorted(offsets) ||
        offsets.back() != evaluateDim(loop.getTotal().getValue(), symbols))
      return llvm::createStringError(loop.describeFailure());
    Tensors wholes;
    for (Value result : loop.getResults())
      wholes.push_back(makeZeros(result));
    for (int64_t step : llvm::seq(list.size() - 1)) {
      symbols[loop.getCounter().str()] = step;
      symbols[loop.getStart().str()] = offsets[step];
      symbols[loop.getLength().str()] = offsets[step + 1] - offsets[step];
      llvm::Expected<Tensors> parts = run(*loop.getBody(), {});
      if (!parts)
        return parts.takeError();
      for (auto [index, whole, part] : llvm::enumerate(wholes, *parts)) {
        // A part is one run of elements for each position of the axes before the joined one.
        std::optional<int64_t> axis = loop.getJoinedAxis(index);
        int64_t runs = llvm::product_of(whole.getShape().take_front(axis.value_or(0)));
        int64_t first = (axis ? offsets[step] : step) * whole.getStrides()[axis.value_or(0)];
        for (int64_t run : llvm::seq(runs))
          whole.copyRun(run * (whole.size() / runs) + first, part, run * (part.size() / runs),
                        part.size() / runs);
      }
    }
    return wholes;
  }

  Requirements requirements;
  llvm::StringSet<> lateSymbols;
  SymbolValues symbols;
  interpreter::StateValues &kept;
  /// One for each block that is running.
  std::deque<LiveTensors> scopes;
};
} // namespace

llvm::Expected<Tensors> interpreter::execute(func::FuncOp function, ArrayRef<Tensor> arguments,
                                             SymbolValues symbols, StateValues &states) {
  return Execution(function, std::move(symbols), states).run(function.front(), arguments);
}

void LiveTensors::define(Value value, const Tensor &tensor) {
  if (!value.use_empty())
    entries[value] = {tensor, value.getNumUses()};
}

Tensor LiveTensors::consume(Value value) {
  auto entry = entries.find(value);
  Tensor tensor = entry->second.tensor;
  if (--entry->second.usesLeft == 0)
    entries.erase(entry);
  return tensor;
}
