// Moves the broadcasts of open sizes from the ops to the inputs.
//
// In `scores + exp(mask)`, either input may have one row. The importer writes:
//
//   func @main(%scores: [a, 8], %mask: [b, 8])
//     join_sizes j = <a, b>
//     %0 = exp %mask          : [b, 8]
//     %1 = broadcast %scores  : [j, 8]
//     %2 = broadcast %0       : [j, 8]
//     %3 = add %1, %2         : [j, 8]
//
// The `exp` of a repeated mask is the repeated `exp`. So `a` and `b` are widened to `j` from the
// inputs on, and a run repeats whichever input is given smaller. All kernels are then those for
// equal sizes:
//
//   func @main(%scores: [j, 8] given as [a, 8], %mask: [j, 8] given as [b, 8])
//     %0 = exp %mask          : [j, 8]
//     %3 = add %scores, %0    : [j, 8]
//
// An op that mixes the rows, such as a running sum in place of the `exp`, would give another result
// on repeated rows. It keeps the narrow size:
//
//     %0 = slice %mask        : [b, 8]
//     %1 = running_sum %0     : [b, 8]
//     %2 = broadcast %1       : [j, 8]
//
// WideningPlan.cpp decides what to widen, and this file rewrites the function.

#include "WideningPlan.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_HOISTBROADCASTSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// A run checks its inputs' shapes, which shows that each widened size is 1 or its wide size. This
/// adds a `qc.require` for each constraint that does not follow from that.
static void requireRemainingConstraints(ModelBuilder &builder, Location loc,
                                        const WideningPlan &plan) {
  BroadcastConstraints &constraints = builder.constraints;
  for (const auto &[from, to] : constraints.getBroadcasts()) {
    SizeSet members = constraints.getMembers(from);
    if (plan.wide.count(from) &&
        (to == plan.wide.at(from) || llvm::includes(constraints.getMembers(to), members)))
      continue;
    for (const Dim &member : members)
      requireOneOrEqual(member, to, [&](ArrayRef<Dim> margins, auto describe) {
        for (const Dim &margin : margins)
          addRequirement(builder.function, loc, margin, describe());
      });
  }
  // A run computes a join from all the sizes that are widened to it. One that is no member must not
  // change its value.
  for (const BroadcastConstraints::Join &join : constraints.getJoins()) {
    auto isWidenedNonMember = [&](const auto &entry) {
      return entry.second == join.symbol &&
             !llvm::includes(join.members, constraints.getMembers(entry.first));
    };
    if (llvm::any_of(plan.wide, isWidenedNonMember))
      constraints.requireJoinedSize(loc, join.members, join.symbol);
  }
  // Repeating changes no range, unless it repeats zero times.
  for (ValueRangeOp op : builder.function.getOps<ValueRangeOp>())
    for (const Dim &size : plan.widened.at(op))
      addRequirement(builder.function, op.getLoc(), plan.wide.at(size) - size,
                     "a size of 1 cannot be broadcast to 0 after a dynamic quantization");
}

/// Gives the inputs and the ops their wide sizes. An op that wants an operand in another shape than
/// its producer gives gets it through a slice or a broadcast.
static void widen(func::FuncOp function, const WideningPlan &plan) {
  auto widenDims = [&](Dims dims, const SizeSet &chosen) {
    for (Dim &size : dims)
      if (chosen.count(size))
        size = plan.wide.at(size);
    return dims;
  };
  DenseMap<Value, Dims> narrowDims;
  auto retype = [&](Value value, const SizeSet &chosen) {
    const Dims &narrow = narrowDims[value] = getDims(value);
    value.setType(getTensorType(widenDims(narrow, chosen), getElementTypeOrSelf(value)));
  };

  SizeSet all;
  for (const Dim &size : llvm::make_first_range(plan.wide))
    all.insert(size);
  for (BlockArgument input : function.getArguments()) {
    retype(input, all);
    if (narrowDims[input] != getDims(input))
      function.setArgAttr(input.getArgNumber(), kGivenSizesAttr,
                          DimsAttr::fromDims(function.getContext(), narrowDims[input]));
  }
  function.setFunctionType(FunctionType::get(
      function.getContext(), function.front().getArgumentTypes(), function.getResultTypes()));

  for (Operation &op : function.front()) {
    OpBuilder builder(&op);
    SizeSet chosen = plan.widened.lookup(&op);
    for (OpOperand *use : getOperandsAndCaptures(&op)) {
      Value value = use->get();
      const Dims &narrow = narrowDims.at(value);
      Dims needed = widenDims(narrow, chosen);
      for (auto [axis, size] : llvm::enumerate(needed))
        if (size == narrow[axis] && size != getDims(value)[axis])
          value = SliceOp::create(builder, op.getLoc(), value, static_cast<int64_t>(axis), Dim(0),
                                  size);
      if (getDims(value) != needed && !isa<BroadcastOp>(op))
        value = BroadcastOp::create(builder, op.getLoc(), value, needed);
      use->set(value);
    }
    for (Value result : op.getResults())
      retype(result, chosen);
  }
}

