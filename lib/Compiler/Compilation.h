// The steps of compileModel, which the cache takes one by one.

#ifndef QUANTC_LIB_COMPILER_COMPILATION_H
#define QUANTC_LIB_COMPILER_COMPILATION_H

#include "quantc/Compiler/Compiler.h"
#include "quantc/Compiler/LoadedModel.h"
#include "quantc/Link/Objects.h"

namespace mlir::qc {

/// The optional flags that the source does not override, each as applied.
std::vector<CompileResult::OptionalFlag> listOptionalFlags(const ModelSource &source,
                                                           const CompileOptions &options);

/// The source with each flag that is applied.
ModelSource applyFlags(ModelSource source, ArrayRef<CompileResult::OptionalFlag> flags);

/// Loads the model with the optional flags that fit it, and warns of the others. It fills in the
/// result but for its summary, or returns null.
std::unique_ptr<LoadedModel> loadForCompiling(const ModelSource &source,
                                              const CompileOptions &options,
                                              const CompilerHooks &hooks, CompileResult &result);

/// Generates a library's code, sets the result's summary, and frees the model's IR.
LogicalResult generateObjects(LoadedModel &model, const CompileOptions &options,
                              CompileResult &result, Objects &objects);

} // namespace mlir::qc

#endif
