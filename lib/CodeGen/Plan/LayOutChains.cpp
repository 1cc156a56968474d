// Arranges the row buffers of chains so that attention's scores are copied as seldom as can be.

#include "mlir/IR/IRMapping.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Target/Panels.h"

namespace mlir::qc {
#define GEN_PASS_DEF_LAYOUTCHAINSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using plan::Access;
using plan::NestOp;
using plan::RowBufferOp;
using plan::ViewOp;

static constexpr int64_t kWordBytes = 4;

static RowBufferOp getRowBuffer(Value view) {
  return Access::of(view).buffer.getDefiningOp<RowBufferOp>();
}

/// The nest's store, if it has just one and writes nothing else.
static plan::StoreOp getOnlyStore(NestOp nest) {
  auto stores = nest.getOps<plan::StoreOp>();
  return llvm::hasSingleElement(stores) && nest.getOps<plan::WidenRangeOp>().empty()
             ? *stores.begin()
             : nullptr;
}

/// Whether a value of a nest has no use other than in computing the anchor's operands.
static bool feedsOnlyAnchor(Value value) {
  SetVector<Operation *> users(llvm::from_range, value.getUsers());
  for (size_t next = 0; next < users.size(); ++next) {
    if (users[next]->getNumResults() == 0)
      return false;
    if (!isa<plan::AnchorOpInterface>(users[next]))
      users.insert_range(users[next]->getUsers());
  }
  return true;
}

/// The load of a row buffer that only the softmax of this stage needs, if there is one.
static plan::LoadOp findScores(NestOp stage) {
  for (plan::LoadOp load : stage.getOps<plan::LoadOp>()) {
    RowBufferOp buffer = getRowBuffer(load.getView());
    if (buffer && buffer->getResult(0).hasNUses(2) && load.getView().hasOneUse() &&
        Access::of(load.getView()).strides.back() == 1 && feedsOnlyAnchor(load))
      return load;
  }
  return {};
}

/// Sets the bytes of a row, and the stride of each view from one row to the next.
static void setRowBytes(RowBufferOp buffer, const Dim &bytes) {
  buffer.setBytesAttr(DimAttr::get(buffer.getContext(), bytes));
  for (Operation *user : buffer->getUsers()) {
    auto view = cast<ViewOp>(user);
    Layout layout = view.getLayout();
    layout.strides.end()[-2] = Dim::floorDiv(bytes, getByteWidth(view.getType().getElement()));
    view.setLayout(layout);
  }
}

/// A view of the same rows, with elements of another type that is as wide.
static Value viewAs(ImplicitLocOpBuilder &builder, Value view, Type element) {
  Access access = Access::of(view);
  access.element = element;
  return ViewOp::create(builder, access);
}

/// The emitter drops a rounding's zero point if a dequantize takes the very same one off again.
static void shareZeroPoints(Value bytes) {
  Operation *rounding = bytes.getDefiningOp();
  if (!isa<QuantizeOp, RequantizeOp>(rounding) || getElementTypeOrSelf(bytes).isF32())
    return;
  auto getView = [](Value zeroPoint) {
    auto load = zeroPoint.getDefiningOp<plan::LoadOp>();
    return load ? load.getView().getDefiningOp() : nullptr;
  };
  Value zeroPoint = rounding->getOperand(2);
  for (Operation *user : bytes.getUsers()) {
    auto dequantize = dyn_cast<DequantizeOp>(user);
    Operation *view = dequantize ? getView(dequantize.getZeroPoint()) : nullptr;
    if (view && getView(zeroPoint) &&
        OperationEquivalence::isEquivalentTo(view, getView(zeroPoint),
                                             OperationEquivalence::exactValueMatch, nullptr,
                                             OperationEquivalence::IgnoreLocations))
      dequantize.getZeroPointMutable().assign(zeroPoint);
  }
}

static void eraseUnusedOps(NestOp nest) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*nest.getBody())))
    if (op.getNumResults() > 0 && op.use_empty())
      op.erase();
}

