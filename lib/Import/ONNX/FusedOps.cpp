// What ONNX Runtime's optimizer makes of a convolution or a product and the nodes after it.

#include "NamedActivations.h"
#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

static FailureOr<NamedActivation> getActivation(Node &node) {
  std::string name = node.getString("activation", "");
  if (name.empty())
    return NamedActivation{"", [](Expr x, ArrayRef<float>) { return x; }};
  return NamedActivation::find(node, name);
}

static LogicalResult importFusedConv(Node &node) {
  FailureOr<NamedActivation> activation = getActivation(node);
  if (failed(activation))
    return failure();
  if (SmallVector<float> given = node.getFloats("activation_params"); !given.empty()) {
    if (given.size() != activation->parameters.size())
      return node.emitError() << "expected " << activation->parameters.size()
                              << " activation_params, got " << given.size();
    activation->parameters.assign(given);
  }
  Expr sums(node, convolve(node, node[0], node[1], node.getInput(2)));
  return node.setOutput((*activation)(scaleAndShift(sums, {}, node.getInput(3))));
}

static LogicalResult importFusedGemm(Node &node) {
  FailureOr<NamedActivation> activation = getActivation(node);
  if (failed(activation))
    return failure();
  std::array<StringRef, 2> names = {
      "activation_alpha", activation->name == "Selu" ? "activation_gamma" : "activation_beta"};
  for (auto [parameter, name] : llvm::zip(activation->parameters, names))
    parameter = node.getFloat(name, parameter);
  return node.setOutput((*activation)({node, gemm(node, node[0], node[1], node.getInput(2))}));
}

void onnx_import::registerFusedOps(OperatorTable &table) {
  table.addMicrosoft("FusedConv", Inputs{2, 4}, importFusedConv);
  table.addMicrosoft("FusedGemm", Inputs{2, 3}, importFusedGemm);
}
