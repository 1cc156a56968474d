// Grouped-query attention repeats each head of keys and values for the queries that share it. With
// 2 groups of 3 heads, this pass turns
//
//     [6, m, k] x repeat([2, k, n])    into    [2, 3m, k] x [2, k, n]
//
// Each sum keeps its terms and their order.

#include "mlir/Transforms/RegionUtils.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_GROUPHEADSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Whether each row of the result follows from the same row of each operand.
static bool worksByRows(Operation *op) {
  if (op->hasTrait<Pointwise>())
    return !findAxis(op);
  return isa<SoftmaxOp>(op) || ((isa<ConcatOp, SliceOp>(op) || op->hasTrait<Reduction>()) &&
                                getAxis(op) == getRank(op->getResult(0)) - 1);
}

namespace {

/// Rewrites the left operand of one product from `[..., heads, rows, n]` to
/// `[..., groups, members * rows, n]`.
class RowGrouper {
public:
  RowGrouper(BatchMatmulOp op, const Dim &groups, const Dim &members,
             const DenseSet<Value> &groupedProducts)
      : builder(op.getLoc(), op), outer(getDims(op.getLhs())), groups(groups), members(members),
        groupedProducts(groupedProducts) {
    outer.pop_back();
  }

  /// What comes from a grouped product is computed in groups too. So no reshape is left between
  /// the two products of attention, where it would keep them from fusing with the softmax.
  Value group(Value value) {
    if (Value known = grouped.lookup(value))
      return known;
    if (!comesFromGroups(value))
      return grouped[value] = regroup(value);
    Operation *op = value.getDefiningOp();
    if (groupedProducts.contains(value))
      return op->getOperand(0);
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value each) { return group(each); });
    Operation *clone = builder.clone(*op);
    clone->setOperands(operands);
    clone->getResult(0).setType(
        getTensorType(inGroups(getDims(value)), getElementTypeOrSelf(value)));
    return grouped[value] = clone->getResult(0);
  }

private:
  Dims inGroups(Dims dims) const {
    dims.end()[-3] = dims.end()[-3] == 1 ? 1 : groups;
    dims.end()[-2] = members * outer.back();
    return dims;
  }

  bool comesFromGroups(Value value) {
    if (auto known = origins.find(value); known != origins.end())
      return known->second;
    Operation *op = value.getDefiningOp();
    Dims dims = getDims(value);
    if (!op || dims.empty() || ArrayRef(dims).drop_back() != ArrayRef(outer))
      return false;
    bool result = groupedProducts.contains(value)
                      ? getDims(op->getOperand(0)) == inGroups(dims)
                      : worksByRows(op) && llvm::any_of(op->getOperands(), [&](Value operand) {
                          return comesFromGroups(operand);
                        });
    return origins[value] = result;
  }

  /// A mask that all heads share is repeated for the members of one group.
  Value regroup(Value value) {
    Dims dims = getDims(value);
    dims.insert(dims.begin(), outer.size() + 1 - dims.size(), 1);
    bool hasHeads = dims.end()[-3] != 1;
    if (!hasHeads && dims.end()[-2] == 1)
      return value;
    Dims split = dims;
    split.end()[-3] = hasHeads ? groups : 1;
    split.insert(split.end() - 2, hasHeads ? members : 1);
    Dims repeated = split;
    repeated.end()[-3] = members;
    repeated.end()[-2] = outer.back();
    if (split != repeated)
      value = BroadcastOp::create(builder, ReshapeOp::create(builder, value, split), repeated);
    return ReshapeOp::create(builder, value, inGroups(dims));
  }

  ImplicitLocOpBuilder builder;
  /// The left operand's sizes up to its rows.
  Dims outer;
  Dim groups, members;
  const DenseSet<Value> &groupedProducts;
  DenseMap<Value, Value> grouped;
  DenseMap<Value, bool> origins;
};

struct GroupHeads final : qc::impl::GroupHeadsPassBase<GroupHeads> {
  void runOnOperation() override {
    // The results of the products that have been grouped, as they are reshaped back.
    DenseSet<Value> groupedProducts;
    for (BatchMatmulOp op : collectOps<BatchMatmulOp>(getOperation()))
      groupHeads(op, groupedProducts);
    IRRewriter rewriter(&getContext());
    if (!groupedProducts.empty())
      (void)runRegionDCE(rewriter, getOperation().getBody());
  }

  static void groupHeads(BatchMatmulOp op, DenseSet<Value> &groupedProducts) {
    int64_t rank = getRank(op.getRhs()), headAxis = rank - 3;
    auto transpose = op.getRhs().getDefiningOp<TransposeOp>();
    auto merge = (transpose ? transpose.getInput() : op.getRhs()).getDefiningOp<ReshapeOp>();
    auto repeat = merge ? merge.getInput().getDefiningOp<BroadcastOp>() : nullptr;
    if (!repeat || headAxis < 0 || getRank(repeat) != rank + 1 || getRank(op.getLhs()) != rank ||
        !getElementTypeOrSelf(op.getLhs()).isF32() ||
        (transpose && !llvm::equal(transpose.getPerm().drop_back(2), llvm::seq(rank - 2))))
      return;
    Dims groups = getDims(repeat);
    Dim members = std::exchange(groups[headAxis + 1], 1);
    if (groups != getDims(repeat.getInput()))
      return;
    groups.erase(groups.begin() + headAxis + 1);
    Dims heads = groups, rows = getDims(op.getLhs());
    heads[headAxis] = heads[headAxis] * members;
    if (heads != getDims(merge) || ArrayRef(rows).drop_back(2) != ArrayRef(heads).drop_back(2))
      return;
    // With as many queries as keys, a repeated mask would cost more than the repeated keys do.
    if (!isGenerator(op->getParentOfType<func::FuncOp>()) &&
        llvm::is_contained(ArrayRef(groups).take_back(2), rows[rank - 2]))
      return;

    ImplicitLocOpBuilder builder(op.getLoc(), op);
    Value rhs = ReshapeOp::create(builder, repeat.getInput(), groups);
    if (transpose)
      rhs = TransposeOp::create(builder, rhs, transpose.getPerm());
    Value lhs = RowGrouper(op, groups[headAxis], members, groupedProducts).group(op.getLhs());
    Value joined = op.rebuild(builder, lhs, rhs, builder.getF32Type(), {}, {});
    Value result = ReshapeOp::create(builder, joined, getDims(op));
    op.replaceAllUsesWith(result);
    groupedProducts.insert(result);
  }
};

} // namespace
