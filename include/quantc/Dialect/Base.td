#ifndef QUANTC_DIALECT_BASE_TD
#define QUANTC_DIALECT_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "quantc/Dialect/Interfaces.td"

def QC_Dialect : Dialect {
  let name = "qc";
  let cppNamespace = "::mlir::qc";
  let summary = "Tensor programs with explicit quantization";
  let description = [{
    A model is one `func.func` of ops on ranked tensors. `qc.name` attributes name
    its arguments and results. An op's location names the source node that it came from.

    Elements are `f32`, `f64`, `i1`, or integers of 8 to 64 bits, where `i8` is signed and `ui8` is
    unsigned. Integer arithmetic wraps. Each float operation rounds once, to nearest even. An `f16`
    or `bf16` tensor can only be cast or viewed.

    A tensor with dynamic sizes lists them in its encoding, as expressions over the sizes of the
    model's inputs: `tensor<?x?x384xf32, #qc.dims<batch, seq>>`. A *late* symbol gets its value
    during the run, from a `qc.bind_size`, `qc.if` or `qc.loop`, and may be used only after that.
    Users know the symbols `batch`, `batch#2` and so on by the one name `batch`.

    The caller may pass a smaller tensor for an argument that has `qc.given_sizes`. With
    `#qc.dims<masks, seq>` there and `#qc.dims<batch, seq>` in the type, the input has `masks` rows,
    and a run first broadcasts it to `batch` rows. If no input has the size `batch` itself, then
    `batch` is the size that all the sizes given in its place broadcast to.
  }];
  let hasConstantMaterializer = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def QC_DimAttr : AttrDef<QC_Dialect, "Dim"> {
  let mnemonic = "dim";
  let summary = "An integer that follows from the sizes of the inputs";
  let description = [{
    Integers and symbols, combined by `+`, `-`, `*`, `floordiv(a, b)`, `min(a, b)` and `max(a, b)`.
    A symbol is an identifier or a string, and is never negative.
  }];
  let parameters = (ins "::mlir::qc::Dim":$value);
  let hasCustomAssemblyFormat = 1;
}

def QC_DimsAttr : AttrDef<QC_Dialect, "Dims"> {
  let mnemonic = "dims";
  let summary = "A list of sizes, each written as in `#qc.dim`";
  let parameters = (ins ArrayRefParameter<"DimAttr">:$elements);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    static DimsAttr fromDims(MLIRContext *context, ArrayRef<Dim> dims);
    Dims toDims() const;
  }];
}

def QC_FormatAttr : AttrDef<QC_Dialect, "Format"> {
  let mnemonic = "format";
  let summary = "The version of a file";
  let description = [{
    A saved module has this as its `qc.format`. It is read before the ops, so a file from a later
    quantc gets an error that says so. A file without it is of version 1.
  }];
  let parameters = (ins "unsigned":$version);
  let assemblyFormat = "`<` $version `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr unsigned kCurrent = 3;
  }];
}

def QC_Combiner : I32EnumAttr<"Combiner", "a way to combine two values", [
    I32EnumAttrCase<"Replace", 0, "replace">, I32EnumAttrCase<"Add", 1, "add">,
    I32EnumAttrCase<"Mul", 2, "mul">, I32EnumAttrCase<"Min", 3, "min">,
    I32EnumAttrCase<"Max", 4, "max">]> {
  let cppNamespace = "::mlir::qc";
}

def QC_Int16Scales : I32EnumAttr<"Int16Scales", "which parts of a right operand share a scale", [
    I32EnumAttrCase<"PerColumn", 0, "per_column">, I32EnumAttrCase<"PerTerm", 1, "per_term">]> {
  let cppNamespace = "::mlir::qc";
}

class QC_TensorOf<list<Type> elements> : ConfinedType<RankedTensorOf<elements>,
    [CPred<"::mlir::qc::namesDynamicSizes($_self)">],
    RankedTensorOf<elements>.summary # " with named sizes", "::mlir::RankedTensorType">;

def QC_Integer : AnyTypeOf<[I8, I16, I32, I64, UI8, UI16, UI32, UI64], "8- to 64-bit integer">;
def QC_Tensor : QC_TensorOf<[F32, F64, F16, BF16, I1, QC_Integer]>;
def QC_FloatTensor : QC_TensorOf<[F32]>;
def QC_RealTensor : QC_TensorOf<[F32, F64]>;
def QC_BoolTensor : QC_TensorOf<[I1]>;
def QC_BitsTensor : QC_TensorOf<[I1, QC_Integer]>;
def QC_NumberTensor : QC_TensorOf<[F32, F64, QC_Integer]>;
def QC_IndexTensor : QC_TensorOf<[I32, I64]>;

class QC_Op<string mnemonic, list<Trait> traits = []> : Op<QC_Dialect, mnemonic, traits> {
  // Bytecode stores attributes by name, so that an op can gain one; see lib/Dialect/Bytecode.h. An
  // op with an `extraClassDefinition` of its own must include `bytecodeMethods` in it.
  bit hasAttributes = !foldl(false, !range(!size(arguments)), found, index,
                             !or(found, !initialized(!getdagarg<Attr>(arguments, index))));
  code bytecodeMethods = !if(hasAttributes, [{
    LogicalResult $cppClass::readProperties(DialectBytecodeReader &reader, OperationState &state) {
      return readNamedProperties<$cppClass>(reader, state);
    }
    void $cppClass::writeProperties(DialectBytecodeWriter &writer) {
      writeNamedProperties(writer, *this);
    }
  }], "");
  let useCustomPropertiesEncoding = 1;
  let extraClassDefinition = bytecodeMethods;
}

class QC_SameElements<list<string> names> : AllMatchSameOperatorTrait<names,
    "::mlir::getElementTypeOrSelf($_self.getType())", "element type">;

/// Each result element follows from one element of each operand; see getFirstResultAxis.
def QC_PointwiseTrait : NativeOpTrait<"Pointwise"> { let cppNamespace = "::mlir::qc"; }
def QC_Pointwise : TraitList<[QC_PointwiseTrait, QC_AxisMapOpInterface]>;

#endif
