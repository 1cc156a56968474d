// Ops that bring values and facts into a function: constants, sizes and module state.

#ifndef QUANTC_DIALECT_SOURCEOPS_TD
#define QUANTC_DIALECT_SOURCEOPS_TD

include "quantc/Dialect/Base.td"

def QC_ConstantOp : QC_Op<"constant", [ConstantLike, Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "A tensor known at compile time";
  let description = [{
    The value is (C1) a `dense` attribute, or a `dense_resource` whose data has the type's size.

        %w = qc.constant dense<[1, 2]> : tensor<2xi8>
  }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs QC_Tensor:$result);
  let builders = [OpBuilder<(ins "ElementsAttr":$value),
                            [{ build($_builder, $_state, value.getType(), value); }]>];
  let assemblyFormat = "attr-dict $value";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def QC_SizesOp : QC_Op<"sizes", [Pure, QC_Pointwise]> {
  let summary = "Integers that follow from the sizes of the inputs";
  let description = [{
    The result (C1) has rank 0 or 1 and one element for each of `values`.

        %shape = qc.sizes <batch, seq, 384> : tensor<3xi64>
  }];
  let arguments = (ins QC_DimsAttr:$values);
  let results = (outs QC_IndexTensor:$result);
  let assemblyFormat = "$values attr-dict `:` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def QC_IotaOp : QC_Op<"iota", [Pure, QC_Pointwise]> {
  let summary = "Counts from zero";
  let description = [{
    `result[i] = i`. The result (C1) has rank 1.

        %positions = qc.iota : tensor<?xi64, #qc.dims<seq>>
  }];
  let results = (outs QC_IndexTensor:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def QC_SeedOp : QC_Op<"seed", [Pure, QC_Pointwise]> {
  let summary = "The two numbers from which a run's random operators draw";
  let description = [{
    The first is the run's seed, and the second the number of its stream. Unless the caller gives
    them, each run has a new seed and stream 0. Both stay the same throughout a run, so two of
    these ops are equal, but neither is a constant.

        %seed = qc.seed : tensor<2xi64>
  }];
  let results = (outs ConfinedType<AnyRankedTensor,
      [CPred<"$_self == ::mlir::RankedTensorType::get({2}, ::mlir::IntegerType::get($_self.getContext(), 64))">],
      "tensor<2xi64>", "::mlir::RankedTensorType">:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def QC_RequireOp : QC_Op<"require"> {
  let summary = "A condition on sizes";
  let description = [{
    A run is refused with `message` if `margin` is negative. That is checked before any op executes,
    unless this one lies in a region or `margin` has a late symbol.

        qc.require <512 - seq>, "the position table has 512 rows"
  }];
  let arguments = (ins QC_DimAttr:$margin, StrAttr:$message);
  let assemblyFormat = "$margin `,` $message attr-dict";
  let hasCanonicalizeMethod = 1;
}

def QC_JoinSizesOp : QC_Op<"join_sizes", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Defines a symbol as the size that several sizes broadcast to";
  let description = [{
    Throughout the function, `symbol` is the first of `members` that is not 1, or else 1. Such a
    symbol is called a *join*. (C1) No input and no other `qc.join_sizes` defines it. (C2) Each
    member is a number or the size of an input.

    Importers write this op, and `qc-hoist-broadcasts` removes it.

        qc.join_sizes "rows" = <batch, masks>
  }];
  let arguments = (ins StrAttr:$symbol, QC_DimsAttr:$members);
  let assemblyFormat = "$symbol `=` $members attr-dict";
  let hasVerifier = 1;
}

def QC_RequireBroadcastOp : QC_Op<"require_broadcast",
    [HasParent<"::mlir::func::FuncOp">, DeclareOpInterfaceMethods<QC_RequirementsOpInterface>]> {
  let summary = "Requires that a size is either 1 or another size";
  let description = [{
    A run is refused unless `from` is 1 or equals `to`. (C1) Each symbol in them is the size of an
    input, or a join.

    Importers write this op, and `qc-hoist-broadcasts` removes it.

        qc.require_broadcast <masks> to <rows>
  }];
  let arguments = (ins QC_DimAttr:$from, QC_DimAttr:$to);
  let assemblyFormat = "$from `to` $to attr-dict";
  let hasVerifier = 1;
}

def QC_GlobalOp : QC_Op<"global", [Symbol, HasParent<"ModuleOp">]> {
  let summary = "The state of a source module";
  let description = [{
    Dictionaries stand for submodules and arrays for tuples, such as packed parameters. The leaves
    are tensors and numbers.

        qc.global @model = {fc = {scale = 0.5 : f64, packed = [dense<1> : tensor<4x8xi8>]}}
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, AnyAttr:$value);
  let assemblyFormat = "attr-dict $sym_name `=` $value";
}

def QC_StatePath : TypedArrayAttrBase<AnyAttrOf<[StrAttr, I64Attr]>, "names and tuple positions">;

def QC_GetAttrOp : QC_Op<"get_attr", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads module state";
  let description = [{
    Follows `path` from a `qc.global`. A number is read as a tensor of rank 0. Only
    `qc-inline-qparams` gives this op a value; it cannot be executed.

        %scale = qc.get_attr @model ["fc", "scale"] : tensor<f32>
  }];
  let arguments = (ins FlatSymbolRefAttr:$global, QC_StatePath:$path);
  let results = (outs QC_Tensor:$result);
  let assemblyFormat = "$global $path attr-dict `:` type($result)";
}

def QC_SetAttrOp : QC_Op<"set_attr", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes module state";
  let description = [{
    Records that the source model changes its own state, so that the state is not mistaken for a
    constant.

        qc.set_attr @model ["fc", "scale"], %new : tensor<f32>
  }];
  let arguments = (ins FlatSymbolRefAttr:$global, QC_StatePath:$path, QC_Tensor:$value);
  let assemblyFormat = "$global $path `,` $value attr-dict `:` type($value)";
}

#endif
