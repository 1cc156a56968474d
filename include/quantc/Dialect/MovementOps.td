// Ops that move elements without changing them.

#ifndef QUANTC_DIALECT_MOVEMENTOPS_TD
#define QUANTC_DIALECT_MOVEMENTOPS_TD

include "quantc/Dialect/Base.td"

/// `repeats` and `drops` are the results of `repeatsElements` and `dropsElements`.
class QC_ViewOp<string mnemonic, list<Trait> traits, string attributes = "", bit repeats = false,
                bit drops = false>
    : QC_Op<mnemonic, traits # [QC_ViewOpInterface, QC_HasAxisMap,
                                SameOperandsAndResultElementType]> {
  code viewDeclarations = "std::optional<Layout> applyTo(Layout input);\n"
      # "bool repeatsElements() { return " # !if(repeats, "true", "false") # "; }\n"
      # "bool dropsElements() { return " # !if(drops, "true", "false") # "; }\n";
  let extraClassDeclaration = viewDeclarations;
  let results = (outs QC_Tensor:$result);
  let assemblyFormat = "$input " # attributes # " attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

class QC_ResizingViewOp<string mnemonic, list<Trait> traits, bit broadcasts>
    : QC_ViewOp<mnemonic, traits, repeats = broadcasts, drops = broadcasts> {
  let arguments = (ins QC_Tensor:$input);
  let builders = [OpBuilder<(ins "Value":$input, "ArrayRef<Dim>":$dims), [{
    build($_builder, $_state, getTensorType(dims, getElementTypeOrSelf(input)), input);
  }]>];
}

def QC_ReshapeOp : QC_ResizingViewOp<"reshape", [QC_HasRequirements], broadcasts = false> {
  let summary = "The same elements in row-major order, under another shape";
  let description = [{
    The number of elements (C1) is unchanged. Where that depends on the sizes of the inputs, it is
    checked when a run starts.

        %y = qc.reshape %x : tensor<2x6xf32> -> tensor<2x2x3xf32>
  }];
}

def QC_BroadcastOp : QC_ResizingViewOp<"broadcast", [QC_HasRequirements], broadcasts = true> {
  let summary = "Repeats elements along new leading axes and axes of size 1";
  let description = [{
    The input (C1) broadcasts to the result's shape. A symbolic size of the input may be another
    expression than the result's. A run then checks at its start that it is 1 or equal to that.

        %y = qc.broadcast %x : tensor<1x4xf32> -> tensor<2x3x4xf32>
  }];
}

def QC_TransposeOp : QC_ViewOp<"transpose", [Pure], "$perm"> {
  let summary = "Reorders axes";
  let description = [{
    `perm` (C1) is a permutation of the axes, and (C2) axis `i` of the result is axis `perm[i]` of
    the input.

        %y = qc.transpose %x [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
  }];
  let arguments = (ins QC_Tensor:$input, DenseI64ArrayAttr:$perm);
  let builders = [OpBuilder<(ins "Value":$input, "ArrayRef<int64_t>":$perm)>];
}

def QC_SliceOp : QC_ViewOp<"slice", [QC_AxisOpInterface, QC_HasRequirements],
                           "`axis` $axis `from` $start `step` $step", drops = true> {
  let summary = "Evenly spaced positions along one axis";
  let description = [{
    `result[..., i, ...] = input[..., start + i * step, ...]`. Requires (C1) `0 <= axis < rank`,
    (C2) equal sizes on the other axes, and (C3) positions inside the input. Where C3 depends on the
    sizes of the inputs, it is checked when a run starts.

        %y = qc.slice %x axis 1 from <1> step 2 : tensor<2x5xf32> -> tensor<2x2xf32>
  }];
  let arguments = (ins QC_Tensor:$input, SI64Attr:$axis, QC_DimAttr:$start, SI64Attr:$step);
  let builders = [OpBuilder<(ins "Value":$input, "int64_t":$axis, "const Dim &":$start,
                                 "const Dim &":$count, CArg<"int64_t", "1">:$step)>];
  let extraClassDeclaration = viewDeclarations # [{
    /// Expressions that are all non-negative exactly when C3 holds.
    Dims getMargins();
  }];
}

