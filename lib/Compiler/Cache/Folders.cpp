#include "Cache/Folders.h"

#include "Cache/Hashes.h"
#include "quantc/Compiler/Cache.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/Path.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;
using llvm::sys::path::filename;

static constexpr mode_t kOthersAccess = S_IRWXG | S_IRWXO;
static constexpr mode_t kOthersWrite = S_IWGRP | S_IWOTH;
static constexpr mode_t kPrivateFile = 0600;

static llvm::Error getErrno() { return llvm::errorCodeToError(llvm::errnoAsErrorCode()); }

/// A folder that cannot be read counts as empty, since another process may be removing it.
static std::vector<std::string> listFolder(StringRef folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    paths.push_back(entry->path());
  return paths;
}

static bool isHash(StringRef text) {
  return text.size() == kHashDigits && llvm::all_of(text, llvm::isHexDigit);
}

std::string qc::withExtension(StringRef library, StringRef extension) {
  return (library.rsplit('.').first + extension).str();
}

std::vector<std::string> qc::listLibraries(StringRef folder) {
  std::vector<std::string> paths = listFolder(folder);
  llvm::erase_if(paths, [](StringRef path) {
    return !isHash(filename(path).split('-').first) || !path.ends_with(".so");
  });
  return paths;
}

/// The folders of keys that this user owns, each with its mode.
static std::map<std::string, fs::perms> listOwnFolders(StringRef root) {
  std::map<std::string, fs::perms> folders;
  for (const std::string &path : listFolder(root))
    if (fs::file_status status; isHash(filename(path)) &&
                                !fs::status(path, status, /*follow=*/false) &&
                                fs::is_directory(status) && status.getUser() == geteuid())
      folders[path] = status.permissions();
  return folders;
}

bool qc::isTrusted(const fs::file_status &status) {
  // The mode of a link lets everyone write.
  return (status.getUser() == geteuid() || status.getUser() == 0) &&
         !(status.permissions() & kOthersWrite);
}

// It ignores errors, since the cache may be read-only.
void qc::closeToOthers(StringRef root) {
  std::map<std::string, fs::perms> folders = listOwnFolders(root);
  bool holdsOtherFiles = false;
  for (const std::string &path : listFolder(root)) {
    // Release 0.1.0 kept the hashes of models in the root, for all to read.
    if (filename(path).starts_with("remembered-hash-"))
      std::ignore = fs::remove(path);
    else
      holdsOtherFiles |= !folders.count(path);
  }
  if (fs::file_status status;
      !holdsOtherFiles && !fs::status(root, status) && status.getUser() == geteuid() &&
      !(status.permissions() & fs::sticky_bit) && (status.permissions() & kOthersAccess))
    std::ignore = fs::setPermissions(root, status.permissions() & fs::owner_all);
  for (const auto &[folder, mode] : folders) {
    if (mode & kOthersAccess)
      std::ignore = fs::setPermissions(folder, mode & fs::owner_all);
    // Another user may have put anything there.
    if (mode & kOthersWrite)
      std::ignore = fs::remove_directories(folder);
  }
}

void qc::markUsed(StringRef library) {
  int file = ::open(withExtension(library, kUsedExtension).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC,
                    kPrivateFile);
  if (file < 0)
    return;
  futimens(file, nullptr);
  ::close(file);
}

llvm::Error KeyFolder::open(StringRef root, const std::string &key, bool creates) {
  // If another user has taken the key's name, this user's folder gets a second one.
  for (const std::string &name : {key, hashTexts({key, std::to_string(geteuid())})}) {
    close();
    publicPath = (root + "/" + name).str();
    if (creates)
      if (std::error_code error =
              fs::create_directories(publicPath, /*IgnoreExisting=*/true, fs::owner_all))
        return llvm::errorCodeToError(error);
    folder = ::open(publicPath.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC);
    fs::file_status status;
    struct statvfs fileSystem = {};
    if (folder < 0 || fs::status(folder, status) || fstatvfs(folder, &fileSystem) != 0)
      return getErrno();
    if (fileSystem.f_flag & ST_NOEXEC)
      return llvm::createStringError("its file system is mounted noexec");
    if (isTrusted(status) && access(getSafePath().c_str(), R_OK | X_OK) == 0)
      return llvm::Error::success();
  }
  return llvm::createStringError("other users own the model's folder, or can write to it");
}

