#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::onnx_import;

const OperatorTable &OperatorTable::get() {
  static const OperatorTable table = [] {
    OperatorTable all;
    for (auto *add : {registerActivationOps,     registerAttentionOps,     registerBlockOps,
                      registerDecoderOps,        registerElementwiseOps,   registerFusedOps,
                      registerIndexingOps,       registerNormalizationOps, registerProductOps,
                      registerQLinearOps,        registerQuantizationOps,  registerRandomOps,
                      registerRecurrentOps,      registerReductionOps,     registerResizeOps,
                      registerSamplingOps,       registerSelectionOps,     registerSequenceOps,
                      registerShapeOps,          registerSignalOps,        registerSourceOps,
                      registerTrigonometricOps,  registerWindowOps,        registerExpertOps,
                      registerLinearAttentionOps})
      add(all);
    all.add("If", Opsets{1}, Inputs{1}, nullptr, "Both branches must give the same ranks");
    all.add("Loop", Opsets{1}, Inputs{0, Inputs::kAny}, nullptr, "Each state must keep its rank");
    all.add("Scan", Opsets{9}, Inputs{1, Inputs::kAny}, nullptr);
    return all;
  }();
  return table;
}

void qc::describeOnnxOperators(raw_ostream &os) {
  os << "Up to opset " << kLatestOpset << ".\n\n| Operator | From opset | Limit |\n|---|--:|---|\n";
  for (const auto &[name, entry] : OperatorTable::get().entries)
    os << "| " << name << " | " << entry.opsets.first << " | " << entry.limit << " |\n";
}
