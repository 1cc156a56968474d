// The ops that need more than one point of their nest. Each has a kernel of its own kind.

#ifndef QUANTC_CODEGEN_DIALECT_ANCHOROPS_TD
#define QUANTC_CODEGEN_DIALECT_ANCHOROPS_TD

include "quantc/CodeGen/Dialect/Base.td"

/// `kind` and `byRows` answer the interface's questions.
class Plan_AnchorOp<string mnemonic, string kind, code byRows, list<Trait> traits = []>
    : Plan_Op<mnemonic, traits # [Plan_AnchorOpInterface, HasParent<"NestOp">]> {
  let extraClassDeclaration = "StringRef getKindName() { return \"" # kind # "\"; }\n"
      # "bool worksByRows();";
  let extraClassDefinition = "bool $cppClass::worksByRows() { return " # byRows # "; }";
}

def Plan_SoftmaxOp : Plan_AnchorOp<"softmax", "rows", "true"> {
  let summary = "`qc.softmax` along the nest's last axis";
  let description = [{
    If `rows` is given, the op keeps its intermediate values there. It overwrites an element after
    it has computed the input at that point, and is done with it before the nest stores at that
    point. The view must have (C1) rows of floats that are padded to multiples of 16.

        %1 = plan.softmax %0 in %scores : !plan.view<f32>
  }];
  let arguments = (ins Plan_Float:$input, Arg<Optional<Plan_View>, "", [MemRead, MemWrite]>:$rows);
  let results = (outs Plan_Float:$result);
  let assemblyFormat = "$input (`in` $rows^ `:` type($rows))? attr-dict";
  let hasVerifier = 1;
}

def Plan_LayerNormOp : Plan_AnchorOp<"layer_norm", "rows", "true", [Pure]> {
  let summary = "`qc.layer_norm` along the nest's last axis";
  let arguments = (ins Plan_Float:$input, F32Attr:$epsilon);
  let results = (outs Plan_Float:$result);
  let assemblyFormat = "$input `epsilon` $epsilon attr-dict";
}

def Plan_ReduceOp : Plan_AnchorOp<"reduce", "reduction",
    "getAxis() == llvm::size(getParentOp().getShape().getElements()) - 1",
    [Plan_IsElementOf<"input", "into">]> {
  let summary = "Combines the values along one axis, in the order of `qc.sum`";
  let description = "Stores the total at position zero of (C1) an axis of the nest.";
  let arguments = (ins QC_Combiner:$combiner, Plan_Scalar:$input, SI64Attr:$axis,
                       Arg<Plan_View, "", [MemWrite]>:$into);
  let assemblyFormat = "$combiner $input `axis` $axis `into` $into attr-dict `:` type($into)";
  let hasVerifier = 1;
}

def Plan_RunningSumOp : Plan_AnchorOp<"running_sum", "reduction", "false",
                                      [Plan_IsElementOf<"input", "into">]> {
  let summary = "Stores `qc.running_sum` along (C1) an axis of the nest";
  let arguments = (ins Plan_Scalar:$input, SI64Attr:$axis, Arg<Plan_View, "", [MemWrite]>:$into);
  let assemblyFormat = "$input `axis` $axis `into` $into attr-dict `:` type($into)";
  let hasVerifier = 1;
}

def Plan_TopKOp : Plan_AnchorOp<"top_k", "top_k", "false"> {
  let summary = "Stores `qc.top_k` of the last axis, at its first `count` positions";
  let arguments = (ins Plan_Scalar:$input, QC_DimAttr:$count, Arg<Plan_View, "", [MemWrite]>:$into);
  let assemblyFormat = [{
    $input `count` $count `into` $into attr-dict `:` type($input) `,` type($into)
  }];
}

def Plan_FindOp : Plan_AnchorOp<"find", "find", "false"> {
  let summary = "Stores `qc.find` of (C1) the nest's only axis, at its first `count` positions";
  let arguments = (ins 0DTensorOf<[I1]>:$input, QC_DimAttr:$count,
                       Arg<Plan_View, "", [MemWrite]>:$into);
  let assemblyFormat = [{
    $input `count` $count `into` $into attr-dict `:` type($input) `,` type($into)
  }];
  let hasVerifier = 1;
}