llvm::Error KeyFolder::lock() {
  lockFile =
      ::open((getSafePath() + "/lock").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, kPrivateFile);
  if (lockFile < 0 || llvm::sys::RetryAfterSignal(-1, flock, lockFile, LOCK_EX) != 0)
    return getErrno();
  return llvm::errorCodeToError(fs::access(getSafePath() + "/lock", fs::AccessMode::Exist));
}

void KeyFolder::close() {
  for (int *file : {&lockFile, &folder})
    if (*file >= 0)
      ::close(std::exchange(*file, -1));
}

std::string KeyFolder::getSafePath() const { return "/proc/self/fd/" + std::to_string(folder); }

static uint64_t sumFileSizes(StringRef folder) {
  uint64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error, /*follow_symlinks=*/false), end;
       !error && entry != end; entry.increment(error))
    if (fs::file_status status; !fs::status(entry->path(), status) && fs::is_regular_file(status))
      bytes += status.getSize();
  return bytes;
}

std::vector<CacheEntry> qc::listCache(StringRef root) {
  closeToOthers(root);
  std::vector<CacheEntry> entries;
  for (const auto &[folder, mode] : listOwnFolders(root)) {
    std::vector<std::string> paths = listLibraries(folder);
    llvm::copy_if(listFolder(folder), std::back_inserter(paths),
                  [](StringRef path) { return path.ends_with(kBuiltExtension); });
    for (const std::string &path : paths) {
      fs::file_status status, used;
      if (fs::status(path, status))
        continue;
      if (fs::status(withExtension(path, kUsedExtension), used))
        used = status;
      bool isBuilt = fs::is_directory(status);
      entries.push_back({path, used.getLastModificationTime(),
                         isBuilt ? sumFileSizes(path) : status.getSize(), isBuilt});
    }
  }
  llvm::sort(entries,
             [](const CacheEntry &a, const CacheEntry &b) { return a.lastUsed < b.lastUsed; });
  return entries;
}

/// A folder whose lock is held is about to get a library, so it stays.
static void removeIfEmpty(const std::string &folder) {
  int lock = ::open((folder + "/lock").c_str(), O_RDONLY | O_CLOEXEC);
  if (lock < 0)
    return;
  if (flock(lock, LOCK_EX | LOCK_NB) == 0 && listLibraries(folder).empty())
    std::ignore = fs::remove_directories(folder);
  ::close(lock);
}

/// A build holds the lock of a folder with this suffix while it works there. See staging.py.
static constexpr StringLiteral kUnfinishedSuffix = ".unfinished";

/// Removes what a killed build has left.
static void removeUnfinished(const std::string &folder) {
  for (const std::string &path : listFolder(folder)) {
    if (!StringRef(path).ends_with(kUnfinishedSuffix))
      continue;
    int lock = ::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (lock < 0)
      continue;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0)
      std::ignore = fs::remove_directories(path);
    ::close(lock);
  }
}

static std::error_code removeEntry(const CacheEntry &entry) {
  if (std::error_code error = entry.isBuiltFolder
                                  ? fs::remove_directories(entry.path, /*IgnoreErrors=*/false)
                                  : fs::remove(entry.path))
    return error;
  for (StringRef extension : {kUsedExtension, kRecordExtension})
    if (std::error_code error = fs::remove(withExtension(entry.path, extension)))
      return error;
  // This fails if the key's folder holds anything else.
  std::ignore = fs::remove(llvm::sys::path::parent_path(entry.path));
  return {};
}

llvm::Error qc::trimCache(StringRef root, uint64_t limit, StringRef keep) {
  std::vector<CacheEntry> entries = listCache(root);
  uint64_t total = 0;
  for (const CacheEntry &entry : entries)
    total += entry.bytes;
  for (const CacheEntry &entry : entries) {
    // A limit of zero also removes a library that is damaged and has no bytes left.
    if ((total <= limit && limit != 0) || filename(entry.path) == keep)
      continue;
    if (std::error_code error = removeEntry(entry))
      return llvm::createFileError(entry.path, error);
    total -= entry.bytes;
  }
  for (const auto &[folder, mode] : listOwnFolders(root)) {
    removeUnfinished(folder);
    removeIfEmpty(folder);
  }
  return llvm::Error::success();
}
