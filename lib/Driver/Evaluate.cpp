#include "Arrays.h"
#include "LoadedModel.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/files.h"
#include "llvm/Support/FileSystem.h"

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

LogicalResult qc::evaluateModel(const ModelSource &source, ArrayRef<std::string> inputs,
                                const std::string &outputFolder) {
  LoadedModel model;
  if (failed(model.load(source, LoadedModel::Stage::Executable)))
    return failure();
  FailureOr<std::vector<Tensor>> tensors = readInputs(model.getFunction(), source.path, inputs);
  if (failed(tensors))
    return failure();
  llvm::Expected<std::vector<Tensor>> outputs = evaluateFunction(model.getFunction(), *tensors);
  if (!outputs)
    return model.emitError() << llvm::toString(outputs.takeError());

  auto arrays = llvm::map_to_vector<0>(*outputs, viewAsArray);
  return success(qc_write_outputs(outputFolder.c_str(), arrays.data(), arrays.size()));
}

std::optional<ShapeOptions::Input> qc::readExampleInput(StringRef flag) {
  auto [name, path] = flag.contains('=') && !llvm::sys::fs::exists(flag)
                          ? flag.split('=')
                          : std::pair(StringRef(), flag);
  qc_tensor_t array = {};
  bool complete = qc_read_npy(path.str().c_str(), &array);
  std::free(array.data);
  if (!complete)
    return std::nullopt;
  return ShapeOptions::Input{name.str(), qc_type_name(array.type),
                             Dims(array.shape, array.shape + array.rank)};
}
