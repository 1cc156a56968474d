// Registration.

#include "mlir/IR/DialectImplementation.h"
#include "quantc/CodeGen/Dialect/Ops.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::plan;

#include "quantc/CodeGen/Dialect/Dialect.cpp.inc"
#include "quantc/CodeGen/Dialect/Enums.cpp.inc"
#include "quantc/CodeGen/Dialect/Interfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "quantc/CodeGen/Dialect/Attributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "quantc/CodeGen/Dialect/Types.cpp.inc"

#define GET_OP_CLASSES
#include "quantc/CodeGen/Dialect/Ops.cpp.inc"

void PlanDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "quantc/CodeGen/Dialect/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "quantc/CodeGen/Dialect/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "quantc/CodeGen/Dialect/Ops.cpp.inc"
      >();
}
