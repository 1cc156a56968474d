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

def PackProductsPass : Pass<"plan-pack-products", "::mlir::ModuleOp"> {
  let summary = "Chooses each product's tile, and brings its operands into the microkernel's form";
  let description = [{
    Constant weights are packed into panels now, and any other right operand by a nest of its own.
    A left operand is read where it lies if it can be, and is otherwise copied (im2col). It is an
    error if a product has no band, but its packed weights could saturate.

    A convolution of bytes with a window of 3 x 3 and steps of 1 becomes a `plan.winograd`, if the
    target multiplies bytes slowly and the layer is wide enough.
  }];
}

def PackDepthwisePass : Pass<"plan-pack-depthwise", "::mlir::qc::plan::VariantOp"> {
  let summary = "Packs the weights of a depthwise convolution of bytes for a dot instruction";
  let description = [{
    One instruction then takes a tap of up to four lines of the window, and no input is converted to
    a float. Applies where the target adds products of whole bytes without saturating.
  }];
}

def PackStatesPass : Pass<"plan-pack-states", "::mlir::ModuleOp"> {
  let summary = "Keeps a generator's caches in panels, so that a run packs only what is new";
  let description = [{
    Applies to a state of floats that later runs only pack, and always in one way. What wrote the
    state then writes a buffer for the new positions, from which a `plan.pack` extends the panels.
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
    nests, and attention needs the others.
  }];
  let options = [Option<"smallWeights", "small-weights", "bool", "false",
                        "Chain products with small weights">];
}

def SimplifyNestsPass : Pass<"plan-simplify-nests", "::mlir::qc::plan::VariantOp"> {
  let summary = "Makes each nest as shallow, and its inner loop as long, as its views allow";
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
    depends on.
  }];
}

def AssignSlotsPass : Pass<"plan-assign-slots", "::mlir::ModuleOp"> {
  let summary = "Lets buffers whose lifetimes do not overlap share a slot of the arena";
  let description = [{
    The buffers choose in the order of their likely sizes, from the largest. So a small one fills a
    gap in a large slot, and never keeps a large one out of it.
  }];
}

#endif
