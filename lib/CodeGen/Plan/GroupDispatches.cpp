#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/CodeGen/Support/ChoiceLog.h"
#include "quantc/abi.h"

namespace mlir::qc {
#define GEN_PASS_DEF_GROUPDISPATCHESPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using plan::DispatchOp;

using Group = SmallVector<DispatchOp>;

static bool declaresBuffer(Operation *op) {
  return isa<plan::AllocOp, plan::InputOp, plan::OutputOp, plan::StateOp, plan::WeightsOp>(op);
}

namespace {
struct Choice {
  /// Null if the dispatch starts a new group.
  Group *group;
  StringRef reason;
};
} // namespace

/// Chooses among the last few groups the one right after the last that `dispatch` must wait for.
/// If it waits for none of them, it stays in the last. Moving it further ahead would keep its
/// results in the cache for too long.
static Choice chooseGroup(MutableArrayRef<Group> groups, DispatchOp dispatch) {
  if (groups.empty())
    return {nullptr, "no earlier dispatch is within reach"};
  auto awaited = llvm::find_if(llvm::reverse(groups), [&](const Group &group) {
    return llvm::any_of(group, [&](DispatchOp other) { return dispatch.conflictsWith(other); });
  });
  if (awaited == groups.rbegin())
    return {nullptr, "it depends on the group before it"};
  Group *group = awaited == groups.rend() ? &groups.back() : awaited.base();
  if (group->size() == QC_MAX_TOGETHER)
    return {nullptr, "the group that it could join is full"};
  return {group, group == &groups.back() ? "it does not depend on the group before it"
                                         : "it depends only on an earlier group"};
}

/// Moves `dispatch` to the end of the group, and the buffers that are declared on the way ahead of
/// it.
static void join(Group &group, DispatchOp dispatch) {
  auto together = dyn_cast<plan::TogetherOp>(group.front()->getParentOp());
  if (!together) {
    OpBuilder builder(group.front());
    together = plan::TogetherOp::create(builder, group.front()->getLoc());
    Block &body = together.getRegion().emplaceBlock();
    group.front()->moveBefore(&body, body.end());
  }
  for (Operation &op : llvm::make_early_inc_range(
           llvm::make_range(std::next(together->getIterator()), dispatch->getIterator())))
    if (declaresBuffer(&op) && llvm::is_contained(dispatch.getOperands(), op.getResult(0)))
      op.moveBefore(together);
  dispatch->moveAfter(group.back());
  group.push_back(dispatch);
}

namespace {

struct GroupDispatches final : qc::impl::GroupDispatchesPassBase<GroupDispatches> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([&](Block *block) {
      if (!isa<plan::TogetherOp>(block->getParentOp()))
        groupBlock(*block);
    });
  }

  void groupBlock(Block &block) {
    SmallVector<Group> groups;
    for (Operation &op : llvm::make_early_inc_range(block)) {
      auto dispatch = dyn_cast<DispatchOp>(op);
      // Nothing moves across control flow, a change of sizes, or a kernel that can fail.
      if (!dispatch || dispatch.getMessage()) {
        if (dispatch)
          log.record(dispatch, "alone", dispatch.getLabel(), "it can fail");
        if (!declaresBuffer(&op))
          groups.clear();
        continue;
      }
      auto [group, reason] = chooseGroup(MutableArrayRef(groups).take_back(reach), dispatch);
      log.record(dispatch,
                 !group                    ? "new_group"
                 : group == &groups.back() ? "joined"
                                           : "moved_ahead",
                 dispatch.getLabel(), reason);
      if (group)
        join(*group, dispatch);
      else
        groups.push_back({dispatch});
    }
  }

  codegen::ChoiceLog log{getArgumentName()};
};

} // namespace
