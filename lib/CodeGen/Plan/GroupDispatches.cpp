#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/abi.h"

namespace mlir::qc {
#define GEN_PASS_DEF_GROUPDISPATCHESPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using plan::DispatchOp;

/// A dispatch that moves further ahead keeps its results in the cache for too long.
static constexpr size_t kMaxGroupsBack = 3;

using Group = SmallVector<DispatchOp>;

static bool declaresBuffer(Operation *op) {
  return isa<plan::AllocOp, plan::InputOp, plan::OutputOp, plan::WeightsOp>(op);
}

/// The group right after the last one that `dispatch` must wait for, or null if there is none yet.
/// If it waits for none of the last few, it stays where it is.
static Group *chooseGroup(MutableArrayRef<Group> groups, DispatchOp dispatch) {
  groups = groups.take_back(kMaxGroupsBack);
  auto awaited = llvm::find_if(llvm::reverse(groups), [&](const Group &group) {
    return llvm::any_of(group, [&](DispatchOp other) { return dispatch.conflictsWith(other); });
  });
  if (awaited == groups.rbegin())
    return nullptr;
  Group *group = awaited == groups.rend() ? &groups.back() : awaited.base();
  return group->size() < QC_MAX_TOGETHER ? group : nullptr;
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
  void runOnOperation() override {
    getOperation().walk([](Block *block) {
      if (isa<plan::TogetherOp>(block->getParentOp()))
        return;
      SmallVector<Group> groups;
      for (Operation &op : llvm::make_early_inc_range(*block)) {
        auto dispatch = dyn_cast<DispatchOp>(op);
        // Nothing moves across control flow, a change of sizes, or a kernel that can fail.
        if (!dispatch || dispatch.getMessage()) {
          if (!declaresBuffer(&op))
            groups.clear();
        } else if (Group *group = chooseGroup(groups, dispatch)) {
          join(*group, dispatch);
        } else {
          groups.push_back({dispatch});
        }
      }
    });
  }
};

} // namespace
