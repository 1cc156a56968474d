#include "quantc/Compiler/Provenance.h"

#include "quantc/Compiler/Compiler.h"
#include "quantc/Support/Text.h"
#include "quantc/Version.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SHA256.h"

using namespace mlir;
using namespace mlir::qc;
namespace json = llvm::json;

static std::vector<std::string> listOptions(const ModelSource &source,
                                            const CompileOptions &options) {
  auto names = llvm::map_range(options.targets, [](const Target &each) { return each.name; });
  std::vector<std::string> flags = {"--target=" + llvm::join(names, ",")};
  if (options.targets.front().emulation != Emulation::None)
    flags.emplace_back("--emulate");
  if (!options.prefix.empty())
    flags.push_back("--name=" + options.prefix);
  for (const Flag &flag : listFlags(source))
    flags.push_back(flag.text);
  return flags;
}

/// Reads the file in chunks, since a mapped one would count as the compiler's memory.
static llvm::Error addFile(llvm::SHA256 &hash, StringRef path) {
  namespace fs = llvm::sys::fs;
  llvm::Expected<fs::file_t> file = fs::openNativeFileForRead(path);
  if (!file)
    return file.takeError();
  llvm::scope_exit closer([&] { std::ignore = fs::closeFile(*file); });
  std::vector<char> chunk(1 << 16);
  for (size_t bytes = 1; bytes > 0; hash.update(StringRef(chunk.data(), bytes)))
    if (llvm::Error error = fs::readNativeFile(*file, chunk).moveInto(bytes))
      return error;
  return llvm::Error::success();
}

llvm::Expected<Provenance> Provenance::of(ArrayRef<SourceFile> files, const ModelSource &source,
                                          const CompileOptions &options) {
  Provenance provenance = {QUANTC_VERSION, {}, listOptions(source, options)};
  for (const SourceFile &file : files) {
    llvm::SHA256 hash;
    if (!file.pipedContent.empty())
      hash.update(file.pipedContent);
    else if (llvm::Error error = addFile(hash, file.path))
      return llvm::createFileError(file.path, std::move(error));
    provenance.sources.push_back(
        {toText(file.name), llvm::toHex(hash.final(), /*LowerCase=*/true)});
  }
  return provenance;
}

namespace mlir::qc {

// NOLINTBEGIN(misc-use-internal-linkage): found by argument-dependent lookup.
json::Value toJSON(const Provenance::Source &source) {
  return json::Object{{"name", source.name}, {"sha256", source.sha256}};
}

bool fromJSON(const json::Value &value, Provenance::Source &source, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map("name", source.name) && object.map("sha256", source.sha256);
}
// NOLINTEND(misc-use-internal-linkage)

} // namespace mlir::qc

json::Value qc::toJSON(const Provenance &provenance) {
  return json::Object{{"version", provenance.version},
                      {"sources", provenance.sources},
                      {"options", provenance.options}};
}

bool qc::fromJSON(const json::Value &value, Provenance &provenance, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map("version", provenance.version) &&
         object.map("sources", provenance.sources) && object.map("options", provenance.options);
}

void qc::printProvenance(const Provenance &provenance, raw_ostream &os) {
  printField(os, "built",
             "by quantc " + provenance.version + " with " + llvm::join(provenance.options, " "));
  for (const Provenance::Source &source : provenance.sources)
    printField(os, "source", source.name + ", SHA-256 " + source.sha256);
}
