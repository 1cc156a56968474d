// Ops that work element by element, on operands that broadcast as in NumPy.

#ifndef QUANTC_DIALECT_ELEMENTWISEOPS_TD
#define QUANTC_DIALECT_ELEMENTWISEOPS_TD

include "quantc/Dialect/Base.td"

/// The result's shape is the operands' shapes, broadcast.
def QC_Broadcasts : NativeOpTrait<"Broadcasts"> { let cppNamespace = "::mlir::qc"; }

class QC_ElementwiseOp<string mnemonic, list<Trait> traits = []>
    : QC_Op<mnemonic, traits # [Pure, QC_Pointwise, QC_Broadcasts]>;

class QC_UnaryOp<string mnemonic, Type tensor, string formula, string example = "f32">
    : QC_ElementwiseOp<mnemonic, [AllTypesMatch<["input", "result"]>]> {
  let summary = formula;
  let description = "Example:\n\n    %y = qc." # mnemonic # " %x : tensor<4x" # example # ">";
  let arguments = (ins tensor:$input);
  let results = (outs tensor:$result);
  let builders = [OpBuilder<(ins "Value":$input),
                            [{ build($_builder, $_state, input.getType(), input); }]>];
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def QC_NegOp : QC_UnaryOp<"neg", QC_NumberTensor, "Negation">;
def QC_AbsOp : QC_UnaryOp<"abs", QC_NumberTensor, "Absolute value">;
def QC_SqrtOp : QC_UnaryOp<"sqrt", QC_RealTensor, "Square root, correctly rounded">;
def QC_RoundOp : QC_UnaryOp<"round", QC_RealTensor, "The nearest whole number, ties to even">;
def QC_FloorOp : QC_UnaryOp<"floor", QC_RealTensor, "The largest whole number that is not larger">;
def QC_LogOp : QC_UnaryOp<"log", QC_RealTensor, "The natural logarithm, as in numerics.md">;
def QC_SinOp : QC_UnaryOp<"sin", QC_RealTensor, "The sine, as in numerics.md">;
def QC_CosOp : QC_UnaryOp<"cos", QC_RealTensor, "The cosine, as in numerics.md">;
def QC_ExpOp : QC_UnaryOp<"exp", QC_RealTensor, "The exponential, as in numerics.md">;
def QC_ErfOp : QC_UnaryOp<"erf", QC_RealTensor, "The error function, as in numerics.md">;
def QC_TanhOp : QC_UnaryOp<"tanh", QC_RealTensor, "The hyperbolic tangent, as in numerics.md">;
def QC_GeluOp : QC_UnaryOp<"gelu", QC_RealTensor,
                           "`x * (1 + erf(x / sqrt(2))) / 2`, as in numerics.md">;

class QC_BinaryOp<string mnemonic, Type tensor, string formula, string example = "f32">
    : QC_ElementwiseOp<mnemonic, [SameOperandsAndResultElementType]> {
  let summary = formula;
  let description = "The operands (C1) broadcast to the result's shape.\n\n    %c = qc." # mnemonic
      # " %a, %b : tensor<2x4x" # example # ">, tensor<4x" # example # "> -> tensor<2x4x"
      # example # ">";
  let arguments = (ins tensor:$lhs, tensor:$rhs);
  let results = (outs tensor:$result);
  let builders = [OpBuilder<(ins "Value":$lhs, "Value":$rhs), [{
    build($_builder, $_state, getBroadcastType({lhs, rhs}, getElementTypeOrSelf(lhs)), lhs, rhs);
  }]>];
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)";
}

def QC_AddOp : QC_BinaryOp<"add", QC_NumberTensor, "Sum">;
def QC_SubOp : QC_BinaryOp<"sub", QC_NumberTensor, "Difference">;
def QC_MulOp : QC_BinaryOp<"mul", QC_NumberTensor, "Product">;
def QC_DivOp : QC_BinaryOp<"div", QC_NumberTensor,
                           "Quotient; integers truncate, and give zero for a zero divisor">;
def QC_PowOp : QC_BinaryOp<"pow", QC_TensorOf<[F64]>,
                           "`exp(rhs * log(lhs))`, exact where the result fits", "f64">;
def QC_MinOp : QC_BinaryOp<"min", QC_NumberTensor, "Minimum; NaN wins, and -0 is below +0">;
def QC_MaxOp : QC_BinaryOp<"max", QC_NumberTensor, "Maximum; NaN wins, and -0 is below +0">;
def QC_AndOp : QC_BinaryOp<"and", QC_BitsTensor, "Bitwise and", "i1">;
def QC_OrOp : QC_BinaryOp<"or", QC_BitsTensor, "Bitwise or", "i1">;
def QC_XorOp : QC_BinaryOp<"xor", QC_BitsTensor, "Bitwise exclusive or", "i1">;

