// Ops that carry a state from each token to the next.

#ifndef QUANTC_DIALECT_RECURRENTOPS_TD
#define QUANTC_DIALECT_RECURRENTOPS_TD

include "quantc/Dialect/Base.td"

def QC_LinearAttentionOp : QC_Op<"linear_attention",
                                 [Pure, AllTypesMatch<["queries", "keys", "decays"]>,
                                  AllTypesMatch<["values", "outputs"]>,
                                  AllTypesMatch<["state", "finalState"]>]> {
  let summary = "Linear attention with a decaying state, and optionally the delta rule";
  let description = [{
    Each head has a matrix `S`, which starts as `state` and ends as `finalState`. Each token in turn
    does these steps, with its own rows of the operands:

    1. `S[k, v]` becomes `S[k, v] * decays[k]`.
    2. `u[v]` is `values[v]`. With `rates`, it is `(values[v] - recalled[v]) * rate`, where
       `recalled[v]` is the sum over `k` of `keys[k] * S[k, v]`. That is the gated delta rule.
    3. `S[k, v]` becomes `keys[k] * u[v] + S[k, v]`, by a fused multiply-add.
    4. `outputs[v]` is the sum over `k` of `queries[k] * S[k, v]`.

    The sums are those of `qc.dense`. So tokens give the same bits at once as in pieces.

    Requires (C1) the shapes `[heads..., tokens, K]` for `queries`, `keys` and `decays`,
    `[heads..., tokens, V]` for `values`, and `[heads..., K, V]` for `state`, and (C2) the shape
    `[heads..., tokens, 1]` for `rates`.

        %y, %next = qc.linear_attention %q, %k, %v decays %d from %s rates %b : tensor<2x5x1xf32>
            : tensor<2x5x8xf32>, tensor<2x5x4xf32>, tensor<2x8x4xf32>
  }];
  let arguments = (ins QC_FloatTensor:$queries, QC_FloatTensor:$keys, QC_FloatTensor:$values,
                       QC_FloatTensor:$decays, QC_FloatTensor:$state,
                       Optional<QC_FloatTensor>:$rates);
  let results = (outs QC_FloatTensor:$outputs, QC_FloatTensor:$finalState);
  let assemblyFormat = [{
    $queries `,` $keys `,` $values `decays` $decays `from` $state
    (`rates` $rates^ `:` type($rates))? attr-dict `:` type($queries) `,` type($values) `,`
    type($state)
  }];
  let hasVerifier = 1;
}

#endif
