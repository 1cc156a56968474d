// Fuses nests that see the same elements in different shapes. Both are brought into the order of
// the buffer between them, where their points correspond one to one:
//
//     producer  <2, n, 16>  stores with strides <16, 32, 1>    in that order it is <n, 2, 16>
//     consumer  <n, 32>     loads with strides <32, 1>         and is split to match

#include "NestBuilder.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Interpreter/Functions.h"

namespace mlir::qc {
#define GEN_PASS_DEF_FUSENESTSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using plan::NestOp;
using plan::ViewOp;

/// A nest's expression is walked recursively, and a long one gains little from fusing.
static constexpr int64_t kMostComputations = 64;
/// The producer's inputs live until the consumer's place, so that must be near.
static constexpr int64_t kMostNestsBetween = 8;

namespace {

/// A nest's axes in the order of a buffer that the nest passes through exactly once.
struct Traversal {
  /// Nothing if the view skips or repeats elements of its buffer.
  static std::optional<Traversal> of(ViewOp view) {
    Dims dims = view.getParentOp().getDims();
    Layout layout = view.getLayout();
    auto left = llvm::filter_to_vector(llvm::seq(llvm::size(dims)),
                                       [&](int64_t axis) { return dims[axis] != 1; });
    Traversal result = {view.getParentOp()};
    Dim covered = 1;
    while (!left.empty()) {
      auto *next =
          llvm::find_if(left, [&](int64_t axis) { return layout.strides[axis] == covered; });
      if (next == left.end())
        return std::nullopt;
      result.axes.insert(result.axes.begin(), *next);
      result.sizes.insert(result.sizes.begin(), dims[*next]);
      covered = covered * dims[*next];
      left.erase(next);
    }
    Dim bytes = view.getBuffer().getDefiningOp<plan::AllocOp>().getBytes().getValue();
    if (layout.offset != 0 || result.axes.empty() ||
        covered * getByteWidth(view.getType().getElement()) != bytes)
      return std::nullopt;
    return result;
  }

  /// The layout of one of the nest's views, if the buffer's elements are given the shape `to`.
  std::optional<Layout> reshape(ViewOp view, ArrayRef<Dim> to) const {
    Layout layout = view.getLayout();
    auto strides = llvm::map_to_vector(axes, [&](int64_t axis) { return layout.strides[axis]; });
    return Layout{layout.offset, Dims(ArrayRef(strides))}.reshape(sizes, to);
  }

  mutable NestOp nest;
  /// From the slowest axis to the fastest, without those of size 1.
  SmallVector<int64_t> axes = {};
  Dims sizes = {};
};

/// The shape of a fused nest, and the layouts that change.
struct Fusion {
  void add(ViewOp view, const Layout &layout) {
    views.push_back(view);
    layouts.push_back(layout);
  }

