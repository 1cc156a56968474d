// Nests that take an image through all of them one line at a time.

#ifndef QUANTC_CODEGEN_DIALECT_LINEOPS_TD
#define QUANTC_CODEGEN_DIALECT_LINEOPS_TD

include "quantc/CodeGen/Dialect/Base.td"

def Plan_LineChainOp : Plan_Op<"line_chain", [NoRegionArguments, NoTerminator,
                                              RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Runs its body for each line of each image";
  let description = [{
    The body has (C1) only nests, its stages, and the buffers of one line. Each stage runs whole, so
    unlike those of a `plan.chain` the stages need not agree in shape. The lines may be computed in
    any order, and at once.

        plan.line_chain <batch> x <160> {
          %wide = plan.line_buffer <61440>
          %from = plan.line_of %x strides <4915200, 30720> : <arena>
          plan.nest <160, 96> { ... }
          plan.nest <160, 48> { ... }
        }
  }];
  let arguments = (ins QC_DimAttr:$images, QC_DimAttr:$lines);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$images `x` $lines attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Plan_LineBufferOp : Plan_Op<"line_buffer", [HasParent<"LineChainOp">]> {
  let summary = "A buffer that lives for one line, in the thread's own memory";
  let arguments = (ins QC_DimAttr:$bytes);
  let results = (outs Res<Plan_BufferIn<"Arena">, "", [MemAlloc]>:$result);
  let assemblyFormat = "$bytes attr-dict";
}

def Plan_LineOfOp : Plan_Op<"line_of", [AllTypesMatch<["buffer", "result"]>,
                                        HasParent<"LineChainOp">, Pure]> {
  let summary = "The part of a buffer from byte `dot([image, line], strides)` on";
  let description = "There are (C1) two strides, and (C2) the buffer is from outside the chain.";
  let arguments = (ins Plan_Buffer:$buffer, QC_DimsAttr:$strides);
  let results = (outs Plan_Buffer:$result);
  let assemblyFormat = "$buffer `strides` $strides attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

#endif
