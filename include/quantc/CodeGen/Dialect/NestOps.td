// Loop nests, and the ops by which a point of one reaches memory.

#ifndef QUANTC_CODEGEN_DIALECT_NESTOPS_TD
#define QUANTC_CODEGEN_DIALECT_NESTOPS_TD

include "quantc/CodeGen/Dialect/Base.td"

def Plan_NestOp : Plan_Op<"nest", [NoRegionArguments, NoTerminator, RecursiveMemoryEffects,
                                   SingleBlock]> {
  let summary = "Computes its body at each point of a shape";
  let description = [{
    The points may be computed in any order, and at once. The body has (C1) at most one anchor, and
    takes (C2) only buffers from above.

        plan.nest <rows, 64> {
          %from = plan.view %x offset <0> strides <64, 1> : <input> -> <f32>
          %to = plan.view %y offset <0> strides <1, rows> : <output> -> <f32>
          %0 = plan.load %from : <f32>
          %1 = qc.exp %0 : tensor<f32>
          plan.store %1, %to : <f32>
        }
  }];
  let arguments = (ins QC_DimsAttr:$shape);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$shape attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    Dims getDims() { return getShape().toDims(); }
    /// Null if the nest is pointwise.
    AnchorOpInterface getAnchor();
    /// What a profile calls the nest's kernel.
    StringRef getKindName();
    /// The ops that compute or load a value at each point.
    int64_t countComputations();
    /// Whether its rows are short and many, and each lies just after the one before when stored.
    bool storesShortRowsTogether();
  }];
}

def Plan_ChainOp : Plan_Op<"chain", [NoRegionArguments, NoTerminator, RecursiveMemoryEffects,
                                     SingleBlock]> {
  let summary = "Takes one row block at a time through several nests";
  let description = [{
    The body has (C1) only nests, its stages, and row buffers. A stage's last two axes are its rows
    and columns. Each (C2) works by rows, and has `rows` rows in each of `matrices` matrices. A row
    block has about `block_rows` rows of one matrix, or fewer where threads would lack tasks.

        plan.chain <batch> x <seq> by 24 {
          %scores = plan.row_buffer <4 * seq>
          plan.nest <batch, seq, seq> { ... }
          plan.nest <batch, seq, 64> { ... }
        }
  }];
  let arguments = (ins QC_DimAttr:$matrices, QC_DimAttr:$rows,
                       ConfinedAttr<SI64Attr, [IntPositive]>:$block_rows);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$matrices `x` $rows `by` $block_rows attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Plan_RowBufferOp : Plan_Op<"row_buffer", [HasParent<"ChainOp">]> {
  let summary = "A matrix of which only the current row block exists";
  let description = "Views count rows from the start of the matrix. `bytes` is the size of one row.";
  let arguments = (ins QC_DimAttr:$bytes);
  let results = (outs Res<Plan_BufferIn<"Scratch">, "", [MemAlloc]>:$result);
  let assemblyFormat = "$bytes attr-dict";
}

class Plan_PointOp<string mnemonic, list<Trait> traits = []>
    : Plan_Op<mnemonic, traits # [HasParent<"NestOp">]>;

def Plan_ViewOp : Plan_PointOp<"view", [Pure]> {
  let summary = "Element `offset + dot(point, strides)` of a buffer";
  let description = "There is (C1) a stride for each axis of the nest.";
  let arguments = (ins Plan_Buffer:$buffer, QC_DimAttr:$offset, QC_DimsAttr:$strides);
  let results = (outs Plan_View:$result);
  let builders = [OpBuilder<(ins "const Access &":$access)>];
  let assemblyFormat = [{
    $buffer `offset` $offset `strides` $strides attr-dict `:` type($buffer) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Layout getLayout() { return {getOffset().getValue(), getStrides().toDims()}; }
    void setLayout(const Layout &layout);
    bool isWritten();
  }];
}

def Plan_LoadOp : Plan_PointOp<"load", [Plan_IsElementOf<"result", "view">]> {
  let summary = "Reads the point's element";
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$view);
  let results = (outs Plan_Scalar:$result);
  let assemblyFormat = "$view attr-dict `:` type($view)";
}

def Plan_StoreOp : Plan_PointOp<"store", [Plan_IsElementOf<"value", "view">]> {
  let summary = "Writes the point's element";
  let description = "In an output, each NaN is given the bits `0x7fc00000`.";
  let arguments = (ins Plan_Scalar:$value, Arg<Plan_View, "", [MemWrite]>:$view);
  let assemblyFormat = "$value `,` $view attr-dict `:` type($view)";
}

def Plan_PositionOp : Plan_PointOp<"position", [Pure]> {
  let summary = "The point's coordinate on the last axis";
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Plan_LookUpOp : Plan_PointOp<"look_up", [Plan_IsElementOf<"result", "table">]> {
  let summary = "Reads the element that lies `index * stride` after the point's";
  let description = [{
    A negative index counts from `rows`. One that is outside them fails the run with `message`.

        %1 = plan.look_up %table[%0] rows <9> stride <4> fails "bad id" : <f32>, tensor<i64>
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$table, Plan_Index:$index, QC_DimAttr:$rows,
                       QC_DimAttr:$stride, OptionalAttr<StrAttr>:$message);
  let results = (outs Plan_Scalar:$result);
  let assemblyFormat = [{
    $table `[` $index `]` `rows` $rows `stride` $stride (`fails` $message^)? attr-dict `:`
    type($table) `,` type($index)
  }];
}

def Plan_MapBytesOp : Plan_PointOp<"map_bytes", [Plan_IsElementOf<"result", "table">]> {
  let summary = "Looks up a byte, as unsigned, in the 256 bytes at the start of a view";
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$table, 0DTensorOf<[I8, UI8]>:$input);
  let results = (outs 0DTensorOf<[I8, UI8]>:$result);
  let assemblyFormat = "$table `[` $input `]` attr-dict `:` type($table) `,` type($input)";
}

def Plan_WidenRangeOp : Plan_PointOp<"widen_range"> {
  let summary = "Widens a lowest and a highest float to hold the point's value";
  let description = [{
    The two floats are the first of the view, which all points share, and they must start as zeros.
    NaN is ignored.
  }];
  let arguments = (ins Plan_Float:$value, Arg<Plan_View, "", [MemRead, MemWrite]>:$range);
  let assemblyFormat = "$value `,` $range attr-dict `:` type($range)";
}

#endif
