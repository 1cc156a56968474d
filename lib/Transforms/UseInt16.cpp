#include "quantc/Analysis/Int16Candidates.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_USEINT16PASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

namespace {

struct UseInt16 final : qc::impl::UseInt16PassBase<UseInt16> {
  void runOnOperation() override {
    Int16Candidates candidates(getOperation());
    for (ProductOpInterface product : collectOps<ProductOpInterface>(getOperation()))
      if (!product.isInteger() && !product.getInt16() && !candidates.findObstacle(product))
        roundToInt16(product);
  }
};

} // namespace
