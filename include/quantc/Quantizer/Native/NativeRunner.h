// Runs the quantizer's models as compiled code in this process.

#ifndef QUANTC_QUANTIZER_NATIVE_NATIVERUNNER_H
#define QUANTC_QUANTIZER_NATIVE_NATIVERUNNER_H

#include "quantc/Quantizer/Samples/Samples.h"
#include "quantc/Support/Progress.h"

namespace mlir::qc {

class NativeRunner final : public ModelRunner {
public:
  NativeRunner(const Samples &samples, ProgressFn showProgress)
      : samples(samples), showProgress(std::move(showProgress)) {}

  FailureOr<Program> compile(OwningOpRef<ModuleOp> model) override;
  SmallVector<size_t> listSamples() const override {
    return llvm::to_vector(llvm::seq(samples.size()));
  }
  Location getLoc(size_t sample) const override { return samples.getLoc(sample); }
  FailureOr<Tensors> read(size_t sample) override { return samples.read(currentSample = sample); }
  LogicalResult forEachStep(StringRef activity, StringRef unit, size_t count,
                            function_ref<LogicalResult(size_t)> step) override;

private:
  const Samples &samples;
  ProgressFn showProgress;
  size_t currentSample = 0;
};

} // namespace mlir::qc

#endif
