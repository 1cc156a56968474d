// Ops that cross between real values and scaled integers.

#ifndef QUANTC_DIALECT_QUANTIZATIONOPS_TD
#define QUANTC_DIALECT_QUANTIZATIONOPS_TD

include "quantc/Dialect/Base.td"

def QC_QuantizedTensor : QC_TensorOf<[I8, UI8, I16, UI16]>;

class QC_ScalingOp<string mnemonic, string flags = "">
    : QC_Op<mnemonic, [Pure, QC_AxisOpInterface, QC_Pointwise]> {
  let assemblyFormat = "operands (`axis` $axis^)? " # flags
      # " attr-dict `:` type(operands) `->` type($result)";
  let hasVerifier = 1;
}

def QC_QuantizeOp : QC_ScalingOp<"quantize", "(`reciprocal` $reciprocal^)?"> {
  let summary = "Rounds real values to scaled integers";
  let description = [{
    `clamp(round(input / scale) + zeroPoint)`, rounding ties to even and clamping to the result's
    type. NaN gives the lowest value. With `reciprocal` the quotient is `input * (1 / scale)`.

    Requires (C1) an unchanged shape, (C2) a zero point of the integer type, and (C3) a scale and a
    zero point that each have rank 0, or one element per position of `axis`.

        %q = qc.quantize %x, %s, %z : tensor<4xf32>, tensor<f32>, tensor<ui8> -> tensor<4xui8>
  }];
  let arguments = (ins QC_FloatTensor:$input, QC_FloatTensor:$scale, QC_QuantizedTensor:$zeroPoint,
                       OptionalAttr<SI64Attr>:$axis, UnitAttr:$reciprocal);
  let results = (outs QC_QuantizedTensor:$result);
  let builders = [OpBuilder<(ins "Value":$input, "Value":$scale, "Value":$zeroPoint,
      CArg<"std::optional<int64_t>", "std::nullopt">:$axis, CArg<"bool", "false">:$reciprocal)>];
}

def QC_DequantizeOp : QC_ScalingOp<"dequantize"> {
  let summary = "The real values that scaled integers stand for";
  let description = [{
    `f32(input - zeroPoint) * scale`, subtracting in 32 bits. Constraints C1 to C3 are those of
    `qc.quantize`.

        %x = qc.dequantize %q, %s, %z axis 0
            : tensor<4x8xi8>, tensor<4xf32>, tensor<i8> -> tensor<4x8xf32>
  }];
  let arguments = (ins QC_TensorOf<[I8, UI8, I16, UI16, I32]>:$input, QC_FloatTensor:$scale,
                       QC_TensorOf<[I8, UI8, I16, UI16, I32]>:$zeroPoint,
                       OptionalAttr<SI64Attr>:$axis);
  let results = (outs QC_FloatTensor:$result);
  let builders = [OpBuilder<(ins "Value":$input, "Value":$scale, "Value":$zeroPoint,
                                 CArg<"std::optional<int64_t>", "std::nullopt">:$axis)>];
}

def QC_RequantizeOp : QC_ScalingOp<"requantize"> {
  let summary = "Scales an accumulator to real values or to narrow integers";
  let description = [{
    A float result is `f32(input) * scale`. An integer result rounds that value, adds `zeroPoint`
    and clamps, as `qc.quantize` does.

    Requires (C1) an unchanged shape, (C2) a zero point of rank 0 and the result's type exactly when
    that is an integer, (C3) a scale of rank 0 or 1, and (C4) `0 <= axis < rank(input)`. A scale of
    rank 1 runs along `axis`, which `qc-fix-dense-axes` resolves if it is absent.

        %y = qc.requantize %acc, %s axis 1 : tensor<2x4xi32>, tensor<4xf32> -> tensor<2x4xf32>
  }];
  let arguments = (ins QC_TensorOf<[I32, I64]>:$input, QC_FloatTensor:$scale,
                       Optional<QC_QuantizedTensor>:$zeroPoint, OptionalAttr<SI64Attr>:$axis);
  let results = (outs QC_TensorOf<[F32, I8, UI8, I16, UI16]>:$result);
  let builders = [OpBuilder<(ins "Value":$input, "Value":$scale, CArg<"Value", "{}">:$zeroPoint,
                                 CArg<"std::optional<int64_t>", "std::nullopt">:$axis)>];
}

def QC_BiasAddOp : QC_Op<"bias_add", [Pure, QC_AxisOpInterface, QC_Pointwise,
                                      SameOperandsAndResultElementType,
                                      AllTypesMatch<["input", "result"]>]> {
  let summary = "Adds one value per channel";
  let description = [{
    `input[..., c, ...] + bias[c]`, with `c` along `axis`, which `qc-fix-dense-axes` resolves if it
    is absent. Requires (C1) `0 <= axis < rank(input)` and (C2) a bias of rank 1.

        %y = qc.bias_add %x, %b axis 2 : tensor<1x384x512xi32>, tensor<512xi32>
  }];
  let arguments = (ins QC_TensorOf<[I32, I64, F32]>:$input, QC_TensorOf<[I32, I64, F32]>:$bias,
                       OptionalAttr<SI64Attr>:$axis);
  let results = (outs QC_TensorOf<[I32, I64, F32]>:$result);
  let builders = [OpBuilder<(ins "Value":$input, "Value":$bias), [{
    build($_builder, $_state, input.getType(), input, bias, IntegerAttr());
  }]>];
  let assemblyFormat = "$input `,` $bias (`axis` $axis^)? attr-dict `:` type($input) `,` type($bias)";
  let hasVerifier = 1;
}

#endif
