#ifndef QUANTC_TRANSFORMS_PASSES_TD
#define QUANTC_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class QC_FunctionPass<string name> : Pass<name, "::mlir::func::FuncOp">;

def HoistBroadcastsPass : QC_FunctionPass<"qc-hoist-broadcasts"> {
  let summary = "Moves the broadcasts of open sizes from the ops to the inputs";
  let description = [{
    Removes each `qc.join_sizes` and `qc.require_broadcast`, and leaves a function without them as
    it is. An input whose size may be 1 gets the size that it broadcasts to, and `qc.given_sizes`.
    The ops then have the same shapes as if the sizes were equal, so that they can fuse.

    An op that mixes the positions of such an axis keeps the smaller size, between a slice and a
    broadcast. Where those would slow down a model that hardly means to broadcast, the two sizes are
    required to be equal instead. So the function may accept fewer inputs, but its results for the
    others stay the same.
  }];
}

def InlineQParamsPass : Pass<"qc-inline-qparams", "::mlir::ModuleOp"> {
  let summary = "Turns reads of module state into constants";
  let description = [{
    Replaces each `qc.get_attr` with the value at its path, and removes the globals. A number takes
    the element type that is asked for, which covers `float()`, `int()` and `.item()`. State that
    is missing, has another type, or is written by a `qc.set_attr` is an error that names its path.
  }];
}

def FoldConstantsPass : QC_FunctionPass<"qc-fold-constants"> {
  let summary = "Evaluates what depends on no input's values";
  let description = [{
    Shape computations become `qc.sizes`, and ops on constants become constants unless that would
    take much more space. Quantized weights stay quantized.
  }];
  let options = [Option<"dequantize", "dequantize", "bool", "false",
                        "Fold the dequantization of constants too">];
}

def RecognizeFunctionsPass : QC_FunctionPass<"qc-recognize-functions"> {
  let summary = "Finds GELU, layer normalization and `qc.indexed_dense` where simpler ops spell them out";
}

def CheckScalesPass : QC_FunctionPass<"qc-check-scales"> {
  let summary = "Warns of scales that destroy a tensor, or that were never calibrated";
}

def CheckSubnormalsPass : QC_FunctionPass<"qc-check-subnormals"> {
  let summary = "Warns of subnormal weights, on which most processors are slow";
  let options = [Option<"zero", "zero", "bool", "false", "Replace them with zeros instead">];
}

def RestoreIndicesPass : QC_FunctionPass<"qc-restore-indices"> {
  let summary = "Finds indices that a quantizer has destroyed, and computes them in integers";
  let description = [{
    Applies where the indices of a gather are floats that come from integers and whole constants,
    through sums, products, clamps, views and at least one quantization. Without `unquantize`, that
    is an error which names the node.
  }];
  let options = [Option<"unquantize", "unquantize", "bool", "false",
                        "Remove the quantization of indices">];
}

def SinkTransposesPass : QC_FunctionPass<"qc-sink-transposes"> {
  let summary = "Keeps channels last between convolutions";
  let description = [{
    Moves a transpose that changes the last axis down through pointwise ops, reductions, slices,
    pads, concats and reshapes that split the last axis, until it meets its inverse.
  }];
}

def QuantizeDynamicallyPass : QC_FunctionPass<"qc-quantize-dynamically"> {
  let summary = "Quantizes the float inputs of layers that have 8-bit weights";
  let description = [{
    Each token or image of such an input is scaled to `ui8` in each run. This adds a rounding, so
    only `--quantize-dynamically` runs the pass.
  }];
}

def SkipPaddedTapsPass : QC_FunctionPass<"qc-skip-padded-taps"> {
  let summary = "Multiplies each tap of a convolution only where it lies on the input";
  let description = [{
    With a wide dilation or a tiny picture, many products have padding as a factor. If a third or
    more do, each tap becomes a `qc.dense` on a slice of the input, and their results are added. The
    convolution must have fixed spatial sizes, steps of 1, one group, at most 27 taps and at least 64
    channels. An integer result is unchanged, and a float one is summed in another order.
  }];
}

