// Which float products can run in integers, and why the others cannot.

#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::qc;

bool qc::isQuantized(Value value) {
  Operation *op = value.getDefiningOp();
  while (isa_and_present<ViewOpInterface, PadOp>(op))
    op = op->getOperand(0).getDefiningOp();
  return isa_and_present<DequantizeOp>(op);
}

bool qc::hasInt8Weights(ProductOpInterface product) {
  auto rhs = product.getRhs().getDefiningOp<DequantizeOp>();
  return rhs && getElementTypeOrSelf(rhs.getInput()).isInteger(8) &&
         rhs.getInput().getDefiningOp<ConstantOp>() &&
         rhs.getAxis().value_or(product.getRhsColumnAxis()) == product.getRhsColumnAxis();
}

std::optional<std::string> qc::explainFloatProduct(ProductOpInterface product, Value left) {
  if (!left)
    left = product.getLhs();
  auto lhs = left.getDefiningOp<DequantizeOp>();
  auto rhs = product.getRhs().getDefiningOp<DequantizeOp>();
  bool isLhsQuantized = isQuantized(left), isRhsQuantized = isQuantized(product.getRhs());
  if (!isLhsQuantized && !isRhsQuantized)
    return "neither operand is quantized";
  if (!isRhsQuantized)
    return "the right operand is not quantized";
  if (!isLhsQuantized)
    return std::string("the left operand is not quantized") +
           (hasInt8Weights(product) ? "; --quantize-dynamically would quantize it" : "");
  if (!lhs || !rhs)
    return "scales vary by block, or along an axis that is then split or merged";
  if (!getElementTypeOrSelf(lhs.getInput()).isInteger(8) ||
      !getElementTypeOrSelf(rhs.getInput()).isInteger(8))
    return "an operand is wider than 8 bits";
  if (lhs.getAxis() == getRank(lhs) - 1 || rhs.getAxis() == product.getRhsDepthAxis())
    return "scales vary along the summed axis";
  if ((lhs.getAxis() && isa<ConvOp>(product.getOperation())) ||
      (rhs.getAxis() && rhs.getAxis() != product.getRhsColumnAxis()))
    return "scales vary along an axis other than the result's last";
  if (lhs.getAxis())
    return std::nullopt;
  if (evaluateConstant(lhs.getScale()) && evaluateConstant(rhs.getScale()) &&
      !combinesWell(lhs.getScale(), rhs.getScale(), std::multiplies<>()))
    return "the product of the scales is outside the range of float";
  return std::nullopt;
}
