#include "quantc/Quantizer/Samples/SampleFiles.h"

#include "quantc/Quantizer/Samples/DecoderInputs.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <set>

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

static bool hasExtension(StringRef file, ArrayRef<StringRef> extensions) {
  return llvm::is_contained(extensions, path::extension(file).lower());
}

static bool isFromTheSystem(StringRef name) {
  return name.starts_with(".") || name.ends_with(":Zone.Identifier") ||
         llvm::is_contained({"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "icon\r",
                             "$recycle.bin", "system volume information", "lost+found", "@eadir"},
                            name.lower());
}

/// Whether the extension is one of tensors, images or audio.
static bool mayHoldSample(StringRef file) {
  return hasExtension(file, {".pt",  ".pth",  ".pkl", ".pickle", ".safetensors", ".h5",  ".hdf5",
                             ".mat", ".bin",  ".raw", ".gz",     ".zip",         ".tar", ".parquet",
                             ".jpg", ".jpeg", ".png", ".bmp",    ".webp",        ".tif", ".tiff",
                             ".wav", ".flac", ".mp3", ".ogg"});
}

/// Returns 3 for the name `input_3` and the prefix `input_`.
static std::optional<unsigned> getNumberAfter(StringRef prefix, StringRef name) {
  unsigned number = 0;
  if (!name.consume_front_insensitive(prefix) || name.getAsInteger(10, number))
    return std::nullopt;
  return number;
}

static bool isNumberedSample(StringRef folder) {
  StringRef name = path::filename(folder.rtrim('/'));
  return getNumberAfter("data_", name) || getNumberAfter("test_data_set_", name);
}

/// The last place where `word` stands between characters that are no letters or digits.
static std::optional<size_t> findWord(StringRef text, StringRef word) {
  auto isApart = [&](size_t at) { return at >= text.size() || !llvm::isAlnum(text[at]); };
  std::optional<size_t> last;
  for (size_t at = text.find(word); at < text.size(); at = text.find(word, at + 1))
    if ((at == 0 || isApart(at - 1)) && isApart(at + word.size()))
      last = at;
  return last;
}

static std::string listSome(ArrayRef<std::string> files) {
  constexpr size_t kListed = 5;
  std::string text = "'" + llvm::join(files.take_front(kListed), "', '") + "'";
  return files.size() > kListed ? text + " and " + std::to_string(files.size() - kListed) + " more"
                                : text;
}

static bool comesBefore(StringRef a, StringRef b) { return a.compare_numeric(b) < 0; }

namespace {

class Search {
public:
  Search(func::FuncOp function, StringRef root, ArrayRef<std::string> modelFiles)
      : function(function), loc(UnknownLoc::get(function.getContext())), root(root),
        modelFiles(modelFiles) {
    for (unsigned input : llvm::seq(function.getNumArguments()))
      for (const std::string &key : {getInputName(function, input), getOtherKey(function, input)})
        if (!key.empty())
          inputsByKey.try_emplace(key, input);
  }

  FailureOr<std::vector<SampleFiles>> run() {
    if (fs::is_regular_file(root))
      addFiles(path::parent_path(root), root.str());
    else if (failed(addFolder(root)))
      return failure();
    if (failed(reportUnread()))
      return failure();
    if (samples.empty())
      return emitError(loc) << "the folder '" << root << "' holds no samples; " << kExpected;
    auto found = llvm::to_vector(llvm::make_second_range(samples));
    llvm::sort(found, [](const auto &a, const auto &b) { return comesBefore(a.path, b.path); });
    return std::vector<SampleFiles>(found.begin(), found.end());
  }

private:
  static constexpr StringLiteral kExpected =
      "expected .npz files keyed by input name, or a .npy file for each input";

  LogicalResult addFolder(StringRef folder) {
    fs::UniqueID identity;
    std::error_code error = fs::getUniqueID(folder, identity);
    // A link may lead back to a folder above.
    if (!error && !visited.insert(identity).second)
      return success();
    std::vector<std::string> files, folders;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error))
      if (!isFromTheSystem(path::filename(entry->path())))
        (fs::is_directory(entry->path()) ? folders : files).push_back(entry->path());
    if (error)
      return emitError(loc) << "cannot read the folder '" << folder << "': " << error.message();
    llvm::sort(files, comesBefore);
    llvm::sort(folders, comesBefore);