def UseInt16Pass : QC_FunctionPass<"qc-use-int16"> {
  let summary = "Lets float products round their operands to 16 bits";
  let description = [{
    Sets `int16` on each float product but those that [numerics.md](numerics.md#int16) lists. This
    adds a rounding, so only `--precision int16` runs the pass.
  }];
}

def PropagateBoundariesPass : QC_FunctionPass<"qc-propagate-boundaries"> {
  let summary = "Keeps data in integers while it is only moved or clamped";
  let description = [{
    Moves `qc.dequantize` down through reshape, transpose, slice, window, broadcast, gather,
    concat, padding with zeros, a maximum along an axis and a clamp at zero,
    and `qc.quantize` up through reshape, transpose and concat. Cancels a quantize that undoes a
    dequantize. Every rewrite is exact.
  }];
}

def FormIntegerOpsPass : QC_FunctionPass<"qc-form-integer-ops"> {
  let summary = "Multiplies quantized operands as integers";
  let description = [{
    A product of two dequantized 8-bit tensors becomes an integer product and a `qc.requantize`,
    unless a scale varies along the sum. A bias is added to the integer accumulator where that is
    exact, and after the scaling otherwise. A quantize that comes next merges into the requantize. A
    dense layer on flattened rows takes the shape that its result is reshaped to. Per-row scales of
    the left operand move below the product. `qc-fix-dense-axes` then sets the channel axes.
  }];
}

def FixDenseAxesPass : QC_FunctionPass<"qc-fix-dense-axes"> {
  let summary = "Points the channel ops after a product at its last axis";
  let description = [{
    An importer that assumes matrices gives `qc.bias_add` and per-channel `qc.requantize` axis 1, or
    none. In a product of higher rank, axis 1 counts tokens, and its size may match by chance. So
    this pass goes by the producer and not by sizes: a product's channels are its last axis.
  }];
}

def SkipPaddingPass : Pass<"qc-skip-padding", "::mlir::ModuleOp"> {
  let summary = "Runs each row of a batch alone, and only as far as its mask reaches";
  let description = [{
    This is `--padded-by`. A first loop checks that each row of the mask is ones followed by zeros,
    and counts the ones. The rows are then cut into groups of about 384 such positions. The model
    becomes the body of a `qc.ragged_loop` over the rows of a group, inside another over the groups.
    Each step slices the inputs to its row's length, and pads the outputs with zeros.

    The pass first proves that this changes no real position. If it cannot, it fails with an error
    that names the node. It runs `qc-repair` before that, and folds constants at the end.
  }];
  let options = [Option<"mask", "mask", "std::string", [{"attention_mask"}],
                        "The name of the input that is zero at padding">];
}

def TakeLastRowPass : QC_FunctionPass<"qc-take-last-row"> {
  let summary = "Computes only the last position of a result whose others are unused";
  let description = [{
    Moves a slice of the last position of an axis above each op that treats the positions of that
    axis alone, and that has no other use. It stops once it has passed a product. So a generator
    multiplies only its last token by the vocabulary.

    A slice of the first position of an open axis moves too, and past any number of products. So
    under `--padded-by` a classifier computes most of its last layer for its first token alone.
  }];
}

def CutPromptsPass : QC_FunctionPass<"qc-cut-prompts"> {
  let summary = "Lets a generator take a prompt in pieces only where that changes no result";
  let description = [{
    Marks a generator as `qc.causal` if it can prove that each token gets what a run of that token
    alone would give it. Otherwise its pieces become as long as the context. Attention that sees later
    tokens, a range over all the tokens of a run, and angles that follow the length all end the proof.

    A comparison of the total length with a constant, such as LongRoPE's choice of tables, does not.
    The constant is listed in `qc.switches`, and the runtime computes the cache again there.

    The proof needs all the keys, so the pass first undoes `qc-slice-windows`.
  }];
}

def SliceWindowsPass : QC_FunctionPass<"qc-slice-windows"> {
  let summary = "Leaves out the keys of a cache that a sliding window hides from all new tokens";
  let description = [{
    Applies where a generator's mask can be proved to show each query its own key, and none that is
    a constant number of tokens older. Keys, values and the mask then start at a multiple of 16 before
    the first token's window, so a token's cost does not grow with the context. The windows are listed
    in `qc.windows`.

    The other keys keep their weights to the bit. But what is left out cannot make a result NaN.
  }];
}

def FormGeneratorPass : Pass<"qc-form-generator", "::mlir::ModuleOp"> {
  let summary = "Turns a decoder into a generator, which keeps its caches and states";
  let description = [{
    This is what `--generate` runs. The module has one function, or else `@decoder` with any of
    `@encoder`, `@embedding` and `@decoder_with_past`. They give way to one function from the new
    tokens, the earlier ones and the encoder's inputs to the last token's logits.

    Each pair of a past and a present becomes one of these, or the pass fails:

    | The present is | It becomes |
    |---|---|
    | The past followed by new positions, or a stack of such parts | A `!qc.cache` for each part |
    | Computed by the first run, and then only read | A constant `!qc.state` |
    | Anything of fixed sizes, or a window of the last positions | A `!qc.state` that each run updates |

    A past that is rounded to `f16` or `bf16` is stored so, and attention reads new positions as
    they are stored. A number that scales all keys moves to the queries.
  }];
  let options = [
    Option<"context", "context", "int64_t", "0", "The most tokens in a sequence, or 0 for 4,096">,
    ListOption<"states", "states", "std::string",
               "Pairs as PAST=PRESENT, where the exporters' names do not tell">
  ];
}

def ConvertCachesPass : QC_FunctionPass<"qc-convert-caches"> {
  let summary = "Stores a generator's keys and values in another type";
  let description = [{
    This is `--kv-cache`. It runs after `qc-prepare`, and applies to each cache of floats that has
    another type, and to each constant state that only products read.

    For `float16` and `int8`, each position of each head is stored divided by a scale of its own,
    which goes into a second cache. The scale is `max(m / top, 2^-126)`, where `m` is the largest
    magnitude, and `top` is 1 for halves and 127 for bytes. Both round ties to even. The products
    read the stored numbers. A key's scale multiplies its score, and a value's its weight.

    The pass fails if such a cache has a reader that is no float product, or if there is no cache.
    It records the type in `qc.kv_cache`, and converts no generator twice.
  }];
  let options = [Option<"type", "type", "std::string", [{"float16"}], "float32, float16 or int8">];
}

def UpgradeGeneratorPass : QC_FunctionPass<"qc-upgrade-generator"> {
  let summary = "Gives a generator of format 2 the ops for its states";
  let description = [{
    In that format each past is an argument with the attribute `qc.state`, and each present is a
    result. They become caches and states as in `qc-form-generator`.
  }];
}

def GroupHeadsPass : QC_FunctionPass<"qc-group-heads"> {
  let summary = "Makes the heads that share keys and values rows of one product";
  let description = [{
    Importers and exporters repeat keys and values for grouped-query attention, so each token would
    copy the whole cache. The pass drops the repetition, and computes the scores and their softmax
    in groups too. Outside a generator it leaves attention that has as many queries as keys.
  }];
}

def ChooseWinogradPass : QC_FunctionPass<"qc-choose-winograd"> {
  let summary = "Marks the float convolutions that Winograd's algorithm speeds up";
  let description = [{
    The algorithm rounds differently, so it is chosen here, for all targets and for the interpreter.
    A convolution of 3 x 3 with constant weights takes it if it has at least 16 channels, 8 results
    for each pixel, and 16 patches of 2 x 2 pixels in a picture. An open size counts as large.

    A mark that is there already stays, unless the weights are not constant, or the sizes of a
    picture are open in a generator. There the cut of a prompt could move the patches.
  }];
}

def HoistPointwisePass : QC_FunctionPass<"qc-hoist-pointwise"> {
  let summary = "Moves arithmetic above views, next to its producer";
  let description = [{
    Applies to a chain of pointwise ops whose other operands are scalars and whose result is no
    wider than its source. Kernels end at views, so this lets the chain fuse with the producer.
    Any such op, and a lookup in a list, also moves above a broadcast, where it has less to do.
  }];
}

#endif
