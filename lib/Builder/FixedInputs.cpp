// The inputs that --fix-input turns into constants.

#include "quantc/Builder/ModelBuilder.h"

using namespace mlir;
using namespace mlir::qc;

/// An integer may become any type that holds it, or a float. A float stays one.
static FailureOr<Tensor> convert(Location loc, const Tensor &given, Type element) {
  Type from = given.getElementType();
  if (from == element)
    return given;
  if (isHalf(from) || isHalf(element) || (given.isFloat() && !isReal(element)))
    return emitError(loc) << "has type " << getElementName(element) << ", but --fix-input gives "
                          << (given.isFloat() ? "a float" : getElementName(from));
  Tensor result(element, given.getShape());
  for (int64_t i : llvm::seq(given.size())) {
    if (isReal(element)) {
      result.setReal(i, given.getNumber(i));
      continue;
    }
    int64_t value = given.getInt(i);
    result.setInt(i, element.isInteger(1) ? int64_t{value != 0} : value);
    if (result.getInt(i) != value || (value < 0 && isUnsigned(from) != isUnsigned(element)))
      return emitError(loc) << "has type " << getElementName(element) << ", which cannot hold the "
                            << value << " of --fix-input";
  }
  return result;
}

FailureOr<Value> qc::createFixedInput(BlockArgument input, const ShapeOptions::Fixed &fixed) {
  auto function = cast<func::FuncOp>(input.getOwner()->getParentOp());
  MLIRContext *context = input.getContext();
  Location loc = NameLoc::get(StringAttr::get(context, "input '" + fixed.name + "'"));
  Tensor given(parseElementName(context, fixed.elementName), fixed.shape);
  llvm::copy(fixed.bytes, given.getMutableBytes().begin());
  FailureOr<Tensor> tensor = convert(loc, given, getElementTypeOrSelf(input));
  if (failed(tensor))
    return failure();
  Dims dims = getGivenDims(function, input.getArgNumber());
  if (!llvm::all_of(dims, [](const Dim &size) { return size.getConstant(); }))
    return emitError(loc) << "has the open shape " << formatDims(dims)
                          << ", which one number cannot fill; give --fix-input an array, or fix "
                             "the sizes with --dim";
  auto builder = OpBuilder::atBlockBegin(input.getOwner());
  Value constant = ConstantOp::create(builder, loc, tensor->toAttr());
  if (getDims(constant) == getDims(input))
    return constant;
  return BroadcastOp::create(builder, loc, constant, getDims(input)).getResult();
}

LogicalResult qc::removeFixedInputs(func::FuncOp function, const FixedInputs &constants) {
  llvm::BitVector removed(function.getNumArguments());
  for (auto [input, constant] : constants) {
    input.replaceAllUsesWith(constant);
    removed.set(input.getArgNumber());
  }
  return removed.none() ? success() : function.eraseArguments(removed);
}
