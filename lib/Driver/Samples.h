// A folder of inputs for a model: `*.npz` files keyed by input name, or `data_K/input_I.npy`.

#ifndef QUANTC_LIB_DRIVER_SAMPLES_H
#define QUANTC_LIB_DRIVER_SAMPLES_H

#include "quantc/Quantizer/Workbench.h"

namespace mlir::qc {

/// Whatever fails here has reported why.
class Samples {
public:
  explicit Samples(func::FuncOp function) : function(function) {}

  /// Reads each sample once, so that a bad one is found before any long work.
  LogicalResult open(StringRef folder);

  /// Cuts a few large batches into more samples, so that some can be held out or left out.
  LogicalResult splitBatches();

  MLIRContext *getContext() const { return function->getContext(); }
  size_t size() const { return samples.size(); }
  /// Names the sample in a diagnostic.
  Location getLoc(size_t index) const;
  /// The tensors fit the function.
  FailureOr<Tensors> read(size_t index) const;

private:
  struct Sample {
    std::string path;
    /// Its part of the file's batch, unless it has all.
    std::optional<std::pair<int64_t, int64_t>> firstAndCount = {};
  };

  func::FuncOp function;
  std::vector<Sample> samples;
};

} // namespace mlir::qc

#endif
