// Finds the nests from one product to the next that work row by row, as in attention. Taken
// together through one row block at a time, they need no buffer for all the scores, and no
// barrier between them.

#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/CodeGen/Support/ChoiceLog.h"
#include "quantc/Target/Target.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::qc {
#define GEN_PASS_DEF_CHAINNESTSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using plan::NestOp;
using plan::TiledProductOp;

/// This many rows share each load of a panel well, and their scores still stay in the cache.
static constexpr int64_t kBlockRows = 24;
/// Weights come from further away than attention's operands do, so more rows should share them.
static constexpr int64_t kBlockRowsWithWeights = 384;

/// The buffers that pass between the stages, and the elements in a row of each.
using RowLengths = llvm::MapVector<Value, Dim>;

static TiledProductOp getProduct(NestOp nest) {
  return dyn_cast_if_present<TiledProductOp>(nest.getAnchor().getOperation());
}

static bool hasWeights(TiledProductOp product) {
  return plan::Access::of(product.getPanels()).getPlace() == plan::Place::Weights;
}

/// The number of matrices, and of rows in each. The nest has at least two axes.
static std::pair<Dim, Dim> countRows(NestOp nest) {
  Dims shape = nest.getDims();
  return {product(ArrayRef(shape).drop_back(2)), shape[shape.size() - 2]};
}

static bool worksByRows(NestOp nest) {
  plan::AnchorOpInterface anchor = nest.getAnchor();
  return nest.getShape().getElements().size() >= 2 && (!anchor || anchor.worksByRows());
}

/// Whether the nest's n-th row meets the n-th `length` elements of the view's buffer, and no
/// others. In a nest of shape [heads, m, n], these do:
///
///     strides <m * n, n, 1>, length n    a score for each point
///     strides <m, 1, 0>, length 1        a maximum for each row
///     strides <m * k, k, 0>, length k    the left operand of a product of depth k
///
/// Transposed scores, <m * n, 1, m>, do not, since one row of the nest meets each row of the
/// buffer.
static bool followsRows(plan::ViewOp view, const Dim &length) {
  Dims dims = view.getParentOp().getDims();
  Dim columns = std::exchange(dims.back(), length);
  Layout actual = view.getLayout(), expected = Layout::contiguous(dims);
  for (size_t axis = 0; axis + 1 < dims.size(); ++axis)
    if (dims[axis] != 1 && actual.strides[axis] != expected.strides[axis])
      return false;
  const Dim &stride = actual.strides.back();
  return actual.offset == 0 && llvm::all_of(view->getUses(), [&](OpOperand &use) {
           Operation *user = use.getOwner();
           if (auto product = dyn_cast<TiledProductOp>(user))
             return &use == &product.getLhsMutable() &&
                    product.getSegments().getElements().empty() &&
                    product.getLength().getValue() == length;
           if (isa<plan::ReduceOp>(user))
             return length == 1;
           auto rounding = dyn_cast<plan::RoundRowsOp>(user);
           if (rounding && &use == &rounding.getInputMutable() &&
               !rounding.getSegments().getElements().empty())
             return false;
           return isa<plan::LoadOp, plan::StoreOp, plan::RoundRowsOp>(user) &&
                  (length == 1 ? stride == 0 || columns == 1 : stride == 1 && columns == length);
         });
}

/// Records the buffers that a stage writes. False unless it fills each of them, row by row.
static bool addResults(NestOp stage, RowLengths &lengths) {
  Dims shape = stage.getDims();
  for (plan::ViewOp view : stage.getOps<plan::ViewOp>()) {
    if (!view.isWritten())
      continue;
    // A total or a scale has one element for each row.
    Dim length = view.getLayout().strides.back() == 0 || !stage.getOps<plan::ReduceOp>().empty()
                     ? 1
                     : shape.back();
    auto alloc = view.getBuffer().getDefiningOp<plan::AllocOp>();
    Dim rowBytes = length * getByteWidth(view.getType().getElement());
    if (!alloc || alloc.getBytes().getValue() != product(ArrayRef(shape).drop_back()) * rowBytes ||
        !followsRows(view, length))
      return false;
    lengths[alloc] = length;
  }
  return true;
}

/// Whether only nests use the buffer, and none after `last`.
static bool endsAt(Value buffer, Operation *last) {
  return llvm::none_of(buffer.getUsers(), [&](Operation *user) {
    return !isa<plan::ViewOp>(user) ||
           last->isBeforeInBlock(last->getBlock()->findAncestorOpInBlock(*user));
  });
}

