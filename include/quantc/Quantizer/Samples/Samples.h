// A folder of inputs for a model. docs/quantization.md lists the forms that it may have.

#ifndef QUANTC_QUANTIZER_SAMPLES_SAMPLES_H
#define QUANTC_QUANTIZER_SAMPLES_SAMPLES_H

#include "quantc/Quantizer/ModelRunner.h"
#include "quantc/Quantizer/Samples/SampleArrays.h"

namespace mlir::qc {

/// A method that fails has already reported why.
class Samples {
public:
  explicit Samples(func::FuncOp function) : function(function) {}

  /// Reads each sample once, so that a bad one is found before any long work. The folder may
  /// also hold `modelFiles`.
  LogicalResult open(StringRef folder, ArrayRef<std::string> modelFiles);

  /// Cuts a few large batches into more samples, so that some can be held out or left out.
  LogicalResult splitBatches();

  MLIRContext *getContext() const { return function->getContext(); }
  size_t size() const { return samples.size(); }
  /// Names the sample in a diagnostic.
  Location getLoc(size_t index) const;
  /// Returns a sample's inputs, checked against the function's signature.
  FailureOr<Tensors> read(size_t index) const;

private:
  struct Rows {
    int64_t first, count;
  };
  struct Sample {
    /// A position in `files`.
    size_t source;
    /// The sample's range of the arrays' first axis. Absent if it is the whole arrays.
    std::optional<Rows> rows = {};
  };

  Location getLoc(const Sample &sample) const;
  /// Reads a source's arrays into `latest`.
  LogicalResult load(size_t source) const;
  /// The inputs of a sample whose source is loaded.
  llvm::Expected<Tensors> assemble(const Sample &sample) const;

  func::FuncOp function;
  std::vector<SampleFiles> files;
  std::vector<Sample> samples;
  /// The source that was read last, since the next sample is often another part of it.
  mutable std::optional<size_t> latestSource;
  mutable SampleArrays latest;
};

} // namespace mlir::qc

#endif
