#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Interpreter/RowScales.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_QUANTIZEDYNAMICALLYPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Whether the value comes from a ReLU, perhaps padded with zeros.
static bool isRectified(Value x) {
  if (auto pad = x.getDefiningOp<PadOp>())
    return evaluateScalar(pad.getFill()) == 0 && isRectified(pad.getInput());
  auto max = x.getDefiningOp<MaxOp>();
  return max && evaluateScalar(max.getRhs()) == 0;
}

/// Quantizes the product's left operand with a scale for each row, since with one scale a row of
/// large values would round the others to zero. A convolution mixes the positions of an image, so
/// they share one scale.
static Value quantizeRows(ProductOpInterface product) {
  ImplicitLocOpBuilder b(product.getLoc(), product);
  Value x = product.getLhs();
  double zeroCode = isRectified(x) ? 0 : 128;
  Value rowScales =
      measureRowScales(b, x, isa<ConvOp>(*product) ? 1 : getRank(x) - 1, -zeroCode, 255 - zeroCode);
  Value one = createScalar(b, b.getLoc(), b.getF32Type(), 1);
  Value zeroPoint = createScalar(b, b.getLoc(), b.getIntegerType(8, /*isSigned=*/false), zeroCode);
  Value bytes = QuantizeOp::create(b, MulOp::create(b, x, DivOp::create(b, one, rowScales)), one,
                                   zeroPoint, std::nullopt, /*reciprocal=*/true);
  return MulOp::create(b, DequantizeOp::create(b, bytes, one, zeroPoint), rowScales);
}

namespace {

struct QuantizeDynamically final : qc::impl::QuantizeDynamicallyPassBase<QuantizeDynamically> {
  void runOnOperation() override {
    getOperation().walk([](ProductOpInterface product) {
      if (!hasInt8Weights(product) || isQuantized(product.getLhs()))
        return;
      product->setOperand(0, quantizeRows(product));
    });
    getOperation().walk([](BlockDenseOp op) { op.setInteger(op.canBeInteger()); });
  }
};

} // namespace
