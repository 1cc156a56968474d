#include "quantc/Compiler/DecoderConfiguration.h"

#include "quantc/Support/Text.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;
namespace json = llvm::json;
namespace path = llvm::sys::path;

/// Python writes `Infinity` and `NaN`, which JSON lacks. No setting that is read here can be one.
static std::string replaceNonFinite(StringRef text) {
  std::string valid;
  for (bool isInString = false; !text.empty();) {
    if (!isInString && (text.consume_front("-Infinity") || text.consume_front("Infinity") ||
                        text.consume_front("NaN"))) {
      valid += "null";
      continue;
    }
    isInString ^= text.front() == '"';
    StringRef next = text.take_front(text.front() == '\\' ? 2 : 1);
    valid += next;
    text = text.drop_front(next.size());
  }
  return valid;
}

/// Empty if there is no such file. The hub keeps ONNX files in a folder `onnx`, below this one.
static llvm::Expected<json::Object> readObject(StringRef folder, StringRef name,
                                               std::vector<std::string> &paths) {
  SmallString<256> file(folder), real;
  path::append(file, name);
  if (!llvm::sys::fs::exists(file) &&
      !llvm::sys::fs::real_path(folder.empty() ? "." : folder, real) &&
      path::filename(real) == "onnx") {
    file = folder;
    path::append(file, "..", name);
  }
  if (!llvm::sys::fs::exists(file))
    return json::Object();
  auto text = llvm::MemoryBuffer::getFile(file);
  if (!text)
    return llvm::createFileError(file, text.getError());
  StringRef content = (*text)->getBuffer();
  content = dropByteOrderMark(content);
  llvm::Expected<json::Value> parsed = json::parse(replaceNonFinite(content));
  if (!parsed)
    return llvm::createFileError(file, parsed.takeError());
  if (!parsed->getAsObject())
    return llvm::createStringError("'" + file + "' holds no JSON object");
  paths.emplace_back(file);
  return std::move(*parsed->getAsObject());
}

/// Pairs the decoder's pasts with the outputs of `producer`. That is the decoder itself, or for the
/// names with the prefix `cross_` its encoder.
static void readStateNames(const json::Object &decoder, const json::Object &producer,
                           StringRef prefix, DecoderConfiguration &found) {
  constexpr int64_t kMaxLayers = 4096;
  const json::Object *inputs = decoder.getObject("inputs");
  const json::Object *outputs = producer.getObject("outputs");
  int64_t layers = std::min(decoder.getInteger("num_hidden_layers").value_or(0), kMaxLayers);
  for (StringRef part : {"key", "value", "conv", "recurrent"}) {
    auto makeKey = [&](StringRef side) { return (prefix + side + part + "_names").str(); };
    for (int64_t layer = 0; inputs && outputs && layer < layers; ++layer) {
      auto expand = [&](std::optional<StringRef> pattern) {
        auto [before, after] = pattern.value_or("").split("%d");
        return (before + Twine(layer) + after).str();
      };
      if (std::optional<StringRef> past = inputs->getString(makeKey("past_")))
        found.presents[expand(past)] = expand(outputs->getString(makeKey("present_")));
    }
  }
}

static std::optional<int64_t> findContextLength(ArrayRef<const json::Object *> sources) {
  for (const json::Object *settings : sources)
    for (StringRef key :
         {"context_length", "max_target_positions", "max_decoder_position_embeddings",
          "max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length",
          "seq_length", "n_ctx"})
      if (int64_t length = settings->getInteger(key).value_or(0); length > 0 && length <= INT32_MAX)
        return length;
  return std::nullopt;
}

static std::optional<int64_t> findLostWindow(const json::Object &decoder) {
  const json::Object *window = decoder.getObject("sliding_window");
  const json::Array *layers = window ? window->getArray("layers") : nullptr;
  if (!layers || !layers->empty() || window->getInteger("window_size") <= 0)
    return std::nullopt;
  return window->getInteger("window_size");
}

