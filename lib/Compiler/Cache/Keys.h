// The names under which the cache keeps a library.
//
// A folder's name is the key: a hash of the model's file, the compiler, the targets and the flags.
// One model file may come with different side files, whose names are known only once it has been
// imported. So the folder lists those names, and holds a library for each content that they had:
//
//     KEY/side_files.json
//     KEY/PLACES-CONTENTS-CHECKSUM.so
//
// PLACES is a hash of where the side files lie, and CONTENTS one of what they hold. CHECKSUM covers
// the library and its record, and shows any damage.
//
// A folder that `quantc build` has written is KEY/KEY.built.

#ifndef QUANTC_LIB_COMPILER_CACHE_KEYS_H
#define QUANTC_LIB_COMPILER_CACHE_KEYS_H

#include "quantc/Compiler/Compiler.h"

namespace mlir::qc {

/// Tells builds of the compiler apart.
llvm::Expected<std::string> identifyCompiler();

/// Fails unless the model and the files that the flags name are regular files.
llvm::Expected<std::string> computeKey(const ModelSource &source, const CompileOptions &options);

SourceFile locateSideFile(StringRef model, const std::string &name);

/// Whether the importer accepts a side file depends on where its links and the model's lead. With
/// this hash in its name, a library is found only if they lead where the importer once accepted.
std::string hashPlaces(StringRef model, const std::string &key, ArrayRef<std::string> sideFiles);

llvm::Expected<std::string> hashContents(StringRef model, ArrayRef<std::string> sideFiles);

llvm::Expected<std::string> computeChecksum(StringRef library, const std::string &record);

} // namespace mlir::qc

#endif