  Dims shape;
  SmallVector<ViewOp> views = {};
  SmallVector<Layout, 0> layouts = {};
};

} // namespace

/// The shape with the fewest axes from which both shapes come by merging axes, if there is one.
static std::optional<Dims> splitAlike(Dims first, Dims second) {
  Dims common;
  while (!first.empty() && !second.empty()) {
    if (!first.back().divideExactly(second.back()))
      std::swap(first, second);
    std::optional<Dim> quotient = first.back().divideExactly(second.back());
    if (!quotient || !quotient->isKnownNonNegative())
      return std::nullopt;
    common.insert(common.begin(), second.pop_back_val());
    first.back() = *quotient;
    if (quotient == 1)
      first.pop_back();
  }
  return first.empty() && second.empty() ? std::optional(common) : std::nullopt;
}

/// Whether the nest only loads, computes and stores, so that its points can be numbered anew.
static bool isPlainMap(NestOp nest) {
  return llvm::all_of(*nest.getBody(), [](Operation &op) {
    return op.hasTrait<Pointwise>() ||
           isa<ViewOp, plan::LoadOp, plan::StoreOp, plan::MapBytesOp, ConstantOp>(op);
  });
}

/// Two nests without an anchor take the axes that suit both.
static std::optional<Fusion> fuseMaps(const Traversal &producer, const Traversal &consumer) {
  std::optional<Dims> shape = splitAlike(producer.sizes, consumer.sizes);
  if (!shape)
    return std::nullopt;
  Fusion fusion = {*shape};
  for (const Traversal *each : {&producer, &consumer}) {
    for (ViewOp view : each->nest.getOps<ViewOp>()) {
      std::optional<Layout> layout = each->reshape(view, *shape);
      if (!layout)
        return std::nullopt;
      fusion.add(view, *layout);
    }
  }
  collapseAxes(fusion.shape, fusion.layouts);
  return fusion;
}

/// An anchor depends on its axes, so the consumer takes those.
static std::optional<Fusion> fuseEpilogue(const Traversal &producer, const Traversal &consumer) {
  Fusion fusion = {producer.nest.getDims()};
  for (ViewOp view : consumer.nest.getOps<ViewOp>()) {
    std::optional<Layout> ordered = consumer.reshape(view, producer.sizes);
    if (!ordered)
      return std::nullopt;
    Layout layout = {ordered->offset, Dims(fusion.shape.size(), 0)};
    for (auto [axis, stride] : llvm::zip_equal(producer.axes, ordered->strides))
      layout.strides[axis] = stride;
    fusion.add(view, layout);
  }
  return fusion;
}

/// Idle lanes, gathers and scatters would cost more than the pass that fusing saves.
static bool suitsVectors(const Fusion &fusion) {
  return !fusion.shape.empty() && !(fusion.shape.back() - kLanes).isKnownNegative() &&
         llvm::all_of(fusion.layouts, [](const Layout &layout) {
           return layout.strides.back() == 0 || layout.strides.back() == 1;
         });
}

/// Whether the producer gives the same results if it runs in the consumer's place, and nothing
/// misses them before.
static bool canPostpone(NestOp producer, NestOp consumer) {
  auto conflicts = [&](ViewOp other) {
    return llvm::any_of(producer.getOps<ViewOp>(), [&](ViewOp own) {
      return own.getBuffer() == other.getBuffer() && (own.isWritten() || other.isWritten());
    });
  };
  int64_t between = 0;
  for (Operation *op = producer->getNextNode(); op != consumer; op = op->getNextNode()) {
    if (isa<plan::AllocOp, plan::WeightsOp>(op))
      continue;
    auto nest = dyn_cast_if_present<NestOp>(op);
    if (!nest || ++between > kMostNestsBetween || llvm::any_of(nest.getOps<ViewOp>(), conflicts))
      return false;
  }
  // Only the buffer between them may be shared, since the points of one nest run in any order.
  return llvm::count_if(consumer.getOps<ViewOp>(), conflicts) == 1;
}

/// If the view's buffer only carries values from another nest to a load, returns their store.
static plan::StoreOp findOnlyStore(ViewOp loaded) {
  Value buffer = loaded.getBuffer();
  if (!buffer.getDefiningOp<plan::AllocOp>() || !buffer.hasNUses(2) || !loaded->hasOneUse() ||
      !isa<plan::LoadOp>(*loaded->user_begin()))
    return {};
  auto stored = dyn_cast<ViewOp>(
      *llvm::find_if(buffer.getUsers(), [&](Operation *user) { return user != loaded; }));
  if (!stored || !stored->hasOneUse() || stored.getType() != loaded.getType())
    return {};
  NestOp producer = stored.getParentOp(), consumer = loaded.getParentOp();
  if (producer->getBlock() != consumer->getBlock() || !producer->isBeforeInBlock(consumer))
    return {};
  return dyn_cast<plan::StoreOp>(*stored->user_begin());
}

/// Takes the producer of one of the nest's inputs into the nest, if any suits.
static bool fuseProducer(NestOp consumer) {
  for (ViewOp loaded : consumer.getOps<ViewOp>()) {
    plan::StoreOp store = findOnlyStore(loaded);
    if (!store)
      continue;
    auto stored = store.getView().getDefiningOp<ViewOp>();
    NestOp producer = stored.getParentOp();
    if (producer.countComputations() + consumer.countComputations() > kMostComputations ||
        !canPostpone(producer, consumer))
      continue;
    std::optional<Traversal> written = Traversal::of(stored), read = Traversal::of(loaded);
    if (!written || !read)
      continue;
    std::optional<Fusion> fusion =
        isPlainMap(producer) ? fuseMaps(*written, *read) : fuseEpilogue(*written, *read);
    if (!fusion || !suitsVectors(*fusion))
      continue;

    for (auto [view, layout] : llvm::zip_equal(fusion->views, fusion->layouts))
      view.setLayout(layout);
    consumer.setShapeAttr(DimsAttr::fromDims(consumer.getContext(), fusion->shape));
    Block *body = consumer.getBody();
    body->getOperations().splice(body->begin(), producer.getBody()->getOperations());
    Operation *load = *loaded->user_begin(), *alloc = loaded.getBuffer().getDefiningOp();
    load->getResult(0).replaceAllUsesWith(store.getValue());
    for (Operation *op : std::array<Operation *, 6>{load, loaded, store, stored, alloc, producer})
      op->erase();
    return true;
  }
  return false;
}

namespace {

struct FuseNests final : qc::impl::FuseNestsPassBase<FuseNests> {
  void runOnOperation() override {
    // A nest takes in only earlier ones, so none that is erased is still to be visited.
    for (NestOp nest : collectOps<NestOp>(getOperation()))
      while (!isa<plan::ChainOp, plan::LineChainOp>(nest->getParentOp()) && isPlainMap(nest) &&
             fuseProducer(nest))
        ;
  }
};

} // namespace
