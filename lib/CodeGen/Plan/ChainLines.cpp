// Finds neighbouring nests that can take a large image through all of them line by line. A line is
// then read while it is still in the cache, and what only these nests use never leaves it.
//
// A line is a share of each nest's points. The nest <batch, 2 * h, 2 * w, c> has the same lines as
// <batch, h, w, c>, each of which is <1, 2, 2 * w, c>.

#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/CodeGen/Support/ChoiceLog.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Target/Target.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::qc {
#define GEN_PASS_DEF_CHAINLINESPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using plan::NestOp;
using plan::ViewOp;

/// An open side of an image is taken to be this long.
static constexpr int64_t kUsualSide = 512;
/// A line is a task, so the threads need some. Each calls all stages, so it must not be tiny.
static constexpr int64_t kFewestLines = 6, kFewestPoints = 2048;
static constexpr size_t kMostStages = 12;

/// A size for estimates. It should not depend on the batch.
static int64_t guess(const Dim &size) {
  return evaluateDim(size.substitute([](const Dim::Atom &atom) {
    return atom.kind == Dim::Atom::Kind::Symbol ? std::optional<Dim>(kUsualSide) : std::nullopt;
  }),
                     {});
}

namespace {

struct Grid {
  Dim images, lines;
};

/// What one line of a stage reaches through a view, in bytes.
struct Use {
  ViewOp view;
  /// From one image to the next, and from one line to the next.
  Dims strides;
  Dim begin;
  /// Unknown if it reads windows, which overlap.
  std::optional<Dim> end;
};

struct Stage {
  NestOp nest;
  /// The nest's shape for one line.
  Dims shape;
  SmallVector<Use, 0> uses = {};
  Dim weightBytes = 0;
};

} // namespace

/// The lines are the leading axes after the batch, as many as leave a line enough points.
static std::optional<Grid> chooseGrid(NestOp first) {
  Dims shape = first.getDims();
  for (int64_t axes = llvm::size(shape) - 3; axes > 0; --axes) {
    Dim lines = product(ArrayRef(shape).slice(1, axes));
    if (guess(product(ArrayRef(shape).drop_front(axes + 1))) >= kFewestPoints &&
        guess(lines) >= kFewestLines)
      return Grid{shape.front(), lines};
  }
  return std::nullopt;
}

/// The elements that a point reaches from its own on. Nothing if they form a window.
static std::optional<Dim> findReach(ViewOp view) {
  Dim reach = 1;
  for (OpOperand &use : view->getUses()) {
    Operation *user = use.getOwner();
    if (auto product = dyn_cast<plan::TiledProductOp>(user)) {
      if (&use != &product.getLhsMutable() || !product.getSegments().getElements().empty())
        return std::nullopt;
      reach = product.getLength().getValue();
    } else if (auto rounding = dyn_cast<plan::RoundRowsOp>(user)) {
      if (&use == &rounding.getInputMutable() && !rounding.getSegments().getElements().empty())
        return std::nullopt;
    } else if (!isa<plan::LoadOp, plan::StoreOp, plan::ReduceOp>(user)) {
      return std::nullopt;
    }
  }
  return reach;
}

/// Whether the op gives the same results if the nest is cut along its axes up to `axis`.
static bool allowsCut(Operation &op, int64_t axis) {
  if (auto reduction = dyn_cast<plan::ReduceOp>(op))
    return reduction.getAxis() > axis;
  if (auto product = dyn_cast<plan::TiledProductOp>(op))
    return plan::Access::of(product.getPanels()).getPlace() == plan::Place::Weights;
  if (auto anchor = dyn_cast<plan::AnchorOpInterface>(op))
    return anchor.worksByRows() || isa<plan::DepthwiseOp>(op);
  return !isa<plan::LookUpOp, plan::WidenRangeOp>(op);
}

