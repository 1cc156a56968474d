// Finds a library in the cache, or compiles and adds it. Keys.h shows the layout.

#include "quantc/Compiler/Cache.h"

#include "Cache/Folders.h"
#include "Cache/Keys.h"
#include "Compilation.h"
#include "Outputs.h"
#include "quantc/files.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <sys/stat.h>

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;
namespace json = llvm::json;
using llvm::sys::path::filename;

static constexpr StringLiteral kSideFiles = "/side_files.json";

namespace {

/// What compiling gave besides the library, so that a hit can give it again.
struct Record {
  static std::optional<Record> parse(StringRef text) {
    std::optional<json::Value> value = llvm::expectedToOptional(json::parse(text));
    if (!value)
      return std::nullopt;
    Record record;
    json::Path::Root root;
    json::ObjectMapper object(*value, root);
    if (object && object.map("summary", record.summary) && record.summary.provenance &&
        object.map("skipped", record.skippedFlags) && object.map("warnings", record.warnings))
      return record;
    return std::nullopt;
  }

  std::string print() const {
    json::Object object{{"summary", summary}, {"skipped", skippedFlags}, {"warnings", warnings}};
    return llvm::formatv("{0}", json::Value(std::move(object)));
  }

  Summary summary;
  /// Positions among the optional flags.
  std::vector<uint64_t> skippedFlags;
  std::vector<Message> warnings;
};

/// One call of compileWithCache. Its errors are the cache's; those of the model go to the hooks.
class Request {
public:
  Request(const ModelSource &source, const CompileOptions &options, const CacheOptions &cache,
          const CompilerHooks &hooks)
      : source(source), options(options), cache(cache), hooks(hooks) {}

  /// If it succeeds and `library` is still empty, the model was refused.
  llvm::Error findOrAdd();

  KeyFolder folder;
  /// A path within the folder's safe path.
  std::string library;
  CompileResult result;
  Record record;

private:
  llvm::Error findOrAddInFolder();
  bool find();
  void restoreResult(ArrayRef<std::string> sideFiles);
  llvm::Error compileAndAdd();
  llvm::Error store(Objects &objects, ArrayRef<std::string> sideFiles, const std::string &contents);

  const ModelSource &source;
  const CompileOptions &options;
  const CacheOptions &cache;
  const CompilerHooks &hooks;
  std::string key;
};

} // namespace

/// A file that cannot be read counts as empty, which is no valid JSON.
static std::string readText(const Twine &path) {
  auto file = llvm::MemoryBuffer::getFileAsStream(path);
  return file ? (*file)->getBuffer().str() : "";
}

std::optional<Provenance> qc::readProvenance(const CacheEntry &entry) {
  std::optional<Record> record =
      Record::parse(readText(withExtension(entry.path, kRecordExtension)));
  return record ? record->summary.provenance : std::nullopt;
}

/// The record of a library that is trusted and whole.
static std::optional<Record> readRecord(StringRef library) {
  fs::file_status status;
  if (fs::status(library, status, /*follow=*/false) || !isTrusted(status))
    return std::nullopt;
  std::string text = readText(withExtension(library, kRecordExtension));
  std::optional<std::string> checksum = llvm::expectedToOptional(computeChecksum(library, text));
  return checksum && library.ends_with(*checksum + ".so") ? Record::parse(text) : std::nullopt;
}

/// Writes nothing and takes no lock, so it works in a cache that is read-only.
bool Request::find() {
  std::optional sideFiles = llvm::expectedToOptional(
      json::parse<std::vector<std::string>>(readText(folder.getSafePath() + kSideFiles)));
  if (!sideFiles)
    return false;
  std::vector<std::string> candidates = listLibraries(folder.getSafePath());
  auto narrow = [&](const std::string &prefix) {
    llvm::erase_if(candidates, [&](StringRef path) { return !filename(path).starts_with(prefix); });
  };
  // The places come first, so that no file is read where the importer would refuse to.
  std::string places = hashPlaces(source.path, key, *sideFiles);
  narrow(places);
  if (candidates.empty())
    return false;
  std::optional contents = llvm::expectedToOptional(hashContents(source.path, *sideFiles));
  if (!contents)
    return false;
  narrow(places + "-" + *contents);
  for (const std::string &candidate : candidates) {
    if (std::optional<Record> found = readRecord(candidate)) {
      library = candidate;
      record = std::move(*found);
      restoreResult(*sideFiles);
      return true;
    }
  }
  return false;
}

