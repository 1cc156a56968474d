#include "quantc/Compiler/ModelSource.h"

#include "quantc/Support/Text.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::qc;
using llvm::sys::path::filename;

namespace {

struct FlagList {
  /// A flag with neither a subject nor a value is a switch.
  void add(StringRef name, StringRef subject, const Twine &value,
           std::function<void(ModelSource &)> addTo) {
    std::string text = name.str();
    for (const std::string &part : {subject.str(), value.str()})
      if (!part.empty())
        text += "=" + part;
    flags.push_back({name.str(), subject.str(), toText(text), std::move(addTo)});
  }

  std::vector<Flag> flags;
};

} // namespace

static void addShapeFlags(const ShapeOptions &shapes, FlagList &list) {
  const auto &[inputs, ranges, values] = shapes;
  for (const ShapeOptions::Input &input : inputs) {
    auto sizes = llvm::map_range(input.dims, [](const Dim &dim) { return dim.getLabel(); });
    list.add("--input-shape", input.name, input.elementName + ":" + llvm::join(sizes, ","),
             [input](ModelSource &to) { to.shapes.inputs.push_back(input); });
  }
  for (const ShapeOptions::Range &range : ranges)
    list.add("--dim", range.symbol,
             Twine(range.min) + (range.min == range.max ? "" : ".." + std::to_string(range.max)),
             [range](ModelSource &to) { to.shapes.ranges.push_back(range); });
  for (const ShapeOptions::Fixed &fixed : values)
    list.add("--fix-input", fixed.name, filename(fixed.text),
             [fixed](ModelSource &to) { to.shapes.values.push_back(fixed); });
}

static void addGenerationFlags(const GenerationOptions &generation, FlagList &list) {
  const auto &[contextLength, presents] = generation;
  auto enable = [](ModelSource &to) -> GenerationOptions & {
    return to.generation ? *to.generation : to.generation.emplace();
  };
  list.add("--generate", "", "", enable);
  if (std::optional<int64_t> length = contextLength)
    list.add("--context", "", Twine(*length),
             [=](ModelSource &to) { enable(to).contextLength = length; });
  for (const auto &pair : presents)
    list.add("--state", pair.first, pair.second,
             [=](ModelSource &to) { enable(to).presents.insert(pair); });
}

static void addTorchFlags(const TorchOptions &torch, FlagList &list) {
  const auto &[stateDict, activations] = torch;
  if (!stateDict.empty())
    list.add("--quantized-state-dict", "", filename(stateDict),
             [path = stateDict](ModelSource &to) { to.torch.stateDict = path; });
  using Activations = TorchOptions::Activations;
  if (activations != Activations::Unknown)
    list.add("--activation-type", "", activations == Activations::QUInt8 ? "quint8" : "qint8",
             [type = activations](ModelSource &to) { to.torch.activations = type; });
}

StringRef qc::getName(KVCache type) {
  constexpr std::array<StringLiteral, 4> kNames = {"", "float32", "float16", "int8"};
  return kNames[static_cast<size_t>(type)];
}

// The cache's key is made of these flags, so none may be missing. Each struct is taken apart by a
// structured binding, which stops compiling when the struct gains a field.
std::vector<Flag> qc::listFlags(const ModelSource &source) {
  const auto &[path, shapes, torch, quantizeDynamically, unquantizeIndices, zeroSubnormalWeights,
               quantizeFloat, precision, kvCache, paddedBy, generation, exampleFiles] = source;
  FlagList list;
  addShapeFlags(shapes, list);
  addTorchFlags(torch, list);
  for (auto each : {std::pair("--quantize-float", &ModelSource::quantizeFloat),
                    std::pair("--quantize-dynamically", &ModelSource::quantizeDynamically),
                    std::pair("--unquantize-indices", &ModelSource::unquantizeIndices),
                    std::pair("--zero-subnormal-weights", &ModelSource::zeroSubnormalWeights)})
    if (source.*each.second)
      list.add(each.first, "", "", [each](ModelSource &to) { to.*each.second = true; });
  if (precision == Precision::Int16)
    list.add("--precision", "", "int16", [](ModelSource &to) { to.precision = Precision::Int16; });
  if (kvCache != KVCache::AsInModel)
    list.add("--kv-cache", "", getName(kvCache),
             [type = kvCache](ModelSource &to) { to.kvCache = type; });
  if (!paddedBy.empty())
    list.add("--padded-by", "", paddedBy,
             [mask = paddedBy](ModelSource &to) { to.paddedBy = mask; });
  if (generation)
    addGenerationFlags(*generation, list);
  return list.flags;
}

std::vector<SourceFile> qc::listFilesOfFlags(const ModelSource &source) {
  std::vector<SourceFile> files;
  if (const std::string &path = source.torch.stateDict; !path.empty())
    files.push_back({filename(path).str(), path});
  for (const ShapeOptions::Fixed &fixed : source.shapes.values)
    if (fixed.isFile)
      files.push_back({filename(fixed.text).str(), fixed.text,
                       llvm::sys::fs::is_regular_file(fixed.text) ? "" : fixed.bytes});
  return files;
}

llvm::Error qc::checkIsNoInput(StringRef output, ArrayRef<SourceFile> inputs) {
  for (const SourceFile &file : inputs)
    if (llvm::sys::fs::equivalent(file.path, output))
      return llvm::createStringError("the output would replace the model's file '" + file.name +
                                     "'");
  return llvm::Error::success();
}
