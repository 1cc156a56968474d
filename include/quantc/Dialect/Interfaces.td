// What passes ask of an op without knowing which op it is.

#ifndef QUANTC_DIALECT_INTERFACES_TD
#define QUANTC_DIALECT_INTERFACES_TD

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class QC_OpInterface<string name> : OpInterface<name> { let cppNamespace = "::mlir::qc"; }

def QC_ProductOpInterface : QC_OpInterface<"ProductOpInterface"> {
  let description = "Each element of the result is a sum of products of two operands' elements.";
  let methods = [
    InterfaceMethod<"The operand whose rows become the result's.", "::mlir::Value", "getLhs",
                    (ins), "return $_op.getLhs();">,
    InterfaceMethod<"The operand whose columns become the result's.", "::mlir::Value", "getRhs",
                    (ins), "return $_op.getRhs();">,
    InterfaceMethod<"Null if the op has no zero points.", "::mlir::Value", "getLhsZeroPoint",
                    (ins), "return $_op.getLhsZeroPoint();">,
    InterfaceMethod<"Null if the op has no zero points.", "::mlir::Value", "getRhsZeroPoint",
                    (ins), "return $_op.getRhsZeroPoint();">,
    InterfaceMethod<"Set if the op rounds its float operands to 16 bits.",
                    "std::optional<::mlir::qc::Int16Scales>", "getInt16", (ins),
                    "return $_op.getInt16();">,
    InterfaceMethod<"Sets or removes that rounding.", "void", "setInt16",
                    (ins "std::optional<::mlir::qc::Int16Scales>":$scales),
                    "$_op.setInt16(scales);">,
    InterfaceMethod<"The last axis of `rhs` that is summed over.", "int64_t", "getRhsDepthAxis">,
    InterfaceMethod<"The axis of `rhs` that becomes the result's last.", "int64_t",
                    "getRhsColumnAxis">,
    InterfaceMethod<"The number of terms in each sum.", "::mlir::qc::Dim", "getDepth">,
    InterfaceMethod<[{Builds the same kind of product on other operands. If it is float, it is
                      computed as this one is.}], "::mlir::Value", "rebuild",
                    (ins "::mlir::OpBuilder &":$builder, "::mlir::Value":$lhs, "::mlir::Value":$rhs,
                         "::mlir::Type":$element, "::mlir::Value":$lhsZeroPoint,
                         "::mlir::Value":$rhsZeroPoint)>,
  ];
  let extraClassDeclaration = [{
    Value getResult() { return getOperation()->getResult(0); }
    bool isInteger() { return !getElementTypeOrSelf(getResult()).isF32(); }
  }];
}

def QC_ViewOpInterface : QC_OpInterface<"ViewOpInterface"> {
  let description = [{
    Each element of the result is an element of the only operand, at a position that follows from
    the sizes alone. So the result can usually be read from the operand's memory, with no copy.
  }];
  let methods = [
    InterfaceMethod<"The tensor that is viewed.", "::mlir::Value", "getInput">,
    InterfaceMethod<"The result's layout, given the input's; nothing if no strides express it.",
                    "std::optional<::mlir::qc::Layout>", "applyTo",
                    (ins "::mlir::qc::Layout":$input)>,
    InterfaceMethod<"Whether an element of the input may appear several times.", "bool",
                    "repeatsElements">,
    InterfaceMethod<"Whether an element of the input may be missing.", "bool", "dropsElements">,
  ];
}

def QC_AxisOpInterface : QC_OpInterface<"AxisOpInterface"> {
  let description = "The op works along one axis of its first operand, which some ops may omit.";
  let methods = [
    InterfaceMethod<"The axis, if the op has one.", "std::optional<int64_t>", "getOptionalAxis",
                    (ins), "", "return $_op.getAxis();">,
    InterfaceMethod<"Sets or removes the axis, and leaves the types to the caller.", "void",
                    "setOptionalAxis", (ins "std::optional<int64_t>":$axis), "",
                    "$_op.setAxisAttr(::mlir::qc::getAxisAttr($_op.getContext(), axis));">,
  ];
}

def QC_AxisMapOpInterface : QC_OpInterface<"AxisMapOpInterface"> {
  let description = [{
    The op says along which axes it treats positions alone. It has one result and no regions, and its
    operands are tensors. Passes assume that an op without this interface mixes all its axes.
  }];
  let methods = [
    InterfaceMethod<"Which axes of the operands run along which axes of the result.",
                    "::mlir::qc::AxisMap", "getAxisMap">,
  ];
}

/// For an op that defines its own `getAxisMap`, in lib/Dialect/AxisMap.cpp.
def QC_HasAxisMap : TraitList<[DeclareOpInterfaceMethods<QC_AxisMapOpInterface>]>;

def QC_BindingOpInterface : QC_OpInterface<"BindingOpInterface"> {
  let description = "The op gives late symbols their values.";
  let methods = [
    InterfaceMethod<"The names of those symbols.", "::llvm::SmallVector<::llvm::StringRef>",
                    "getBoundSymbols">,
  ];
}

def QC_RequirementsOpInterface : QC_OpInterface<"RequirementsOpInterface"> {
  let description = [{
    The op is valid only for some sizes. A run checks them before it starts. If the op is in a
    region or the sizes are late, it checks them when it reaches the op.
  }];
  let methods = [
    InterfaceMethod<"Calls `require` for each condition.", "void", "listRequirements",
                    (ins "::mlir::qc::RequireFn":$require)>,
  ];
  let extraTraitClassDeclaration = [{
    Speculation::Speculatability getSpeculatability() {
      return hasOpenRequirements(this->getOperation()) ? Speculation::NotSpeculatable
                                                       : Speculation::Speculatable;
    }
  }];
}

/// Replaces `Pure` for an op that can fail a run. Such an op may be erased if nothing uses it, but
/// must not be moved to where it would run more often.
def QC_HasRequirements : TraitList<[NoMemoryEffect, ConditionallySpeculatable,
                                    DeclareOpInterfaceMethods<QC_RequirementsOpInterface>]>;

#endif
