// The cache's folders: who may touch them, and how processes take turns in one.
//
// A library holds a model's weights, and loading it runs its code. So no other user may read one,
// and none is used that another user could have written. The root may be shared, as /tmp is, so
// both rest on the folder of each key alone. Other files under the root are never touched.

#ifndef QUANTC_LIB_COMPILER_CACHE_FOLDERS_H
#define QUANTC_LIB_COMPILER_CACHE_FOLDERS_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/FileSystem.h"

namespace mlir::qc {

/// Beside a library lie two files with its name and these extensions: its record, which is JSON,
/// and an empty file that was last modified when the library was last used.
inline constexpr StringLiteral kRecordExtension = ".notes", kUsedExtension = ".used";
/// A built folder has this extension, and its manifest in place of a record.
inline constexpr StringLiteral kBuiltExtension = ".built";

std::string withExtension(StringRef library, StringRef extension);

/// The paths of a folder's libraries.
std::vector<std::string> listLibraries(StringRef folder);

/// Whether only this user and root can have written the file. A link is never trusted.
bool isTrusted(const llvm::sys::fs::file_status &status);

/// Takes away the access that others have to this user's folders, as after a copy with wider modes.
void closeToOthers(StringRef root);

/// Leaves the library's own times as they are, so that a container's layer is not copied.
void markUsed(StringRef library);

/// The folder of one key, held open.
class KeyFolder {
public:
  KeyFolder() = default;
  KeyFolder(const KeyFolder &) = delete;
  ~KeyFolder() { close(); }

  /// Opens a trusted folder from which libraries can be loaded.
  llvm::Error open(StringRef root, const std::string &key, bool creates);
  /// Waits for other processes. Fails with ENOENT if one of them has removed the folder meanwhile.
  llvm::Error lock();
  /// Also ends the lock.
  void close();

  /// Leads to the folder that was checked, whatever happens in the root later.
  std::string getSafePath() const;
  /// The path under the root, for other processes.
  const std::string &getPublicPath() const { return publicPath; }

private:
  int folder = -1, lockFile = -1;
  std::string publicPath;
};

} // namespace mlir::qc

#endif
