#include "ExternalData.h"

#include "quantc/files.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <onnx.pb.h>

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

using Path = SmallString<256>;

static Path locate(StringRef folder, StringRef name) {
  Path joined(folder);
  path::append(joined, name);
  return joined;
}

/// The folders that may hold a model's data, as paths without links.
///
/// As in ONNX Runtime, they are the folder that the model was named in and, if the model is a link,
/// the folder of the file that it leads to. Hugging Face's cache needs the second, and a third:
///
///     CACHE/REPO/snapshots/REVISION/NAME   a link to
///     CACHE/REPO/blobs/HASH                a small file, or a link to
///     CACHE/blobs/XX/HASH                  a large file, which repositories share
static SmallVector<Path, 3> listAllowedFolders(StringRef model) {
  Path named, real;
  // A pipe has no folder of its own.
  if (!fs::is_regular_file(model) || fs::real_path(locate(path::parent_path(model), "."), named) ||
      fs::real_path(model, real))
    return {};
  StringRef realFolder = path::parent_path(real);
  SmallVector<Path, 3> folders = {named, realFolder};
  Path sharedBlobs = locate(path::parent_path(path::parent_path(realFolder)), "blobs");
  if (fs::exists(locate(sharedBlobs, ".huggingface-shared-blobs")))
    folders.push_back(sharedBlobs);
  return folders;
}

static bool liesIn(StringRef file, StringRef folder) {
  return file.consume_front(folder.rtrim('/')) && file.starts_with("/");
}

std::shared_ptr<llvm::MemoryBuffer> onnx_import::mapExternalData(Location loc,
                                                                 const onnx::TensorProto &proto,
                                                                 SideFiles &sideFiles,
                                                                 uint64_t bytes) {
  llvm::StringMap<StringRef> entries;
  for (const onnx::StringStringEntryProto &entry : proto.external_data())
    entries[entry.key()] = entry.value();
  StringRef location = entries["location"];
  uint64_t offset = 0, length = bytes;
  if ((entries.contains("offset") && entries["offset"].getAsInteger(10, offset)) ||
      (entries.contains("length") && entries["length"].getAsInteger(10, length)) ||
      length != bytes) {
    emitError(loc) << "the external data's offset or length does not fit " << bytes << " bytes";
    return nullptr;
  }
  auto refuse = [&](const Twine &problem) {
    emitError(loc) << "external data '" << location << "' " << problem;
    return nullptr;
  };
  auto refuseToRead = [&](std::error_code error) {
    emitError(loc) << "cannot read external data '" << location << "': " << error.message();
    return nullptr;
  };
  if (location.empty() || path::is_absolute(location))
    return refuse("must lie inside the model's folder");

  Path named = locate(path::parent_path(sideFiles.modelPath), location), real;
  if (std::error_code error = fs::real_path(named, real))
    return refuseToRead(error);
  if (llvm::none_of(listAllowedFolders(sideFiles.modelPath),
                    [&](StringRef folder) { return liesIn(real, folder); }))
    return refuse("must lie inside the model's folder, but leads to '" + real + "'");

  fs::file_status status;
  if (std::error_code error = fs::status(real, status))
    return refuseToRead(error);
  if (!fs::is_regular_file(status))
    return refuse("is not a regular file");
  if (offset > status.getSize() || length > status.getSize() - offset) {
    // Weights can start with any bytes, so the file's kind is guessed only if it is too short.
    const char *other = qc_explain_file(real.c_str());
    return refuse(other ? Twine("is truncated, or ") + other : "is truncated");
  }
  auto slice = llvm::MemoryBuffer::getFileSlice(real, length, offset);
  if (!slice)
    return refuseToRead(slice.getError());
  sideFiles.pathsRead.emplace(location, named.str());
  return std::move(*slice);
}
