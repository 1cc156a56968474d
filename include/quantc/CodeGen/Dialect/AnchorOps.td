// The ops that need more than one point of their nest. Each has a kernel of its own kind.

#ifndef QUANTC_CODEGEN_DIALECT_ANCHOROPS_TD
#define QUANTC_CODEGEN_DIALECT_ANCHOROPS_TD

include "quantc/CodeGen/Dialect/Base.td"

/// `kind` and `byRows` answer the interface's questions.
class Plan_AnchorOp<string mnemonic, string kind, code byRows, list<Trait> traits = []>
    : Plan_Op<mnemonic, traits # [Plan_AnchorOpInterface, HasParent<"NestOp">]> {
  let extraClassDeclaration = "StringRef getKindName() { return \"" # kind # "\"; }\n"
      # "bool worksByRows();";
  let extraClassDefinition = "bool $cppClass::worksByRows() { return " # byRows # "; }";
}

def Plan_SoftmaxOp : Plan_AnchorOp<"softmax", "rows", "true", [Pure]> {
  let summary = "`qc.softmax` along the nest's last axis";
  let arguments = (ins Plan_Float:$input);
  let results = (outs Plan_Float:$result);
  let assemblyFormat = "$input attr-dict";
}

def Plan_LayerNormOp : Plan_AnchorOp<"layer_norm", "rows", "true", [Pure]> {
  let summary = "`qc.layer_norm` along the nest's last axis";
  let arguments = (ins Plan_Float:$input, F32Attr:$epsilon);
  let results = (outs Plan_Float:$result);
  let assemblyFormat = "$input `epsilon` $epsilon attr-dict";
}

def Plan_ReduceOp : Plan_AnchorOp<"reduce", "reduction",
    "getAxis() == llvm::size(getParentOp().getShape().getElements()) - 1",
    [Plan_IsElementOf<"input", "into">]> {
  let summary = "Combines the values along one axis, in the order of `qc.sum`";
  let description = "Stores the total at position zero of (C1) an axis of the nest.";
  let arguments = (ins QC_Combiner:$combiner, Plan_Scalar:$input, SI64Attr:$axis,
                       Arg<Plan_View, "", [MemWrite]>:$into);
  let assemblyFormat = "$combiner $input `axis` $axis `into` $into attr-dict `:` type($into)";
  let hasVerifier = 1;
}

def Plan_RunningSumOp : Plan_AnchorOp<"running_sum", "reduction", "false",
                                      [Plan_IsElementOf<"input", "into">]> {
  let summary = "Stores `qc.running_sum` along (C1) an axis of the nest";
  let arguments = (ins Plan_Scalar:$input, SI64Attr:$axis, Arg<Plan_View, "", [MemWrite]>:$into);
  let assemblyFormat = "$input `axis` $axis `into` $into attr-dict `:` type($into)";
  let hasVerifier = 1;
}

def Plan_TopKOp : Plan_AnchorOp<"top_k", "top_k", "false"> {
  let summary = "Stores `qc.top_k` of the last axis, at its first `count` positions";
  let arguments = (ins Plan_Scalar:$input, QC_DimAttr:$count, Arg<Plan_View, "", [MemWrite]>:$into);
  let assemblyFormat = [{
    $input `count` $count `into` $into attr-dict `:` type($input) `,` type($into)
  }];
}

def Plan_FindOp : Plan_AnchorOp<"find", "find", "false"> {
  let summary = "Stores `qc.find` of (C1) the nest's only axis, at its first `count` positions";
  let arguments = (ins 0DTensorOf<[I1]>:$input, QC_DimAttr:$count,
                       Arg<Plan_View, "", [MemWrite]>:$into);
  let assemblyFormat = [{
    $input `count` $count `into` $into attr-dict `:` type($input) `,` type($into)
  }];
  let hasVerifier = 1;
}

def Plan_SuppressOp : Plan_AnchorOp<"suppress", "suppress", "false", [Pure]> {
  let summary = "`qc.suppress` along (C1) the nest's only axis";
  let arguments = (ins Plan_Float:$top, Plan_Float:$left, Plan_Float:$bottom, Plan_Float:$right,
                       Plan_Float:$max_overlap, QC_DimAttr:$limit);
  let results = (outs 0DTensorOf<[I1]>:$result);
  let assemblyFormat = [{
    $top `,` $left `,` $bottom `,` $right `above` $max_overlap `limit` $limit attr-dict `:`
    type($result)
  }];
  let hasVerifier = 1;
}

