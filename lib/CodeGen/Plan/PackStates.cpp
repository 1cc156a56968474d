#include "NestBuilder.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Target/Panels.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::qc {
#define GEN_PASS_DEF_PACKSTATESPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {

/// The matrices that a pack reads.
struct Matrices {
  static Matrices of(plan::PackOp pack) {
    Matrices all = {pack.getParentOp().getDims(), Access::of(pack.getSource())};
    collapseAxes(all.shape, all.layout, /*keep=*/2);
    return all;
  }

  Dim &depth() { return shape.end()[-2]; }
  Dim &columns() { return shape.back(); }

  Dims shape;
  Layout layout;
};

/// The nests of one block that write a state.
struct Update {
  Operation *first = nullptr, *last = nullptr;
  /// Otherwise it belongs to the first run, and writes all that the state holds.
  bool followsPast = false;
  /// Those that write, and in the first run those that read too.
  SmallVector<plan::ViewOp> views;
};

class StatePacker {
public:
  StatePacker(plan::OutputPortOp port, const Dim &fresh, const Dim &past)
      : port(port), dims(getDims(port.getType())), fresh(fresh), past(past) {
    if (std::optional<uint32_t> axis = port.getGrowing()) {
      capacity = *dims[*axis].getConstant();
      tokenStride = product(ArrayRef(dims).drop_front(*axis + 1)).getConstant().value_or(0);
    }
  }

  /// `buffers` has the state as each variant knows it. They all share the port, so they agree.
  void run(ArrayRef<Value> buffers) {
    if (!port.getType().getElementType().isF32() || (port.getGrowing() && tokenStride == 0) ||
        !llvm::all_of(buffers, [&](Value buffer) { return findUses(buffer); }) || packs.empty())
      return;
    for (plan::PackOp pack : packs) {
      int64_t width = pack.getTile()[1] * kPanelColumns;
      paddedColumns = Dim::max(paddedColumns, Dim::ceilDiv(matrices->columns(), width) * width);
    }
    for (auto &[where, update] : updates)
      extendPanels(where.first, update);
    for (plan::PackOp pack : packs)
      readPanels(pack);
    reshapePort();
  }

private:
  bool growsInDepth() { return capacity && matrices->layout.strides.end()[-2] == tokenStride; }
  bool growsInColumns() { return capacity && !growsInDepth(); }

  bool findUses(Value buffer) {
    SmallVector<plan::ViewOp> readers;
    for (Operation *user : buffer.getUsers()) {
      auto view = dyn_cast<plan::ViewOp>(user);
      if (!view || !view->hasOneUse())
        return false;
      if (!view.isWritten()) {
        readers.push_back(view);
        continue;
      }
      Operation *nest = view->getParentOp();
      Update &update = updates[{buffer, nest->getBlock()}];
      if (!update.first || nest->isBeforeInBlock(update.first))
        update.first = nest;
      if (!update.last || update.last->isBeforeInBlock(nest))
        update.last = nest;
      update.followsPast |= !view.getLayout().offset.getConstant() && capacity;
      update.views.push_back(view);
    }
    return llvm::all_of(readers, [&](plan::ViewOp view) { return addReader(view); }) &&
           llvm::all_of(llvm::make_second_range(updates), [&](const Update &update) {
             return llvm::all_of(update.views, [&](plan::ViewOp view) {
               return toNewPositions(view.getLayout(), update).has_value();
             });
           });
  }

  bool addReader(plan::ViewOp view) {
    Update *own = nullptr;
    Operation *holder = view;
    for (; !isa<plan::VariantOp>(holder); holder = holder->getParentOp())
      if (auto *found = updates.find({view.getBuffer(), holder->getBlock()});
          found != updates.end()) {
        own = &found->second;
        break;
      }
    auto pack = dyn_cast<plan::PackOp>(*view->user_begin());
    if (own && holder->isBeforeInBlock(own->first))
      return false;
    if (pack && (!own || own->last->isBeforeInBlock(holder)) && readsAsOthers(pack)) {
      packs.push_back(pack);
      return true;
    }
    if (own)
      own->views.push_back(view);
    return own && !own->followsPast;
  }

  bool readsAsOthers(plan::PackOp pack) {
    Matrices own = Matrices::of(pack);
    if (capacity) {
      // The other axes must lie within one position, or span all of them.
      auto crossesPositions = [&](const Dim &stride) {
        return stride.getConstant().value_or(0) % (capacity * tokenStride) >= tokenStride;
      };
      const Dim *stride = llvm::find(ArrayRef(own.layout.strides).take_back(2), tokenStride);
      if (stride == own.layout.strides.end() ||
          llvm::count_if(own.layout.strides, crossesPositions) > 1)
        return false;
      own.shape[stride - own.layout.strides.begin()] = capacity;
    }
    if (own.layout.offset != 0 || !toNewPositions(own.layout, {}) ||
        (capacity && !product(own.shape).getConstant()))
      return false;
    if (!matrices)
      matrices = own;
    return own.shape == matrices->shape && own.layout.strides == matrices->layout.strides;
  }

