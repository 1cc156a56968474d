// Files into which tensors point, so that a model's weights need not fit in memory.

#ifndef QUANTC_INTERPRETER_MAPPEDFILES_H
#define QUANTC_INTERPRETER_MAPPEDFILES_H

#include "llvm/Support/MemoryBuffer.h"

#include <memory>

namespace mlir::qc {

/// A page that has been read counts as the process's memory from then on. This gives up those of a
/// buffer, if it is mapped. They come back if they are read again.
void releasePages(const llvm::MemoryBuffer &buffer);

/// Subjects the file to releaseMappedPages, for as long as anything holds it.
std::shared_ptr<llvm::MemoryBuffer> shareMappedFile(std::unique_ptr<llvm::MemoryBuffer> file);

/// Releases the pages of each shared file. Code that goes through all the weights calls this after
/// each tensor.
void releaseMappedPages();

} // namespace mlir::qc

#endif
