// A cache that is not packed is in row-major order, as if it were full. A packed one has the
// layout of quantc/Target/Panels.h, also as if it were full. So neither moves as it grows.

#include "StateStorage.h"

#include "quantc/Analysis/CacheReach.h"
#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// A product reads whole tiles, and so may read this many panels beyond its matrix. It ignores the
/// sums that it gets from them.
static int64_t countSparePanels(MLIRContext *context) {
  int64_t widest = 1;
  for (const Target &target : getAllTargets())
    for (const Tile &tile : target.getMultiplier(Float32Type::get(context)).geometry.tiles)
      widest = std::max(widest, tile.panels);
  return widest - 1;
}

StateStorage::StateStorage(StateOp state)
    : state(state), cache(dyn_cast<CacheType>(state.getType())), isConstant(state.getConstant()),
      isPacked(state.getPacked()), element(getContents(state.getType()).getElementType()) {
  TokenCounts tokens = TokenCounts::of(state->getParentOfType<func::FuncOp>());
  full = tokens.withPast(getDims(state.getType()), cache ? cache.getCapacity() : tokens.context);
}

Dim StateStorage::countPanels() const { return Dim::ceilDiv(full.back(), kPanelColumns); }
Dim StateStorage::getPanelElements() const { return full.end()[-2] * kPanelColumns; }

void StateStorage::describe(ImplicitLocOpBuilder &builder) const {
  auto attr = [&](const Dim &size) { return DimAttr::get(builder.getContext(), size); };
  auto inBytes = [&](const Dim &elements) { return attr(elements * getByteWidth(element)); };
  Dim elements = product(full), matrices = 1;
  if (isPacked) {
    matrices = product(ArrayRef(full).drop_back(2));
    elements =
        (matrices * countPanels() + countSparePanels(builder.getContext())) * getPanelElements();
  }

  plan::GrowthAttr growth;
  auto grow = [&](const Dim &segments, const Dim &stride, int64_t positions, const Dim &step) {
    growth = plan::GrowthAttr::get(builder.getContext(), attr(segments), inBytes(stride), positions,
                                   inBytes(step));
  };
  if (growsInDepth()) {
    grow(matrices * countPanels(), getPanelElements(), 1, kPanelColumns);
  } else if (cache && isPacked) {
    grow(matrices, countPanels() * getPanelElements(), kPanelColumns, getPanelElements());
  } else if (cache) {
    Dim position = product(ArrayRef(full).drop_front(cache.getAxis() + 1));
    grow(product(ArrayRef(full).take_front(cache.getAxis())), position * cache.getCapacity(), 1,
         position);
  }
  StateOp op = state;
  auto port =
      plan::StatePortOp::create(builder, op.getPast(),
                                cache        ? plan::StateKind::Cache
                                : isConstant ? plan::StateKind::Constant
                                             : plan::StateKind::Replaced,
                                isPacked, getTensorType(full, element), inBytes(elements), growth);
  if (std::optional<int64_t> reach = findReach(op))
    port->setAttr(kReachAttr, builder.getI64IntegerAttr(*reach));

  TokenCounts tokens = TokenCounts::of(op->getParentOfType<func::FuncOp>());
  Dim margin =
      product(full) - product(tokens.withPast(getDims(op.getType()), tokens.past + tokens.count));
  if (isReplaced() && !margin.isKnownNonNegative())
    plan::RequirementOp::create(builder, attr(margin),
                                "state '" + op.getPast().str() +
                                    "' is larger than it is when the context is full");
}

Access StateStorage::declare(ImplicitLocOpBuilder &builder, unsigned index) const {
  IntegerAttr depthCapacity;
  if (growsInDepth())
    depthCapacity = builder.getIntegerAttr(builder.getIntegerType(64, true), cache.getCapacity());
  Value buffer = plan::StateOp::create(builder, index, /*next=*/false, isPacked, depthCapacity);
  if (!isPacked)
    return {buffer, element, Layout::contiguous(cache ? full : getDims(state->getResult(0)))};
  // Only products read a packed state, and they need only the start of each matrix. The last two
  // strides let a slice move that start to another depth, or by whole panels.
  Dims matrices(ArrayRef(full).drop_back(2));
  matrices.push_back(countPanels() * getPanelElements());
  Layout layout = Layout::contiguous(matrices);
  layout.strides.back() = kPanelColumns;
  layout.strides.push_back(full.end()[-2]);
  return {buffer, element, layout.spread(full, llvm::size(full), 0)};
}

Access StateStorage::locateWritten(ImplicitLocOpBuilder &builder, const Access &before,
                                   Operation *write) const {
  if (!isReplaced())
    return before;
  unsigned index = before.buffer.getDefiningOp<plan::StateOp>().getIndex();
  return {plan::StateOp::create(builder, index, /*next=*/true, /*packed=*/false, IntegerAttr()),
          element, Layout::contiguous(getDims(write->getResult(0)))};
}

std::optional<Access> StateStorage::findTarget(const Access &written, Operation *write) const {
  if (isPacked)
    return std::nullopt;
  Dims start(full.size(), 0);
  if (cache)
    start[cache.getAxis()] = cast<CacheAppendOp>(write).getStart();
  return written.with(written.moveTo(start));
}

void StateStorage::pack(ImplicitLocOpBuilder &builder, const Access &source, const Access &written,
                        Operation *write) const {
  Dim start = cache ? cast<CacheAppendOp>(write).getStart() : 0;
  Access panels = written;
  std::fill(panels.strides.end() - 2, panels.strides.end(), 0);
  DimAttr firstColumn;
  if (growsInDepth())
    panels.offset = start * kPanelColumns;
  else if (start != 0)
    firstColumn = DimAttr::get(builder.getContext(), start);
  NestBuilder nest(builder.getLoc(), getDims(write->getOperand(1)));
  Value from = nest.view(source);
  plan::PackOp::create(nest, from, nest.view(panels), /*tile=*/nest.getDenseI64ArrayAttr({1, 1}),
                       written.buffer.getDefiningOp<plan::StateOp>().getDepthCapacityAttr(),
                       firstColumn);
  nest.finish(builder);
}
