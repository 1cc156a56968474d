#ifndef QUANTC_CODEGEN_PLAN_PASSES_TD
#define QUANTC_CODEGEN_PLAN_PASSES_TD

include "mlir/Pass/PassBase.td"

def BuildPlanPass : Pass<"qc-build-plan", "::mlir::ModuleOp"> {
  let summary = "Gives each stored tensor a buffer, and turns each kernel into a nest";
  let description = [{
    Each function becomes a `plan.variant`. A view becomes an offset and strides, and is copied only
    if no strides express it. What is padded or joined is stored straight into the larger tensor.
  }];
  let dependentDialects = ["::mlir::qc::plan::PlanDialect"];
}

def FuseNestsPass : Pass<"plan-fuse-nests", "::mlir::qc::plan::VariantOp"> {
  let summary = "Fuses a pointwise nest with the nest that stores its input";
  let description = [{
    Applies where a view kept two kernels apart: one nest fills a buffer, and only one other reads it, each
    element once. So a grouped convolution gets its epilogue, and what is upsampled is added without a copy.
    The axes of a producer without an anchor are split as needed. The fused nest must still have adjacent
    elements along its last axis.
  }];
}

def ScheduleProductsPass : Pass<"plan-schedule-products", "::mlir::qc::plan::VariantOp"> {
  let summary = "Chooses each product's algorithm, tile and blocks";
  let description = [{
    Gives a `#plan.schedule` to each `plan.product` and `plan.depthwise` that has none, and changes
    nothing else. The tile follows from the target's rates, and the blocks from its caches. It logs and
    counts its choices.

    An int8 convolution with a window of 3 x 3 and steps of 1 takes Winograd's algorithm, if the
    target multiplies bytes slowly and the layer is large enough. Any other left operand is read where
    it lies if it can be, and is otherwise copied (im2col).
  }];
  let options = [
    Option<"level1", "level1-bytes", "int64_t", "0", "A first-level cache other than the target's">,
    Option<"level2", "level2-bytes", "int64_t", "0", "A second-level cache other than the target's">
  ];
}

def PackProductsPass : Pass<"plan-pack-products", "::mlir::ModuleOp"> {
  let summary = "Brings each product's operands into the form that its schedule needs";
  let description = [{
    Constant weights are packed into panels at compile time, and any other right operand by a nest of
    its own. A nest also copies the left operand, if the algorithm asks for that. Each `plan.product`
    becomes a `plan.tiled_product` or a `plan.winograd`. For `depthwise_dot`, the weights of up to four
    lines of the window are put side by side.

    It is an error if a schedule cannot compute its product, or if the instruction could saturate on
    the weights as they are packed.
  }];
}

def SkipHiddenKeysPass : Pass<"plan-skip-hidden-keys", "::mlir::qc::plan::VariantOp"> {
  let summary = "Lets each row block of attention skip the keys that a mask hides from it";
  let description = [{
    Applies to a chain of a softmax between two products of floats or int16, if the scores rise or fall
    with the first product's sums and also depend on a mask. A `plan.find_keys` goes before the first
    product, and the stages after it take only the range of keys that it finds.

    The mask is read at run time, so it may be causal, a window, padding, or an input. No bit of a result
    changes: where NaN, infinity or a large score could make a hidden key count, a row block takes all
    keys. It logs and counts its choices.
  }];
}

def SplitAttentionPass : Pass<"plan-split-attention", "::mlir::qc::plan::VariantOp"> {
  let summary = "Lets threads share one token's attention to one head of a cache";
  let description = [{
    Puts a chain that reads packed states into a `plan.if`, whose other side has the first product before
    the chain. There the scores are split by their keys, and the rest by the values' columns, so no
    sum changes. A run takes that side if it has few rows and many keys, and the heads do not divide
    evenly among its threads. It logs and counts its choices.
  }];
}

def ChainNestsPass : Pass<"plan-chain-nests", "::mlir::qc::plan::VariantOp"> {
  let summary = "Chains the nests from one product to the next, if each works by rows";
  let description = [{
    Applies where the first product's right operand is not constant. So attention's scores stay in
    the cache, and need no buffer that is quadratic in the length. Any mask or bias between the
    products takes part, with no pattern to match.

    With `small-weights` it applies instead to two products with small constant operands, of which
    only the second reads the first's result. That saves the threads a barrier. It needs simplified
    nests, and attention needs the others. It logs and counts its choices.
  }];
  let options = [Option<"smallWeights", "small-weights", "bool", "false",
                        "Chain products with small weights">];
}

def LayOutChainsPass : Pass<"plan-lay-out-chains", "::mlir::qc::plan::VariantOp"> {
  let summary = "Pads the rows of row buffers, and lets attention's stages share one";
  let description = [{
    Each row that is not short starts a cache line. If only a softmax reads a product's result, and
    the schedule does not interleave the epilogue, that moves into the softmax's nest. The row buffer
    then holds the bare sums, in whole tiles. The softmax works in the buffer of its scores, unless they
    are bytes, and leaves a result of floats there too.
  }];
}

def ChainLinesPass : Pass<"plan-chain-lines", "::mlir::qc::plan::VariantOp"> {
  let summary = "Takes a large image through neighbouring nests line by line";
  let description = [{
    Forms a `plan.line_chain` where nests pass on more than the second-level cache holds, their weights
    take at most half of it, and no line needs what another line writes. So a stage may read windows only
    of what was stored before the chain. A buffer that only the stages use shrinks to one line.
    The pass logs and counts its choices.
  }];
}

def SimplifyNestsPass : Pass<"plan-simplify-nests", "::mlir::qc::plan::VariantOp"> {
  let summary = "Makes each nest as shallow, and its inner loop as long, as its views allow";
}

def SimplifyRoundingPass : Pass<"plan-simplify-rounding", "::mlir::qc::plan::VariantOp"> {
  let summary = "Makes roundings to bytes cheaper, from the values of their constant operands";
  let description = [{
    A quantize multiplies by its scale's reciprocal, in two parts, where that rounds each float to
    the same byte as the division does. The pass checks this at every step between two bytes.
    A division before a softmax goes the same way, where that changes no result. A quantize that rounds
    NaN and zero alike drops a select between them.

    On AArch64, a rounding whose argument is sure to be a number that fits 16 bits gets the attribute
    `fits_words`. It then clamps as it narrows.
  }];
}

def OutlineKernelsPass : Pass<"plan-outline-kernels", "::mlir::ModuleOp"> {
  let summary = "Moves nests and chains into kernels, and merges the equal ones";
  let description = [{
    Buffers, their offsets, names and messages go to the `plan.dispatch`. So layers that differ only
    in these share one kernel.
  }];
}

def GroupDispatchesPass : Pass<"plan-group-dispatches", "::mlir::qc::plan::VariantOp"> {
  let summary = "Puts neighbouring dispatches that do not depend on each other together";
  let description = [{
    The threads then wait for each other once for all of them, such as for the three products that
    give attention its operands. A dispatch may move a little ahead, to just after the one that it
    depends on. It logs and counts its choices.
  }];
  let options = [Option<"reach", "reach", "unsigned", "3",
                        "How many groups back a dispatch looks for the one that it depends on">];
}

def AssignSlotsPass : Pass<"plan-assign-slots", "::mlir::ModuleOp"> {
  let summary = "Lets buffers whose lifetimes do not overlap share a slot of the arena";
  let description = [{
    The buffers choose in the order of their likely sizes, from the largest. So a small one fills a
    gap in a large slot, and never keeps a large one out of it.
  }];
}

#endif
