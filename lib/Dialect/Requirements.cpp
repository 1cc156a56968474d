// What a function asks of its sizes, and when a run checks that.

#include "quantc/Dialect/Int16.h"
#include "quantc/Dialect/Model.h"

#include <set>

using namespace mlir;
using namespace mlir::qc;

/// From the second step on, a row must have the sizes of the row before.
static void listRowRequirements(LoopOp loop, RequireFn require) {
  Dim isLater = Dim::min(Dim::symbol(loop.getCounter()), 1);
  for (OpResult stack : loop.getStacks()) {
    Dims earlier = getDims(stack), row = getDims(loop.getYielded()[stack.getResultNumber()]);
    for (auto [before, now] : llvm::zip(llvm::drop_begin(earlier), row)) {
      Dim change = isLater * (now - before);
      require({change, 0 - change},
              [] { return "a step gives a row of another shape than the step before"; });
    }
  }
}

static void listRequirements(Operation *op, RequireFn require) {
  if (auto stated = dyn_cast<RequireOp>(op))
    require(stated.getMargin().getValue(), [&] { return stated.getMessage().str(); });
  for (Value result : op->getResults()) {
    Dims dims = getDims(result);
    require(dims, [&] { return "shape " + formatDims(dims) + " has a negative size"; });
  }
  if (auto demanding = dyn_cast<RequirementsOpInterface>(op))
    demanding.listRequirements(require);
  if (auto product = dyn_cast<ProductOpInterface>(op); product && product.getInt16())
    require(kMaxInt16Depth - product.getDepth(), [] {
      return "a sum in int16 can have at most " + std::to_string(kMaxInt16Depth) + " terms";
    });
  if (auto loop = dyn_cast<LoopOp>(op->getParentOp()); loop && isa<YieldOp>(op))
    listRowRequirements(loop, require);
}

namespace {
class Collector {
public:
  explicit Collector(func::FuncOp function) : lateSymbols(getLateSymbols(function)) {
    // The model's own `qc.require` ops come first, since their messages are the more helpful ones.
    for (RequireOp stated : function.getOps<RequireOp>())
      add(stated, /*isLate=*/false);
    for (Operation &op : function.front())
      add(&op, /*isLate=*/false);
    addLate(function.front());
  }

  Requirements result;

private:
  /// Returns the margins that were new.
  Dims add(Operation *op, bool isLate) {
    Dims added;
    listRequirements(op, [&](ArrayRef<Dim> margins, auto describe) {
      for (const Dim &margin : margins) {
        if (margin.isKnownNonNegative() || (!isLate && !findSymbols(margin, lateSymbols).empty()) ||
            !checked.insert(margin).second)
          continue;
        (isLate ? result.late[op] : result.early).push_back({margin, getNodeName(op), describe()});
        added.push_back(margin);
      }
    });
    return added;
  }

  /// A condition that a block checks is known to hold in the rest of that block, but not after it.
  void addLate(Block &block) {
    if (isa<func::FuncOp>(block.getParentOp()) && lateSymbols.empty() &&
        block.getOps<IfOp>().empty())
      return;
    Dims own;
    for (Operation &op : block) {
      // The sizes of a branch's results are checked where the branch makes them.
      if (!isa<IfOp>(op))
        own.append(add(&op, /*isLate=*/true));
      for (Region &region : op.getRegions())
        addLate(region.front());
    }
    for (const Dim &margin : own)
      checked.erase(margin);
  }

  llvm::StringSet<> lateSymbols;
  std::set<Dim> checked;
};
} // namespace

Requirements qc::collectRequirements(func::FuncOp function) { return Collector(function).result; }