  /// The same elements in a buffer that has only the new positions. With a capacity of 100 and 8
  /// elements for each position, a head's stride of 800 becomes `8 * new`.
  std::optional<Layout> toNewPositions(Layout layout, const Update &update) const {
    auto convert = [&](Dim &distance) {
      int64_t elements = distance.getConstant().value_or(-1), span = capacity * tokenStride;
      distance = fresh * tokenStride * (elements / span) + elements % span;
      return elements >= 0;
    };
    if (update.followsPast)
      layout.offset = layout.offset - past * tokenStride;
    if (capacity && !(convert(layout.offset) && llvm::all_of(layout.strides, convert)))
      return std::nullopt;
    return layout;
  }

  /// Where each matrix starts, in a nest of this shape.
  Access locatePanels(Value buffer, ArrayRef<Dim> shape) {
    Dims all(shape.drop_back(2));
    all.push_back(paddedColumns * matrices->depth());
    return {buffer, port.getType().getElementType(),
            Layout::contiguous(all).spread(shape.drop_back(2), llvm::size(shape), 0)};
  }

  IntegerAttr getRoom() {
    Type type = IntegerType::get(port.getContext(), 64, IntegerType::Signed);
    return growsInDepth() ? IntegerAttr::get(type, capacity) : nullptr;
  }

  void extendPanels(Value state, const Update &update) {
    ImplicitLocOpBuilder builder(update.last->getLoc(), update.first);
    Dims newDims = dims;
    Matrices added = *matrices;
    if (capacity)
      newDims[*port.getGrowing()] = (growsInDepth() ? added.depth() : added.columns()) = fresh;
    Access buffer = allocate(builder, port.getType().getElementType(), newDims);
    for (plan::ViewOp view : update.views) {
      OpBuilder inner(view);
      Access moved = buffer.with(*toNewPositions(view.getLayout(), update));
      view.replaceAllUsesWith(plan::ViewOp::create(inner, view.getLoc(), moved).getResult());
      view.erase();
    }

    Access panels = locatePanels(state, added.shape);
    if (update.followsPast && growsInDepth())
      panels.offset = past * kPanelColumns;
    bool appendsColumns = update.followsPast && growsInColumns();
    NestBuilder nest(builder.getLoc(), added.shape);
    Value source = nest.view(buffer.with(*toNewPositions(added.layout, {})));
    plan::PackOp::create(nest, source, nest.view(panels), packs.front().getTileAttr(), getRoom(),
                         appendsColumns ? DimAttr::get(port.getContext(), past) : nullptr);
    builder.setInsertionPointAfter(update.last);
    nest.finish(builder);
  }

  /// Drops the pack, and points the products that read its result at the state.
  void readPanels(plan::PackOp pack) {
    Access panels = locatePanels(Access::of(pack.getSource()).buffer, pack.getParentOp().getDims());
    Value copy = Access::of(pack.getPanels()).buffer;
    pack.getParentOp().erase();
    for (Operation *view : llvm::make_early_inc_range(copy.getUsers())) {
      auto product = cast<plan::TiledProductOp>(*view->user_begin());
      ImplicitLocOpBuilder inner(view->getLoc(), view);
      product.getPanelsMutable().assign(plan::ViewOp::create(inner, panels));
      product.setRoomAttr(getRoom());
      view->erase();
    }
    copy.getDefiningOp()->erase();
  }

  /// The runtime copies a state by the positions of its growing axis, in whole panels.
  void reshapePort() {
    Dim count = product(ArrayRef(matrices->shape).drop_back(2));
    Dims shape = {count, paddedColumns, matrices->depth()};
    if (growsInDepth())
      shape = {Dim::floorDiv(count * paddedColumns, kPanelColumns), capacity, kPanelColumns};
    port.setType(getTensorType(shape, port.getType().getElementType()));
    if (capacity)
      port.setGrowing(1);
  }

  plan::OutputPortOp port;
  Dims dims;
  /// The numbers of new and of earlier tokens.
  Dim fresh, past;
  /// The most positions, and the elements from one to the next. Zero if the state does not grow.
  int64_t capacity = 0, tokenStride = 0;
  llvm::MapVector<std::pair<Value, Block *>, Update> updates;
  SmallVector<plan::PackOp> packs;
  /// As they are when the state is full.
  std::optional<Matrices> matrices;
  /// Whole strips, for the tiles of each variant.
  Dim paddedColumns;
};

struct PackStates final : qc::impl::PackStatesPassBase<PackStates> {
  void runOnOperation() override {
    plan::SignatureOp signature = plan::getSignature(getOperation());
    if (!signature)
      return signalPassFailure();
    if (signature.getOps<plan::GeneratorOp>().empty())
      return;
    auto tokens = llvm::map_to_vector(signature.getOps<plan::InputPortOp>(),
                                      [](auto port) { return product(getDims(port.getType())); });
    DenseMap<uint32_t, SmallVector<Value>> buffers;
    getOperation().walk([&](plan::OutputOp op) { buffers[op.getIndex()].push_back(op); });
    for (auto [index, port] : llvm::enumerate(signature.getOps<plan::OutputPortOp>()))
      if (index > 0 && tokens.size() >= 2)
        StatePacker(port, tokens[0], tokens[1]).run(buffers[index]);
  }
};

} // namespace
