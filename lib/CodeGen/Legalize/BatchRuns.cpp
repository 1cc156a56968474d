// Puts a generator's work into a loop over the runs of a batch, which qc-pack-rows then splits.

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"
#include "quantc/Analysis/PositionFormulas.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Dialect/Generation.h"

namespace mlir::qc {
#define GEN_PASS_DEF_BATCHRUNSPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

static constexpr StringLiteral kCounter = "#run", kStart = "#run start", kLength = "#run tokens";

/// The ops of a block whose results or effects differ between runs, in order.
static SetVector<Operation *> findOpsOfRun(Block &block) {
  auto function = block.getParent()->getParentOfType<func::FuncOp>();
  llvm::StringSet<> lateSymbols = getLateSymbols(function);
  SetVector<Operation *> found;
  auto isOfRun = [&](Value value) {
    Operation *source = value.getDefiningOp();
    return !source || isa<StateOp>(source) || found.contains(source);
  };
  for (Operation &op : block.without_terminator()) {
    // The runtime handles these for each run before the batch starts.
    auto require = dyn_cast<RequireOp>(op);
    if (isa<StateOp, JoinSizesOp>(op) || (require && isCheckedAtStart(require, lateSymbols)))
      continue;
    if (llvm::any_of(op.getOperands(), isOfRun) || !isPure(&op) || isa<SeedOp>(op) ||
        hasOpenSize(&op))
      found.insert(&op);
  }
  return found;
}

/// The branch between a sequence's first run and its later ones, if it holds all the function's
/// effects and gives its result. Later runs take the second region.
static IfOp findFirstRunBranch(func::FuncOp function, const SetVector<Operation *> &ops) {
  auto branch = function.front().getTerminator()->getOperand(0).getDefiningOp<IfOp>();
  if (!branch || branch.getNumResults() != 1 ||
      !llvm::all_of(ops, [&](Operation *op) { return op == branch || isPure(op); }))
    return {};
  auto evaluateAfter = [&](const Dim &past) {
    PositionFormulas::Run run = {past, Dim::symbol("further") + 1};
    return PositionFormulas(function).evaluate(branch.getCondition(), {}, run).constant;
  };
  return evaluateAfter(0) == 1 && evaluateAfter(Dim::symbol("earlier") + 1) == 0 ? branch : IfOp();
}

/// Gives the region its own copy of each of the ops that it reads.
static void copyIntoRegion(ArrayRef<Operation *> ops, Region &region) {
  auto builder = OpBuilder::atBlockBegin(&region.front());
  for (Operation *op : llvm::reverse(ops)) {
    if (llvm::none_of(op->getUsers(),
                      [&](Operation *user) { return region.isAncestor(user->getParentRegion()); }))
      continue;
    builder.setInsertionPointToStart(&region.front());
    for (auto [outer, own] : llvm::zip_equal(op->getResults(), builder.clone(*op)->getResults()))
      replaceAllUsesInRegionWith(outer, own, region);
  }
}

/// Leaves no op of a run before the branch. Outside a batch loop it would give the value of the
/// batch's first run, and CSE would take that for an equal op inside the loop.
static void sinkIntoBranch(ArrayRef<Operation *> ops, IfOp branch) {
  for (Region &region : branch->getRegions())
    copyIntoRegion(ops, region);
  // A first run is a batch of its own, so only then is this sum 1.
  Dim sum = TokenCounts::of(branch->getParentOfType<func::FuncOp>()).past + getRunCount();
  ImplicitLocOpBuilder builder(branch.getLoc(), branch);
  Type element = builder.getI64Type();
  Value size = SizesOp::create(builder, getTensorType({}, element),
                               DimsAttr::fromDims(builder.getContext(), sum));
  branch.getConditionMutable().set(CompareOp::create(
      builder, Predicate::Equal, size, createScalar(builder, branch.getLoc(), element, 1)));
  for (Operation *op : llvm::reverse(ops))
    op->erase();
}

static Type getBatchType(Value logits) {
  return getTensorType(Dims{getRunCount(), getDims(logits).front()}, getElementTypeOrSelf(logits));
}

/// Moves the ops into a batch loop at the end of their block, which then gives a row of logits for
/// each run.
static void formLoop(func::FuncOp function, Block &block, const SetVector<Operation *> &ops) {
  OpOperand &logits = block.getTerminator()->getOpOperand(0);
  ImplicitLocOpBuilder builder(function.getLoc(), logits.getOwner());
  auto loop = RaggedLoopOp::create(builder, getBatchType(logits.get()), kCounter, kStart, kLength,
                                   /*offsets=*/Value(),
                                   DimAttr::get(builder.getContext(), getBatchTokenCount()));
  Block *body = builder.createBlock(&loop.getRegion());
  Operation *yield = YieldOp::create(builder, logits.get());
  logits.set(loop.getResult(0));
  for (Operation *op : ops)
    op->moveBefore(yield);

  Dim count = TokenCounts::of(function).count, length = Dim::symbol(kLength);
  auto rename = [&](const Dim &size) {
    return size.substitute(Dim::Atom::symbol(*count.getSymbol()), length);
  };
  body->walk([&](Operation *op) { substituteSizes(op, rename); });

  // A value from outside the loop counts as the same in all steps, so each input gets a view here.
  builder.setInsertionPointToStart(body);
  for (BlockArgument input : function.getArguments()) {
    Operation *view = input.getArgNumber() == kNewTokensInput
                          ? SliceOp::create(builder, input, 0, Dim(0), length)
                          : ReshapeOp::create(builder, input, getDims(input)).getOperation();
    input.replaceUsesWithIf(view->getResult(0), [&](OpOperand &use) {
      return use.getOwner() != view && loop->isAncestor(use.getOwner());
    });
  }
}

namespace {

struct BatchRuns final : qc::impl::BatchRunsPassBase<BatchRuns> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (!isGenerator(function) || !collectOps<RaggedLoopOp>(function).empty())
      return;
    Operation *end = function.front().getTerminator();
    Type type = getBatchType(end->getOperand(0));
    SetVector<Operation *> ops = findOpsOfRun(function.front());
    if (IfOp branch = findFirstRunBranch(function, ops)) {
      ops.remove(branch);
      sinkIntoBranch(ops.getArrayRef(), branch);
      Block &later = branch.getElseRegion().front();
      formLoop(function, later, findOpsOfRun(later));
      OpOperand &first = branch.getThenRegion().front().getTerminator()->getOpOperand(0);
      ImplicitLocOpBuilder builder(branch.getLoc(), first.getOwner());
      first.set(ReshapeOp::create(builder, first.get(), getDims(type)));
      branch.getResult(0).setType(type);
    } else {
      formLoop(function, function.front(), ops);
    }
    function.setType(FunctionType::get(&getContext(), function.getArgumentTypes(), type));
  }
};

} // namespace