def Plan_ScatterOp : Plan_AnchorOp<"scatter", "scatter", "false",
                                   [Plan_IsElementOf<"update", "into">]> {
  let summary = "Combines a value with the element that is `index` rows into the view";
  let description = [{
    The nest has (C1) two axes, the updates and their columns. The updates are applied in order, and
    an index is treated as in `plan.look_up`.
  }];
  let arguments = (ins QC_Combiner:$combiner, Plan_Scalar:$update, Plan_Index:$index,
                       Arg<Plan_View, "", [MemRead, MemWrite]>:$into, QC_DimAttr:$rows,
                       OptionalAttr<StrAttr>:$message);
  let assemblyFormat = [{
    $combiner $update `into` $into `[` $index `]` `rows` $rows (`fails` $message^)? attr-dict `:`
    type($into) `,` type($index)
  }];
  let hasVerifier = 1;
}

def Plan_ProductOp : Plan_AnchorOp<"product", "product", "true"> {
  let summary = "A sum of products, on operands as they lie";
  let description = [{
    The nest's last axis counts columns. The views point at the first term of a point's sum. The
    terms lie on a grid of the shape `depth`, and (C1) `lhs_strides` has a stride for each of its
    axes. In `rhs` they are evenly spaced, in row-major order. `band` holds a byte that is
    subtracted from each element of `lhs`. `plan-pack-products` replaces the op.

        %sum = plan.product %x, %w depth <3, 3, 8> lhs_strides <80, 8, 1> rhs_stride <1>
            : <ui8>, <i8> -> tensor<i32>
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$lhs, Arg<Plan_View, "", [MemRead]>:$rhs,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$band, QC_DimsAttr:$depth,
                       QC_DimsAttr:$lhs_strides, QC_DimAttr:$rhs_stride);
  let results = (outs 0DTensorOf<[F32, I32, I64]>:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs (`band` `(` $band^ `:` type($band) `)`)? `depth` $depth `lhs_strides` $lhs_strides
    `rhs_stride` $rhs_stride attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

defvar Plan_Tile = ConfinedAttr<DenseI64ArrayAttr,
                                [DenseArrayCount<2>, DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>;

def Plan_TiledProductOp : Plan_AnchorOp<"tiled_product", "product", "true",
                                        [AttrSizedOperandSegments]> {
  let summary = "A sum of products, on operands as the target's microkernel reads them";
  let description = [{
    `panels` points at a matrix that is packed for a `tile` of so many rows and panels. A row of
    `lhs` is read in contiguous segments of `length` elements, which lie on a grid of the shape
    `segments` with (C1) a stride for each axis. `band` is as in `plan.product`. `schedule` and
    `repairs` are the target's tables for these weights. A task multiplies each tile of its rows by a
    `sweep` of so many strips. With `prefetch`, it fetches the next task's into the cache. `room` is
    as in `plan.pack`.

    A sum of (C2) floats may be `blocked`. Each segment then has a packed matrix of its own, and a
    task multiplies all its rows by one segment before the next. Each sum goes on where it stopped,
    so the order of its terms is the same.

        %sum = plan.tiled_product %x, %w tile [4, 1] sweep 2 length <24> segments <3> strides <80>
            : <ui8>, <i8> -> tensor<i32>
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$lhs, Arg<Plan_View, "", [MemRead]>:$panels,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$band,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$schedule,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$repairs, Plan_Tile:$tile,
                       ConfinedAttr<SI64Attr, [IntPositive]>:$sweep, QC_DimAttr:$length,
                       QC_DimsAttr:$segments, QC_DimsAttr:$strides, UnitAttr:$prefetch,
                       UnitAttr:$blocked, OptionalAttr<SI64Attr>:$room);
  let results = (outs 0DTensorOf<[F32, I32, I64]>:$result);
  let assemblyFormat = [{
    $lhs `,` $panels (`band` `(` $band^ `:` type($band) `)`)?
    (`schedule` `(` $schedule^ `:` type($schedule) `)`)?
    (`repairs` `(` $repairs^ `:` type($repairs) `)`)? `tile` $tile `sweep` $sweep
    `length` $length `segments` $segments `strides` $strides (`prefetch` $prefetch^)?
    (`blocked` $blocked^)? (`room` $room^)? attr-dict `:` type($lhs) `,` type($panels) `->`
    type($result)
  }];
  let hasVerifier = 1;
}

def Plan_DepthwiseOp : Plan_AnchorOp<"depthwise", "depthwise", "false"> {
  let summary = "The sum of a window of one channel, each element times its weight";
  let description = [{
    The nest's last axis counts channels, which (C1) are adjacent in both views. `input` points at
    the window's first element. The window has (C2) a constant shape, and a stride for each axis.
    The weights are floats, with those of one tap for all channels side by side. The sum is one
    sequence of fused multiply-adds, and must be exact if the result is an integer. Both views may
    be read past their last channel.

    For (C3) unsigned bytes, each weight may instead be an `i32` that holds a signed byte for each
    line of a group. A line runs along the window's last axis. The lines form as few equal groups as
    possible, of at most four, and the last one is filled with zeros.

    For (C4) floats, the channels may form groups of a power of two. Each tap then sums the `group`
    channels of the point's group in order, and has weights for each of them in turn.

        %sum = plan.depthwise %x, %w window <3, 3> strides <320, 32> : <ui8>, <f32> -> tensor<i32>
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$input, Arg<Plan_View, "", [MemRead]>:$weights,
                       QC_DimsAttr:$window, QC_DimsAttr:$strides,
                       DefaultValuedAttr<SI64Attr, "1">:$group);
  let results = (outs 0DTensorOf<[F32, I32]>:$result);
  let assemblyFormat = [{
    $input `,` $weights `window` $window `strides` $strides (`group` $group^)? attr-dict `:`
    type($input) `,` type($weights) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Plan_WinogradOp : Plan_AnchorOp<"winograd", "winograd", "false"> {
  let summary = "The sum of products of a window of 3 x 3 pixels, by Winograd's F(2 x 2, 3 x 3)";
  let description = [{
    The nest (C1) ends in lines, pixels and columns. `input` points at the window's first pixel, and
    the window moves as the point does. A pixel has `channels` adjacent unsigned bytes, (C2) a
    multiple of 4, and may be read past them. `panels`, `tile` and `band` are as for a
    `plan.tiled_product` of the same sum. Four times each sum must fit 32 bits.

        %sum = plan.winograd %x, %w tile [6, 1] channels 64 : <ui8>, <i8> -> tensor<i32>
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$input, Arg<Plan_View, "", [MemRead]>:$panels,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$band, Plan_Tile:$tile,
                       ConfinedAttr<SI64Attr, [IntPositive]>:$channels);
  let results = (outs 0DTensorOf<[I32]>:$result);
  let assemblyFormat = [{
    $input `,` $panels (`band` `(` $band^ `:` type($band) `)`)? `tile` $tile `channels` $channels
    attr-dict `:` type($input) `,` type($panels) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Plan_PackRowsOp : Plan_AnchorOp<"pack_rows", "pack", "false"> {
  let summary = "Stores each row as `plan.block_product` reads it";
  let description = [{
    `rows` points at the start of each row, which is a list of blocks. Without `integer` a block is
    its floats. With it, it is its bytes in the order in which codes of so many `bits` are unpacked,
    their scale as a float, and as an `i32` their sum times `-2^(bits - 1)`.
  }];
  let arguments = (ins Plan_Float:$input, Arg<Plan_View, "", [MemWrite]>:$rows, SI64Attr:$bits,
                       SI64Attr:$block_size, UnitAttr:$integer);
  let assemblyFormat = [{
    $input `into` $rows `bits` $bits `block` $block_size (`integer` $integer^)? attr-dict `:`
    type($rows)
  }];
}

def Plan_BlockProductOp : Plan_AnchorOp<"block_product", "block_product", "false"> {
  let summary = "`qc.block_dense`, on rows from `plan.pack_rows`";
  let description = [{
    The nest's last axis counts columns. The other views point at the start of their tensors. With
    `shared` there is one zero point for all blocks. If there is none, it is `2^(bits - 1)`.
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$rows, Arg<Plan_View, "", [MemRead]>:$codes,
                       Arg<Plan_View, "", [MemRead]>:$scales,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$zeroPoints, UnitAttr:$shared,
                       SI64Attr:$bits, SI64Attr:$blocks, SI64Attr:$block_size, UnitAttr:$integer);
  let results = (outs Plan_Float:$result);
  let assemblyFormat = [{
    operands (`shared` $shared^)? `bits` $bits `blocks` $blocks `of` $block_size
    (`integer` $integer^)? attr-dict `:` type(operands)
  }];
}

def Plan_PackOp : Plan_AnchorOp<"pack", "pack", "false", [AllTypesMatch<["source", "panels"]>]> {
  let summary = "Copies matrices into panels, for a `tile` of so many rows and panels";
  let description = [{
    The nest (C1) ends in the depth and the columns. `panels` points at each matrix. A matrix (C2) of
    floats may grow. With `room`, its panels lie as far apart as for that depth. With `after`, so many
    columns are packed already, and these follow them.
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$source,
                       Arg<Plan_View, "", [MemWrite]>:$panels, Plan_Tile:$tile,
                       OptionalAttr<SI64Attr>:$room, OptionalAttr<QC_DimAttr>:$after);
  let assemblyFormat = [{
    $source `into` $panels `tile` $tile (`room` $room^)? (`after` $after^)? attr-dict `:`
    type($source)
  }];
  let hasVerifier = 1;
}

#endif
