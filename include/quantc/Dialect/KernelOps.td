// The op that records fusion. Only code generation makes it, so no saved model holds one.

#ifndef QUANTC_DIALECT_KERNELOPS_TD
#define QUANTC_DIALECT_KERNELOPS_TD

include "quantc/Dialect/Base.td"

def QC_KernelOp : QC_Op<"kernel", [NoRegionArguments, RecursiveMemoryEffects,
                                   RecursivelySpeculatable, SingleBlock]> {
  let summary = "Ops that are computed in one loop nest";
  let description = [{
    The results are stored, and the other values of the body stay in registers. The body reads the
    values above it directly, and (C1) yields one value of its own for each result.

        %y, %q = qc.kernel -> tensor<8xf32>, tensor<8xi8> {
          %0 = qc.layer_norm %x epsilon 1.0e-5 : tensor<8xf32>
          %1 = qc.quantize %0, %s, %z : tensor<8xf32>, tensor<f32>, tensor<i8> -> tensor<8xi8>
          qc.yield %0, %1 : tensor<8xf32>, tensor<8xi8>
        }
  }];
  let results = (outs Variadic<QC_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`->` type($results) attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The values of the body that become the results.
    OperandRange getYielded() { return getBody()->getTerminator()->getOperands(); }
  }];
}

#endif
