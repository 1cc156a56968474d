// What a run does on one target: its buffers, and the kernels that it calls.

#ifndef QUANTC_CODEGEN_DIALECT_PROGRAMOPS_TD
#define QUANTC_CODEGEN_DIALECT_PROGRAMOPS_TD

include "quantc/CodeGen/Dialect/Base.td"

def Plan_VariantOp : Plan_Op<"variant", [HasParent<"ModuleOp">, IsolatedFromAbove,
                                         NoRegionArguments, NoTerminator, SingleBlock]> {
  let summary = "The model for the target in `qc.target`";
  let description = "The runtime uses the first variant that the processor can run.";
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def Plan_InputOp : Plan_Op<"input", [Pure]> {
  let summary = "The caller's memory for an input, in row-major order";
  let arguments = (ins I32Attr:$index);
  let results = (outs Plan_BufferIn<"Input">:$result);
  let assemblyFormat = "$index attr-dict";
}

def Plan_OutputOp : Plan_Op<"output", [Pure]> {
  let summary = "The caller's memory for an output, in row-major order";
  let arguments = (ins I32Attr:$index);
  let results = (outs Plan_BufferIn<"Output">:$result);
  let assemblyFormat = "$index attr-dict";
}

def Plan_StateOp : Plan_Op<"state", [Pure]> {
  let summary = "A sequence's memory for the `plan.state_port` at `index`";
  let description = [{
    A replaced state has two buffers: a run reads one, and writes the `next`. A `packed` buffer holds
    the right operands of products, in panels. A view of it gives only where each matrix starts.
    `depth_capacity` is as in `plan.pack`.

        %0 = plan.state 1 packed depth_capacity 4096
  }];
  let arguments = (ins I32Attr:$index, UnitAttr:$next, UnitAttr:$packed,
                       OptionalAttr<SI64Attr>:$depth_capacity);
  let results = (outs Plan_BufferIn<"State">:$result);
  let assemblyFormat = [{
    $index (`next` $next^)? (`packed` $packed^)? (`depth_capacity` $depth_capacity^)? attr-dict
  }];
}

def Plan_WeightsOp : Plan_Op<"weights", [Pure]> {
  let summary = "Constant data, in row-major order";
  let description = "Equal data is stored once in the compiled file.";
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Plan_BufferIn<"Weights">:$result);
  let assemblyFormat = "attr-dict $value";
}

def Plan_AllocOp : Plan_Op<"alloc"> {
  let summary = "A buffer that lives from its first use to its last";
  let description = [{
    `plan-assign-slots` gives it a slot of the arena. A slot is as large as its largest buffer.
    The slot of a `late` buffer is memory of its own instead, which grows when the run reaches this op.

        %0 = plan.alloc <256 * rows> slot 1
  }];
  let arguments = (ins QC_DimAttr:$bytes, OptionalAttr<I32Attr>:$slot, UnitAttr:$late);
  let results = (outs Res<Plan_BufferIn<"Arena">, "", [MemAlloc]>:$result);
  let assemblyFormat = "$bytes (`slot` $slot^)? (`late` $late^)? attr-dict";
}

def Plan_KernelOp : Plan_Op<"kernel", [HasParent<"ModuleOp">, IsolatedFromAbove, NoTerminator,
                                       SingleBlock, Symbol]> {
  let summary = "A nest or a chain, with its buffers as parameters";
  let description = [{
    The body (C1) is one `plan.nest`, `plan.chain` or `plan.line_chain`, and (C2) takes only buffers.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Plan_DispatchOp : Plan_Op<"dispatch", [AttrSizedOperandSegments,
                                           DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Calls a kernel, on as many threads as pay";
  let description = [{
    The kernel's parameters (C1) are the buffers that it only reads, and then those that it writes.
    If there are `offsets`, (C2) each buffer is passed from that many bytes on. Inputs and weights
    (C3) are not written. A profile shows `label`, and `message` says why the kernel failed.
    `plan-emit-kernels` points the op at a function, and adds `launch`.

        plan.dispatch @map_0 "map: qc.add" reads(%0, %1 : !plan.buffer<input>, !plan.buffer<weights>)
            writes(%2 : !plan.buffer<output>)
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, StrAttr:$label,
                       Arg<Variadic<Plan_Buffer>, "", [MemRead]>:$reads,
                       Arg<Variadic<Plan_Buffer>, "", [MemRead, MemWrite]>:$writes,
                       OptionalAttr<QC_DimsAttr>:$offsets, OptionalAttr<StrAttr>:$message,
                       OptionalAttr<Plan_LaunchAttr>:$launch);
  let assemblyFormat = [{
    $kernel $label (`reads` `(` $reads^ `:` type($reads) `)`)?
    (`writes` `(` $writes^ `:` type($writes) `)`)? (`offsets` $offsets^)? (`fails` $message^)?
    (`launch` $launch^)? attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether either writes a buffer that the other uses.
    bool conflictsWith(DispatchOp other);
  }];
}

def Plan_TogetherOp : Plan_Op<"together", [NoRegionArguments, NoTerminator, RecursiveMemoryEffects,
                                           SingleBlock]> {
  let summary = "Dispatches whose tasks may run in any order, and at once";
  let description = [{
    The body has (C1) at most `QC_MAX_TOGETHER` ops, which are (C2) dispatches that cannot fail.
    None (C3) writes a buffer that another one uses.

        plan.together {
          plan.dispatch @map_0 "map: qc.exp" reads(%0 : !plan.buffer<input>) writes(%1 : !plan.buffer<output>)
          plan.dispatch @map_1 "map: qc.log" reads(%0 : !plan.buffer<input>) writes(%2 : !plan.buffer<output>)
        }
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Plan_BareLoopOp : Plan_Op<"bare_loop", [HasParent<"VariantOp">]> {
  let summary = "A function that only repeats the microkernel, for a profile to compare with";
  let arguments = (ins FlatSymbolRefAttr:$kernel, SI64Attr:$macs, TypeAttr:$element);
  let assemblyFormat = "$kernel `macs` $macs `of` $element attr-dict";
}

#endif
