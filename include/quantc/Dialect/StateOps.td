// What a generator keeps from one run to the next.

#ifndef QUANTC_DIALECT_STATEOPS_TD
#define QUANTC_DIALECT_STATEOPS_TD

include "quantc/Dialect/Base.td"

def QC_Cache : TypeDef<QC_Dialect, "Cache"> {
  let mnemonic = "cache";
  let summary = "a cache";
  let description = [{
    A KV cache: a tensor that only grows, along `axis`, to at most `capacity` positions. `contents`
    is the type of the positions that it holds, and gives the type in which elements are stored.
    Requires (C1) `0 <= axis < rank` and (C2) a positive capacity.

        !qc.cache<tensor<2x?x64xf16, #qc.dims<past>>, axis 1, capacity 4096>
  }];
  let parameters = (ins "RankedTensorType":$contents, "int64_t":$axis, "int64_t":$capacity);
  let assemblyFormat = "`<` $contents `,` `axis` $axis `,` `capacity` $capacity `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The number of positions that the cache holds.
    Dim getLength() const { return getDims(getContents())[getAxis()]; }
    CacheType withLength(const Dim &length) const;
  }];
}

def QC_State : TypeDef<QC_Dialect, "State"> {
  let mnemonic = "state";
  let summary = "a state that is replaced as a whole";
  let description = [{
    A recurrent state, the last inputs of a convolution, or a sliding window. Its sizes may depend
    on the number of earlier tokens, as a window's do.

        !qc.state<tensor<?x64xf32, #qc.dims<min(past, 3)>>>
  }];
  let parameters = (ins "RankedTensorType":$contents);
  let assemblyFormat = "`<` $contents `>`";
  let genVerifyDecl = 1;
}

def QC_StateOp : QC_Op<"state"> {
  let summary = "A cache or a state, as the run before left it";
  let description = [{
    In the first run of a sequence, each element is zero. `past` and `present` name the input and
    the output of the decoder that the state stands for, or for a part of which it stands.

    Every run must append to each cache once, and update each other state once. The exception is a
    `constant` state, which (C1) is no cache. Only the first run of a sequence may update it, as
    with what an encoder computes. `qc-pack-states` marks as `packed` (C2) a cache or a constant
    state whose last two axes are stored as the right operand of a product.

        %keys = qc.state "past.0.key" -> "present.0.key"
            : !qc.cache<tensor<2x?x64xf32, #qc.dims<past>>, axis 1, capacity 4096>
  }];
  let arguments = (ins StrAttr:$past, StrAttr:$present, UnitAttr:$constant, UnitAttr:$packed);
  let results = (outs Res<AnyTypeOf<[QC_Cache, QC_State]>, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $past `->` $present (`constant` $constant^)? (`packed` $packed^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def QC_CacheAppendOp : QC_Op<"cache_append",
    [MemoryEffects<[MemWrite]>, DeclareOpInterfaceMethods<QC_RequirementsOpInterface>]> {
  let summary = "Adds positions to the end of a cache";
  let description = [{
    The result holds `concat(contents, values)` along the cache's axis, and the next run finds it
    so. The values have (C1) the cache's element type and its other sizes. The result is (C2) the
    same cache with the sum of the lengths. In the first run of a sequence, where the cache is
    empty, it may have the length of `values`. A run checks that the result fits the capacity.

        %all = qc.cache_append %keys, %new
            : !qc.cache<tensor<?x64xf32, #qc.dims<past>>, axis 0, capacity 4096>, tensor<1x64xf32>
            -> !qc.cache<tensor<?x64xf32, #qc.dims<past + 1>>, axis 0, capacity 4096>
  }];
  let arguments = (ins QC_Cache:$cache, QC_Tensor:$values);
  let results = (outs QC_Cache:$result);
  let assemblyFormat = "operands attr-dict `:` type(operands) `->` qualified(type($result))";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getAxis() { return getType().getAxis(); }
    /// The position of the first of the values.
    Dim getStart() { return getType().getLength() - getDims(getValues())[getAxis()]; }
  }];
}

def QC_StateUpdateOp : QC_Op<"state_update", [MemoryEffects<[MemWrite]>]> {
  let summary = "Replaces a state";
  let description = [{
    The result holds (C1) `values`, and the next run finds it so. They have (C2) the state's element
    type and rank. The operand keeps the old contents for the rest of the run.

        %next = qc.state_update %h, %y
            : !qc.state<tensor<64xf32>>, tensor<64xf32> -> !qc.state<tensor<64xf32>>
  }];
  let arguments = (ins QC_State:$state, QC_Tensor:$values);
  let results = (outs QC_State:$result);
  let assemblyFormat = "operands attr-dict `:` type(operands) `->` qualified(type($result))";
  let hasVerifier = 1;
}

class QC_ReadOp<string mnemonic, Type source> : QC_Op<mnemonic, [Pure]> {
  let arguments = (ins source:$source);
  let results = (outs QC_Tensor:$result);
  let assemblyFormat = "$source attr-dict `:` qualified(type($source)) `->` type($result)";
  let hasVerifier = 1;
}

def QC_CacheReadOp : QC_ReadOp<"cache_read", QC_Cache> {
  let summary = "The positions that a cache holds";
  let description = [{
    The result is (C1) the contents. `f16`, `bf16` and `i8` may be read as `f32`, which is exact.

        %k = qc.cache_read %all : !qc.cache<tensor<?x64xf16, #qc.dims<past>>, axis 0, capacity 4096>
            -> tensor<?x64xf32, #qc.dims<past>>
  }];
}

def QC_StateReadOp : QC_ReadOp<"state_read", QC_State> {
  let summary = "The tensor that a state holds";
  let description = [{
    The result is (C1) the contents. `f16`, `bf16` and `i8` may be read as `f32`, which is exact.

        %x = qc.state_read %h : !qc.state<tensor<64xf32>> -> tensor<64xf32>
  }];
}

#endif
