#include "Arrays.h"
#include "LoadedModel.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Transforms/Passes.h"
#include "quantc/files.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;

static SmallVector<const char *> toCStrings(ArrayRef<std::string> strings) {
  return llvm::map_to_vector(strings, [](const std::string &text) { return text.c_str(); });
}

static FailureOr<std::vector<Tensor>>
readInputs(func::FuncOp function, const std::string &modelPath, ArrayRef<std::string> flags) {
  auto names = llvm::map_to_vector(llvm::seq(function.getNumArguments()),
                                   [&](unsigned index) { return getInputName(function, index); });
  std::vector<qc_tensor_t> arrays(names.size());
  for (auto [array, input] : llvm::zip(arrays, function.getArguments()))
    array.type = getRuntimeType(getElementTypeOrSelf(input));
  bool complete = qc_read_inputs(modelPath.c_str(), toCStrings(flags).data(), flags.size(),
                                 toCStrings(names).data(), arrays.data(), arrays.size());
  std::vector<Tensor> tensors;
  for (const qc_tensor_t &array : arrays) {
    if (complete)
      tensors.push_back(adoptArray(function.getContext(), array));
    else
      std::free(array.data);
  }
  if (!complete)
    return failure();
  return tensors;
}

static FailureOr<std::vector<Tensor>> interpret(func::FuncOp function, ArrayRef<Tensor> inputs) {
  llvm::Expected<std::vector<Tensor>> outputs = evaluateFunction(function, inputs);
  if (!outputs)
    return emitError(UnknownLoc::get(function.getContext()), llvm::toString(outputs.takeError()));
  return *outputs;
}

static LogicalResult writeOutputs(const std::string &folder, ArrayRef<Tensor> outputs) {
  auto arrays = llvm::map_to_vector<0>(outputs, viewAsArray);
  return success(qc_write_outputs(folder.c_str(), arrays.data(), arrays.size()));
}

namespace {

class PassEvaluator final : public PassInstrumentation {
public:
  PassEvaluator(ArrayRef<Tensor> inputs, std::vector<Tensor> outputs, std::string folder)
      : inputs(inputs), latest(std::move(outputs)), folder(std::move(folder)) {}

  void runAfterPass(Pass *pass, Operation *op) override {
    auto function = dyn_cast<func::FuncOp>(op);
    ++count;
    if (!function || !llvm::all_of(llvm::make_pointer_range(function.getOps()), hasResolvedAxis))
      return;
    FailureOr<std::vector<Tensor>> outputs = interpret(function, inputs);
    auto isSame = [](const Tensor &a, const Tensor &b) { return a.getBytes() == b.getBytes(); };
    if (succeeded(outputs) && llvm::equal(*outputs, latest, isSame))
      return;
    std::string path = llvm::formatv("{0}/{1:D2}-{2}", folder, count, pass->getArgument());
    if (failed(outputs) || failed(writeOutputs(path, *outputs)))
      return signalPassFailure(pass);
    latest = std::move(*outputs);
  }

private:
  ArrayRef<Tensor> inputs;
  std::vector<Tensor> latest;
  std::string folder;
  int count = 0;
};

} // namespace

LogicalResult qc::evaluateModel(const ModelSource &source, ArrayRef<std::string> inputs,
                                const std::string &outputFolder, bool eachPass) {
  LoadedModel model;
  if (failed(model.load(source, LoadedModel::Stage::Executable)) ||
      failed(model.skipPadding(source)))
    return failure();
  FailureOr<std::vector<Tensor>> tensors = readInputs(model.getFunction(), source.path, inputs);
  if (failed(tensors))
    return failure();
  FailureOr<std::vector<Tensor>> outputs = interpret(model.getFunction(), *tensors);
  if (failed(outputs) || failed(writeOutputs(outputFolder, *outputs)))
    return failure();
  if (!eachPass)
    return success();
  PassManager passes(model.getContext());
  buildPreparePipeline(passes);
  buildFusePipeline(passes);
  passes.addInstrumentation(std::make_unique<PassEvaluator>(*tensors, *outputs, outputFolder));
  return passes.run(model.getModule());
}
