// Branches, loops, and sizes that depend on values.

#ifndef QUANTC_DIALECT_CONTROLOPS_TD
#define QUANTC_DIALECT_CONTROLOPS_TD

include "mlir/Interfaces/ControlFlowInterfaces.td"
include "quantc/Dialect/Base.td"

// The ops that use a late symbol have no SSA dependence on the op that binds it. So a binding op
// declares unknown effects, which keeps MLIR's passes from moving, merging or erasing it.
class QC_BindingOp<string mnemonic, list<Trait> traits = []>
    : QC_Op<mnemonic, traits # [DeclareOpInterfaceMethods<QC_BindingOpInterface>]>;

def QC_BindSizeOp : QC_BindingOp<"bind_size"> {
  let summary = "Gives a late symbol the value of an integer";
  let description = [{
    A negative value fails the run.

        qc.bind_size "kept", %count : tensor<i64>
  }];
  let arguments = (ins StrAttr:$symbol, 0DTensorOf<[I64]>:$value);
  let assemblyFormat = "$symbol `,` $value attr-dict `:` type($value)";
  let extraClassDeclaration = [{
    /// The error message for a value that is out of range.
    std::string describeFailure();
  }];
}

def QC_IfOp : QC_BindingOp<"if", [NoRegionArguments, SingleBlock]> {
  let summary = "Runs one of two regions";
  let description = [{
    Each region (C1) yields a value for each result. It has the result's type, except that a size of
    the result may be a symbol in `binds`, which takes the value of the yielded size. What a region
    requires of the sizes is checked only if it runs.

        %y = qc.if %c : tensor<i1> binds ["n"] -> tensor<?xf32, #qc.dims<n>> {
          qc.yield %a : tensor<2xf32>
        } else {
          qc.yield %b : tensor<3xf32>
        }
  }];
  let arguments = (ins 0DTensorOf<[I1]>:$condition, StrArrayAttr:$binds);
  let results = (outs Variadic<QC_Tensor>:$results);
  let regions = (region SizedRegion<1>:$thenRegion, SizedRegion<1>:$elseRegion);
  let assemblyFormat = [{
    $condition `:` type($condition) `binds` $binds (`->` type($results)^)? attr-dict-with-keyword
    $thenRegion `else` $elseRegion
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The values that the symbols in `binds` take when this region has run.
    SizeBindings getBindings(Region &region);
  }];
}

def QC_LoopOp : QC_BindingOp<"loop", [SingleBlock]> {
  let summary = "Repeats a region";
  let description = [{
    The late symbol `counter` is the number of steps so far, also after the loop. There are at most
    `limit` steps. A `conditional` loop (C1) has a boolean of rank 0 as its first state, and takes a
    step only while that is true.

    The states are the loop-carried values, and start as the operands. The body (C2) takes them as
    arguments, and yields their next values. Their final values are the op's first results.

    The body may yield further values. Each is stacked over the steps into a further result, as
    one row for each step. That result's first size is (C3) `counter` if the loop is conditional,
    and otherwise `limit`.

    A size of a state or a row may be a symbol in `binds`, as in `qc.if`. A run checks that a row
    has the same sizes in each step.

        %last, %all = qc.loop "i" to <n> from(%zero : tensor<f32>) binds []
            -> tensor<f32>, tensor<?xf32, #qc.dims<n>> {
        ^step(%total: tensor<f32>):
          %next = qc.add %total, %x : tensor<f32>, tensor<f32> -> tensor<f32>
          qc.yield %next, %next : tensor<f32>, tensor<f32>
        }
  }];
  let arguments = (ins StrAttr:$counter, QC_DimAttr:$limit, UnitAttr:$conditional,
                       Variadic<QC_Tensor>:$states, StrArrayAttr:$binds);
  let results = (outs Variadic<QC_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $counter `to` $limit (`conditional` $conditional^)? (`from` `(` $states^ `:` type($states) `)`)?
    `binds` $binds (`->` type($results)^)? attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    OperandRange getYielded() { return getBody()->getTerminator()->getOperands(); }
    /// The results that collect a row from each step.
    ResultRange getStacks() { return getResults().drop_front(getStates().size()); }
    /// The values of the counter and of `binds` before the first step, and after each step.
    SizeBindings getFirstBindings();
    SizeBindings getNextBindings();
  }];
}

def QC_RaggedLoopOp : QC_BindingOp<"ragged_loop", [NoRegionArguments, SingleBlock]> {
  let summary = "Runs a region on each piece of a range; the steps are independent";
  let description = [{
    `offsets` cuts the positions from 0 to `total` into pieces, such as the sequences of a batch.
    It has one element more than there are steps. A run checks that they start at 0, never fall,
    and end at `total`. In step number `counter`, `start` is `offsets[counter]`, and `length` is the
    distance to the next offset. These (C1) three symbols have values only in the region.

    The body (C2) yields a part of each result. If a part has the result's rank, its size on one axis
    is `length` where the result's is `total`, and the parts are joined along that axis. Otherwise
    they are stacked, as one row for each step. (C3) No size of a result has one of the symbols.

        %y = qc.ragged_loop "i", "start", "n" in %offsets : tensor<4xi64> to <all>
            -> tensor<?xf32, #qc.dims<all>> {
          %piece = qc.slice %x axis 0 from <start> step 1
              : tensor<?xf32, #qc.dims<all>> -> tensor<?xf32, #qc.dims<n>>
          %shares = qc.softmax %piece : tensor<?xf32, #qc.dims<n>>
          qc.yield %shares : tensor<?xf32, #qc.dims<n>>
        }

    A *batch loop* has the word `runs` in place of offsets. It belongs to code generation, and takes a
    step for each run of a generator's batch, which is as long as that run's new tokens. There are
    `#runs` steps, and `#tokens` is their total. In a step, the function's arguments, their sizes and
    the states are that run's. A step may read what an earlier one has appended to a cache.
  }];
  let arguments = (ins StrAttr:$counter, StrAttr:$start, StrAttr:$length,
                       Optional<ConfinedType<QC_TensorOf<[I64]>, [HasAnyRankOfPred<[1]>],
                                             "list of i64", "::mlir::RankedTensorType">>:$offsets,
                       QC_DimAttr:$total);
  let results = (outs Variadic<QC_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $counter `,` $start `,` $length `in` ($offsets^ `:` type($offsets)):(`runs`)? `to` $total
    (`->` type($results)^)? attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    OperandRange getYielded() { return getBody()->getTerminator()->getOperands(); }
    /// The number of steps.
    Dim getCount();
    bool isBatchLoop() { return !getOffsets(); }
    /// The axis along which a result's parts are joined. Nothing if they are stacked.
    std::optional<int64_t> getJoinedAxis(unsigned result);
    /// Where a step's part lies, given the layout of the whole result.
    Layout getPart(unsigned result, const Layout &whole);
    /// The error message for offsets that are not valid.
    std::string describeFailure();
  }];
}

def QC_YieldOp : QC_Op<"yield", [Pure, ReturnLike, Terminator]> {
  let summary = "Ends a region, and gives its op's results";
  let arguments = (ins Variadic<QC_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif
