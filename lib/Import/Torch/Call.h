// One use of an ATen operator, with its arguments checked against a signature.

#ifndef QUANTC_LIB_IMPORT_TORCH_CALL_H
#define QUANTC_LIB_IMPORT_TORCH_CALL_H

#include "Program.h"
#include "quantc/Builder/Compositions.h"

namespace mlir::qc::torch_import {

class Call;

/// What a result shares with the operator's first argument.
enum class Sharing : uint8_t {
  /// Nothing. PyTorch has no kernel for a quantized argument.
  None,
  /// Nothing, and the operator itself deals with quantized arguments.
  Custom,
  /// The scale and zero point. The values are already multiples of that scale.
  QParams,
  /// The scale and zero point, to which the result is rounded.
  Requantized,
  /// The scale and zero point, and perhaps the memory.
  Alias,
  /// The scale, the zero point and the memory.
  View
};

/// A signature lists `TYPE name` or `TYPE name=default`, and ends in `...` if later arguments do
/// not matter. With `?` a type also takes None, and with `[]` a list or one value. The types are:
///
///   Tensor   a tensor                        size   an integer, which may depend on sizes
///   Operand  a tensor or a number            int    a constant integer or boolean
///   Shaped   a tensor whose values are       axis   an axis of the first argument
///            not read                        float  a constant number
///   list     a list of anything              str    a string
///   any      anything                        bool   a boolean, which may depend on sizes
struct Overload {
  struct Parameter {
    StringRef type, name;
    bool isList, isOptional;
    std::optional<Object> fallback;
  };

  StringRef signature;
  std::vector<Parameter> parameters;
  Object (*apply)(Call &);
  Sharing sharing;
};

class OperatorTable {
public:
  static const OperatorTable &get();

  /// `names` are separated by spaces, and are in `aten` unless they say otherwise. Overloads are
  /// tried in order. The in-place form of each, with a trailing underscore, is implied.
  void add(StringRef names, StringRef signature, Object (*apply)(Call &),
           Sharing sharing = Sharing::None);

  std::map<std::string, std::vector<Overload>> overloads;
};

/// Accessors take the name of a parameter of the matching type, and cannot fail.
class Call : public Composer {
public:
  Call(Program &program, Location loc, StringRef name)
      : Composer(program.builder, loc), program(program), name(name) {}

  /// Whether the arguments fit the signature. This creates no ops, except to bind late sizes.
  bool match(const Overload &overload, const Arguments &arguments);
  /// Brings the matched arguments into their canonical forms.
  LogicalResult convert();

  ArrayRef<Object> getArguments() const { return values; }
  const Object &get(StringRef parameter) const;
  bool has(StringRef parameter) const { return !get(parameter).isNone(); }
  Cell &getCell(StringRef parameter) const { return *get(parameter).getShared<Cell>(); }
  /// A tensor argument. The result holds a null value for None.
  Expr operator[](StringRef parameter);
  /// The same, as floats: f32, unless it is f64.
  Expr getReal(StringRef parameter);
  SmallVector<Value> getTensors(StringRef parameter) const;
  Dim getSize(StringRef parameter) const { return *get(parameter).get<Dim>(); }
  /// Lists are empty for None.
  Dims getSizes(StringRef parameter) const;
  int64_t getInt(StringRef parameter) const { return get(parameter).getInt().value_or(0); }
  bool getFlag(StringRef parameter) const { return getInt(parameter) != 0; }
  SmallVector<int64_t> getInts(StringRef parameter) const;
  double getFloat(StringRef parameter) const { return get(parameter).getNumber().value_or(0); }
  /// A `float` parameter in the element type of a tensor. It keeps all 64 bits of an integer.
  Expr getScalar(StringRef parameter, Expr like);
  StringRef getString(StringRef parameter) const { return *get(parameter).get<std::string>(); }

  // Types here are those of PyTorch, so they include f16 and bf16, whose values are f32.

