// Reads a model's file with the importer for its format.

#ifndef QUANTC_LIB_COMPILER_READERS_H
#define QUANTC_LIB_COMPILER_READERS_H

#include "quantc/Compiler/ModelSource.h"

namespace mlir::qc {

struct ImportedModel {
  /// Null after an error, which has been reported.
  OwningOpRef<ModuleOp> module;
  /// The model's own file, and then those that it names.
  std::vector<SourceFile> files;
  /// Becomes Summary::declarations.
  llvm::json::Value declarations = nullptr;
};

/// Reads the file at `path`, which may be a pipe, with the options of `source`.
ImportedModel readModel(MLIRContext &context, const std::string &path, const ModelSource &source);

} // namespace mlir::qc

#endif
