// The input's first line names an entry, and the rest replaces that entry in its PyTorch archive.
// So checksums stay right, and mutations reach the JSON, the pickles and the code.
// The archives lie unzipped in the current folder.

#include "Importing.h"
#include "llvm/Support/FileSystem.h"

#include <minizip/zip.h>
#include <sys/mman.h>

using namespace mlir;
using namespace mlir::qc;

using Entries = std::map<std::string, std::string>;

static const Entries &readEntries() {
  static const Entries entries = [] {
    Entries found;
    std::error_code error;
    for (llvm::sys::fs::recursive_directory_iterator file(".", error), end; file != end;
         file.increment(error))
      if (auto content = llvm::MemoryBuffer::getFile(file->path()))
        found[file->path().substr(2)] = (*content)->getBuffer();
    return found;
  }();
  return entries;
}

static void writeZip(const std::string &path, StringRef folder, StringRef changed, StringRef with) {
  zipFile zip = zipOpen(path.c_str(), APPEND_STATUS_CREATE);
  for (const auto &[name, original] : readEntries()) {
    if (!StringRef(name).starts_with(folder))
      continue;
    StringRef content = name == changed ? with : original;
    zipOpenNewFileInZip(zip, name.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, 0, 0);
    zipWriteInFileInZip(zip, content.data(), content.size());
    zipCloseFileInZip(zip);
  }
  zipClose(zip, nullptr);
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static const std::string path = "/proc/self/fd/" + std::to_string(memfd_create("archive", 0));
  auto [name, content] = StringRef(data, size).split('\n');
  if (!readEntries().count(name.str()))
    return -1;
  writeZip(path, name.take_front(name.find('/') + 1), name, content);
  ShapeOptions shapes;
  if (name.starts_with("tagger"))
    shapes.inputs.push_back({"", "i64", {Dim::symbol("batch"), 8}});
  else
    shapes.inputs.push_back({"", "f32", {Dim::symbol("batch"), 3, 8, 8}});
  checkImport([&](MLIRContext &context) { return importTorch(context, path, shapes, {}); });
  return 0;
}
