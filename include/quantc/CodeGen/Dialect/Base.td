#ifndef QUANTC_CODEGEN_DIALECT_BASE_TD
#define QUANTC_CODEGEN_DIALECT_BASE_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "quantc/CodeGen/Dialect/Enums.td"
include "quantc/CodeGen/Dialect/Interfaces.td"
include "quantc/Dialect/Base.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::mlir::qc::plan";
  let summary = "A model as loop nests over buffers";
  let description = [{
    A planned module has one `plan.signature`, and one `plan.variant` for each target. A variant
    declares buffers, and lists in order the loop nests that fill them. `plan-outline-kernels` then
    moves each nest into a `plan.kernel`, and leaves a `plan.dispatch` in its place.

    The body of a nest describes one point of its loops. Its values are tensors of rank 0, and its
    arithmetic is that of the pointwise `qc` ops. Sizes, offsets and strides are written as in
    `#qc.dim`.
  }];
  let dependentDialects = ["::mlir::qc::QCDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Plan_Op<string mnemonic, list<Trait> traits = []> : Op<Plan_Dialect, mnemonic, traits>;

def Plan_Buffer : TypeDef<Plan_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "bytes in memory";
  let description = [{
    The place is `input`, `output`, `arena`, `weights`, `state` for what a generator keeps, or
    `scratch` for a thread's own memory.
  }];
  let parameters = (ins EnumParameter<Plan_Place>:$place);
  let assemblyFormat = "`<` $place `>`";
  let extraClassDeclaration = [{
    /// Whether a kernel may read, and ignore, up to QC_OVERREAD bytes past the end.
    bool allowsOverread() const {
      return getPlace() != Place::Input && getPlace() != Place::Output;
    }
  }];
}

class Plan_BufferIn<string place> : ConfinedType<Plan_Buffer,
    [CPred<"::llvm::cast<BufferType>($_self).getPlace() == Place::" # place>],
    "buffer in the " # !tolower(place), "::mlir::qc::plan::BufferType">,
    BuildableType<"BufferType::get($_builder.getContext(), Place::" # place # ")">;

def Plan_View : TypeDef<Plan_Dialect, "View"> {
  let mnemonic = "view";
  let summary = "one element of a buffer for each point of a nest";
  let parameters = (ins "Type":$element);
  let assemblyFormat = "`<` $element `>`";
}

def Plan_Scalar : 0DTensorOf<[F32, F64, F16, BF16, I1, QC_Integer]>;
def Plan_Float : 0DTensorOf<[F32]>,
                 BuildableType<"RankedTensorType::get({}, $_builder.getF32Type())">;
def Plan_Index : 0DTensorOf<[I32, I64]>;

class Plan_IsElementOf<string scalar, string view> : TypesMatchWith<
    scalar # " has the element type of " # view, view, scalar,
    "RankedTensorType::get({}, ::llvm::cast<ViewType>($_self).getElement())">;

def Plan_LaunchAttr : AttrDef<Plan_Dialect, "Launch"> {
  let mnemonic = "launch";
  let summary = "What the runtime needs to call a kernel";
  let description = [{
    The number of tasks, the bytes of scratch memory for each thread, an estimate of the cycles for
    all tasks together, and the multiply-adds in int8, in int16 and in float.
  }];
  let parameters = (ins "DimAttr":$tasks, "DimAttr":$scratch, "DimAttr":$cycles, "DimAttr":$int8,
                        "DimAttr":$int16, "DimAttr":$f32);
  let assemblyFormat = "`<` struct(params) `>`";
}

#endif
