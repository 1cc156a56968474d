#include "quantc/Compiler/DecoderFiles.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

// A variant's name, such as `_int8`, follows each of these.
static constexpr StringLiteral kEncoder = "encoder_model", kMerged = "decoder_model_merged",
                               kFirst = "decoder_model", kLater = "decoder_with_past_model",
                               kPlain = "model", kEmbedding = "embed_tokens";

static std::string locate(StringRef folder, const Twine &name) {
  SmallString<256> joined(folder);
  path::append(joined, name);
  return joined.str().str();
}

static SmallVector<std::string> listDecoders(StringRef folder, StringRef extension) {
  SmallVector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    if (StringRef name = path::filename(entry->path()); name.ends_with_insensitive(extension) &&
                                                        !name.starts_with(kEncoder) &&
                                                        !name.starts_with(kEmbedding))
      names.push_back(name.str());
  llvm::sort(names);
  return names;
}

/// The plain file if there is one, and otherwise the only variant.
static llvm::Expected<std::string> chooseDecoder(StringRef folder) {
  SmallVector<std::string> names = listDecoders(folder, ".onnx");
  if (names.empty())
    names = listDecoders(folder, ".pt2");
  for (StringRef stem : {StringRef(kPlain), StringRef(kMerged), StringRef(kFirst), StringRef()}) {
    auto fitting =
        llvm::filter_to_vector(names, [&](StringRef name) { return name.starts_with(stem); });
    for (const std::string &name : fitting)
      if (path::stem(name) == stem)
        return name;
    if (fitting.size() == 1)
      return fitting.front();
    if (!fitting.empty())
      return llvm::createStringError("the folder has several decoders; pass one of " +
                                     llvm::join(fitting, ", "));
  }
  return llvm::createStringError("the folder lacks a decoder; expected model.onnx, " + kMerged +
                                 ".onnx, or " + kFirst + ".onnx with " + kLater + ".onnx");
}

/// The hub's file of the decoder's variant, or else the plain one. Empty if there is neither.
static std::string findEmbedding(StringRef folder, StringRef variant) {
  for (StringRef ending : {variant, StringRef(".onnx")})
    if (std::string file = locate(folder, kEmbedding + ending); fs::exists(file))
      return file;
  return "";
}

llvm::Expected<DecoderFiles> DecoderFiles::find(StringRef given) {
  bool isFolder = fs::is_directory(given);
  std::string folder = isFolder ? given.rtrim('/').str() : path::parent_path(given).str();
  if (isFolder && fs::is_directory(locate(folder, "onnx")))
    folder = locate(folder, "onnx");
  DecoderFiles files;
  if (llvm::Error error = DecoderConfiguration::read(folder).moveInto(files.configuration))
    return error;
  std::string name = isFolder ? files.configuration.fileName : path::filename(given).str();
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
      (isMerged || isSplit) && (files.configuration.hasEncoder || fs::exists(encoder)))
    files.encoder = encoder;
  if (StringRef named = files.configuration.encoderFileName; !named.empty())
    files.encoder = locate(folder, named);
  if (!isMerged && !isSplit)
    variant.consume_front(kPlain);
  files.embedding = findEmbedding(folder, variant);
  if (StringRef named = files.configuration.embeddingFileName; !named.empty())
    files.embedding = locate(folder, named);
  for (const std::string &part : {files.encoder, files.embedding, files.first, files.later})
    if (!part.empty() && part != given && !fs::exists(part))
      return llvm::createStringError("the folder lacks '" + path::filename(part) + "'");
  return files;
}