  /// The type that the parameter `dtype` names, or `fallback` if it is None. Also sets
  /// `resultType`.
  Type getDType(Type fallback);
  /// For an operator that computes in f32 alone: the result gets the type that a parameter names,
  /// unless that is None.
  void declareFloat32(StringRef parameter);
  /// The type that PyTorch promotes these operands to. Also sets `resultType`.
  Type getCommonType(ArrayRef<const Cell *> operands);
  std::pair<Expr, Expr> promote(StringRef lhs, StringRef rhs);
  /// An operand, converted for computing in this type.
  Expr getAs(const Cell &operand, Type type);
  Expr getAs(StringRef parameter, Type type) { return getAs(getCell(parameter), type); }
  /// The same for a cast that the model makes, which rounds to f16 and bf16.
  Expr convertTo(StringRef parameter, Type type);
  /// Says which of the new tensors in a result PyTorch has in f16 or bf16.
  void markHalves(const Object &result) const;

  /// Makes a quantized tensor: the value, quantized and dequantized with these parameters.
  Object round(Value value, const QParams &qparams);
  /// The same, where the parameters come from the input and no observer chose them.
  Object roundImplicitly(Value value, const QParams &qparams);

  Program &program;
  /// Whether `match` takes an integer from data as a size, which then becomes late.
  bool takesLateSizes = false;
  /// The type of the results that are floats. If null, it is that of the first float operand.
  Type resultType;
  /// With its namespace, and without a trailing underscore.
  StringRef name;

private:
  std::optional<Object> matchOne(StringRef type, const Object &given);
  Object convertOne(StringRef type, const Object &given);

  const Overload *matched = nullptr;
  List values;
};

void registerActivationOps(OperatorTable &table);
void registerArithmeticOps(OperatorTable &table);
void registerCheckOps(OperatorTable &table);
void registerIndexingOps(OperatorTable &table);
void registerLayerOps(OperatorTable &table);
void registerMovementOps(OperatorTable &table);
void registerPackedOps(OperatorTable &table);
void registerPythonOps(OperatorTable &table);
void registerQuantizationOps(OperatorTable &table);
void registerQuantizedOps(OperatorTable &table);
void registerRecurrentOps(OperatorTable &table);
void registerReductionOps(OperatorTable &table);
void registerResamplingOps(OperatorTable &table);
void registerShuffleOps(OperatorTable &table);
void registerSourceOps(OperatorTable &table);
void registerTorchaoOps(OperatorTable &table);

// The float operators that quantized ones are built on. They read the call's parameters.

Expr layerNorm(Call &call);
Expr groupNorm(Call &call);
Object lookUpEmbedding(Call &call, const Object &table);
/// Combines the rows that `indices` select, in the bags that `offsets` mark.
Value reduceBags(Call &call, const Object &table, std::optional<int64_t> paddingIndex);

// These return null unless the weights are packed.

/// `x` times the transpose of `matrix`, as in a linear layer.
Value applyPacked(Call &call, Value x, Value matrix);
Value multiplyPacked(Call &call, Value lhs, Value rhs);
Value lookUpPacked(Call &call, Value table, Value indices);

struct Geometry {
  SmallVector<int64_t> stride, padding, dilation;
  int64_t groups;
  /// Set for a transposed convolution.
  std::optional<SmallVector<int64_t>> outputPadding = std::nullopt;
};
Value convolve(Call &call, Value x, Value weights, Value bias, const Geometry &geometry);

/// The real weights and the bias, or null, in a linear layer's packed parameters.
FailureOr<std::pair<Value, Value>> unpackLinear(Call &call, const Object &packed);

/// Reads the parameters `scale` and `zero_point`.
QParams getQParams(Call &call, Type integer);

/// Rounds to 8 bits, or to 7, from the tensor's own range, as PyTorch's dynamic layers do.
Object quantizeDynamically(Call &call, Value x, bool reducesRange);

} // namespace mlir::qc::torch_import

#endif