/// Follows the results of `first` to the next product. Empty unless all go there row by row.
static SmallVector<NestOp> findStages(NestOp first, RowLengths &lengths) {
  if (!worksByRows(first) || !addResults(first, lengths))
    return {};
  SmallVector<NestOp> stages = {first};
  for (Operation *op = first->getNextNode(); op; op = op->getNextNode()) {
    SmallVector<plan::ViewOp> reads;
    op->walk([&](plan::ViewOp view) {
      if (lengths.contains(view.getBuffer()))
        reads.push_back(view);
    });
    if (reads.empty())
      continue;
    auto stage = dyn_cast<NestOp>(op);
    if (!stage || !worksByRows(stage) || countRows(stage) != countRows(first) ||
        !llvm::all_of(
            reads, [&](plan::ViewOp view) { return followsRows(view, lengths[view.getBuffer()]); }))
      return {};
    stages.push_back(stage);
    if (TiledProductOp product = getProduct(stage);
        product && llvm::is_contained(reads, product.getLhs().getDefiningOp()))
      return llvm::all_of(lengths.keys(), [&](Value buffer) { return endsAt(buffer, stage); })
                 ? stages
                 : SmallVector<NestOp>();
    if (!addResults(stage, lengths))
      return {};
  }
  return {};
}

/// Gives a nest of two axes the rows of another, in which they form the lines of a picture.
static void splitRows(NestOp nest, NestOp like) {
  Dims shape = like.getDims();
  shape.back() = nest.getDims().back();
  for (plan::ViewOp view : nest.getOps<plan::ViewOp>()) {
    Layout layout = view.getLayout(), split = Layout::contiguous(ArrayRef(shape).drop_back());
    for (Dim &stride : split.strides)
      stride = stride * layout.strides.front();
    split.strides.push_back(layout.strides.back());
    view.setLayout({layout.offset, split.strides});
  }
  nest.setShapeAttr(DimsAttr::fromDims(nest.getContext(), shape));
}

/// Makes the rounding and the stages agree on their rows. Where one side reads windows or stores
/// into a padded picture, a row block cannot go beyond a line, so the lines must be long enough.
static bool matchRows(NestOp rounding, ArrayRef<NestOp> stages) {
  NestOp first = stages.front();
  auto [matrices, rows] = countRows(first);
  auto [lines, pixels] = countRows(rounding);
  if (hasWeights(getProduct(first)) && (matrices != 1 || lines != 1) &&
      ((lines != 1 ? pixels : rows) - kBlockRows).isKnownNegative())
    return false;
  if (matrices == lines && rows == pixels)
    return true;
  if (matrices * rows != lines * pixels)
    return false;
  auto isFlat = [](NestOp nest) { return nest.getDims().size() == 2; };
  if (isFlat(rounding))
    splitRows(rounding, first);
  else if (llvm::all_of(stages, isFlat))
    llvm::for_each(stages, [&](NestOp stage) { splitRows(stage, rounding); });
  return countRows(rounding) == countRows(first);
}

/// If the first stage multiplies rows that are rounded to int16 for it alone, that rounding becomes
/// a stage too. Its codes then never leave the cache.
static void prependRounding(SmallVector<NestOp> &stages, RowLengths &lengths) {
  NestOp first = stages.front();
  auto users = plan::Access::of(getProduct(first).getLhs()).buffer.getUsers();
  auto writer = llvm::find_if(users, [](Operation *user) {
    return isa<plan::ViewOp>(user) && cast<plan::ViewOp>(user).isWritten();
  });
  NestOp rounding = writer == users.end() ? nullptr : cast<plan::ViewOp>(*writer).getParentOp();
  RowLengths rounded;
  if (!rounding || rounding.getOps<plan::RoundRowsOp>().empty() ||
      rounding->getBlock() != first->getBlock() || !worksByRows(rounding) ||
      !addResults(rounding, rounded))
    return;
  for (const auto &[buffer, length] : rounded)
    for (Operation *user : buffer.getUsers())
      if (auto view = dyn_cast<plan::ViewOp>(user);
          !view || !followsRows(view, length) ||
          (view.getParentOp() != rounding && !llvm::is_contained(stages, view.getParentOp())))
        return;
  if (!matchRows(rounding, stages))
    return;
  stages.insert(stages.begin(), rounding);
  for (auto &entry : rounded)
    lengths.insert(entry);
}

/// In a chain, each row block reads all the weights again, and no task can take only some of the
/// columns. So chain products only if their weights together take a small part of the second-level
/// cache. At this limit, one tile of rows takes about as long as the barrier that the chain saves.
static bool haveSmallWeights(ArrayRef<NestOp> stages, const Caches &caches) {
  Dim bytes = 0;
  for (NestOp stage : stages) {
    if (!stage.getOps<plan::RoundRowsOp>().empty())
      continue;
    TiledProductOp product = getProduct(stage);
    if (!product || !hasWeights(product) || (stages.size() > 1 && stage.getDims().size() != 2) ||
        !product.getSegments().getElements().empty())
      return false;
    bytes = bytes + product.getLength().getValue() * stage.getDims().back() *
                        getByteWidth(product.getPanels().getType().getElement());
  }
  return (caches.level2 * 5 / 32 - bytes).isKnownNonNegative();
}

