// The ops with which a chain for attention skips the keys that a mask hides.

#ifndef QUANTC_CODEGEN_DIALECT_KEYOPS_TD
#define QUANTC_CODEGEN_DIALECT_KEYOPS_TD

include "quantc/CodeGen/Dialect/AnchorOps.td"
include "quantc/CodeGen/Dialect/NestOps.td"

def Plan_FindKeysOp : Plan_AnchorOp<"find_keys", "keys", "true"> {
  let summary = "Finds the range of keys that a row block of attention needs";
  let description = [{
    The nest is (C1) a chain's only stage with this op, and has a point for each score. For each row
    block, the op gives the symbols `#first_key` and `#keys` the start and the length of a range, which
    later stages use in their sizes. The start is a multiple of `alignment`, and that (C2) of 16.

    `score` is the softmax's operand, as a monotonic function of `plan.any_sum`. The other operands
    are those of the two products: rows of `depth` elements, and two matrices in panels, of which the
    second has `width` columns. From their magnitudes the op bounds the sums, and so each score. A sum
    of integers may be any `i32`.

    A key is left out only if, in each row, its score is sure to be so far below another that its
    weight is zero, and if all keys and values of the matrix are finite.

        plan.find_keys %score of %q, %k, %v depth <64> width <64> depth_capacity <n> alignment 64
            : <f32>, <f32>, <f32>
  }];
  let arguments = (ins Plan_Float:$score, Arg<Plan_View, "", [MemRead]>:$queries,
                       Arg<Plan_View, "", [MemRead]>:$keys, Arg<Plan_View, "", [MemRead]>:$values,
                       QC_DimAttr:$depth, QC_DimAttr:$width, QC_DimAttr:$depth_capacity,
                       ConfinedAttr<SI64Attr, [IntPositive]>:$alignment);
  let assemblyFormat = [{
    $score `of` $queries `,` $keys `,` $values `depth` $depth `width` $width
    `depth_capacity` $depth_capacity `alignment` $alignment attr-dict `:` type($queries) `,`
    type($keys) `,` type($values)
  }];
  let hasVerifier = 1;
}

def Plan_AnySumOp : Plan_PointOp<"any_sum", [Pure]> {
  let summary = "For `plan.find_keys`, any number that the product of a query and a key may be";
  let results = (outs Plan_Float:$result);
  let assemblyFormat = "attr-dict";
}

def Plan_CheckZeroOp : Plan_PointOp<"check_zero"> {
  let summary = "Passes on a sum, and has the row block done again with all keys if that is -0";
  let description = [{
    A term of zero changes no other sum. But it may turn -0, which an underflow can leave, into +0.
    The nest is (C1) the last stage of a chain with a `plan.find_keys`, and (C2) has no `plan.look_up`.

        %checked = plan.check_zero %sum
  }];
  let arguments = (ins Plan_Float:$input);
  let results = (outs Plan_Float:$result);
  let assemblyFormat = "$input attr-dict";
  let hasVerifier = 1;
}

#endif
