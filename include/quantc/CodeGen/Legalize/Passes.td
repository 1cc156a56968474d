#ifndef QUANTC_CODEGEN_LEGALIZE_PASSES_TD
#define QUANTC_CODEGEN_LEGALIZE_PASSES_TD

include "mlir/Pass/PassBase.td"

def StateRequirementsPass : Pass<"qc-state-requirements", "::mlir::func::FuncOp"> {
  let summary = "Writes what ops imply about the sizes as `qc.require`";
  let description = [{
    Later passes replace and drop ops. With this first, compiled code still refuses the same inputs
    as the interpreter, in the same words. It is an error if the function cannot be executed.
  }];
}

def PackStatesPass : Pass<"qc-pack-states", "::mlir::func::FuncOp"> {
  let summary = "Stores a generator's caches as its products read them";
  let description = [{
    Where views lead from a cache or a constant state to the right operand of a float product, they
    move before the write, which then goes to a `packed` state. So a run packs only its new
    positions. A cache that products read in several ways gets a packed state for each.

    A state that has any other reader is also kept in row-major order, as is each state that runs
    replace. One that nothing reads is dropped. If the keys or values of a product come from such a
    state, each run must pack all of them again, and the pass warns of that.
  }];
}

def KeepWeightsNarrowPass : Pass<"qc-keep-weights-narrow", "::mlir::func::FuncOp"> {
  let summary = "Turns a float product with quantized weights into a `qc.block_dense`";
  let description = [{
    Otherwise the weights are dequantized when the model is compiled. The bits are the same either
    way. Unpacking in registers costs instructions and saves memory traffic, so it applies where rows
    are few, as in a generator, and to weights that have a scale for each block.

    A table of floats that are all exactly `f16` or `bf16` is stored in that type. One that a dense
    layer also multiplies by is read from that layer's panels, so it is stored once.
  }];
}

def AvoidCopiesPass : Pass<"qc-avoid-copies", "::mlir::func::FuncOp"> {
  let summary = "Turns what exporters repeat or join for attention into views";
  let description = [{
    - Where the right operand of a batched product is a constant that is repeated along one axis and
      then merged with another, as the keys of relative positions are with the heads, the product
      gets the two axes back. So the constant is packed once, at compile time.
    - A mask of keys that is combined with a condition that holds for each query keeps one row.
    - The two halves of a rotary embedding change places in a view, and not in a concat.
  }];
}

def BatchRunsPass : Pass<"qc-batch-runs", "::mlir::func::FuncOp"> {
  let summary = "Makes a generator do several runs at once";
  let description = [{
    All that differs between runs moves into a batch loop of `qc.ragged_loop`, and the function gives a
    row of logits for each run. `qc-pack-rows` then takes the products with weights out of that loop.

    Where the first run of a sequence has a branch of its own, only the later runs are batched.
  }];
}

def PackRowsPass : Pass<"qc-pack-rows", "::mlir::func::FuncOp"> {
  let summary = "Multiplies the rows of all steps of a ragged loop together";
  let description = [{
    A product with weights moves out of an innermost `qc.ragged_loop` if it treats the positions of
    a step alone, and so do such ops after it. They then run once, on the positions of all steps.
    The other ops form loops between them, which all have the symbols of the original.

    A number that a step computes for itself, such as the scale of a dynamic quantization, is repeated
    for each of its positions. A tensor of fixed sizes, such as the last position, counts as one
    row for each step. No result changes.
  }];
}

def ExpandSaturationPass : Pass<"qc-expand-saturation", "::mlir::func::FuncOp"> {
  let summary = "Computes a saturating sum or product from one that wraps";
  let description = [{
    The one that wraps is exact wherever the result fits. The same reduction in `f64` tells where it
    does not, and on which side.
  }];
}

