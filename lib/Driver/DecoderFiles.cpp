#include "DecoderFiles.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;
namespace json = llvm::json;
namespace path = llvm::sys::path;

// A variant's name, such as `_int8`, follows each of these.
static constexpr StringLiteral kEncoder = "encoder_model", kMerged = "decoder_model_merged",
                               kFirst = "decoder_model", kLater = "decoder_with_past_model";

static std::string locate(StringRef folder, const Twine &name) {
  SmallString<256> joined(folder);
  path::append(joined, name);
  return joined.str().str();
}

static void readStateNames(const json::Object &decoder, GenerationOptions &options) {
  constexpr int64_t kMaxLayers = 4096;
  const json::Object *inputs = decoder.getObject("inputs"), *outputs = decoder.getObject("outputs");
  int64_t layers = std::min(decoder.getInteger("num_hidden_layers").value_or(0), kMaxLayers);
  for (std::string part : {"key", "value"}) {
    for (int64_t layer = 0; inputs && outputs && layer < layers; ++layer) {
      auto expand = [&](std::optional<StringRef> pattern) {
        auto [before, after] = pattern.value_or("").split("%d");
        return (before + Twine(layer) + after).str();
      };
      if (std::optional<StringRef> past = inputs->getString("past_" + part + "_names"))
        options.presents[expand(past)] = expand(outputs->getString("present_" + part + "_names"));
    }
  }
}

namespace {

struct Configuration {
  bool hasEncoder = false;
  /// Empty if it does not name the decoder's file.
  std::string decoder;
};

} // namespace

/// The hub keeps ONNX files in a folder `onnx`, below the configuration.
static llvm::Expected<Configuration> readConfiguration(StringRef folder, DecoderFiles &files) {
  for (StringRef name : {"genai_config.json", "config.json", "../config.json"}) {
    std::string file = locate(folder, name);
    auto text = llvm::MemoryBuffer::getFile(file);
    if (!text || (name.starts_with("..") && path::filename(folder) != "onnx"))
      continue;
    StringRef content = (*text)->getBuffer();
    content.consume_front("\xef\xbb\xbf");
    llvm::Expected<json::Value> parsed = json::parse(content);
    if (!parsed)
      return llvm::createFileError(file, parsed.takeError());
    const json::Object *settings = parsed->getAsObject();
    if (!settings)
      return llvm::createStringError("'" + file + "' holds no JSON object");
    files.configurationPath = file;
    if (const json::Object *model = settings->getObject("model"))
      settings = model;
    for (StringRef key :
         {"n_positions", "max_position_embeddings", "max_target_positions", "context_length"})
      if (int64_t length = settings->getInteger(key).value_or(0); length > 0 && length <= INT32_MAX)
        files.configuration.contextLength = length;
    Configuration configuration = {settings->getBoolean("is_encoder_decoder") == true, ""};
    if (const json::Object *decoder = settings->getObject("decoder")) {
      readStateNames(*decoder, files.configuration);
      configuration.decoder = decoder->getString("filename").value_or("");
    }
    return configuration;
  }
  return Configuration();
}

/// The plain file if there is one, and otherwise the only variant.
static llvm::Expected<std::string> chooseDecoder(StringRef folder) {
  SmallVector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    if (StringRef name = path::filename(entry->path());
        name.ends_with(".onnx") && !name.starts_with(kEncoder))
      names.push_back(name.str());
  llvm::sort(names);
  for (StringRef stem : {StringRef("model"), StringRef(kMerged), StringRef(kFirst), StringRef()}) {
    auto fitting =
        llvm::filter_to_vector(names, [&](StringRef name) { return name.starts_with(stem); });
    if (llvm::is_contained(fitting, stem.str() + ".onnx"))
      return stem.str() + ".onnx";
    if (fitting.size() == 1)
      return fitting.front();
    if (!fitting.empty())
      return llvm::createStringError("the folder has several decoders; pass one of " +
                                     llvm::join(fitting, ", "));
  }
  return llvm::createStringError("the folder lacks a decoder; expected model.onnx, " + kMerged +
                                 ".onnx, or " + kFirst + ".onnx with " + kLater + ".onnx");
}

llvm::Expected<DecoderFiles> DecoderFiles::find(StringRef given) {
  bool isFolder = fs::is_directory(given);
  std::string folder = isFolder ? given.rtrim('/').str() : path::parent_path(given).str();
  if (isFolder && fs::is_directory(locate(folder, "onnx")))
    folder = locate(folder, "onnx");
  DecoderFiles files;
  llvm::Expected<Configuration> configuration = readConfiguration(folder, files);
  if (!configuration)
    return configuration.takeError();
  std::string name = isFolder ? configuration->decoder : path::filename(given).str();
  if (name.empty())
    if (llvm::Error error = chooseDecoder(folder).moveInto(name))
      return error;
  files.first = files.later = locate(folder, name);

  StringRef variant = name;
  bool isMerged = variant.consume_front(kMerged);
  bool isSplit = !isMerged && (variant.consume_front(kFirst) || variant.consume_front(kLater));
  if (isSplit) {
    files.first = locate(folder, kFirst + variant);
    files.later = locate(folder, kLater + variant);
  }
  if (std::string encoder = locate(folder, kEncoder + variant);
      (isMerged || isSplit) && (configuration->hasEncoder || fs::exists(encoder)))
    files.encoder = encoder;
  for (const std::string &part : {files.encoder, files.first, files.later})
    if (!part.empty() && part != given && !fs::exists(part))
      return llvm::createStringError("the folder lacks '" + path::filename(part) + "'");
  return files;
}