/// Cuts a nest into the grid's lines, if its shape and its views allow that.
static std::optional<Stage> cut(NestOp nest, const Grid &grid) {
  Stage stage = {nest, nest.getDims()};
  Dims &shape = stage.shape, outer;
  for (Dim left = grid.images * grid.lines; left != 1;) {
    if (outer.size() + 1 >= shape.size())
      return std::nullopt;
    Dim &size = shape[outer.size()];
    outer.push_back(size.divideExactly(left) ? left : size);
    std::optional<Dim> rest = left.divideExactly(outer.back());
    if (!rest)
      return std::nullopt;
    size = *size.divideExactly(outer.back());
    left = *rest;
  }
  int64_t axis = llvm::size(outer) - 1;
  if (!llvm::all_of(*nest.getBody(), [&](Operation &op) { return allowsCut(op, axis); }))
    return std::nullopt;

  for (ViewOp view : nest.getOps<ViewOp>()) {
    Layout layout = view.getLayout(),
           cuts = {0, Dims(ArrayRef(layout.strides).take_front(axis + 1))};
    cuts.strides.back() = cuts.strides.back() * shape[axis];
    std::optional<Layout> steps = cuts.reshape(outer, {grid.images, grid.lines});
    if (!steps)
      return std::nullopt;
    std::optional<Dim> end = findReach(view);
    for (auto [size, stride] : llvm::zip_equal(shape, layout.strides))
      end = end && (size == 1 || stride.isKnownNonNegative())
                ? std::optional(*end + (size - 1) * stride)
                : std::nullopt;
    int64_t bytes = getByteWidth(view.getType().getElement());
    stage.uses.push_back(
        {view,
         {grid.images == 1 ? 0 : steps->strides[0] * bytes, steps->strides[1] * bytes},
         layout.offset * bytes,
         end ? std::optional((layout.offset + *end) * bytes) : std::nullopt});
  }
  for (plan::TiledProductOp op : nest.getOps<plan::TiledProductOp>())
    stage.weightBytes = op.getLength().getValue() * product(op.getSegments().toDims()) *
                        shape.back() * getByteWidth(op.getPanels().getType().getElement());
  return stage;
}

/// Whether all these uses of a buffer keep each line within the same bytes, from `begin` up to the
/// next line's.
static bool keepLinesApart(ArrayRef<Use> uses, const Dim &begin, const Grid &grid) {
  const Dims &strides = uses.front().strides;
  return (grid.images == 1 || (strides[0] - strides[1] * grid.lines).isKnownNonNegative()) &&
         llvm::all_of(uses, [&](const Use &use) {
           return use.strides == strides && use.end && (use.begin - begin).isKnownNonNegative() &&
                  (begin + strides[1] - *use.end).isKnownNonNegative();
         });
}

namespace {

/// Stages, and their uses of each buffer.
class Chain {
public:
  explicit Chain(const Grid &grid) : grid(grid) {}

  /// Adds the stage if it shares a written buffer with those before, and no line needs another's.
  bool append(Stage stage) {
    Uses all = uses;
    for (Use use : stage.uses)
      all[use.view.getBuffer()].push_back(use);
    bool isLinked = stages.empty();
    for (Use use : stage.uses) {
      ArrayRef<Use> shared = all[use.view.getBuffer()];
      if (!uses.contains(use.view.getBuffer()) || !isWritten(shared))
        continue;
      if (llvm::none_of(
              shared, [&](const Use &first) { return keepLinesApart(shared, first.begin, grid); }))
        return false;
      isLinked = true;
    }
    if (isLinked) {
      uses = std::move(all);
      stages.push_back(std::move(stage));
    }
    return isLinked;
  }

  /// The bytes of one image that a stage finds in the cache, since an earlier one has used them.
  int64_t countPassedBytes() const {
    int64_t bytes = 0;
    for (ArrayRef<Use> shared : llvm::make_second_range(uses))
      if (isWritten(shared))
        bytes += guess(shared.front().strides[1] * grid.lines) * (llvm::size(shared) - 1);
    return bytes;
  }