def Plan_SuppressOp : Plan_AnchorOp<"suppress", "suppress", "false", [Pure]> {
  let summary = "`qc.suppress` along (C1) the nest's only axis";
  let arguments = (ins Plan_Float:$top, Plan_Float:$left, Plan_Float:$bottom, Plan_Float:$right,
                       Plan_Float:$max_overlap, QC_DimAttr:$limit);
  let results = (outs 0DTensorOf<[I1]>:$result);
  let assemblyFormat = [{
    $top `,` $left `,` $bottom `,` $right `above` $max_overlap `limit` $limit attr-dict `:`
    type($result)
  }];
  let hasVerifier = 1;
}

def Plan_ScatterOp : Plan_AnchorOp<"scatter", "scatter", "false",
                                   [Plan_IsElementOf<"update", "into">]> {
  let summary = "Combines a value with the element that is `index` rows into the view";
  let description = [{
    The nest has (C1) two axes, the updates and their columns. The updates are applied in order, and
    an index is treated as in `plan.look_up`.
  }];
  let arguments = (ins QC_Combiner:$combiner, Plan_Scalar:$update, Plan_Index:$index,
                       Arg<Plan_View, "", [MemRead, MemWrite]>:$into, QC_DimAttr:$rows,
                       OptionalAttr<StrAttr>:$message);
  let assemblyFormat = [{
    $combiner $update `into` $into `[` $index `]` `rows` $rows (`fails` $message^)? attr-dict `:`
    type($into) `,` type($index)
  }];
  let hasVerifier = 1;
}

def Plan_LinearAttentionOp : Plan_AnchorOp<"linear_attention", "linear_attention", "false"> {
  let summary = "Stores both results of `qc.linear_attention`";
  let description = [{
    The nest (C1) ends in the tokens, the rows of the state and its columns. All views (C2) are of
    floats, and have a stride of zero along the axes that their tensors lack.

        plan.linear_attention %q, %k, %v decays %d from %s into %y, %next rates %b
            : !plan.view<f32>, !plan.view<f32>, ...
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$queries, Arg<Plan_View, "", [MemRead]>:$keys,
                       Arg<Plan_View, "", [MemRead]>:$values, Arg<Plan_View, "", [MemRead]>:$decays,
                       Arg<Plan_View, "", [MemRead]>:$state, Arg<Plan_View, "", [MemWrite]>:$outputs,
                       Arg<Plan_View, "", [MemWrite]>:$finalState,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$rates);
  let assemblyFormat = [{
    $queries `,` $keys `,` $values `decays` $decays `from` $state `into` $outputs `,` $finalState
    (`rates` $rates^)? attr-dict `:` type(operands)
  }];
  let hasVerifier = 1;
}

defvar Plan_Tile = ConfinedAttr<DenseI64ArrayAttr,
                                [DenseArrayCount<2>, DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>;

def Plan_PackOp : Plan_AnchorOp<"pack", "pack", "false", [AllTypesMatch<["source", "panels"]>]> {
  let summary = "Copies matrices into panels, for a `tile` of so many rows and panels";
  let description = [{
    The nest (C1) ends in the depth and the columns. `panels` points at each matrix. A state has the
    panels of a float product, whatever its type. A cache (C2) of floats, halves or signed bytes gains
    rows or columns. With `depth_capacity`, its panels lie as far apart as for that depth.
    With `first_column`, so many columns are packed already, and these follow them.
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$source,
                       Arg<Plan_View, "", [MemWrite]>:$panels, Plan_Tile:$tile,
                       OptionalAttr<SI64Attr>:$depth_capacity,
                       OptionalAttr<QC_DimAttr>:$first_column);
  let assemblyFormat = [{
    $source `into` $panels `tile` $tile (`depth_capacity` $depth_capacity^)?
    (`first_column` $first_column^)? attr-dict `:` type($source)
  }];
  let hasVerifier = 1;
}

#endif
