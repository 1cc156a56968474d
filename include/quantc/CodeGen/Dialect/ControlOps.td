// What the runtime does between dispatches, in a model with branches, loops or late sizes.

#ifndef QUANTC_CODEGEN_DIALECT_CONTROLOPS_TD
#define QUANTC_CODEGEN_DIALECT_CONTROLOPS_TD

include "quantc/CodeGen/Dialect/Base.td"

def Plan_ReadSizeOp : Plan_Op<"read_size"> {
  let summary = "Sets a late symbol to an `i64` or a boolean in memory";
  let description = [{
    `offset` counts bytes. A value that `qc.bind_size` does not take fails the run with `message`.
    A symbol is late if the signature does not define it, and is zero until it is set.
  }];
  let arguments = (ins StrAttr:$symbol, Plan_Buffer:$buffer, QC_DimAttr:$offset,
                       TypeAttrOf<AnyTypeOf<[I1, I64]>>:$element, StrAttr:$message);
  let assemblyFormat = [{
    $symbol `from` $buffer `offset` $offset `fails` $message attr-dict `:` type($buffer) `->` $element
  }];
}

def Plan_SetSizesOp : Plan_Op<"set_sizes"> {
  let summary = "Sets late symbols, (C1) each to one of `values`, all at once";
  let arguments = (ins StrArrayAttr:$symbols, QC_DimsAttr:$values, StrAttr:$label);
  let assemblyFormat = "$symbols `=` $values `for` $label attr-dict";
  let hasVerifier = 1;
}

def Plan_CheckOp : Plan_Op<"check"> {
  let summary = "Fails the run with `message` if `margin` is negative";
  let arguments = (ins QC_DimAttr:$margin, StrAttr:$message);
  let assemblyFormat = "$margin `,` $message attr-dict";
}

def Plan_IfOp : Plan_Op<"if", [NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "Runs the first region if a size is positive, and otherwise the second";
  let arguments = (ins QC_DimAttr:$condition);
  let regions = (region SizedRegion<1>:$thenRegion, SizedRegion<1>:$elseRegion);
  let assemblyFormat = "$condition attr-dict-with-keyword $thenRegion `else` $elseRegion";
}

def Plan_WhileOp : Plan_Op<"while", [NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "Repeats a region while a size is positive";
  let arguments = (ins QC_DimAttr:$condition);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$condition attr-dict-with-keyword $region";
}

def Plan_RaggedLoopOp : Plan_Op<"ragged_loop", [NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "Runs a region for each piece of a range, in any order";
  let description = [{
    The buffer holds `count + 1` offsets as `i64`, from byte `offset` on. The symbols are as in
    `qc.ragged_loop`, and offsets that it refuses fail the run with `message`.

    No step may write what another one uses, except for the buffers that the region allocates.
    Several threads may do steps at once, each with its own such buffers.
  }];
  let arguments = (ins StrAttr:$counter, StrAttr:$start, StrAttr:$length, Plan_Buffer:$buffer,
                       QC_DimAttr:$offset, QC_DimAttr:$count, QC_DimAttr:$total, StrAttr:$message);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $counter `,` $start `,` $length `in` $buffer `offset` $offset `count` $count `to` $total
    `fails` $message `:` type($buffer) attr-dict-with-keyword $region
  }];
}

def Plan_BatchLoopOp : Plan_Op<"batch_loop", [NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "Runs a region for each run of a generator's batch";
  let description = [{
    The symbols are as in a batch loop of `qc.ragged_loop`, and are the same in all loops of a
    variant. In a step, `plan.input`, `plan.state` and the sizes of the inputs are those of its run.
    Threads share the steps as in `plan.ragged_loop`, but those of one sequence keep their order.
  }];
  let arguments = (ins StrAttr:$counter, StrAttr:$start, StrAttr:$length);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$counter `,` $start `,` $length attr-dict-with-keyword $region";
}

def Plan_GrowOp : Plan_Op<"grow"> {
  let summary = "Gives a buffer room for so many bytes, and keeps its content";
  let arguments = (ins Plan_BufferIn<"Arena">:$buffer, QC_DimAttr:$bytes);
  let assemblyFormat = "$buffer `to` $bytes attr-dict";
}

def Plan_SwapOp : Plan_Op<"swap"> {
  let summary = "Exchanges the memory of two buffers, so that a loop copies no state";
  let arguments = (ins Plan_BufferIn<"Arena">:$first, Plan_BufferIn<"Arena">:$second);
  let assemblyFormat = "$first `,` $second attr-dict";
}

def Plan_PublishOp : Plan_Op<"publish", [HasParent<"VariantOp">]> {
  let summary = "Makes a buffer an output whose size is late";
  let arguments = (ins Plan_BufferIn<"Arena">:$buffer, I32Attr:$index);
  let assemblyFormat = "$buffer `as` $index attr-dict";
}

#endif
