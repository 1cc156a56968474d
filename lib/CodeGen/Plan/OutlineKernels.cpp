#include "mlir/IR/OperationSupport.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/Dialect/Model.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::qc {
#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Each buffer from outside a nest or chain, with the views of it there.
using BufferViews = llvm::MapVector<Value, SmallVector<plan::ViewOp>>;

/// The operand by which a view reaches a whole buffer.
static OpOperand &getSource(plan::ViewOp view) {
  auto line = view.getBuffer().getDefiningOp<plan::LineOfOp>();
  return line ? line.getBufferMutable() : view.getBufferMutable();
}

static StringRef getKindName(Operation *op) {
  auto nest = dyn_cast<plan::NestOp>(op);
  return nest ? nest.getKindName() : "chain";
}

/// The kind of kernel, and the first and the last source node in it.
static std::string describe(Operation *op) {
  std::string last = getNodeName(op), first = last;
  op->walk([&](Operation *inner) {
    if (!isa<plan::AnchorOpInterface, plan::LookUpOp>(inner))
      return WalkResult::advance();
    first = getNodeName(inner);
    return WalkResult::interrupt();
  });
  return getKindName(op).str() + ": " + first + (first == last ? "" : " to " + last);
}

/// Takes the messages out of the ops that can fail. A kernel only tells that one of them did.
static StringAttr takeMessages(Operation *op) {
  SetVector<StringRef> messages;
  op->walk([&](Operation *inner) {
    if (auto message = dyn_cast_if_present<StringAttr>(inner->removeAttr(plan::kMessageAttr)))
      messages.insert(message);
  });
  return messages.empty() ? nullptr
                          : StringAttr::get(op->getContext(), llvm::join(messages, ", or "));
}

/// If there is one view, takes its offset out and returns it in bytes. So the kernels that fill
/// different parts of a concat, say, become equal.
static Dim takeOffset(ArrayRef<plan::ViewOp> views) {
  plan::ViewOp view = views.front();
  Layout layout = view.getLayout();
  // A single element at offset zero is loaded once, before the loops, and so must exist even if the
  // nest is empty.
  if (views.size() > 1 || llvm::all_of(layout.strides, [](const Dim &each) { return each == 0; }))
    return 0;
  // Only a chain's task knows its first key.
  Dim taken = layout.offset.substitute(getAtom(plan::getFirstKey()), 0);
  view.setLayout({layout.offset - taken, layout.strides});
  return taken * getByteWidth(view.getType().getElement());
}

namespace {

/// Compares kernels by their bodies.
struct SameBody : llvm::DenseMapInfo<plan::KernelOp> {
  static unsigned getHashValue(plan::KernelOp kernel) {
    llvm::hash_code hash = 0;
    kernel.getBody()->walk([&](Operation *op) {
      hash = llvm::hash_combine(
          hash, OperationEquivalence::computeHash(op, OperationEquivalence::ignoreHashValue,
                                                  OperationEquivalence::ignoreHashValue,
                                                  OperationEquivalence::IgnoreLocations));
    });
    return hash;
  }
  static bool isEqual(plan::KernelOp a, plan::KernelOp b) {
    auto isReal = [](plan::KernelOp op) { return op != getEmptyKey() && op != getTombstoneKey(); };
    return a == b || (isReal(a) && isReal(b) &&
                      OperationEquivalence::isRegionEquivalentTo(
                          &a.getRegion(), &b.getRegion(), OperationEquivalence::IgnoreLocations));
  }
};

struct OutlineKernels final : qc::impl::OutlineKernelsPassBase<OutlineKernels> {
  void runOnOperation() override {
    kernelCount = llvm::range_size(getOperation().getOps<plan::KernelOp>());
    for (plan::VariantOp variant : getOperation().getOps<plan::VariantOp>()) {
      // A kernel is emitted for the target of the variant that dispatches it.
      DenseSet<plan::KernelOp, SameBody> kernels;
      variant.walk<WalkOrder::PreOrder>([&](Operation *op) {
        if (!isa<plan::NestOp, plan::ChainOp, plan::LineChainOp>(op))
          return WalkResult::advance();
        outline(op, variant, kernels);
        return WalkResult::skip();
      });
    }
  }

  void outline(Operation *op, plan::VariantOp variant,
               DenseSet<plan::KernelOp, SameBody> &kernels) {
    BufferViews reads, writes;
    op->walk([&](plan::ViewOp view) {
      Value buffer = getSource(view).get();
      if (!isa_and_present<plan::RowBufferOp, plan::LineBufferOp>(buffer.getDefiningOp()))
        (view.isWritten() ? writes : reads)[buffer].push_back(view);
    });

    OpBuilder builder(variant);
    std::string name = getKindName(op).str() + "_" + std::to_string(kernelCount);
    auto kernel = plan::KernelOp::create(builder, op->getLoc(), name);
    Block &body = kernel.getRegion().emplaceBlock();
    Dims offsets;
    for (auto &[buffer, views] : llvm::concat<BufferViews::value_type>(reads, writes)) {
      offsets.push_back(takeOffset(views));
      Value parameter = body.addArgument(buffer.getType(), op->getLoc());
      for (plan::ViewOp view : views)
        getSource(view).set(parameter);
    }
    bool hasOffsets = llvm::any_of(offsets, [](const Dim &offset) { return offset != 0; });

    builder.setInsertionPoint(op);
    auto dispatch = plan::DispatchOp::create(
        builder, op->getLoc(), name, describe(op), llvm::to_vector(reads.keys()),
        llvm::to_vector(writes.keys()),
        hasOffsets ? DimsAttr::fromDims(&getContext(), offsets) : nullptr, takeMessages(op),
        /*launch=*/nullptr);
    op->moveBefore(&body, body.end());
    auto [known, isNew] = kernels.insert(kernel);
    if (isNew) {
      ++kernelCount;
      return;
    }
    dispatch.setKernel(plan::KernelOp(*known).getSymName());
    kernel.erase();
  }

  size_t kernelCount = 0;
};

} // namespace