/// A join that is not in an input's type needs another definition, so it becomes a formula.
static void expandInnerJoins(func::FuncOp function, ArrayRef<BroadcastConstraints::Join> joins) {
  SizeSet inInputs;
  for (Value input : function.getArguments())
    inInputs.merge(getSymbolicSizes(input));
  for (const BroadcastConstraints::Join &join : joins)
    if (!inInputs.count(join.symbol))
      substituteAtom(function, getAtom(join.symbol), Dim::broadcast(llvm::to_vector(join.members)));
}

/// Users know a wide size by the name of the first input axis that has it. So it takes that axis's
/// symbol, and the size that is given for the axis gets a new one.
static void nameWideSizes(func::FuncOp function, SymbolNamer &namer) {
  SizeSet named;
  for (BlockArgument input : function.getArguments()) {
    for (int64_t axis : llvm::seq(getRank(input))) {
      Dim size = getDims(input)[axis], given = getGivenDims(function, input.getArgNumber())[axis];
      if (!size.getSymbol() || !named.insert(size).second || size == given)
        continue;
      substituteAtom(function, getAtom(given), namer.makeSymbol(given.getLabel()));
      substituteAtom(function, getAtom(size), given);
      named.insert(given);
    }
  }
}

static void eraseIdentityBroadcasts(func::FuncOp function) {
  function.walk([](BroadcastOp op) {
    if (op.getInput().getType() == op.getType()) {
      op.replaceAllUsesWith(op.getInput());
      op.erase();
    }
  });
}

static LogicalResult checkPreconditions(func::FuncOp function) {
  for (BlockArgument input : function.getArguments())
    if (function.getArgAttr(input.getArgNumber(), kGivenSizesAttr))
      return emitError(input.getLoc())
             << "a function cannot have both " << kGivenSizesAttr << " and broadcasts to hoist";
  for (Operation &op : function.front())
    if (!isa_and_present<QCDialect>(op.getDialect()) && failed(verifyExecutable(&op)))
      return failure();
  return success();
}

namespace {

struct HoistBroadcasts final : qc::impl::HoistBroadcastsPassBase<HoistBroadcasts> {
  void runOnOperation() override {
    if (BroadcastConstraints(getOperation()).empty())
      return markAllAnalysesPreserved();
    if (failed(checkPreconditions(getOperation())) || failed(hoist(getOperation())))
      signalPassFailure();
  }

  LogicalResult hoist(func::FuncOp function) {
    Attempt attempt;
    ModelBuilder builder(function, attempt);
    Location loc = builder.locate("broadcast");
    if (failed(builder.unifyImpliedSizes(loc)))
      return failure();
    FailureOr<WideningPlan> plan = planWidening(builder, loc);
    if (failed(plan))
      return failure();

    requireRemainingConstraints(builder, loc, *plan);
    widen(function, *plan);
    SmallVector<BroadcastConstraints::Join> joins = builder.constraints.getJoins();
    builder.constraints.eraseAll();
    expandInnerJoins(function, joins);
    nameWideSizes(function, builder.namer);
    eraseIdentityBroadcasts(function);
    return success();
  }
};

} // namespace
