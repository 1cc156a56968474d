#include "NamedActivations.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

FailureOr<NamedActivation> NamedActivation::find(Node &node, StringRef name) {
  using Floats = ArrayRef<float>;
  static const NamedActivation known[] = {
      {"Affine", [](Expr x, Floats p) { return x * p[0] + p[1]; }, {1, 0}},
      {"Clip", [](Expr x, Floats p) { return min(max(x, p[0]), p[1]); }, {-INFINITY, INFINITY}},
      {"Elu", [](Expr x, Floats p) { return elu(x, p[0]); }, {1}},
      {"HardSigmoid", [](Expr x, Floats p) { return hardSigmoid(x, p[0], p[1]); }, {0.2F, 0.5F}},
      {"HardSwish",
       [](Expr x, Floats p) { return x * hardSigmoid(x, p[0], p[1]); },
       {1.F / 6, 0.5F}},
      {"LeakyRelu", [](Expr x, Floats p) { return leakyRelu(x, p[0]); }, {0.01F}},
      {"Relu", [](Expr x, Floats) { return max(x, 0); }},
      {"ScaledTanh", [](Expr x, Floats p) { return tanh(x * p[1]) * p[0]; }, {1, 1}},
      {"Selu", [](Expr x, Floats p) { return elu(x, p[0]) * p[1]; }, {1.67326319F, 1.05070102F}},
      {"Sigmoid", [](Expr x, Floats) { return sigmoid(x); }},
      {"Softplus", [](Expr x, Floats) { return softplus(x); }},
      {"Softsign", [](Expr x, Floats) { return x / (1 + abs(x)); }},
      {"Tanh", [](Expr x, Floats) { return tanh(x); }},
      {"ThresholdedRelu", [](Expr x, Floats p) { return select(x > p[0], x, 0); }, {1}},
  };
  for (const NamedActivation &each : known)
    if (each.name.equals_insensitive(name))
      return each;
  return node.emitError() << "activation '" << name << "' is not supported";
}
