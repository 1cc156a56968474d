// writeStaged and TemporaryFile, which both write a file under a temporary name.

#include "quantc/Support/TemporaryFile.h"
#include "quantc/files.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;

static llvm::Error writeAndFlush(llvm::raw_fd_ostream &os, WriteFn write) {
  llvm::Error error = write(os);
  os.flush();
  std::error_code failure = os.error();
  os.clear_error();
  return error ? std::move(error) : llvm::errorCodeToError(failure);
}

static llvm::Error stage(StringRef path, WriteFn write, function_ref<llvm::Error()> beforeRename) {
  fs::file_status earlier;
  bool replaces = !fs::status(path, earlier);
  // A rename would replace a device or a pipe, instead of writing to it. It would also replace the
  // name of an open stream, which passes for a file if the stream is redirected to one.
  if (path == "-" || path == "/dev/stdout" || path == "/dev/stderr" ||
      path.starts_with("/dev/fd/") || (replaces && !fs::is_regular_file(earlier))) {
    std::error_code failure;
    llvm::raw_fd_ostream os(path, failure);
    return failure ? llvm::errorCodeToError(failure) : writeAndFlush(os, write);
  }
  llvm::Expected<fs::TempFile> staged =
      fs::TempFile::create(path + ".%%%%%%.partial", replaces ? fs::owner_read | fs::owner_write
                                                              : fs::all_read | fs::all_write);
  if (!staged)
    return staged.takeError();
  llvm::raw_fd_ostream os(staged->FD, /*shouldClose=*/false);
  llvm::Error error = writeAndFlush(os, write);
  if (!error && replaces && !qc_pass_on_access(path.str().c_str(), staged->FD))
    error = llvm::errorCodeToError(llvm::errnoAsErrorCode());
  if (!error && beforeRename)
    error = beforeRename();
  return error ? llvm::joinErrors(std::move(error), staged->discard()) : staged->keep(path);
}

llvm::Error qc::writeStaged(StringRef path, WriteFn write,
                            function_ref<llvm::Error()> beforeRename) {
  if (llvm::Error error = stage(path, write, beforeRename))
    return llvm::createFileError(path, std::move(error));
  return llvm::Error::success();
}

TemporaryFile::~TemporaryFile() {
  if (file)
    llvm::consumeError(file->discard());
}

llvm::Error TemporaryFile::create(WriteFn write, StringRef folder) {
  SmallString<128> pattern = folder;
  if (folder.empty())
    llvm::sys::path::system_temp_directory(/*erasedOnReboot=*/true, pattern);
  pattern += "/quantc-%%%%%%%%.o";
  if (llvm::Error error =
          fs::TempFile::create(pattern, fs::owner_read | fs::owner_write).moveInto(file))
    return llvm::createStringError("a temporary file: " + llvm::toString(std::move(error)));
  llvm::raw_fd_ostream os(file->FD, /*shouldClose=*/false);
  if (llvm::Error error = writeAndFlush(os, write))
    return llvm::createFileError(file->TmpName, std::move(error));
  return llvm::Error::success();
}

llvm::Error TemporaryFile::create(StringRef content, StringRef folder) {
  auto write = [&](raw_ostream &os) {
    os << content;
    return llvm::Error::success();
  };
  return create(write, folder);
}

llvm::Error TemporaryFile::keep(const Twine &path) {
  llvm::Error error = file->keep(path);
  file.reset();
  return error;
}

llvm::Error TemporaryFile::overwrite(uint64_t offset, StringRef content) {
  std::error_code failure;
  llvm::raw_fd_ostream os(getPath(), failure, fs::CD_OpenExisting);
  if (failure)
    return llvm::createFileError(getPath(), failure);
  os.seek(offset);
  return writeAndFlush(os, [&](raw_ostream &stream) {
    stream << content;
    return llvm::Error::success();
  });
}
