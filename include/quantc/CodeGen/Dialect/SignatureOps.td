// What callers see of a model, on every target.

#ifndef QUANTC_CODEGEN_DIALECT_SIGNATUREOPS_TD
#define QUANTC_CODEGEN_DIALECT_SIGNATUREOPS_TD

include "quantc/CodeGen/Dialect/Base.td"

def Plan_SignatureOp : Plan_Op<"signature", [HasParent<"ModuleOp">, IsolatedFromAbove,
                                             NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "The model's inputs, outputs, symbols and requirements";
  let description = [{
    `plan-emit-kernels` adds `kernel_sizes`, the sizes that kernels load from the runtime's list.

        plan.signature {
          plan.input_port "x" as tensor<?x64xf32, #qc.dims<rows>>
          plan.input_size "rows" input 0 axis 0 likely 1
        }
  }];
  let arguments = (ins OptionalAttr<QC_DimsAttr>:$kernel_sizes);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`kernel_sizes` $kernel_sizes^)? attr-dict-with-keyword $region";
}

class Plan_SignaturePart<string mnemonic> : Plan_Op<mnemonic, [HasParent<"SignatureOp">]>;

def Plan_InputPortOp : Plan_SignaturePart<"input_port"> {
  let summary = "The next input";
  let description = "`given` is as `qc.given_sizes`: the sizes before the input is broadcast.";
  let arguments = (ins StrAttr:$label, TypeAttrOf<QC_Tensor>:$type, OptionalAttr<QC_DimsAttr>:$given);
  let assemblyFormat = "$label (`given` $given^)? attr-dict `as` $type";
}

def Plan_OutputPortOp : Plan_SignaturePart<"output_port"> {
  let summary = "The next output";
  let arguments = (ins StrAttr:$label, TypeAttrOf<QC_Tensor>:$type);
  let assemblyFormat = "$label attr-dict `as` $type";
}

def Plan_GeneratorOp : Plan_SignaturePart<"generator"> {
  let summary = "The model generates tokens, and a sequence holds `context` of them";
  let description = [{
    The first run of a sequence takes at most `first_prefill_chunk` tokens, and each later one at
    most `later_prefill_chunk`. Callers may leave out the input at position `optional_mask`, which
    is then all ones.

    With `batches_later_runs` or `batches_first_runs`, several such runs may share a batch, and the
    output has a row for each. With `chains_runs`, some of them may be of one sequence.
  }];
  let arguments = (ins SI64Attr:$context_length, SI64Attr:$first_prefill_chunk,
                       SI64Attr:$later_prefill_chunk, OptionalAttr<I32Attr>:$optional_mask,
                       UnitAttr:$batches_first_runs, UnitAttr:$batches_later_runs,
                       UnitAttr:$chains_runs);
  let assemblyFormat = [{
    `context` $context_length `prefill_chunks` $first_prefill_chunk `,` $later_prefill_chunk
    (`optional_mask` $optional_mask^)? attr-dict
  }];
}

def Plan_GrowthAttr : AttrDef<Plan_Dialect, "Growth"> {
  let mnemonic = "growth";
  let summary = "Which bytes of a cache its positions take";
  let description = [{
    A cache consists of `segments` segments of `segment_bytes`. Each fills from its start, by
    `step_bytes` for each `step_positions` positions that are begun.
  }];
  let parameters = (ins "DimAttr":$segments, "DimAttr":$segment_bytes, "int64_t":$step_positions,
                        "DimAttr":$step_bytes);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Plan_StatePortOp : Plan_SignaturePart<"state_port"> {
  let summary = "The next cache or state of a generator";
  let description = [{
    The type is that of the contents when the context is full. They are stored `packed` in panels,
    which products read where they lie, or else in row-major order. A product that takes a state
    which is not packed packs all of it in each run. (C1) A cache, and only a cache, has a `growth`.

        plan.state_port "past.0.conv" replaced bytes <512> as tensor<1x64x2xf32>
  }];
  let arguments = (ins StrAttr:$label, Plan_StateKind:$kind, UnitAttr:$packed,
                       TypeAttrOf<QC_Tensor>:$type, QC_DimAttr:$bytes,
                       OptionalAttr<Plan_GrowthAttr>:$growth);
  let assemblyFormat = [{
    $label $kind (`packed` $packed^)? `bytes` $bytes (`growth` $growth^)? attr-dict `as` $type
  }];
  let hasVerifier = 1;
}

def Plan_InputSizeOp : Plan_SignaturePart<"input_size"> {
  let summary = "A symbol that is the size of an input's axis";
  let description = "`likely` is the value to assume where a choice depends on it.";
  let arguments = (ins StrAttr:$symbol, I32Attr:$input, I32Attr:$axis, SI64Attr:$likely);
  let assemblyFormat = "$symbol `input` $input `axis` $axis `likely` $likely attr-dict";
}

def Plan_BroadcastSizeOp : Plan_SignaturePart<"broadcast_size"> {
  let summary = "A symbol for what some other sizes broadcast to";
  let arguments = (ins StrAttr:$symbol, QC_DimsAttr:$sizes, SI64Attr:$likely);
  let assemblyFormat = "$symbol `of` $sizes `likely` $likely attr-dict";
}

def Plan_NamedSizeOp : Plan_SignaturePart<"named_size"> {
  let summary = "A symbol that stands for a formula";
  let description = [{
    `plan-emit-kernels` names the heights of tiles and row blocks, so that counts of tasks stay short.

        plan.named_size "#block_rows.0" = <4 * min(floordiv(rows + 3, 4), 96)>
  }];
  let arguments = (ins StrAttr:$symbol, QC_DimAttr:$value);
  let assemblyFormat = "$symbol `=` $value attr-dict";
}

def Plan_RequirementOp : Plan_SignaturePart<"requirement"> {
  let summary = "A run is refused with `message` if `margin` is negative";
  let arguments = (ins QC_DimAttr:$margin, StrAttr:$message);
  let assemblyFormat = "$margin `,` $message attr-dict";
}

#endif
