#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_QUANTIZEDYNAMICALLYPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

namespace {

struct QuantizeDynamically final : qc::impl::QuantizeDynamicallyPassBase<QuantizeDynamically> {
  void runOnOperation() override {
    for (Operation &op : llvm::make_early_inc_range(getOperation().getOps())) {
      auto product = dyn_cast<ProductOpInterface>(op);
      if (!product || !hasInt8Weights(product) || isQuantized(product.getLhs()))
        continue;
      ImplicitLocOpBuilder builder(op.getLoc(), &op);
      auto [scale, zeroPoint] = chooseByteParameters(builder, op.getLoc(), product.getLhs());
      Value bytes = QuantizeOp::create(builder, product.getLhs(), scale, zeroPoint, std::nullopt,
                                       /*reciprocal=*/true);
      op.setOperand(0, DequantizeOp::create(builder, bytes, scale, zeroPoint));
    }
  }
};

} // namespace