/// Whether a stage loads something other than the scores that has both queries and keys.
static bool hasSquareMask(NestOp stage, const RowLengths &lengths) {
  return llvm::any_of(stage.getOps<plan::LoadOp>(), [&](plan::LoadOp load) {
    plan::Access access = plan::Access::of(load.getView());
    return !lengths.contains(access.buffer) && access.strides.back() != 0 &&
           access.strides.end()[-2] != 0;
  });
}

/// Higher blocks leave fewer calls of the stages and fewer low tiles, but their scores must stay in
/// the cache. Under a causal mask or a window, lower blocks skip more of the keys.
static int64_t chooseBlockRows(ArrayRef<NestOp> stages, const RowLengths &lengths, NestOp first,
                               const Caches &caches) {
  constexpr int64_t kMostSteps = 4, kScoreBytes = 4;
  std::optional<int64_t> columns = first.getDims().back().getConstant();
  bool isMasked = llvm::any_of(stages, [&](NestOp stage) { return hasSquareMask(stage, lengths); });
  if (!columns || (isMasked && *columns > kMostSteps * kBlockRows))
    return isMasked ? kBlockRows : 2 * kBlockRows;
  int64_t steps = caches.level2 / 3 / kBlockRows / kScoreBytes / std::max<int64_t>(*columns, 1);
  return std::clamp<int64_t>(steps, 1, kMostSteps) * kBlockRows;
}

/// The chain takes the place of its last stage, so the nests between its stages come before it.
static void link(ArrayRef<NestOp> stages, const RowLengths &lengths, int64_t blockRows) {
  NestOp last = stages.back();
  ImplicitLocOpBuilder builder(last.getLoc(), last);
  auto attr = [&](const Dim &dim) { return DimAttr::get(builder.getContext(), dim); };
  auto [matrices, rows] = countRows(last);
  auto chain = plan::ChainOp::create(builder, attr(matrices), attr(rows), blockRows);
  Block *body = builder.createBlock(&chain.getRegion());
  for (auto [buffer, length] : lengths) {
    Type element = cast<plan::ViewOp>(*buffer.user_begin()).getType().getElement();
    Value rowBuffer = plan::RowBufferOp::create(builder, attr(length * getByteWidth(element)));
    // A task has rows of only one matrix, so all matrices use the same memory.
    for (Operation *user : buffer.getUsers()) {
      auto view = cast<plan::ViewOp>(user);
      Layout layout = view.getLayout();
      std::fill(layout.strides.begin(), layout.strides.end() - 2, 0);
      view.setLayout(layout);
    }
    buffer.replaceAllUsesWith(rowBuffer);
    buffer.getDefiningOp()->erase();
  }
  for (NestOp stage : stages)
    stage->moveBefore(body, body->end());
}

namespace {

struct ChainNests final : qc::impl::ChainNestsPassBase<ChainNests> {
  using Base::Base;

  void runOnOperation() override {
    const Target *target = getTargetOf(getOperation());
    if (!target)
      return signalPassFailure();
    for (NestOp first : collectOps<NestOp>(getOperation())) {
      TiledProductOp product = getProduct(first);
      if (isa<plan::ChainOp>(first->getParentOp()) || !product ||
          (smallWeights ? !haveSmallWeights(first, target->caches) : hasWeights(product)))
        continue;
      RowLengths lengths;
      SmallVector<NestOp> stages = findStages(first, lengths);
      if (stages.empty() || (smallWeights && !haveSmallWeights(stages, target->caches))) {
        stages = {first};
        lengths.clear();
      }
      if (smallWeights || stages.size() > 1)
        prependRounding(stages, lengths);
      if (stages.size() == 1)
        continue;
      int64_t blockRows = smallWeights ? kBlockRowsWithWeights
                                       : chooseBlockRows(stages, lengths, first, target->caches);
      log.record(product, smallWeights ? "small_weights" : "attention",
                 Twine(stages.size()) + " nests, in blocks of up to " + Twine(blockRows) + " rows",
                 smallWeights ? "the weights stay in the cache, and the threads save a barrier"
                              : "the scores stay in the cache");
      link(stages, lengths, blockRows);
    }
  }

  codegen::ChoiceLog log{getArgumentName()};
};

} // namespace
