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
    getOperation().walk([](ProductOpInterface product) {
      if (!hasInt8Weights(product) || isQuantized(product.getLhs()))
        return;
      ImplicitLocOpBuilder builder(product.getLoc(), product);
      auto [scale, zeroPoint] = chooseByteParameters(builder, product.getLoc(), product.getLhs());
      Value bytes = QuantizeOp::create(builder, product.getLhs(), scale, zeroPoint, std::nullopt,
                                       /*reciprocal=*/true);
      product->setOperand(0, DequantizeOp::create(builder, bytes, scale, zeroPoint));
    });
    getOperation().walk([](BlockDenseOp op) { op.setInteger(op.canBeInteger()); });
  }
};

} // namespace