void Request::restoreResult(ArrayRef<std::string> sideFiles) {
  result.isCacheHit = true;
  result.summary = record.summary;
  result.optionalFlags = listOptionalFlags(source, options);
  for (auto [index, flag] : llvm::enumerate(result.optionalFlags))
    flag.isApplied = !llvm::is_contained(record.skippedFlags, index);
  result.source = applyFlags(source, result.optionalFlags);
  result.files = {{filename(source.path).str(), source.path}};
  llvm::append_range(result.files, listFilesOfFlags(result.source));
  for (const std::string &name : sideFiles)
    result.files.push_back(locateSideFile(source.path, name));
}

/// Whether the file, or the link that leads to it, has changed between `start` and now.
static bool wasChangedSince(const std::string &path, llvm::sys::TimePoint<> start) {
  return llvm::any_of(std::array{::stat, ::lstat}, [&](auto getStatus) {
    struct stat status = {};
    if (getStatus(path.c_str(), &status) != 0)
      return true;
    llvm::sys::TimePoint<> changed =
        llvm::sys::toTimePoint(status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    return start < changed && changed <= std::chrono::system_clock::now();
  });
}

llvm::Error Request::compileAndAdd() {
  // Warnings wait for the end, as in a hit. If the cache fails, compiling again gives them.
  CompilerHooks recording = hooks;
  recording.report = [&](const Message &message) {
    if (message.severity == DiagnosticSeverity::Warning)
      record.warnings.push_back(message);
    else
      hooks.report(message);
  };
  llvm::sys::TimePoint<> start = std::chrono::system_clock::now();
  std::unique_ptr<LoadedModel> model = loadForCompiling(source, options, recording, result);
  if (!model)
    return llvm::Error::success();
  std::vector<std::string> sideFiles;
  for (const SourceFile &file : result.files)
    if (file.isSideFile)
      sideFiles.push_back(file.name);
  std::string contents;
  if (llvm::Error error = hashContents(source.path, sideFiles).moveInto(contents))
    return error;
  Objects objects;
  if (failed(generateObjects(*model, options, result, objects)))
    return llvm::Error::success();

  // Side files were first hashed after the import, so only their times tell of a change during it.
  auto wasChanged = [&](const SourceFile &file) {
    return file.isSideFile && wasChangedSince(file.path, start);
  };
  if (llvm::expectedToOptional(computeKey(source, options)) != key ||
      llvm::expectedToOptional(hashContents(source.path, sideFiles)) != contents ||
      llvm::any_of(result.files, wasChanged))
    return llvm::createStringError("a file of the model changed while it was compiled");
  record.summary = *result.summary;
  for (auto [index, flag] : llvm::enumerate(result.optionalFlags))
    if (!flag.isApplied)
      record.skippedFlags.push_back(index);
  return store(objects, sideFiles, contents);
}

static llvm::Error writePrivate(const Twine &path, StringRef content, StringRef folder) {
  TemporaryFile file;
  if (llvm::Error error = file.create(content, folder))
    return error;
  return file.keep(path);
}

/// A library that is compiled again gets the same name, and so replaces a damaged one.
llvm::Error Request::store(Objects &objects, ArrayRef<std::string> sideFiles,
                           const std::string &contents) {
  std::string place = folder.getSafePath(), text = record.print(), checksum;
  TemporaryFile staged;
  if (llvm::Error error =
          staged.create([&](raw_ostream &os) { return objects.writeSharedObject(os); }, place))
    return error;
  if (llvm::Error error = computeChecksum(staged.getPath(), text).moveInto(checksum))
    return error;
  std::string path = llvm::formatv("{0}/{1}-{2}-{3}.so", place,
                                   hashPlaces(source.path, key, sideFiles), contents, checksum);
  std::string names =
      llvm::formatv("{0}", json::Value(json::Array(llvm::map_range(sideFiles, toText))));
  if (llvm::Error error = writePrivate(place + kSideFiles, names, place))
    return error;
  if (llvm::Error error = writePrivate(withExtension(path, kRecordExtension), text, place))
    return error;
  // Readers take no lock, so the library comes last.
  if (llvm::Error error = staged.keep(path))
    return error;
  library = path;
  // The new library serves this call even if an old one cannot be removed.
  llvm::consumeError(trimCache(cache.root, cache.limit, filename(path)));
  return llvm::Error::success();
}

/// Of the processes that ask for one library at once, one compiles it and the others wait.
llvm::Error Request::findOrAddInFolder() {
  if (llvm::Error error = folder.open(cache.root, key, /*creates=*/!cache.isReadOnly))
    return error;
  if (find())
    return llvm::Error::success();
  if (cache.isReadOnly)
    return llvm::errorCodeToError(std::make_error_code(std::errc::no_such_file_or_directory));
  if (llvm::Error error = folder.lock())
    return error;
  return find() ? llvm::Error::success() : compileAndAdd();
}

llvm::Error Request::findOrAdd() {
  if (cache.root.empty())
    return llvm::createStringError("this user has no home folder");
  if (llvm::Error error = computeKey(source, options).moveInto(key))
    return error;
  closeToOthers(cache.root);
  llvm::Error error =
      llvm::handleErrors(findOrAddInFolder(), [&](std::unique_ptr<llvm::ECError> failure) {
        if (failure->convertToErrorCode() != std::errc::no_such_file_or_directory ||
            !result.files.empty())
          return llvm::Error(std::move(failure));
        if (cache.isReadOnly)
          return llvm::createStringError("it does not hold this model, and is only read");
        // Another process has trimmed the cache, and removed the folder while it was still empty.
        return findOrAddInFolder();
      });
  return error ? llvm::createFileError(cache.root, std::move(error)) : llvm::Error::success();
}

static llvm::Error copyToOutput(StringRef library, const CompileOptions &options,
                                const CompileResult &result) {
  auto file =
      llvm::MemoryBuffer::getFile(library, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    return llvm::createFileError(options.output, file.getError());
  auto copy = [&](raw_ostream &os) {
    os << (*file)->getBuffer();
    return llvm::Error::success();
  };
  if (llvm::Error error = checkOutputPaths(options, result.files))
    return error;
  if (llvm::Error error = writeLibrary(options, *result.summary, copy))
    return error;
  return writeDepfile(options, result.files);
}

FailureOr<CompileResult> qc::compileWithCache(const ModelSource &source,
                                              const CompileOptions &options,
                                              const CacheOptions &cache,
                                              const CompilerHooks &hooks) {
  if (qc_explanation_t explanation = qc_explain_path(source.path.c_str()); *explanation.text)
    return hooks.fail(Message::Kind::Model, source.path, explanation.text);
  if (options.optional.generation) {
    hooks.report({DiagnosticSeverity::Warning, Message::Kind::SkippedFlag,
                  "--generate is passed over: the cache holds no generators", source.path});
    CompileOptions rest = options;
    rest.optional.generation.reset();
    return compileWithCache(source, rest, cache, hooks);
  }
  Request request(source, options, cache, hooks);
  llvm::Error error = request.findOrAdd();
  hooks.showProgress("");
  if (error) {
    std::string text = "cannot use the cache (" + llvm::toString(std::move(error)) + ")";
    if (options.output.empty())
      return hooks.fail(Message::Kind::Cache, source.path, text);
    if (!cache.isReadOnly)
      hooks.report({DiagnosticSeverity::Warning, Message::Kind::Cache, text, source.path});
    request.folder.close();
    return compileModel(source, options, hooks);
  }
  for (Message &warning : request.record.warnings) {
    // The warning may have been recorded for a copy of the model.
    warning.file = source.path;
    for (Message &note : warning.notes)
      note.file = source.path;
    hooks.report(warning);
  }
  if (request.library.empty())
    return failure();

  markUsed(request.library);
  CompileResult &result = request.result;
  if (options.output.empty()) {
    if (fs::status(request.library, result.statusInCache.emplace()))
      return hooks.fail(Message::Kind::Cache, source.path,
                        "cannot use the cache (another process has removed the library)");
    result.output = (request.folder.getPublicPath() + "/" + filename(request.library)).str();
    return std::move(result);
  }
  result.output = options.output;
  if (llvm::Error failure = copyToOutput(request.library, options, result))
    return hooks.fail(Message::Kind::System, source.path, llvm::toString(std::move(failure)));
  return std::move(result);
}
