#include "quantc/Quantizer/Native/NativeRunner.h"

#include "quantc/CodeGen/Pipelines.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Link/Objects.h"
#include "quantc/Quantizer/Samples/Arrays.h"
#include "quantc/Support/Diagnostics.h"
#include "quantc/Transforms/Passes.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FormatVariadic.h"

#include <chrono>
#include <dlfcn.h>
#include <malloc.h>

using namespace mlir;
using namespace mlir::qc;

namespace {

/// Memory for one output. Each run reuses it, since fresh pages cost as much time as filling them.
struct OutputMemory {
  char *reserve(size_t bytes) {
    // A tensor from an earlier run may still be in use.
    if (data.use_count() != 1 || capacity < bytes) {
      data.reset(static_cast<char *>(llvm::safe_malloc(bytes)), std::free);
      capacity = bytes;
    }
    return data.get();
  }

  std::shared_ptr<char> data;
  size_t capacity = 0;
};

class LoadedLibrary {
public:
  static constexpr const char *kEntry = "quantizer_model_get";

  llvm::Error open(Objects &objects) {
    TemporaryFile file;
    if (llvm::Error error = objects.link(file))
      return error;
    library.reset(dlopen(file.getPath(), RTLD_NOW));
    if (!library)
      return llvm::createStringError(Twine(dlerror()) + "; TMPDIR must allow programs to run");
    model = reinterpret_cast<const qc_model_t *(*)()>(dlsym(library.get(), kEntry))();
    qc_context_t *created = nullptr;
    qc_status_t status = qc_context_create(model, /*threads=*/0, &created);
    context.reset(created);
    return status == QC_OK ? llvm::Error::success()
                           : llvm::createStringError(qc_status_message(status));
  }

  /// The outputs' types belong to the context of `loc`.
  FailureOr<Tensors> run(Location loc, ArrayRef<Tensor> inputs, size_t sample) {
    // Two models can be compared only if their random operators draw the same for a sample.
    qc_seed_t seed = {/*seed=*/0, /*stream=*/sample};
    if (qc_status_t status = qc_context_set_seed(context.get(), &seed))
      return emitError(loc, qc_status_message(status));
    auto given = llvm::map_to_vector<0>(inputs, viewAsArray);
    std::vector<qc_tensor_t> results(qc_model_output_count(model));
    auto call = [&](auto function) {
      return function(context.get(), given.data(), given.size(), results.data(), results.size());
    };
    if (call(qc_context_shape_outputs) != QC_OK)
      return emitError(loc, qc_context_error(context.get()));
    Tensors outputs;
    memories.resize(results.size());
    for (auto [result, memory] : llvm::zip(results, memories)) {
      // An output whose size is late stays empty until the run has ended.
      std::replace(result.shape, result.shape + result.rank, -1, 0);
      result.data = memory.reserve(result.bytes);
      outputs.push_back(shareArray(loc.getContext(), result, memory.data));
    }
    if (call(qc_context_run) != QC_OK)
      return emitError(loc, qc_context_error(context.get()));
    for (auto [index, output] : llvm::enumerate(outputs)) {
      if (qc_tensor_t late; qc_context_late_output(context.get(), index, &late) == QC_OK) {
        late.data = std::memcpy(llvm::safe_malloc(late.bytes), late.data, late.bytes);
        output = adoptArray(loc.getContext(), late);
      }
    }
    return outputs;
  }

private:
  std::vector<OutputMemory> memories;
  std::unique_ptr<void, int (*)(void *)> library = {nullptr, dlclose};
  const qc_model_t *model = nullptr;
  std::unique_ptr<qc_context_t, void (*)(qc_context_t *)> context = {nullptr, qc_context_destroy};
};

} // namespace

FailureOr<ModelRunner::Program> NativeRunner::compile(OwningOpRef<ModuleOp> model) {
  MLIRContext *context = model->getContext();
  llvm::scope_exit clear([&] { showProgress(""); });
  showProgress("compiling");
  // Memory peaks while compiling, whose large blocks do not fit the holes that freed statistics
  // leave. So return those to the system first.
  malloc_trim(0);
  llvm::Expected<std::vector<Target>> targets = resolveTargets({"usable"});
  if (!targets)
    return emitError(UnknownLoc::get(context), llvm::toString(targets.takeError()));
  if (func::FuncOp function = getModelFunction(*model); isGenerator(function))
    removeStates(function);
  PassManager passes(context);
  buildFusePipeline(passes);
  buildPlanPipelines(passes, *targets);
  buildLLVMPipeline(passes);
  Objects objects;
  TimingScope untimed;
  if (failed(passes.run(*model)) ||
      failed(objects.generate(
          *model, {targets->front().machine.architecture, LoadedLibrary::kEntry}, untimed)))
    return failure();
  auto library = std::make_shared<LoadedLibrary>();
  if (llvm::Error error = library->open(objects))
    return emitSystemError(context) << llvm::toString(std::move(error));
  return Program([this, library](ArrayRef<Tensor> inputs) {
    return library->run(samples.getLoc(currentSample), inputs, currentSample);
  });
}

LogicalResult NativeRunner::forEachStep(StringRef activity, StringRef unit, size_t count,
                                        function_ref<LogicalResult(size_t)> step) {
  using Clock = std::chrono::steady_clock;
  llvm::scope_exit clear([&] { showProgress(""); });
  Clock::time_point start = Clock::now();
  for (size_t done : llvm::seq(count)) {
    std::string left;
    if (done > 0)
      left = llvm::formatv(
          ", {0:F0} s left",
          std::chrono::duration<double>((Clock::now() - start) * (count - done) / done).count());
    showProgress(llvm::formatv("{0}: {1} {2} of {3}{4}", activity, unit, done + 1, count, left));
    if (failed(step(done)))
      return failure();
  }
  return success();
}
