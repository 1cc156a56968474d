// Ops that combine many elements.

#ifndef QUANTC_DIALECT_REDUCTIONOPS_TD
#define QUANTC_DIALECT_REDUCTIONOPS_TD

include "quantc/Dialect/Base.td"

def QC_SumOp : QC_Op<"sum", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Adds the elements along one axis";
  let description = [{
    The last axis is summed in 16 lanes, as in numerics.md, and any other in order. Requires (C1)
    `0 <= axis < rank`, and (C2) the input's shape with size 1 on `axis`.

        %y = qc.sum %x axis 1 : tensor<2x8xf32> -> tensor<2x1xf32>
  }];
  let arguments = (ins QC_NumberTensor:$input, SI64Attr:$axis);
  let results = (outs QC_NumberTensor:$result);
  let builders = [OpBuilder<(ins "Value":$input, "int64_t":$axis)>];
  let assemblyFormat = "$input `axis` $axis attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def QC_ValueRangeOp : QC_Op<"value_range", [Pure]> {
  let summary = "The smallest range that holds zero and every element";
  let description = [{
    The result (C1) has two elements: the minimum and the maximum. NaN is ignored.

        %range = qc.value_range %x : tensor<2x8xf32> -> tensor<2xf32>
  }];
  let arguments = (ins QC_FloatTensor:$input);
  let results = (outs QC_FloatTensor:$result);
  let builders = [OpBuilder<(ins "Value":$input), [{
    build($_builder, $_state, RankedTensorType::get({2}, $_builder.getF32Type()), input);
  }]>];
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

class QC_RowOp<string mnemonic> : QC_Op<mnemonic, [Pure, AllTypesMatch<["input", "result"]>,
    PredOpTrait<"input has an axis", CPred<"getInput().getType().getRank() > 0">>]> {
  let results = (outs QC_FloatTensor:$result);
}

def QC_SoftmaxOp : QC_RowOp<"softmax"> {
  let summary = "Softmax along the last axis";
  let description = [{
    `e * (1 / sum(e))`, where `e = exp(input - max(input))`.

        %y = qc.softmax %x : tensor<2x8xf32>
  }];
  let arguments = (ins QC_FloatTensor:$input);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def QC_LayerNormOp : QC_RowOp<"layer_norm"> {
  let summary = "Zero mean and unit variance along the last axis";
  let description = [{
    `d * (1 / sqrt(sum(d * d) / n + epsilon))`, where `d = input - sum(input) / n`. A learned scale
    and shift are separate ops.

        %y = qc.layer_norm %x epsilon 1.0e-5 : tensor<2x8xf32>
  }];
  let arguments = (ins QC_FloatTensor:$input, F32Attr:$epsilon);
  let assemblyFormat = "$input `epsilon` $epsilon attr-dict `:` type($input)";
}

#endif
