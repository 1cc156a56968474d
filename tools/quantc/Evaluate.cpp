#include "Commands.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "quantc/Compiler/LoadedModel.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Quantizer/Samples/Arrays.h"
#include "quantc/Transforms/Passes.h"
#include "quantc/files.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

#include <random>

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

static FailureOr<std::vector<Tensor>> interpret(func::FuncOp function, ArrayRef<Tensor> inputs,
                                                uint64_t seed) {
  llvm::Expected<std::vector<Tensor>> outputs = evaluateFunction(function, inputs, seed);
  if (!outputs)
    return emitError(UnknownLoc::get(function.getContext()), llvm::toString(outputs.takeError()));
  return *outputs;
}

namespace {

struct OutputFolder {
  LogicalResult write(ArrayRef<Tensor> outputs) const {
    auto arrays = llvm::map_to_vector<0>(outputs, viewAsArray);
    return success(qc_write_outputs(path.c_str(), arrays.data(), arrays.size(),
                                    toCStrings(sources).data(), sources.size()));
  }

  /// The folders of an earlier run with `--each-pass` would be taken for this run's.
  LogicalResult removeResultsOfPasses() const {
    namespace fs = llvm::sys::fs;
    llvm::Regex passFolder("^[0-9]{2}-(qc-[a-z-]+|canonicalize|cse)$");
    std::error_code error;
    for (fs::directory_iterator entry(path, error), end; !error && entry != end;
         entry.increment(error)) {
      if (entry->type() != fs::file_type::directory_file ||
          !passFolder.match(llvm::sys::path::filename(entry->path())))
        continue;
      if (failed(OutputFolder{entry->path(), sources}.write({})))
        return failure();
      // The folder stays if the user has put something in it.
      std::ignore = fs::remove(entry->path());
    }
    return success();
  }

  std::string path;
  /// The files that the command reads.
  std::vector<std::string> sources;
};

class PassEvaluator final : public PassInstrumentation {
public:
  PassEvaluator(ArrayRef<Tensor> inputs, uint64_t seed, std::vector<Tensor> outputs,
                OutputFolder folder)
      : inputs(inputs), seed(seed), latest(std::move(outputs)), folder(std::move(folder)) {}

  void runAfterPass(Pass *pass, Operation *op) override {
    auto function = dyn_cast<func::FuncOp>(op);
    ++count;
    if (!function || !llvm::all_of(llvm::make_pointer_range(function.getOps()), hasResolvedAxis))
      return;
    FailureOr<std::vector<Tensor>> outputs = interpret(function, inputs, seed);
    auto isSame = [](const Tensor &a, const Tensor &b) { return a.getBytes() == b.getBytes(); };
    if (succeeded(outputs) && llvm::equal(*outputs, latest, isSame))
      return;
    std::string path = llvm::formatv("{0}/{1:D2}-{2}", folder.path, count, pass->getArgument());
    if (failed(outputs) || failed(OutputFolder{path, folder.sources}.write(*outputs)))
      return signalPassFailure(pass);
    latest = std::move(*outputs);
  }

private:
  ArrayRef<Tensor> inputs;
  uint64_t seed;
  std::vector<Tensor> latest;
  OutputFolder folder;
  int count = 0;
};

} // namespace

LogicalResult qc::evaluateModel(const ModelSource &source, const EvaluateOptions &options,
                                const CompilerHooks &hooks) {
  auto [inputs, outputFolder, imported, eachPass, seed] = options;
  if (std::random_device system; !seed)
    seed = std::uniform_int_distribution<uint64_t>()(system);
  using Stage = LoadedModel::Stage;
  LoadedModel model(hooks);
  if (failed(model.load(source, imported ? Stage::Imported : Stage::Executable)) ||
      failed(model.skipPadding(source)) || failed(verifyModel(model.getFunction())))
    return failure();
  FailureOr<std::vector<Tensor>> tensors = readInputs(model.getFunction(), source.path, inputs);
  if (failed(tensors))
    return failure();
  FailureOr<std::vector<Tensor>> outputs = interpret(model.getFunction(), *tensors, *seed);
  OutputFolder folder = {outputFolder, inputs};
  for (const SourceFile &file : model.getFiles())
    folder.sources.push_back(file.path);
  llvm::append_range(folder.sources, source.exampleFiles);
  if (failed(outputs) || failed(folder.write(*outputs)) || failed(folder.removeResultsOfPasses()))
    return failure();
  if (!eachPass)
    return success();
  PassManager passes(model.getContext());
  if (imported)
    buildRepairPipeline(passes, source.unquantizeIndices);
  buildPreparePipeline(passes);
  buildFusePipeline(passes);
  passes.addInstrumentation(std::make_unique<PassEvaluator>(*tensors, *seed, *outputs, folder));
  return passes.run(model.getModule());
}
