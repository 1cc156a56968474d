#include "Cache/Keys.h"

#include "Cache/Hashes.h"
#include "Compilation.h"
#include "Outputs.h"
#include "quantc/Version.h"
#include "llvm/Support/Path.h"

#include <filesystem>

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;

static llvm::Error addFileHash(StringRef path, std::vector<std::string> &parts) {
  // Reading a pipe would take its content away from the importer.
  if (!fs::is_regular_file(path))
    return llvm::createStringError("'" + path + "' is no regular file");
  return hashFile(path).moveInto(parts.emplace_back());
}

static llvm::Error addFlags(const ModelSource &source, std::vector<std::string> &parts) {
  for (const Flag &flag : listFlags(source))
    parts.push_back(flag.text);
  for (const SourceFile &file : listFilesOfFlags(source))
    if (llvm::Error error = addFileHash(file.path, parts))
      return error;
  // An array was read when the flags were parsed, and its file may have changed since.
  for (const ShapeOptions::Fixed &fixed : source.shapes.values)
    parts.push_back(fixed.bytes);
  return llvm::Error::success();
}

llvm::Expected<std::string> qc::identifyCompiler() {
  // Two builds may share a version. The linker puts a hash of the whole program in its first page.
  auto firstPage = llvm::MemoryBuffer::getFileSlice("/proc/self/exe", /*MapSize=*/4096, 0);
  if (!firstPage)
    return llvm::createFileError("/proc/self/exe", firstPage.getError());
  return hashTexts({QUANTC_VERSION, (*firstPage)->getBuffer().str()});
}

llvm::Expected<std::string> qc::computeKey(const ModelSource &source,
                                           const CompileOptions &options) {
  std::vector<std::string> parts = {getEntryName(options), options.prefix};
  if (llvm::Error error = identifyCompiler().moveInto(parts.emplace_back()))
    return error;
  // A library records the name of its source. One that is written out may be shipped, and must not
  // name another copy of the model.
  if (!options.output.empty())
    parts.push_back(llvm::sys::path::filename(source.path).str());
  // This processor counts only if it emulates, so one machine can fill the cache of another.
  for (const Target &target : options.targets)
    parts.push_back(target.getSpelling() + " " + std::to_string(target.machine.features));
  if (llvm::Error error = addFileHash(source.path, parts))
    return error;
  if (llvm::Error error = addFlags(source, parts))
    return error;
  parts.emplace_back("--optional");
  if (llvm::Error error = addFlags(applyFlags({}, listOptionalFlags(source, options)), parts))
    return error;
  return hashTexts(parts);
}

SourceFile qc::locateSideFile(StringRef model, const std::string &name) {
  SmallString<256> path = llvm::sys::path::parent_path(model);
  llvm::sys::path::append(path, name);
  return {name, path.str().str(), /*pipedContent=*/"", /*isSideFile=*/true};
}

std::string qc::hashPlaces(StringRef model, const std::string &key,
                           ArrayRef<std::string> sideFiles) {
  // Follows all links. The places are relative, so that a copy of the model's folder has the same.
  auto locate = [folder = locateSideFile(model, ".").path](const std::string &path) {
    std::error_code ignored;
    return std::filesystem::relative(path, folder, ignored);
  };
  std::vector<std::string> parts = {key};
  for (const std::string &name : sideFiles)
    parts.insert(parts.end(),
                 {locate(model.str()).parent_path(), locate(locateSideFile(model, name).path)});
  return hashTexts(parts);
}

llvm::Expected<std::string> qc::hashContents(StringRef model, ArrayRef<std::string> sideFiles) {
  std::vector<std::string> parts;
  for (const std::string &name : sideFiles)
    if (llvm::Error error = addFileHash(locateSideFile(model, name).path, parts))
      return error;
  return hashTexts(parts);
}

llvm::Expected<std::string> qc::computeChecksum(StringRef library, const std::string &record) {
  llvm::Expected<std::string> checksum = checksumFile(library);
  if (!checksum)
    return checksum.takeError();
  return hashTexts({*checksum, record});
}
