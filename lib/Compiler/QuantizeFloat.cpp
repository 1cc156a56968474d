#include "quantc/Compiler/LoadedModel.h"
#include "quantc/Quantizer/Native/NativeRunner.h"
#include "quantc/Quantizer/Quantizer.h"

using namespace mlir;
using namespace mlir::qc;

static FailureOr<QuantizedModel> quantizeWithoutSamples(func::FuncOp function,
                                                        const ProgressFn &showProgress) {
  FlagScope scope(function.getContext(), "--quantize-float");
  if (failed(verifyFloatModel(function)))
    return failure();
  QuantizerOptions method = {};
  method.isDynamic = true;
  Samples none(function);
  NativeRunner runner(none, showProgress);
  return quantize(function, method, runner);
}

LogicalResult qc::loadQuantized(LoadedModel &model, const ModelSource &source,
                                LoadedModel::Stage stage) {
  if (failed(model.load(source, LoadedModel::Stage::Prepared)))
    return failure();
  FailureOr<QuantizedModel> quantized =
      quantizeWithoutSamples(model.getFunction(), model.getHooks().showProgress);
  if (failed(quantized))
    return failure();
  return model.replace(std::move(quantized->module), stage, source.precision);
}