  /// The chain takes the place of its last stage. Only buffers are declared between the stages.
  void link() {
    NestOp last = stages.back().nest;
    ImplicitLocOpBuilder builder(last.getLoc(), last);
    MLIRContext *context = builder.getContext();
    auto chain = plan::LineChainOp::create(builder, DimAttr::get(context, grid.images),
                                           DimAttr::get(context, grid.lines));
    Block *body = builder.createBlock(&chain.getRegion());
    for (auto &[buffer, shared] : uses) {
      auto alloc = buffer.getDefiningOp<plan::AllocOp>();
      if (alloc && buffer.hasNUses(shared.size()) && isWritten(shared) &&
          keepLinesApart(shared, /*begin=*/0, grid)) {
        alloc.replaceAllUsesWith(
            plan::LineBufferOp::create(builder, DimAttr::get(context, shared.front().strides[1]))
                .getResult());
        alloc.erase();
        continue;
      }
      for (Use &use : shared)
        if (use.strides != Dims{0, 0})
          use.view.getBufferMutable().assign(
              plan::LineOfOp::create(builder, buffer, DimsAttr::fromDims(context, use.strides)));
    }
    for (Stage &stage : stages) {
      stage.nest.setShapeAttr(DimsAttr::fromDims(context, stage.shape));
      stage.nest->moveBefore(body, body->end());
    }
  }

  Grid grid;
  SmallVector<Stage, 0> stages;

private:
  using Uses = llvm::MapVector<Value, SmallVector<Use, 0>>;

  static bool isWritten(ArrayRef<Use> shared) {
    return llvm::any_of(shared, [](Use use) { return use.view.isWritten(); });
  }

  Uses uses;
};

} // namespace

/// The longest chain from this nest on. Each line reads all the weights again, so those must stay
/// in the cache, and so must each stage's line.
static Chain grow(NestOp first, const Grid &grid, int64_t cacheBytes) {
  Chain chain(grid);
  int64_t weightBytes = 0;
  for (Operation *op = first; op && chain.stages.size() < kMostStages; op = op->getNextNode()) {
    if (isa<plan::AllocOp, plan::WeightsOp>(op))
      continue;
    std::optional<Stage> stage = isa<NestOp>(op) ? cut(cast<NestOp>(op), grid) : std::nullopt;
    if (!stage)
      break;
    weightBytes += guess(stage->weightBytes);
    bool fits = weightBytes <= cacheBytes / 2 && llvm::all_of(stage->uses, [&](const Use &use) {
                  return guess(use.strides[1]) <= cacheBytes;
                });
    if (!fits || !chain.append(std::move(*stage)))
      break;
  }
  return chain;
}

namespace {

struct ChainLines final : qc::impl::ChainLinesPassBase<ChainLines> {
  void runOnOperation() override {
    const Target *target = getTargetOf(getOperation());
    if (!target)
      return signalPassFailure();
    for (NestOp first : collectOps<NestOp>(getOperation()))
      if (!isa<plan::ChainOp, plan::LineChainOp>(first->getParentOp()))
        if (std::optional<Grid> grid = chooseGrid(first))
          chainFrom(first, *grid, target->caches.level2);
  }

  /// A stage that upsamples needs its repeated lines together, so fewer lines may chain more.
  void chainFrom(NestOp first, const Grid &grid, int64_t cacheBytes) {
    Chain best = grow(first, grid, cacheBytes);
    for (int64_t together : {2, 4, 8})
      if (std::optional<Dim> lines = grid.lines.divideExactly(together);
          lines && guess(*lines) >= kFewestLines)
        if (Chain other = grow(first, {grid.images, *lines}, cacheBytes);
            other.stages.size() > best.stages.size())
          best = std::move(other);
    if (best.countPassedBytes() < cacheBytes)
      return;
    log.record(first, "lines",
               Twine(best.stages.size()) + " nests, in " + best.grid.lines.getLabel() + " lines",
               "what they pass on would not fit the second-level cache");
    best.link();
  }

  codegen::ChoiceLog log{getArgumentName()};
};

} // namespace
