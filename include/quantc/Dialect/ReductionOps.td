// Ops that combine many elements.

#ifndef QUANTC_DIALECT_REDUCTIONOPS_TD
#define QUANTC_DIALECT_REDUCTIONOPS_TD

include "quantc/Dialect/Base.td"

/// Combines the elements along `axis` into one.
def QC_Reduction : NativeOpTrait<"Reduction"> { let cppNamespace = "::mlir::qc"; }

class QC_ReductionOp<string mnemonic, string what>
    : QC_Op<mnemonic, [Pure, QC_AxisOpInterface, QC_Reduction, QC_AxisMapOpInterface,
                       SameOperandsAndResultElementType]> {
  let summary = what;
  let description = [{
    The last axis is reduced in 16 lanes, as in numerics.md, and any other in order. An empty axis
    gives the identity element. Requires (C1) `0 <= axis < rank`, and (C2) the input's shape with
    size 1 on `axis`.

        %y = qc.}] # mnemonic # " %x axis 1 : tensor<2x8xf32> -> tensor<2x1xf32>";
  let arguments = (ins QC_NumberTensor:$input, SI64Attr:$axis);
  let results = (outs QC_NumberTensor:$result);
  let builders = [OpBuilder<(ins "Value":$input, "int64_t":$axis), [{
    build($_builder, $_state, withSize(input, axis, 1), input, axis);
  }]>];
  let assemblyFormat = "$input `axis` $axis attr-dict `:` type($input) `->` type($result)";
}

class QC_ArithmeticReductionOp<string mnemonic, string what> : QC_ReductionOp<mnemonic, what> {
  let summary = what # "; if `saturating`, signed integers give the value nearest to the exact result";
  let arguments = (ins QC_NumberTensor:$input, SI64Attr:$axis, UnitAttr:$saturating);
  let builders = [OpBuilder<(ins "Value":$input, "int64_t":$axis, CArg<"bool", "false">:$saturating), [{
    build($_builder, $_state, withSize(input, axis, 1), input, axis, saturating);
  }]>];
  let assemblyFormat = [{
    $input `axis` $axis (`saturating` $saturating^)? attr-dict `:` type($input) `->` type($result)
  }];
}

def QC_SumOp : QC_ArithmeticReductionOp<"sum", "Adds the elements along one axis">;
def QC_ReduceMulOp : QC_ArithmeticReductionOp<"reduce_mul", "Multiplies the elements along one axis">;
def QC_ReduceMinOp : QC_ReductionOp<"reduce_min", "`qc.min` of the elements along one axis">;
def QC_ReduceMaxOp : QC_ReductionOp<"reduce_max", "`qc.max` of the elements along one axis">;

def QC_RunningSumOp : QC_Op<"running_sum", [Pure, QC_AxisOpInterface, QC_HasAxisMap,
                                            AllTypesMatch<["input", "result"]>]> {
  let summary = "The sum of the elements up to each position of one axis";
  let description = [{
    Adds in order, from zero. Requires (C1) `0 <= axis < rank`.

        %y = qc.running_sum %x axis 1 : tensor<2x8xf32>
  }];
  let arguments = (ins QC_NumberTensor:$input, SI64Attr:$axis);
  let results = (outs QC_NumberTensor:$result);
  let assemblyFormat = "$input `axis` $axis attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def QC_TopKOp : QC_Op<"top_k", [QC_HasRequirements, QC_HasAxisMap]> {
  let summary = "The positions of the largest elements along the last axis";
  let description = [{
    The largest element comes first, and equal ones keep their order. NaN counts as infinity. The
    result has (C1) the input's shape, except that its last size is `k`. A run checks that `k` is at
    most the input's last size `n`. Compiled code takes `n log k` steps.

        %positions = qc.top_k %x : tensor<2x8xf32> -> tensor<2x3xi64>
  }];
  let arguments = (ins QC_NumberTensor:$input);
  let results = (outs QC_TensorOf<[I64]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def QC_FindOp : QC_Op<"find", [Pure]> {
  let summary = "The positions of the true elements of a list, in order";
  let description = [{
    The input and the result (C1) have rank 1. If there are more true elements than the result has
    places, the later ones are left out. If there are fewer, the remaining places hold -1.

        %positions = qc.find %mask : tensor<8xi1> -> tensor<?xi64, #qc.dims<count>>
  }];
  let arguments = (ins QC_BoolTensor:$input);
  let results = (outs QC_TensorOf<[I64]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def QC_SuppressOp : QC_Op<"suppress", [Pure, AllTypesMatch<["top", "left", "bottom", "right"]>]> {
  let summary = "Greedy non-maximum suppression";
  let description = [{
    The result tells which boxes are kept. The boxes' four edges are (C1) lists of the result's
    length, sorted with the best box first. A box is dropped if `limit` earlier boxes are kept, or
    if its intersection over union with one of those exceeds (C2) the scalar `max_overlap`. Boxes
    that share no area, or have a NaN, do not overlap.

        %kept = qc.suppress %top, %left, %bottom, %right above %half limit <100>
            : tensor<8xf32>, tensor<f32> -> tensor<8xi1>
  }];
  let arguments = (ins QC_FloatTensor:$top, QC_FloatTensor:$left, QC_FloatTensor:$bottom,
                       QC_FloatTensor:$right, QC_FloatTensor:$max_overlap, QC_DimAttr:$limit);
  let results = (outs QC_BoolTensor:$result);
  let assemblyFormat = [{
    $top `,` $left `,` $bottom `,` $right `above` $max_overlap `limit` $limit attr-dict `:`
    type($top) `,` type($max_overlap) `->` type($result)
  }];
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

class QC_RowOp<string mnemonic> : QC_Op<mnemonic, [Pure, QC_HasAxisMap,
    AllTypesMatch<["input", "result"]>,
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
