// Matrix products and convolution, in float or on integers.

#ifndef QUANTC_DIALECT_PRODUCTOPS_TD
#define QUANTC_DIALECT_PRODUCTOPS_TD

include "quantc/Dialect/Base.td"

class QC_ProductOp<string mnemonic, string attributes = "">
    : QC_Op<mnemonic, [Pure, SameVariadicOperandSize, QC_HasAxisMap,
                       DeclareOpInterfaceMethods<QC_ProductOpInterface>]> {
  dag tensors = (ins QC_TensorOf<[F32, I8, UI8, I16]>:$lhs, QC_TensorOf<[F32, I8, UI8, I16]>:$rhs,
                     Optional<QC_TensorOf<[I8, UI8]>>:$lhsZeroPoint,
                     Optional<QC_TensorOf<[I8, UI8]>>:$rhsZeroPoint,
                     OptionalAttr<QC_Int16Scales>:$int16);
  let arguments = tensors;
  let results = (outs QC_TensorOf<[F32, I32, I64]>:$result);
  let builders = [OpBuilder<(ins "Value":$lhs, "Value":$rhs, "Type":$element,
      CArg<"Value", "{}">:$lhsZeroPoint, CArg<"Value", "{}">:$rhsZeroPoint)>];
  let assemblyFormat = "$lhs `,` $rhs (`zero_points` $lhsZeroPoint^ `,` $rhsZeroPoint)? "
      # attributes # [{ (`int16` $int16^)? attr-dict `:` type($lhs) `,` type($rhs)
      (`,` type($lhsZeroPoint)^ `,` type($rhsZeroPoint))? `->` type($result)}];
  let hasVerifier = 1;
}