/// Takes one token or a list. A negative number is a way to write that there is none.
static bool readTokens(const json::Value &value, TokenRules::Tokens &tokens) {
  if (const json::Array *list = value.getAsArray())
    return llvm::all_of(*list, [&](const json::Value &each) { return readTokens(each, tokens); });
  std::optional<int64_t> token = value.getAsInteger();
  if (token >= 0)
    tokens.push_back(*token);
  return token.has_value();
}

static llvm::Error readTokenRules(ArrayRef<const json::Object *> sources,
                                  DecoderConfiguration &found) {
  auto find = [&](StringRef key) -> json::Value {
    for (const json::Object *settings : sources)
      if (const json::Value *value = settings->get(key); value && !value->getAsNull())
        return *value;
    return json::Array();
  };
  auto refuse = [](StringRef key) {
    return llvm::createStringError("'" + key + "' in the configuration is no list of tokens");
  };
  TokenRules &rules = found.rules;
  TokenRules::Tokens suppressed;
  for (auto [key, tokens] : {std::pair{"bos_token_id", &rules.start},
                             {"decoder_start_token_id", &found.decoderStart},
                             {"forced_bos_token_id", &rules.forcedSecond},
                             {"eos_token_id", &rules.ends},
                             {"begin_suppress_tokens", &rules.suppressedFirst},
                             {"suppress_tokens", &suppressed}})
    if (!readTokens(find(key), *tokens))
      return refuse(key);
  for (int64_t token : suppressed)
    rules.forbidden.push_back({token});

  constexpr StringLiteral kBadWords = "bad_words_ids";
  json::Value words = find(kBadWords);
  if (!words.getAsArray())
    return refuse(kBadWords);
  for (const json::Value &word : *words.getAsArray()) {
    TokenRules::Tokens tokens;
    if (!readTokens(word, tokens))
      return refuse(kBadWords);
    // As in transformers, a bad word cannot keep a text from ending.
    if (tokens.size() > 1 || (tokens.size() == 1 && !llvm::is_contained(rules.ends, tokens[0])))
      rules.forbidden.push_back(tokens);
  }
  return llvm::Error::success();
}

llvm::Expected<DecoderConfiguration> DecoderConfiguration::read(StringRef folder) {
  DecoderConfiguration found;
  json::Object generation, genai, model;
  for (auto [name, settings] : {std::pair{"genai_config.json", &genai},
                                {"config.json", &model},
                                {"generation_config.json", &generation}})
    if (llvm::Error error = readObject(folder, name, found.paths).moveInto(*settings))
      return error;

  // The first of these that has a setting decides. A model of several parts has the decoder's
  // settings in an object of their own.
  SmallVector<const json::Object *> sources = {&generation, genai.getObject("model")};
  for (StringRef part : {"text_config", "llm_config", "language_config", "decoder"})
    sources.push_back(model.getObject(part));
  sources.push_back(&model);
  llvm::erase(sources, nullptr);
  found.contextLength = findContextLength(sources);
  found.hasEncoder = model.getBoolean("is_encoder_decoder") == true;
  if (const json::Object *settings = genai.getObject("model")) {
    if (const json::Object *decoder = settings->getObject("decoder")) {
      readStateNames(*decoder, *decoder, "", found);
      found.lostWindow = findLostWindow(*decoder);
      found.fileName = decoder->getString("filename").value_or("");
      if (const json::Object *encoder = settings->getObject("encoder")) {
        readStateNames(*decoder, *encoder, "cross_", found);
        found.encoderFileName = encoder->getString("filename").value_or("");
      }
    }
    if (const json::Object *embedding = settings->getObject("embedding"))
      found.embeddingFileName = embedding->getString("filename").value_or("");
  }
  // Tokens are those of the whole model, and a part's may be only the defaults of its family.
  sources.pop_back();
  sources.insert(sources.begin() + (genai.getObject("model") ? 2 : 1), &model);
  if (llvm::Error error = readTokenRules(sources, found))
    return error;
  // GenAI's builder drops `decoder_start_token_id`, for which `bos_token_id` cannot stand.
  if (!found.encoderFileName.empty())
    found.rules.start.clear();
  return found;
}
