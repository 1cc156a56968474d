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

def QC_BlockDenseOp : QC_Op<"block_dense", [Pure, QC_HasAxisMap]> {
  let summary = "Multiplies rows by weights of 2, 4 or 8 bits, which have a scale for each block";
  let description = [{
    Each column of the weights is cut into blocks of `block_size` codes, and `lhs` is padded with
    zeros to whole blocks. A weight is `(code - zeroPoint) * scale`, and the sum is that of
    `qc.dense`.

    With `integer`, each block of each row of `lhs` is first quantized to int8: if `m` is its
    largest magnitude, `x` becomes `round(x * (127 / m))`. The block's sum is then exact. The result
    is a chain of fused multiply-adds, of each block's sum and `m / 127 * scale`.

    A column's codes are packed with the low bits first, and cut into tuples of 4 bytes. `codes` has
    the shape `[panels, tuples, 16, 4]`, where column `n` is number `n % 16` of panel `n / 16`. All
    targets read this layout without repacking it. `scales` is `[panels, blocks, 16]`.

    Requires (C1) 2, 4 or 8 bits and a block size that is a multiple of 16, (C2) these shapes, with a
    constant depth and number of columns, (C3) zero points of rank 0 or of the scales' shape, and (C4)
    with `integer`, `ui8` zero points and blocks of at most 512.

        %y = qc.block_dense %x, %w, %s, %z bits 4 block 32 integer
            : tensor<3x64xf32>, tensor<1x8x16x4xui8>, tensor<1x2x16xf32>, tensor<ui8> -> tensor<3x9xf32>
  }];
  let arguments = (ins QC_FloatTensor:$lhs, QC_TensorOf<[UI8]>:$codes, QC_FloatTensor:$scales,
                       QC_TensorOf<[UI8, F32]>:$zeroPoints, SI64Attr:$bits, SI64Attr:$block_size,
                       UnitAttr:$integer);
  let results = (outs QC_FloatTensor:$result);
  let assemblyFormat = [{
    operands `bits` $bits `block` $block_size (`integer` $integer^)? attr-dict `:` type(operands)
    `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether C4 holds.
    bool canBeInteger() {
      return !getZeroPoints().getType().getElementType().isF32() &&
             getBlockSize() <= kMaxIntegerBlock;
    }
  }];
}

#endif