def QC_MulAddOp : QC_ElementwiseOp<"mul_add", [SameOperandsAndResultElementType]> {
  let summary = "`lhs * rhs + addend`, rounded once";
  let description = [{
    The operands (C1) broadcast to the result's shape.

        %y = qc.mul_add %a, %b, %c : tensor<4xf32>, tensor<f32>, tensor<4xf32> -> tensor<4xf32>
  }];
  let arguments = (ins QC_NumberTensor:$lhs, QC_NumberTensor:$rhs, QC_NumberTensor:$addend);
  let results = (outs QC_NumberTensor:$result);
  let builders = [OpBuilder<(ins "Value":$lhs, "Value":$rhs, "Value":$addend), [{
    Type type = getBroadcastType({lhs, rhs, addend}, getElementTypeOrSelf(lhs));
    build($_builder, $_state, type, lhs, rhs, addend);
  }]>];
  let assemblyFormat = "operands attr-dict `:` type(operands) `->` type($result)";
}

def QC_Predicate : I32EnumAttr<"Predicate", "a comparison", [
    I32EnumAttrCase<"Equal", 0, "eq">, I32EnumAttrCase<"NotEqual", 1, "ne">,
    I32EnumAttrCase<"Less", 2, "lt">, I32EnumAttrCase<"LessOrEqual", 3, "le">]> {
  let cppNamespace = "::mlir::qc";
}

def QC_CompareOp : QC_ElementwiseOp<"compare", [SameOperandsElementType]> {
  let summary = "Compares by `eq`, `ne`, `lt` or `le`";
  let description = [{
    Only `ne` holds for NaN. The operands (C1) broadcast to the result's shape.

        %less = qc.compare lt %a, %b : tensor<4xf32>, tensor<f32> -> tensor<4xi1>
  }];
  let arguments = (ins QC_Predicate:$predicate, QC_Tensor:$lhs, QC_Tensor:$rhs);
  let results = (outs QC_BoolTensor:$result);
  let builders = [OpBuilder<(ins "Predicate":$predicate, "Value":$lhs, "Value":$rhs), [{
    build($_builder, $_state, getBroadcastType({lhs, rhs}, $_builder.getI1Type()), predicate, lhs,
          rhs);
  }]>];
  let assemblyFormat = [{
    $predicate $lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
}

def QC_SelectOp : QC_ElementwiseOp<"select", [QC_SameElements<["onTrue", "onFalse", "result"]>]> {
  let summary = "`condition ? onTrue : onFalse`";
  let description = [{
    The operands (C1) broadcast to the result's shape.

        %y = qc.select %c, %a, %b : tensor<4xi1>, tensor<4xf32>, tensor<f32> -> tensor<4xf32>
  }];
  let arguments = (ins QC_BoolTensor:$condition, QC_Tensor:$onTrue, QC_Tensor:$onFalse);
  let results = (outs QC_Tensor:$result);
  let builders = [OpBuilder<(ins "Value":$condition, "Value":$onTrue, "Value":$onFalse), [{
    Type type = getBroadcastType({condition, onTrue, onFalse}, getElementTypeOrSelf(onTrue));
    build($_builder, $_state, type, condition, onTrue, onFalse);
  }]>];
  let assemblyFormat = "operands attr-dict `:` type(operands) `->` type($result)";
}

def QC_CastOp : QC_ElementwiseOp<"cast"> {
  let summary = "Converts each element to another type";
  let description = [{
    Integers wrap. In a cast to `i1`, anything but zero becomes true.
    The shape (C1) is unchanged. `f16` and `bf16` come only from, and go only to, `f32`.

    A float becomes an integer by truncation. The result saturates, and NaN gives zero.

    With `wrapping`, a float converts as in C++ on x86-64. It first becomes an `i32`, or an `i64` if
    the result's type has values beyond `i32`. NaN, and a float that does not fit that type, give
    its lowest value. The integer then wraps to the result's type. A `ui64` result also represents
    the floats from 2^63 on, and is zero from 2^64 on.

        %y = qc.cast %x : tensor<4xi64> -> tensor<4xf32>
  }];
  let arguments = (ins QC_Tensor:$input, UnitAttr:$wrapping);
  let results = (outs QC_Tensor:$result);
  let builders = [OpBuilder<(ins "Value":$input, "Type":$element, CArg<"bool", "false">:$wrapping), [{
    build($_builder, $_state, getTensorType(getDims(input), element), input, wrapping);
  }]>];
  let assemblyFormat = "$input (`wrapping` $wrapping^)? attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
}

#endif