def QC_DenseOp : QC_ProductOp<"dense"> {
  let summary = "Multiplies rows by a weight matrix";
  let description = [{
    `result[..., n]` is the sum over `k` of
    `(lhs[..., k] - lhsZeroPoint) * (rhs[n, k] - rhsZeroPoint)`. A float sum is one chain of fused
    multiply-adds, from zero and in order of `k`. An integer sum is exact if it fits the result.

    With `int16`, float operands are first rounded as by `qc.round_rows`, so that their sum is exact
    in 32 bits. The result is `f32(sum) * (rowScale * columnScale)`. With `per_column`, each row of
    `lhs` and each column of `rhs` has a scale. With `per_term`, each `k` of `rhs` has one in place
    of each column, and it multiplies `lhs[..., k]` before that is rounded.
    [numerics.md](numerics.md#int16) gives the limits of each rounding.

    Requires (C1) shapes as in the formula, (C2) operands and a result that are all float or all
    integer, and (C3) both zero points or none. Each has its operand's type and (C4) broadcasts to
    the result, the left one along rows only and the right one along columns only. (C5) `int16`
    needs floats, and an `i16` operand needs another and an `i32` result.

        %y = qc.dense %x, %w : tensor<1x4x8xui8>, tensor<4x8xi8> -> tensor<1x4x4xi32>
  }];
}

def QC_BatchMatmulOp : QC_ProductOp<"batch_matmul"> {
  let summary = "Multiplies two stacks of matrices";
  let description = [{
    `result[..., m, n]` is the sum over `k` of
    `(lhs[..., m, k] - lhsZeroPoint) * (rhs[..., k, n] - rhsZeroPoint)`. The arithmetic and
    constraints C1 to C5 are those of `qc.dense`.

        %y = qc.batch_matmul %a, %b : tensor<2x3x8xf32>, tensor<2x8x5xf32> -> tensor<2x3x5xf32>
  }];
}

def QC_ConvOp : QC_ProductOp<"conv",
                             "`steps` $steps `dilations` $dilations (`winograd` $winograd^)?"> {
  let summary = "Convolution with channels last, and no padding";
  let description = [{
    `result[b, i..., n]` is the sum over `k...` and then `c` of
    `(lhs[b, i * step + k * dilation..., first + c] - lhsZeroPoint) * (rhs[n, k..., c] - rhsZeroPoint)`.
    The channels of `lhs` form groups as wide as the last axis of `rhs`. Each group has an equal
    share of the result's channels, and `first` is the first input channel of the group of `n`.

    The arithmetic and constraints C1 to C5 are those of `qc.dense`, where a row is the window of
    one group. But the left zero point has rank 0, and `int16` must be `per_column`. Requires (C6) a
    constant shape of `rhs`, and a positive step and dilation for each of its spatial axes.

    With `winograd`, the sum is taken by Winograd's F(2 x 2, 3 x 3), in the order that
    [numerics.md](numerics.md) gives. That requires (C7) floats in one group, and a window of 3 x 3
    with steps and dilations of 1.

        %y = qc.conv %x, %w steps [2] dilations [1]
            : tensor<1x9x4xf32>, tensor<6x3x2xf32> -> tensor<1x4x6xf32>
  }];
  let arguments = !con(tensors, (ins DenseI64ArrayAttr:$steps, DenseI64ArrayAttr:$dilations,
                                     UnitAttr:$winograd));
  let builders = [OpBuilder<(ins "Value":$lhs, "Value":$rhs, "ArrayRef<Window>":$windows,
      "Type":$element, CArg<"Value", "{}">:$lhsZeroPoint, CArg<"Value", "{}">:$rhsZeroPoint)>];
  let extraClassDeclaration = [{
    /// The window along each spatial axis.
    SmallVector<Window> getWindows();
    int64_t getGroups() {
      return getLhs().getType().getShape().back() / getRhs().getType().getShape().back();
    }
  }];
}

def QC_IndexedDenseOp : QC_Op<"indexed_dense", [Pure, QC_HasAxisMap]> {
  let summary = "Multiplies each row by one matrix of a stack, as a mixture of experts does";
  let description = [{
    `result[..., n]` is the sum over `k` of `lhs[..., k] * rhs[indices[...], n, k]`, as in
    `qc.dense`. An index is clamped to the stack, and halves are widened. Compiled code reads only
    the matrices that some row chooses.

    Requires (C1) shapes as in the formula, and (C2) a constant shape of `rhs` with at least one
    matrix.

        %y = qc.indexed_dense %x, %w, %ids
            : tensor<3x8xf32>, tensor<4x5x8xf32>, tensor<3xi64> -> tensor<3x5xf32>
  }];
  let arguments = (ins QC_FloatTensor:$lhs, QC_TensorOf<[F32, F16, BF16]>:$rhs,
                       QC_IndexTensor:$indices);
  let results = (outs QC_FloatTensor:$result);
  let builders = [OpBuilder<(ins "Value":$lhs, "Value":$rhs, "Value":$indices), [{
    build($_builder, $_state, withSize(lhs, getRank(lhs) - 1, getDims(rhs)[1]), lhs, rhs, indices);
  }]>];
  let assemblyFormat = "operands attr-dict `:` type(operands) `->` type($result)";
  let hasVerifier = 1;
}

def QC_BlockDenseOp : QC_Op<"block_dense", [Pure, QC_HasAxisMap]> {
  let summary = "Multiplies rows by weights of 2 to 8 bits, which have a scale for each block";
  let description = [{
    Each column of the weights is cut into blocks of `block_size` codes, and `lhs` is padded with
    zeros to whole blocks. A code's value is `code - zeroPoint`. With a `table` it is `table[code]`,
    and the zero points are ignored. A weight is `value * scale`, or with `offsets` the fused
    `value * scale + offset`. The sum is that of `qc.dense`.

    Scales and offsets are widened to `f32`. A scale `e` of type `ui8` stands for `2^(e - 128)`. With
    a `super_block`, so many codes share a scale and an offset. A block's own are then those times
    its sub-scale and its sub-offset.

    With `integer`, each block of each row of `lhs` is first quantized to int8: if `m` is its
    largest magnitude, `x` becomes `round(x * (127 / m))`. The block's sum of bytes times values is
    then exact. The result is a chain of fused multiply-adds, of each block's sum and
    `m / 127 * scale`. With `offsets`, each is followed by one of the offset and
    `m / 127 * sum(bytes)`.

    With `indexed`, the weights are a stack of matrices, each of whole panels. Each row of `lhs`
    meets the matrix that its index names, which is clamped to those that exist.

    A column's codes are packed with the low bits first, and cut into tuples of 4 bytes. Those of 3,
    5 and 6 bits are split into two fields, as `BlockFormat.h` shows. `codes` has the shape
    `[panels, tuples, 16, 4]`, where column `n` is number `n % 16` of panel `n / 16`. All targets
    read this layout. The other parameters are `[panels, blocks or super-blocks, 16]`.

    Requires (C1) 2 to 6 or 8 bits, a block size that is a multiple of 16, or of 32 for 3 and 5 bits,
    and super-blocks of whole blocks, (C2) these shapes, with a constant depth and number of columns,
    (C3) one zero point of rank 0, or one for each block, and (C4) with `integer`, `ui8` zero points,
    a table of `i8` values, and blocks of at most 512. (C5) `more` has, in this order, those of the
    `i8` sub-scales, the float offsets, the `i8` sub-offsets and the indices that the attributes
    call for. (C6) A table has 16 entries, for 4 bits. (C7) There is an integer index for each row.

        %y = qc.block_dense %x, %w, %s, %z bits 4 block 32 integer
            : tensor<3x64xf32>, tensor<1x8x16x4xui8>, tensor<1x2x16xf32>, tensor<ui8> -> tensor<3x9xf32>
  }];
  // Optional operands would need a list of their sizes, which stored files lack.
  let arguments = (ins QC_FloatTensor:$lhs, QC_TensorOf<[UI8]>:$codes,
                       QC_TensorOf<[F32, F16, BF16, UI8]>:$scales,
                       QC_TensorOf<[UI8, F32]>:$zeroPoints, Variadic<QC_Tensor>:$more,
                       SI64Attr:$bits, SI64Attr:$block_size,
                       OptionalAttr<SI64Attr>:$super_block_size, UnitAttr:$with_offsets,
                       OptionalAttr<DenseF32ArrayAttr>:$table, UnitAttr:$indexed,
                       UnitAttr:$integer);
  let results = (outs QC_FloatTensor:$result);
  let assemblyFormat = [{
    operands `bits` $bits `block` $block_size (`super_block` $super_block_size^)?
    (`offsets` $with_offsets^)? (`table` $table^)? (`indexed` $indexed^)? (`integer` $integer^)?
    attr-dict `:` type(operands) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Each of these is null if the op has none.
    Value getSubScales();
    Value getOffsets();
    Value getSubOffsets();
    Value getIndices();
    /// The number of matrices in the stack, which is 1 without indices.
    int64_t getMatrices();
    /// Whether C4 holds.
    bool canBeInteger();
  }];
}

#endif
