// How the quantizer runs models on data, without knowing files or targets.

#ifndef QUANTC_QUANTIZER_WORKBENCH_H
#define QUANTC_QUANTIZER_WORKBENCH_H

#include "quantc/Interpreter/Interpreter.h"

namespace mlir::qc {

using Tensors = std::vector<Tensor>;

/// Whatever fails here has reported why.
class Workbench {
public:
  using Program = std::function<FailureOr<Tensors>(ArrayRef<Tensor> inputs)>;
  using Visitor = function_ref<LogicalResult(ArrayRef<Tensor> inputs)>;

  virtual ~Workbench() = default;
  virtual FailureOr<Program> compile(OwningOpRef<ModuleOp> model) = 0;
  /// The number of each sample.
  virtual SmallVector<size_t> listSamples() const = 0;
  /// Holds one sample at a time. `activity` labels the progress.
  virtual LogicalResult forEachSample(StringRef activity, ArrayRef<size_t> samples,
                                      Visitor visit) = 0;
};

} // namespace mlir::qc

#endif
