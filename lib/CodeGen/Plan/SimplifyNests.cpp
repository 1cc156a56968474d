#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Interpreter/Functions.h"

namespace mlir::qc {
#define GEN_PASS_DEF_SIMPLIFYNESTSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

static bool isShort(const Dim &size) { return (kLanes / 4 - size).isKnownNonNegative(); }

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

static void simplify(plan::NestOp nest) {
  // An anchor without a result names the axes that it works on.
  plan::AnchorOpInterface anchor = nest.getAnchor();
  if (anchor && anchor->getNumResults() == 0)
    return;
  auto views = llvm::to_vector(nest.getOps<plan::ViewOp>());
  auto layouts = llvm::map_to_vector(views, [](plan::ViewOp view) { return view.getLayout(); });
  Dims shape = nest.getDims();
  bool keepsLastAxis = anchor || !nest.getOps<plan::PositionOp>().empty();
  collapseAxes(shape, layouts, keepsLastAxis ? 1 : 0);
  if (shape.empty())
    insertAxis(shape, layouts, 0);

  // Lanes that are mostly idle cost more than lanes that are not adjacent.
  size_t rank = shape.size();
  if (!keepsLastAxis && rank > 1 && isShort(shape[rank - 1]) && !isShort(shape[rank - 2])) {
    std::swap(shape[rank - 1], shape[rank - 2]);
    for (Layout &layout : layouts)
      std::swap(layout.strides[rank - 1], layout.strides[rank - 2]);
  } else if (!keepsLastAxis) {
    exposeTranspose(shape, layouts);
  }
  if (rank == 1 && isa_and_present<plan::DepthwiseOp, plan::BlockProductOp>(anchor.getOperation()))
    insertAxis(shape, layouts, 0);
  // A product's last axis but one must be rows that all meet the same matrix.
  if (auto product = dyn_cast_if_present<plan::TiledProductOp>(anchor.getOperation())) {
    const Layout &panels =
        layouts[llvm::find(views, product.getPanels().getDefiningOp()) - views.begin()];
    if (rank == 1 || panels.strides[rank - 2] != 0)
      insertAxis(shape, layouts, rank - 1);
  }

  nest.setShapeAttr(DimsAttr::fromDims(nest.getContext(), shape));
  for (auto [view, layout] : llvm::zip_equal(views, layouts))
    view.setLayout(layout);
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
