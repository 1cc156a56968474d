#include "LoadedModel.h"
#include "quantc/CodeGen/CodeGen.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/abi.h"
#include "quantc/files.h"

using namespace mlir;
using namespace mlir::qc;

static Type getElementType(MLIRContext *context, qc_type_t type) {
  if (type == QC_F32)
    return Float32Type::get(context);
  if (type == QC_BOOL)
    return IntegerType::get(context, 1);
  return IntegerType::get(context, 8 * qc_type_size(type),
                          *qc_type_name(type) == 'u' ? IntegerType::Unsigned
                                                     : IntegerType::Signless);
}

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
    std::shared_ptr<char> data(static_cast<char *>(array.data), std::free);
    if (complete)
      tensors.emplace_back(getElementType(function.getContext(), array.type),
                           ArrayRef(array.shape, array.rank), data);
  }
  if (!complete)
    return failure();
  return tensors;
}

LogicalResult qc::evaluateModel(const ModelSource &source, ArrayRef<std::string> inputs,
                                const std::string &outputFolder) {
  LoadedModel model;
  if (failed(model.load(source, LoadedModel::Stage::Imported)))
    return failure();
  FailureOr<std::vector<Tensor>> tensors = readInputs(model.getFunction(), source.path, inputs);
  if (failed(tensors))
    return failure();
  llvm::Expected<std::vector<Tensor>> outputs = evaluateFunction(model.getFunction(), *tensors);
  if (!outputs)
    return model.emitError() << llvm::toString(outputs.takeError());

  auto arrays = llvm::map_to_vector(*outputs, [](Tensor &output) {
    qc_tensor_t array = {getRuntimeType(output.getElementType()),
                         output.getShape().size(),
                         {},
                         output.getMutableBytes().data(),
                         output.getBytes().size()};
    llvm::copy(output.getShape(), array.shape);
    return array;
  });
  return success(qc_write_outputs(outputFolder.c_str(), arrays.data(), arrays.size()));
}
