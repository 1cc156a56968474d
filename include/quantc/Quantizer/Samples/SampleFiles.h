// Finds the files in a folder that hold samples, and tells which belong together.

#ifndef QUANTC_QUANTIZER_SAMPLES_SAMPLEFILES_H
#define QUANTC_QUANTIZER_SAMPLES_SAMPLEFILES_H

#include "quantc/Dialect/Model.h"

#include <map>

namespace mlir::qc {

/// What holds the inputs of one sample, or of a stack of samples.
struct SampleFiles {
  /// An `.npz` file, the sample's folder, or the first of its arrays.
  std::string path;
  bool isArchive = false;
  /// Unless it is an archive, the `.npy` or `.pb` file of each input.
  std::map<unsigned, std::string> arrays = {};
};

/// Searches a folder and its subfolders, or takes a single file. Only system files and `modelFiles`
/// are skipped in silence. A file that seems to hold a sample in another format is an error, and
/// any other gets a warning.
FailureOr<std::vector<SampleFiles>> findSampleFiles(func::FuncOp function, StringRef root,
                                                    ArrayRef<std::string> modelFiles);

} // namespace mlir::qc

#endif
