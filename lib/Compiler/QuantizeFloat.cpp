#include "quantc/Compiler/LoadedModel.h"
#include "quantc/Quantizer/Native/NativeRunner.h"
#include "quantc/Quantizer/Quantizer.h"

using namespace mlir;
using namespace mlir::qc;

static FailureOr<QuantizedModel> quantizeWithoutSamples(func::FuncOp function) {
  // A caller that gives the same flags to many models learns from this note which one to leave out.
  ScopedDiagnosticHandler namesFlag(function.getContext(), [](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      diagnostic.attachNote() << "--quantize-float does not apply to this model";
    return failure();
  });
  if (failed(verifyFloatModel(function)))
    return failure();
  QuantizerOptions method = {};
  method.isDynamic = true;
  Samples none(function);
  NativeRunner runner(none);
  return quantize(function, method, runner);
}

LogicalResult qc::loadQuantized(LoadedModel &model, const ModelSource &source,
                                LoadedModel::Stage stage) {
  if (failed(model.load(source, LoadedModel::Stage::Prepared)))
    return failure();
  FailureOr<QuantizedModel> quantized = quantizeWithoutSamples(model.getFunction());
  if (failed(quantized))
    return failure();
  return model.replace(std::move(quantized->module), stage);
}
