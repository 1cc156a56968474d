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

  size_t size() const { return paths.size(); }
  /// Names the sample in a diagnostic.
  Location getLoc(size_t index) const;
  /// The tensors fit the function.
  FailureOr<Tensors> read(size_t index) const;

private:
  func::FuncOp function;
  std::vector<std::string> paths;
};

} // namespace mlir::qc

#endif