def LowerConvolutionsPass : Pass<"qc-lower-convolutions", "::mlir::func::FuncOp"> {
  let summary = "Rewrites convolutions as products of windows";
  let description = [{
    Windows are views, so the input is not copied. One with groups becomes a `qc.batch_matmul`. A
    depthwise convolution stays, for a kernel of its own, unless it has few channels and taps, or weights
    that are not constant. It then becomes a sum of shifted slices. One with a few results for each
    channel is made depthwise, by repeating the channels.

    A filter of floats, whose few results each read one channel, becomes such a sum with its channels
    first, so that the lanes lie along its lines.

    Narrow groups would leave a product's tiles mostly empty. Those of integers are joined, with
    zeros between them. Those of floats stay for the depthwise kernel, if they have as many results
    as channels, and that is 2, 4 or 8.
  }];
}

def ExpandInt16Pass : Pass<"qc-expand-int16", "::mlir::func::FuncOp"> {
  let summary = "Writes out the roundings of products with `int16`";
  let description = [{
    Each becomes a product of `i16` operands from `qc.round_rows`, and the scaling of its sums. A
    constant operand is rounded here. Products that read the same rows share their rounding.
  }];
}

def UnrollPoolsPass : Pass<"qc-unroll-pools", "::mlir::func::FuncOp"> {
  let summary = "Combines shifted views in place of reducing a small window";
  let description = [{
    A pool is imported as one reduction for each axis, and each of those stores its result. Up to
    nine taps become pointwise ops instead, in the same order. They make one kernel with the ops
    that follow.
  }];
}

def ReduceStrengthPass : Pass<"qc-reduce-strength", "::mlir::func::FuncOp"> {
  let summary = "Computes the same values with cheaper ops";
  let description = [{
    It multiplies in place of dividing, where that is exact, and adds two integer constants at once.
    A change between signed and unsigned bytes joins the quantize before it, or the dequantize after it.
  }];
}

def AssignTargetsPass : Pass<"qc-assign-targets", "::mlir::ModuleOp"> {
  let summary = "Makes one copy of the model's function for each target";
  let description = "Each copy names its target in `qc.target`, which later passes read.";
  let options = [ListOption<"targets", "targets", "std::string",
                            "Targets of one architecture, best first; by default the native one">];
}

def LegalizeProductsPass : Pass<"qc-legalize-products", "::mlir::func::FuncOp"> {
  let summary = "Gives each integer product the operand types of the target's instruction";
  let description = [{
    Zero points become ordinary sums and subtractions, which fold where the weights are constant.
    A product keeps a left zero point only if the instruction could saturate on its weights. That
    zero point is the start of the range of activations that the target multiplies fastest.
  }];
}

def TabulateBytesPass : Pass<"qc-tabulate-bytes", "::mlir::func::FuncOp"> {
  let summary = "Replaces float ops that lead from a byte to a byte with a `qc.map_bytes`";
  let description = [{
    An activation function between a dequantize and a quantize has only 256 arguments. The
    interpreter computes the result for each, so the table is exact. The ops must be pointwise, and
    all their other operands constant scalars.
  }];
}

def FoldRescalingPass : Pass<"qc-fold-rescaling", "::mlir::func::FuncOp"> {
  let summary = "Replaces affine float ops between bytes with one `qc.mul_add` for each byte";
  let description = [{
    It takes a quantize of one dequantized byte with constants for each channel, as after a bias, or
    of two with scalar constants, as in a residual sum. It searches for coefficients that give the
    same result for every byte, or every pair of bytes, and leaves the ops alone if it finds none.
    A requantize that gives the one byte then only rounds, and its clamp moves to the result's bytes.
  }];
}

def FuseKernelsPass : Pass<"qc-fuse-kernels", "::mlir::func::FuncOp"> {
  let summary = "Puts the ops that share a loop nest into a `qc.kernel`";
  let description = [{
    A product, gather, softmax or layer norm takes the pointwise ops after it, its epilogue. Other
    pointwise ops join the kernel of their users, and cheap ones are repeated in several. A
    pointwise kernel joins the one just before it, whose result it reads, as a further result. So
    does a `qc.value_range`. Constants, views, pads, concats and scatters stay outside.
  }];
}

#endif