/// Moves the epilogue of the product that gives the scores into the softmax, whose first pass reads
/// each score anyway. The row buffer then holds the product's sums, in whole tiles, so the
/// microkernel can store them there. Returns the load of the scores or of those sums.
static plan::LoadOp deferEpilogue(plan::LoadOp scores) {
  NestOp stage = scores.getParentOp();
  RowBufferOp buffer = getRowBuffer(scores.getView());
  auto source = dyn_cast_if_present<NestOp>(stage->getPrevNode());
  if (!source || source.getShape() != stage.getShape())
    return scores;
  auto product = dyn_cast_if_present<plan::TiledProductOp>(source.getAnchor().getOperation());
  plan::StoreOp store = getOnlyStore(source);
  // An epilogue that hides behind the multiplications is cheaper where it is.
  if (!product || product.getSchedule().getInterleaved() || !store ||
      getRowBuffer(store.getView()) != buffer ||
      getByteWidth(getElementTypeOrSelf(product)) != kWordBytes)
    return scores;

  Type sum = getElementTypeOrSelf(product);
  ImplicitLocOpBuilder builder(scores.getLoc(), scores);
  auto sums =
      plan::LoadOp::create(builder, product.getType(), viewAs(builder, scores.getView(), sum));
  IRMapping mapping;
  mapping.map(product.getResult(), sums.getResult());
  for (Operation &op : *source.getBody())
    if (&op != product && &op != store)
      builder.clone(op, mapping);
  Value computed = mapping.lookup(store.getValue());
  scores.replaceAllUsesWith(computed);
  shareZeroPoints(computed);

  builder.setInsertionPoint(store);
  plan::StoreOp::create(builder, product, viewAs(builder, store.getView(), sum));
  store.erase();
  eraseUnusedOps(source);
  eraseUnusedOps(stage);
  int64_t columns = product.getSchedule().getTilePanels() * kPanelColumns;
  Dim length = plan::withAllKeys(stage, stage.getDims().back());
  setRowBytes(buffer, Dim::ceilDiv(length, columns) * columns * kWordBytes);
  return sums;
}

/// Lets the softmax work in the buffer of its scores, and leave its result there if that is floats.
static void workInPlace(plan::SoftmaxOp softmax, plan::LoadOp scores) {
  RowBufferOp buffer = getRowBuffer(scores.getView());
  if (getByteWidth(getElementTypeOrSelf(scores)) != kWordBytes ||
      !buffer.getBytes().getValue().divideExactly(QC_ALIGNMENT))
    return;
  ImplicitLocOpBuilder builder(softmax.getLoc(), softmax);
  softmax.getRowsMutable().assign(viewAs(builder, scores.getView(), builder.getF32Type()));
  plan::StoreOp store = getOnlyStore(softmax.getParentOp());
  RowBufferOp result = store ? getRowBuffer(store.getView()) : nullptr;
  if (!result || !getElementTypeOrSelf(store.getValue()).isF32())
    return;
  result.replaceAllUsesWith(buffer.getResult());
  result.erase();
  setRowBytes(buffer, buffer.getBytes().getValue());
}

static void layOut(plan::ChainOp chain) {
  // A vector that straddles two cache lines takes twice as long to store.
  for (RowBufferOp buffer : chain.getOps<RowBufferOp>())
    if (Dim bytes = buffer.getBytes().getValue(); !(bytes - QC_ALIGNMENT / 2).isKnownNegative())
      setRowBytes(buffer, Dim::ceilDiv(bytes, QC_ALIGNMENT) * QC_ALIGNMENT);
  for (plan::SoftmaxOp softmax : collectOps<plan::SoftmaxOp>(chain))
    if (plan::LoadOp scores = findScores(softmax.getParentOp()))
      workInPlace(softmax, deferEpilogue(scores));
}

namespace {

struct LayOutChains final : qc::impl::LayOutChainsPassBase<LayOutChains> {
  void runOnOperation() override {
    for (plan::ChainOp chain : collectOps<plan::ChainOp>(getOperation()))
      layOut(chain);
  }
};

} // namespace