def QC_WindowOp : QC_ViewOp<"window", [Pure, QC_AxisOpInterface],
                            "`axis` $axis `step` $step `dilation` $dilation", repeats = true,
                            drops = true> {
  let summary = "Sliding windows along one axis";
  let description = [{
    `result[..., i, k, ...] = input[..., i * step + k * dilation, ...]`. Requires (C1)
    `0 <= axis < rank(input)`, (C2) a positive step, dilation and constant window size, and (C3) as
    many windows as fit.

        %y = qc.window %x axis 1 step 2 dilation 1 : tensor<2x7xf32> -> tensor<2x3x3xf32>
  }];
  let arguments = (ins QC_Tensor:$input, SI64Attr:$axis, SI64Attr:$step, SI64Attr:$dilation);
  let builders = [OpBuilder<(ins "Value":$input, "int64_t":$axis, "const Window &":$window)>];
  let hasFolder = 0;
}

def QC_PadOp : QC_Op<"pad", [QC_HasRequirements, QC_HasAxisMap, SameOperandsAndResultElementType]> {
  let summary = "Surrounds a tensor with one value";
  let description = [{
    Requires (C1) a fill of rank 0, and (C2) an amount `before` and a result's size for each axis.
    (C3) Neither border is negative; where that depends on the sizes of the inputs, it is checked
    when a run starts.

        %y = qc.pad %x, %zero before <0, 1> : tensor<2x3xf32>, tensor<f32> -> tensor<2x6xf32>
  }];
  let arguments = (ins QC_Tensor:$input, QC_Tensor:$fill, QC_DimsAttr:$before);
  let results = (outs QC_Tensor:$result);
  let builders = [OpBuilder<(ins "Value":$input, "Value":$fill, "ArrayRef<Dim>":$before,
                                 "ArrayRef<Dim>":$after)>];
  let assemblyFormat = "operands `before` $before attr-dict `:` type(operands) `->` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Dims getAfter();
  }];
}

def QC_ConcatOp : QC_Op<"concat", [Pure, QC_AxisOpInterface, QC_HasAxisMap,
                                   SameOperandsAndResultElementType]> {
  let summary = "Joins tensors along one axis";
  let description = [{
    Requires (C1) `0 <= axis < rank`, (C2) equal sizes on the other axes, and (C3) a result as long
    as the inputs together.

        %y = qc.concat %a, %b axis 0 : tensor<2xf32>, tensor<3xf32> -> tensor<5xf32>
  }];
  let arguments = (ins Variadic<QC_Tensor>:$inputs, SI64Attr:$axis);
  let results = (outs QC_Tensor:$result);
  let builders = [OpBuilder<(ins "ValueRange":$inputs, "int64_t":$axis)>];
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` type($inputs) `->` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

// A bad index fails the run, so gather and scatter are not speculatable.
def QC_GatherOp : QC_Op<"gather", [NoMemoryEffect, QC_AxisOpInterface, QC_HasAxisMap,
                                   QC_SameElements<["input", "result"]>]> {
  let summary = "Looks up positions along one axis";
  let description = [{
    `result[a..., i..., b...] = input[a..., indices[i...], b...]`, which (C2) gives the result's
    shape. Requires (C1) `0 <= axis < rank(input)`. A negative index counts from the end. An index
    outside the axis fails the run.

        %y = qc.gather %table, %ids axis 0 : tensor<9x4xf32>, tensor<2xi64> -> tensor<2x4xf32>
  }];
  let arguments = (ins QC_Tensor:$input, QC_IndexTensor:$indices, SI64Attr:$axis);
  let results = (outs QC_Tensor:$result);
  let builders = [OpBuilder<(ins "Value":$input, "Value":$indices, "int64_t":$axis)>];
  let assemblyFormat = [{
    $input `,` $indices `axis` $axis attr-dict `:` type($input) `,` type($indices) `->` type($result)
  }];
  let hasVerifier = 1;
}

def QC_ScatterOp : QC_Op<"scatter", [NoMemoryEffect, AllTypesMatch<["input", "result"]>,
                                     QC_SameElements<["input", "updates"]>]> {
  let summary = "Changes some rows of a matrix";
  let description = [{
    Combines row `indices[i]` with `updates[i]`, in order of `i`, by `replace`, `add`, `mul`, `min`
    or `max`. Indices are treated as in `qc.gather`. Requires (C1) shapes `[n, w]`, `[m]` and
    `[m, w]`, and (C2) `replace` for booleans.

        %y = qc.scatter add %x, %rows, %new : tensor<9x4xf32>, tensor<2xi64>, tensor<2x4xf32>
  }];
  let arguments = (ins QC_Combiner:$combiner, QC_Tensor:$input, QC_IndexTensor:$indices,
                       QC_Tensor:$updates);
  let results = (outs QC_Tensor:$result);
  let assemblyFormat = [{
    $combiner $input `,` $indices `,` $updates attr-dict `:` type($input) `,` type($indices) `,`
    type($updates)
  }];
  let hasVerifier = 1;
}

#endif
