// Matrix products and convolutions, their schedules, and the packing of their operands.

#ifndef QUANTC_CODEGEN_DIALECT_PRODUCTOPS_TD
#define QUANTC_CODEGEN_DIALECT_PRODUCTOPS_TD

include "quantc/CodeGen/Dialect/AnchorOps.td"

def Plan_ScheduleAttr : AttrDef<Plan_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "How a product is computed";
  let description = [{
    `plan-schedule-products` chooses it, and later passes follow it. No choice changes a result.

    | Algorithm | The left operand is |
    |---|---|
    | `direct` | Read where it lies, and each row is contiguous |
    | `segments` | Read where it lies, with each row in several pieces, such as the lines of a window |
    | `im2col` | Copied first, so that each row is contiguous |
    | `packed` | Copied by `plan.pack_rows`, to meet packed weights |
    | `winograd` | Transformed by `plan.winograd`, where a row is a patch of 2 x 2 results |
    | `depthwise` | Summed as floats by `plan.depthwise`, where a row is a pixel |
    | `depthwise_dot` | Summed by `plan.depthwise` with a dot instruction for bytes |

    A tile has `tile_rows` rows, and `tile_panels` panels of 16 columns. A task multiplies one row
    block by a `sweep` of that many tiles side by side. A row block has up to `block_rows` rows. A
    run lowers that, in whole tiles, until each of its threads has four tasks. With `even_tiles` it
    also lowers the tiles to be equally high, so 7 rows go as 4 and 3 and not as 6 and 1.

    A `block_depth` asks for K blocking: a task takes all its rows through that many terms before the
    next ones. Each sum goes on where it stopped, so the order of its terms is the same. With
    `few_columns`, the lanes lie along the rows. The microkernel prefetches the next task's weights
    with `prefetch_weights`, and the next tile's rows with `prefetch_rows`. With `interleaved`, the
    epilogue of a tile is computed between the multiplications of the tile below it. With
    `initial_sums`, the sums start at the integers that the epilogue would add to each column.

    Requires (C1) positive sizes.

        #plan.schedule<direct, tile_rows = 6, tile_panels = 4, sweep = 2, block_rows = 384>
  }];
  let parameters = (ins EnumParameter<Plan_Algorithm>:$algorithm, "int64_t":$tile_rows,
                        "int64_t":$tile_panels, "int64_t":$sweep, "int64_t":$block_rows,
                        DefaultValuedParameter<"int64_t", "0">:$block_depth,
                        DefaultValuedParameter<"bool", "false">:$even_tiles,
                        DefaultValuedParameter<"bool", "false">:$few_columns,
                        DefaultValuedParameter<"bool", "false">:$prefetch_weights,
                        DefaultValuedParameter<"bool", "false">:$prefetch_rows,
                        DefaultValuedParameter<"bool", "false">:$interleaved,
                        DefaultValuedParameter<"bool", "false">:$initial_sums);
  let assemblyFormat = [{
    `<` $algorithm `,` struct($tile_rows, $tile_panels, $sweep, $block_rows, $block_depth,
                              $even_tiles, $few_columns, $prefetch_weights, $prefetch_rows,
                              $interleaved, $initial_sums) `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool isKBlocked() const { return getBlockDepth() != 0; }
  }];
}

def Plan_PackedAttr : AttrDef<Plan_Dialect, "Packed"> {
  let mnemonic = "packed";
  let summary = "The format of packed weights";
  let description = [{
    The parameters are those of `qc.block_dense`, with (C1) its requirements. With
    `shares_zero_point`, all blocks have one zero point. With `is_unsigned` that is 0, which (C2)
    needs fewer than 8 bits and no table.
  }];
  let parameters = (ins "int64_t":$bits, "int64_t":$block_size,
                        DefaultValuedParameter<"int64_t", "0">:$super_block_size,
                        DefaultValuedParameter<"bool", "false">:$offsets,
                        OptionalParameter<"DenseF32ArrayAttr">:$table,
                        DefaultValuedParameter<"bool", "false">:$integer,
                        DefaultValuedParameter<"bool", "false">:$is_unsigned,
                        DefaultValuedParameter<"bool", "false">:$shares_zero_point);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    PackedFormat getFormat() const;
  }];
  let genVerifyDecl = 1;
}

defvar Plan_ZeroPointFormat = "(`zero_point` `(` $lhsZeroPoint^ `:` type($lhsZeroPoint) `)`)?";
defvar Plan_PackedFormat =
    "(`packed` $packed^ `(` $blockParameters `:` type($blockParameters) `)`)?";

defvar Plan_IndicesFormat =
    " (`indices` `(` $indices^ `:` type($indices) `)` `of` $matrices)? ";

def Plan_ProductOp : Plan_AnchorOp<"product", "product", "!getIndices()",
                                   [AttrSizedOperandSegments]> {
  let summary = "One element of a GEMM, on operands as they lie";
  let description = [{
    Computes the sum over `k` of `(lhs[k] - zero_point) * rhs[k]`. The nest's last axis counts
    columns, and the views point at the first term of a point's sum. The terms lie on a grid of the
    shape `depth`, and (C1) `lhs_strides` has a stride for each of its axes. In `rhs` they are
    `rhs_stride` apart, in row-major order.

    With `packed`, the sum is that of `qc.block_dense`. There is then (C2) no `rhs_stride`, and one
    axis of constant depth. `rhs` points at the start of the codes. The operands after the format are
    (C3) the starts of the scales, and of those of the sub-scales, offsets and sub-offsets that it
    has. The zero points may follow, unless the codes are unsigned or have a table. Otherwise the
    zero point is `2^(bits - 1)`.

    With `winograd`, the sum is that of such a `qc.conv`, and so it is with `int16` too. The first
    needs (C4) floats, and the second needs the first.

    With `indices`, `rhs` points into the first of (C5) so many `matrices`, which follow each other
    without gaps. Each row meets the one that its index chooses, as in `qc.indexed_dense`.

    `plan-schedule-products` adds a `schedule`, and `plan-pack-products` then replaces the op.

        %sum = plan.product %x, %w depth <3, 3, 8> lhs_strides <80, 8, 1> rhs_stride <1>
            : <ui8>, <i8> -> tensor<i32>
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$lhs, Arg<Plan_View, "", [MemRead]>:$rhs,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$lhsZeroPoint,
                       Arg<Variadic<Plan_View>, "", [MemRead]>:$blockParameters,
                       QC_DimsAttr:$depth, QC_DimsAttr:$lhs_strides,
                       OptionalAttr<QC_DimAttr>:$rhs_stride, OptionalAttr<Plan_PackedAttr>:$packed,
                       OptionalAttr<Plan_ScheduleAttr>:$schedule, UnitAttr:$winograd,
                       UnitAttr:$int16, Arg<Optional<Plan_View>, "", [MemRead]>:$indices,
                       OptionalAttr<SI64Attr>:$matrices);
  let results = (outs 0DTensorOf<[F32, I32, I64]>:$result);
  let builders = [OpBuilder<(ins "Type":$type, "Value":$lhs, "Value":$rhs, "Value":$lhsZeroPoint,
      "ValueRange":$blockParameters, "DimsAttr":$depth, "DimsAttr":$lhsStrides, "DimAttr":$rhsStride,
      "PackedAttr":$packed, "ScheduleAttr":$schedule), [{
    build($_builder, $_state, type, lhs, rhs, lhsZeroPoint, blockParameters, depth, lhsStrides,
          rhsStride, packed, schedule, /*winograd=*/false, /*int16=*/false, /*indices=*/Value(),
          /*matrices=*/IntegerAttr());
  }]>];
  let assemblyFormat = "$lhs `,` $rhs "
      # !strconcat(Plan_ZeroPointFormat, Plan_PackedFormat, Plan_IndicesFormat) # [{
    `depth` $depth `lhs_strides` $lhs_strides (`rhs_stride` $rhs_stride^)?
    (`winograd` $winograd^)? (`int16` $int16^)? (`schedule` $schedule^)?
    attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Plan_TiledProductOp : Plan_AnchorOp<"tiled_product", "product", "!getIndices()",
                                        [AttrSizedOperandSegments]> {
  let summary = "One element of a GEMM, on operands as the target's microkernel reads them";
  let description = [{
    `panels` points at a matrix that is packed for the schedule's tile. A row of `lhs` is read in
    contiguous segments of `length` terms, which lie on a grid of the shape `segments` with (C1) a
    stride for each axis. With K blocking, which (C2) only floats allow, each segment has a matrix of
    its own. `depth_capacity` is as in `plan.pack`. Floats may meet panels of halves, or a
    state's bytes, which are widened as they are loaded.

    `zero_point` and (C3) `packed` are as in `plan.product`, but with `packed` the rows come from
    `plan.pack_rows`. `tables` are data that the target derived from the weights, and that only it
    reads. They have (C4) a name each, and change no result. (C5) `indices` are as in `plan.product`.

        %sum = plan.tiled_product %x, %w length <24> segments <3> strides <80>
            schedule <segments, tile_rows = 4, tile_panels = 1, sweep = 2, block_rows = 384>
            : <ui8>, <i8> -> tensor<i32>
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$lhs, Arg<Plan_View, "", [MemRead]>:$panels,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$lhsZeroPoint,
                       Arg<Variadic<Plan_View>, "", [MemRead]>:$blockParameters,
                       Arg<Variadic<Plan_View>, "", [MemRead]>:$tables, QC_DimAttr:$length,
                       QC_DimsAttr:$segments, QC_DimsAttr:$strides,
                       OptionalAttr<Plan_PackedAttr>:$packed,
                       OptionalAttr<StrArrayAttr>:$table_names, Plan_ScheduleAttr:$schedule,
                       OptionalAttr<QC_DimAttr>:$depth_capacity,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$indices,
                       OptionalAttr<SI64Attr>:$matrices);
  let results = (outs 0DTensorOf<[F32, I32, I64]>:$result);
  let assemblyFormat = "$lhs `,` $panels "
      # !strconcat(Plan_ZeroPointFormat, Plan_PackedFormat, Plan_IndicesFormat) # [{
    (`tables` $table_names^ `(` $tables `:` type($tables) `)`)?
    `length` $length `segments` $segments `strides` $strides (`depth_capacity` $depth_capacity^)?
    `schedule` $schedule
    attr-dict `:` type($lhs) `,` type($panels) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Plan_DepthwiseOp : Plan_AnchorOp<"depthwise", "depthwise", "false"> {
  let summary = "The sum of a window of one channel, each element times its weight";
  let description = [{
    The nest's last axis counts channels, which (C1) are adjacent in both views. `input` points at
    the window's first element. The window has (C2) a constant shape, and a stride for each axis.
    The weights are floats, with those of one tap for all channels side by side. A sum of floats
    is one sequence of fused multiply-adds. One of bytes is exact, given whole weights up to 255 in size.
    Both views may be read past their last channel.

    For (C3) bytes, each weight may instead be an `i32` that holds a signed byte for each
    line of a group. A line runs along the window's last axis. The lines form as few equal groups as
    possible, of at most four, and the last one is filled with zeros.

    For (C4) floats, the channels may form groups of a power of two. Each tap then sums the `group`
    channels of the point's group in order, and has weights for each of them in turn.

    `plan-schedule-products` adds a `schedule`.

        %sum = plan.depthwise %x, %w window <3, 3> strides <320, 32> : <ui8>, <f32> -> tensor<i32>
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$input, Arg<Plan_View, "", [MemRead]>:$weights,
                       QC_DimsAttr:$window, QC_DimsAttr:$strides,
                       DefaultValuedAttr<SI64Attr, "1">:$group,
                       OptionalAttr<Plan_ScheduleAttr>:$schedule);
  let results = (outs 0DTensorOf<[F32, I32]>:$result);
  let assemblyFormat = [{
    $input `,` $weights `window` $window `strides` $strides (`group` $group^)?
    (`schedule` $schedule^)? attr-dict `:` type($input) `,` type($weights) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Plan_WinogradOp : Plan_AnchorOp<"winograd", "winograd", "false",
                                    [AttrSizedOperandSegments]> {
  let summary = "The sum of products of a window of 3 x 3 pixels, by Winograd's F(2 x 2, 3 x 3)";
  let description = [{
    The nest (C1) ends in lines, pixels and columns. `input` points at the window's first pixel, and
    the window moves as the point does. A pixel has `channels` adjacent elements, and is read in
    whole vectors. The schedule's row blocks are (C3) whole tiles.

    Unsigned bytes come in (C2) multiples of 4. `panels` and `zero_point` are then as for a
    `plan.tiled_product` of the same sum. Four times each sum must fit 32 bits.

    For floats, `panels` has a packed matrix of transformed weights for each of the 16 terms. If
    those are `i16`, then (C4) `scales` has their floats, as `[panel, term, column in panel]`.

        %sum = plan.winograd %x, %w channels 64
            schedule <winograd, tile_rows = 6, tile_panels = 1, sweep = 1, block_rows = 114>
            : <ui8>, <i8> -> tensor<i32>
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$input, Arg<Plan_View, "", [MemRead]>:$panels,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$lhsZeroPoint,
                       Arg<Optional<Plan_View>, "", [MemRead]>:$scales,
                       ConfinedAttr<SI64Attr, [IntPositive]>:$channels, Plan_ScheduleAttr:$schedule);
  let results = (outs 0DTensorOf<[F32, I32]>:$result);
  let assemblyFormat = !strconcat("$input `,` $panels ", Plan_ZeroPointFormat) # [{
    (`scales` `(` $scales^ `:` type($scales) `)`)?
    `channels` $channels `schedule` $schedule attr-dict `:` type($input) `,` type($panels) `->`
    type($result)
  }];
  let hasVerifier = 1;
}

def Plan_PackRowsOp : Plan_AnchorOp<"pack_rows", "pack", "false"> {
  let summary = "Stores each row as the microkernel for packed weights reads it";
  let description = [{
    `rows` points at the start of each row, which is a list of blocks. Without `integer` a block is
    its floats. With it, it is its bytes in the order in which the codes are unpacked, their scale as
    a float, and as an `i32` their sum times minus the middle code. If the weights have offsets, the
    bytes' sum times their scale follows.
  }];
  let arguments = (ins Plan_Float:$input, Arg<Plan_View, "", [MemWrite]>:$rows,
                       Plan_PackedAttr:$packed);
  let assemblyFormat = "$input `into` $rows `packed` $packed attr-dict `:` type($rows)";
}

def Plan_RoundRowsOp : Plan_AnchorOp<"round_rows", "round", "true"> {
  let summary = "Stores `qc.round_rows` of the nest's last axis";
  let description = [{
    A row of `input` is contiguous, or lies in equal `segments` as in `plan.tiled_product`, with (C1)
    a stride for each axis of their grid. `scales` has one element for each row.

        plan.round_rows %x segments <3> strides <640> into %codes, %scales {max_l2 = 32000 : si64}
            : <f32>, <i16>, <f32>
  }];
  let arguments = (ins Arg<Plan_View, "", [MemRead]>:$input, Arg<Plan_View, "", [MemWrite]>:$codes,
                       Arg<Plan_View, "", [MemWrite]>:$scales, QC_DimsAttr:$segments,
                       QC_DimsAttr:$strides, DefaultValuedAttr<SI64Attr, "0">:$max_l1,
                       DefaultValuedAttr<SI64Attr, "0">:$max_l2,
                       DefaultValuedAttr<SI64Attr, "0">:$max_peak);
  let assemblyFormat = [{
    $input `segments` $segments `strides` $strides `into` $codes `,` $scales attr-dict `:`
    type($input) `,` type($codes) `,` type($scales)
  }];
  let hasVerifier = 1;
}

#endif
