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

/// Searches a folder and all below it, or takes a single file. No file is passed over in silence,
/// but for those of the system and `modelFiles`: one that seems to hold a sample in another format
/// is an error, and the rest get a warning.
FailureOr<std::vector<SampleFiles>> findSampleFiles(func::FuncOp function, StringRef root,
                                                    ArrayRef<std::string> modelFiles);

} // namespace mlir::qc

#endif