    size_t before = samples.size();
    addFiles(folder, files);
    for (StringRef inner : folders)
      if (failed(addFolder(inner)))
        return failure();
    // Reading it will say which input is missing.
    if (samples.size() == before && isNumberedSample(folder))
      samples[folder.str()] = {folder.str()};
    return success();
  }

  void addFiles(StringRef folder, ArrayRef<std::string> files) {
    SmallVector<StringRef> arrays;
    for (const std::string &file : files) {
      auto isThisFile = [&](StringRef other) { return fs::equivalent(file, other); };
      if (hasExtension(file, {".npz"}))
        samples[file] = {file, /*isArchive=*/true};
      else if (!hasExtension(file, {".npy", ".pb"}) && llvm::none_of(modelFiles, isThisFile))
        unread.push_back(file);
      else if (!getNumberAfter("output_", path::stem(file)) &&
               llvm::none_of(modelFiles, isThisFile))
        arrays.push_back(file);
    }
    if (!isOneSample(folder, arrays)) {
      for (StringRef file : arrays)
        addLooseArray(file);
      return;
    }
    // A model's own inputs may be called input_1 and so on, as those of Keras are.
    bool byPosition = llvm::any_of(
        arrays, [](StringRef file) { return getNumberAfter("input_", path::stem(file)) == 0U; });
    for (StringRef file : arrays) {
      std::optional<unsigned> input = getNumberAfter("input_", path::stem(file));
      if (auto named = inputsByKey.find(path::stem(file));
          named != inputsByKey.end() && !(byPosition && input))
        input = named->second;
      addArray(folder, folder, input, file);
    }
  }

  /// Whether the arrays are the inputs of one sample. Others, such as `labels.npy`, may be among
  /// them.
  bool isOneSample(StringRef folder, ArrayRef<StringRef> arrays) {
    auto isInput = [&](StringRef file) {
      StringRef stem = path::stem(file);
      return inputsByKey.count(stem) ||
             getNumberAfter("input_", stem).value_or(UINT_MAX) < function.getNumArguments();
    };
    auto isOneOfSeries = [&](StringRef file) {
      return !isInput(file) && llvm::any_of(path::stem(file), llvm::isDigit);
    };
    return llvm::any_of(arrays, isInput) &&
           (isNumberedSample(folder) || llvm::none_of(arrays, isOneOfSeries));
  }

  /// Arrays whose paths differ only in an input's name belong together, as `ids/7.npy` and
  /// `mask/7.npy` do. Any other is a sample by itself.
  void addLooseArray(StringRef file) {
    StringRef below = file.drop_front(root.size());
    StringRef longest;
    if (function.getNumArguments() > 1)
      for (const auto &[key, input] : inputsByKey)
        if (key.size() > longest.size() && findWord(below, key))
          longest = key;
    if (longest.empty())
      return addArray(file, file, findMainInput(function), file);
    std::string pattern = below.str();
    pattern.replace(*findWord(below, longest), longest.size(), "*");
    addArray(pattern, file, inputsByKey.find(longest)->second, file);
  }

  void addArray(StringRef key, StringRef name, std::optional<unsigned> input, StringRef file) {
    SampleFiles &sample = samples.try_emplace(key.str(), SampleFiles{name.str()}).first->second;
    if (!input || *input >= function.getNumArguments() ||
        !sample.arrays.try_emplace(*input, file).second)
      unread.push_back(file.str());
  }

  LogicalResult reportUnread() {
    // An image may lie beside the array that was made of it.
    llvm::StringSet<> stems;
    for (const SampleFiles &sample : llvm::make_second_range(samples))
      stems.insert(path::stem(sample.path));
    auto lost = llvm::filter_to_vector(unread, [&](StringRef file) {
      return mayHoldSample(file) && !stems.contains(path::stem(file));
    });
    if (!lost.empty())
      return emitError(loc) << "cannot read " << listSome(lost) << " as samples; " << kExpected;
    if (!unread.empty())
      emitWarning(loc) << "not read as samples: " << listSome(unread);
    return success();
  }

  func::FuncOp function;
  Location loc;
  StringRef root;
  ArrayRef<std::string> modelFiles;
  std::map<std::string, unsigned, std::less<>> inputsByKey;
  std::set<fs::UniqueID> visited;
  /// Keyed by the part of the path that a sample's files have in common.
  std::map<std::string, SampleFiles> samples;
  std::vector<std::string> unread;
};

} // namespace

FailureOr<std::vector<SampleFiles>> qc::findSampleFiles(func::FuncOp function, StringRef root,
                                                        ArrayRef<std::string> modelFiles) {
  return Search(function, root, modelFiles).run();
}
