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
  for (const ShapeOptions::Input &input : shapes.inputs) {
    auto sizes = llvm::map_range(input.dims, [](const Dim &dim) { return dim.getLabel(); });
    list.add("--input-shape", input.name, input.elementName + ":" + llvm::join(sizes, ","),
             [input](ModelSource &to) { to.shapes.inputs.push_back(input); });
  }
  for (const ShapeOptions::Range &range : shapes.ranges)
    list.add("--dim", range.symbol,
             Twine(range.min) + (range.min == range.max ? "" : ".." + std::to_string(range.max)),
             [range](ModelSource &to) { to.shapes.ranges.push_back(range); });
  for (const ShapeOptions::Fixed &fixed : shapes.values)
    list.add("--fix-input", fixed.name, filename(fixed.text),
             [fixed](ModelSource &to) { to.shapes.values.push_back(fixed); });
}

static void addGenerationFlags(const GenerationOptions &generation, FlagList &list) {
  auto enable = [](ModelSource &to) -> GenerationOptions & {
    return to.generation ? *to.generation : to.generation.emplace();
  };
  list.add("--generate", "", "", enable);
  if (std::optional<int64_t> length = generation.contextLength)
    list.add("--context", "", Twine(*length),
             [=](ModelSource &to) { enable(to).contextLength = length; });
  for (const auto &pair : generation.presents)
    list.add("--state", pair.first, pair.second,
             [=](ModelSource &to) { enable(to).presents.insert(pair); });
}

std::vector<Flag> qc::listFlags(const ModelSource &source) {
  FlagList list;
  addShapeFlags(source.shapes, list);
  if (std::string path = source.torch.stateDict; !path.empty())
    list.add("--quantized-state-dict", "", filename(path),
             [path](ModelSource &to) { to.torch.stateDict = path; });
  using Activations = TorchOptions::Activations;
  if (Activations type = source.torch.activations; type != Activations::Unknown)
    list.add("--activation-type", "", type == Activations::QUInt8 ? "quint8" : "qint8",
             [type](ModelSource &to) { to.torch.activations = type; });
  for (auto each : {std::pair("--quantize-float", &ModelSource::quantizeFloat),
                    std::pair("--quantize-dynamically", &ModelSource::quantizeDynamically),
                    std::pair("--unquantize-indices", &ModelSource::unquantizeIndices),
                    std::pair("--zero-subnormal-weights", &ModelSource::zeroSubnormalWeights)})
    if (source.*each.second)
      list.add(each.first, "", "", [each](ModelSource &to) { to.*each.second = true; });
  if (std::string mask = source.paddedBy; !mask.empty())
    list.add("--padded-by", "", mask, [mask](ModelSource &to) { to.paddedBy = mask; });
  if (source.generation)
    addGenerationFlags(*source.generation, list);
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
