#include "QuantConfig.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

bool Activation::hasWindowsAsTokens() const {
  constexpr int64_t kMaxOverlap = 3, kMinFilters = 128;
  return role == Role::ConvInput && llvm::all_of(consumers, [](const Layer *consumer) {
           auto conv = cast<ConvOp>(consumer->op);
           SmallVector<Window> windows = conv.getWindows();
           return windows.size() == 1 && conv.getGroups() == 1 &&
                  windows[0].size <= kMaxOverlap * windows[0].step &&
                  consumer->weights->getShape().front() >= kMinFilters;
         });
}

bool Layer::isDepthwise() const {
  auto conv = dyn_cast<ConvOp>(op);
  return conv && weights && conv.getGroups() > 1 && weights->getShape().back() == 1 &&
         weights->getShape().front() == conv.getGroups();
}

double Layer::countWork(const SymbolValues &sizes) const {
  auto found = dyn_cast<ProductOpInterface>(op);
  if (!found)
    return 0;
  double work = static_cast<double>(evaluateDim(product(getDims(found.getResult())), sizes)) *
                static_cast<double>(evaluateDim(found.getDepth(), sizes));
  for (auto loop = op->getParentOfType<LoopOp>(); loop; loop = loop->getParentOfType<LoopOp>()) {
    int64_t limit = evaluateDim(loop.getLimit().getValue(), sizes);
    work *= static_cast<double>(loop.getConditional() ? std::min(limit, kUsualLength) : limit);
  }
  return std::max(work, 0.0);
}

double QuantConfig::countWork() const {
  double total = 0;
  for (const Layer &layer : layers)
    total += layer.countWork(sizes);
  return total;
}
