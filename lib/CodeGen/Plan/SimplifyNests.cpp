#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/CodeGen/Plan/Passes.h"

#include <numeric>

namespace mlir::qc {
#define GEN_PASS_DEF_SIMPLIFYNESTSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using plan::isShort;

/// Up to this many computations at each point cost less than a gather or a scatter does.
static constexpr int64_t kFewComputations = 4;

/// If a view is adjacent along another axis than the last, makes that the last but one. The kernel
/// then transposes squares of those two axes.
static void exposeTranspose(Dims &shape, MutableArrayRef<Layout> layouts) {
  for (const Layout &crossing : layouts) {
    int64_t axis = llvm::find(crossing.strides, 1) - crossing.strides.begin();
    if (axis >= llvm::size(shape) - 1 || crossing.strides.back() == 0 ||
        crossing.strides.back() == 1 || isShort(shape[axis]))
      continue;
    auto move = [&](Dims &list) { std::rotate(&list[axis], &list[axis + 1], &list.back()); };
    move(shape);
    for (Layout &layout : layouts)
      move(layout.strides);
    return;
  }
}

/// If the last two axes are both short, as where short rows are repeated, moves a longer one
/// between them. Otherwise each task would have only a few elements.
static void lengthenTasks(Dims &shape, MutableArrayRef<Layout> layouts) {
  auto hasWholeRows = [](const Layout &layout) {
    return layout.strides.back() == 0 || layout.strides.back() == 1;
  };
  if (shape.size() < 3 || !isShort(shape.back()) || !isShort(shape.end()[-2]) ||
      isShort(shape.end()[-3]) || !llvm::all_of(layouts, hasWholeRows))
    return;
  std::swap(shape.end()[-3], shape.end()[-2]);
  for (Layout &layout : layouts)
    std::swap(layout.strides.end()[-3], layout.strides.end()[-2]);
}

/// The views that would need a gather or a transpose, if the lanes lay along this axis.
static int64_t countSpreadViews(plan::NestOp nest, size_t axis) {
  return llvm::count_if(nest.getOps<plan::ViewOp>(), [&](plan::ViewOp view) {
    return !isShort(view.getLayout().strides[axis]);
  });
}

/// Whether the lanes should lie across the nest's rows: since those are short, or since memory runs
/// that way, as for a pool whose channels come first.
static bool needsLanesAcrossRows(plan::NestOp nest) {
  Dims shape = nest.getDims();
  size_t last = shape.size() - 1;
  if (last == 0 || isShort(shape[last - 1]))
    return false;
  // Where only one view is spread out, transposing it costs the same either way.
  if (!isShort(shape.back()))
    return countSpreadViews(nest, last) > std::max<int64_t>(countSpreadViews(nest, last - 1), 1);
  return nest.countComputations() > kFewComputations ||
         llvm::any_of(nest.getOps<plan::ViewOp>(), [](plan::ViewOp view) {
           Dim stride = view.getLayout().strides.back();
           return stride != 0 && stride != 1;
         });
}

/// Merges the axes that are not reduced. The reduced one stays last if it was, since that decides
/// the order of a sum, and otherwise becomes the last but one. Returns its new position.
static int64_t collapseAround(int64_t axis, Dims &shape, MutableArrayRef<Layout> layouts) {
  bool isLast = axis == llvm::size(shape) - 1;
  auto forEachList = [&](function_ref<void(Dims &)> change) {
    change(shape);
    for (Layout &layout : layouts)
      change(layout.strides);
  };
  forEachList([&](Dims &list) { std::rotate(&list[axis], &list[axis] + 1, list.end()); });
  collapseAxes(shape, layouts, /*keep=*/1);
  if (isLast)
    return llvm::size(shape) - 1;
  if (shape.size() == 1)
    insertAxis(shape, layouts, 0);
  forEachList([](Dims &list) { std::swap(list.end()[-2], list.back()); });
  return llvm::size(shape) - 2;
}

/// The largest constant that divides a size, which is thus either zero or at least this much.
static int64_t getConstantFactor(const Dim &size) {
  return llvm::accumulate(llvm::make_second_range(size.getTerms()), int64_t{0},
                          [](int64_t a, int64_t b) { return std::gcd(a, b); });
}

/// If each matrix of a batched product meets too few rows to fill a tile, but meets them again
/// along other axes, as with relative positions, moves those axes next to the rows. The longest of
/// them becomes the rows.
static void fillTiles(int64_t tileRows, Dims &shape, MutableArrayRef<Layout> layouts,
                      Dims matrixStrides) {
  int64_t rowAxis = llvm::size(shape) - 2;
  auto isShared = [&](int64_t axis) { return matrixStrides[axis] == 0; };
  auto order = llvm::to_vector(llvm::seq(rowAxis + 1));
  if (shape[rowAxis].getConstant().value_or(tileRows) > tileRows / 2 ||
      llvm::all_of(order, isShared))
    return;
  auto rank = [&](int64_t axis) {
    return isShared(axis)
               ? std::tuple(getConstantFactor(shape[axis]), !shape[axis].getConstant(), axis)
               : std::tuple(int64_t{-1}, false, axis);
  };
  llvm::sort(order, [&](int64_t a, int64_t b) { return rank(a) < rank(b); });
  order.push_back(rowAxis + 1);
  applyPermutationToVector(shape, order);
  for (Layout &layout : layouts)
    applyPermutationToVector(layout.strides, order);
}

static void simplify(plan::NestOp nest) {
  plan::AnchorOpInterface anchor = nest.getAnchor();
  auto views = llvm::to_vector(nest.getOps<plan::ViewOp>());
  auto layouts = llvm::map_to_vector(views, [](plan::ViewOp view) { return view.getLayout(); });
  Dims shape = nest.getDims();
  auto update = [&] {
    nest.setShapeAttr(DimsAttr::fromDims(nest.getContext(), shape));
    for (auto [view, layout] : llvm::zip_equal(views, layouts))
      view.setLayout(layout);
  };
  bool hasPosition = !nest.getOps<plan::PositionOp>().empty();
  if (auto reduction = dyn_cast_if_present<plan::ReduceOp>(anchor.getOperation());
      reduction && !hasPosition) {
    reduction.setAxis(collapseAround(reduction.getAxis(), shape, layouts));
    return update();
  }
  // The other anchors without a result name the axes that they work on too, and a window needs
  // its lines and pixels.
  bool roundsRows = isa_and_present<plan::RoundRowsOp>(anchor.getOperation());
  if (anchor && !roundsRows && (anchor->getNumResults() == 0 || isa<plan::WinogradOp>(anchor)))
    return;

  bool keepsLastAxis = anchor || hasPosition;
  collapseAxes(shape, layouts, keepsLastAxis ? 1 : 0);
  if (shape.empty())
    insertAxis(shape, layouts, 0);
  update();
  // The kernel interleaves those rows as they are.
  if (!anchor && nest.storesShortRowsTogether())
    return;

  size_t rank = shape.size();
  if (!keepsLastAxis && needsLanesAcrossRows(nest)) {
    std::swap(shape[rank - 1], shape[rank - 2]);
    for (Layout &layout : layouts)
      std::swap(layout.strides[rank - 1], layout.strides[rank - 2]);
  } else if (!keepsLastAxis) {
    exposeTranspose(shape, layouts);
    lengthenTasks(shape, layouts);
  }
  if (rank == 1 && isa_and_present<plan::DepthwiseOp, plan::RoundRowsOp>(anchor.getOperation()))
    insertAxis(shape, layouts, 0);
  // A product's last axis but one must be rows that all meet the same matrix.
  if (auto product = dyn_cast_if_present<plan::TiledProductOp>(anchor.getOperation())) {
    const Layout &panels =
        layouts[llvm::find(views, product.getPanels().getDefiningOp()) - views.begin()];
    if (rank == 1 || panels.strides[rank - 2] != 0)
      insertAxis(shape, layouts, rank - 1);
    fillTiles(product.getSchedule().getTileRows(), shape, layouts, panels.strides);
  }
  update();
}

namespace {

/// The stages of a chain are left alone, since they must agree on what a row is.
struct SimplifyNests final : qc::impl::SimplifyNestsPassBase<SimplifyNests> {
  void runOnOperation() override {
    for (plan::NestOp nest : collectOps<plan::NestOp>(getOperation()))
      if (nest.getOps<plan::ProductOp>().empty() && !isa<plan::ChainOp>(nest->getParentOp()))
        simplify(nest);
  }
};

} // namespace
