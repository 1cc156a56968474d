// Only code generation makes these ops, so no saved model holds one.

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

def QC_MapBytesOp : QC_Op<"map_bytes", [Pure, QC_Pointwise]> {
  let summary = "Replaces each byte with its entry in a table";
  let description = [{
    `result[i] = table[input[i]]`, where the input's bits count as unsigned. The table has (C1) 256
    entries, and (C2) the shape is unchanged.

        %y = qc.map_bytes %x [0, 0, 1, 3, ...] : tensor<8xui8> -> tensor<8xi8>
  }];
  let arguments = (ins QC_TensorOf<[I8, UI8]>:$input,
                       ConfinedAttr<DenseI8ArrayAttr, [DenseArrayCount<256>]>:$table);
  let results = (outs QC_TensorOf<[I8, UI8]>:$result);
  let assemblyFormat = "$input $table attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def QC_RoundRowsOp : QC_Op<"round_rows", [Pure]> {
  let summary = "Rounds each row to 16-bit integers, with a scale of its own";
  let description = [{
    A row lies along the last axis. Its scale is the least that keeps `row / scale` within each limit
    that is given: `max_l1` for the sum of its magnitudes, `max_l2` for the root of the sum of its
    squares, and `max_peak` for its largest magnitude. The codes are `row * (1 / scale)`, rounded
    half to even. With `max_l1`, what the rounding of element `i` loses is added to element `i + 64`.
    A row with a NaN or an infinity has the scale NaN, and any codes.

    Requires (C1) codes of the input's shape, and scales of that shape with a last size of 1, and
    (C2) a limit of at most 32767.

        %codes, %scales = qc.round_rows %x {max_l2 = 32000 : si64}
            : tensor<3x8xf32> -> tensor<3x8xi16>, tensor<3x1xf32>
  }];
  let arguments = (ins QC_FloatTensor:$input, DefaultValuedAttr<SI64Attr, "0">:$max_l1,
                       DefaultValuedAttr<SI64Attr, "0">:$max_l2,
                       DefaultValuedAttr<SI64Attr, "0">:$max_peak);
  let results = (outs QC_TensorOf<[I16]>:$codes, QC_FloatTensor:$scales);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type(results)";
  let hasVerifier = 1;
}

#endif
