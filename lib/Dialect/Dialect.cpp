// Registration, and the checks that several op families share.

#include "Bytecode.h"
#include "mlir/IR/DialectImplementation.h"
#include "quantc/Dialect/Ops.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;

#include "quantc/Dialect/Dialect.cpp.inc"
#include "quantc/Dialect/Enums.cpp.inc"
#include "quantc/Dialect/Interfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "quantc/Dialect/Attributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "quantc/Dialect/Types.cpp.inc"

#define GET_OP_CLASSES
#include "quantc/Dialect/Ops.cpp.inc"

void QCDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "quantc/Dialect/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "quantc/Dialect/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "quantc/Dialect/Ops.cpp.inc"
      >();
  addInterfaces<BytecodeVersioning>();
}

Operation *QCDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                          Location loc) {
  auto elements = dyn_cast<ElementsAttr>(value);
  if (!elements || elements.getType() != type)
    return nullptr;
  return ConstantOp::create(builder, loc, elements);
}

IntegerAttr qc::getAxisAttr(MLIRContext *context, std::optional<int64_t> axis) {
  if (!axis)
    return {};
  return IntegerAttr::get(IntegerType::get(context, 64, IntegerType::Signed), *axis);
}

bool qc::hasOpenRequirements(Operation *op) {
  bool isOpen = false;
  cast<RequirementsOpInterface>(op).listRequirements([&](ArrayRef<Dim> margins, auto) {
    isOpen |= !llvm::all_of(margins, std::mem_fn(&Dim::isKnownNonNegative));
  });
  return isOpen;
}

LogicalResult qc::verifyAxis(Operation *op, int64_t axis, int64_t rank) {
  if (axis < 0 || axis >= rank)
    return op->emitOpError() << "expects an axis in [0, " << rank << "), got " << axis;
  return success();
}

LogicalResult qc::verifyResultDims(Operation *op, ArrayRef<Dim> expected) {
  Dims actual = getDims(op->getResult(0));
  if (!llvm::equal(actual, expected))
    return op->emitOpError() << "expects a result of shape " << formatDims(expected) << ", got "
                             << formatDims(actual);
  return success();
}
