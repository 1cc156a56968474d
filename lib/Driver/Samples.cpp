#include "Samples.h"

#include "Arrays.h"
#include "DecoderInputs.h"
#include "LoadedModel.h"
#include "quantc/Import/Archive.h"
#include "quantc/files.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;

LogicalResult Samples::open(StringRef folder) {
  Location loc = UnknownLoc::get(function.getContext());
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    StringRef name = llvm::sys::path::filename(entry->path());
    // Hidden files are a file manager's.
    if (fs::is_directory(entry->path()) ? name.starts_with("data_")
                                        : name.ends_with_insensitive(".npz") && name.front() != '.')
      paths.push_back(entry->path());
  }
  if (error)
    return emitError(loc) << "cannot read the folder '" << folder << "': " << error.message();
  if (paths.empty())
    return emitError(loc) << "the folder '" << folder << "' holds no samples; expected *.npz files "
                          << "keyed by input name, or data_0/input_0.npy and so on";
  llvm::sort(paths, [](StringRef a, StringRef b) { return a.compare_numeric(b) < 0; });
  for (const std::string &path : paths)
    samples.push_back({path});
  return success(llvm::all_of(llvm::seq(size()), [&](size_t i) { return succeeded(read(i)); }));
}

static Tensors takeRows(ArrayRef<Tensor> inputs, int64_t first, int64_t count) {
  Tensors part;
  for (const Tensor &input : inputs) {
    auto shape = llvm::to_vector(input.getShape());
    shape.front() = count;
    part.push_back(
        input.copyStrided(shape, input.getStrides(), first * input.getStrides().front()));
  }
  return part;
}

LogicalResult Samples::splitBatches() {
  constexpr int64_t kEnoughFiles = 8, kWantedSamples = 24;
  ArrayRef<Type> types = function.getArgumentTypes();
  auto hasBatch = [&](Type type) {
    Dims dims = getDims(type);
    return dims.size() > 1 && dims.front().getSymbol() && dims.front() == getDims(types[0]).front();
  };
  if (llvm::size(samples) >= kEnoughFiles || types.empty() || !llvm::all_of(types, hasBatch))
    return success();

  std::vector<Sample> parts;
  for (auto [index, sample] : llvm::enumerate(samples)) {
    FailureOr<Tensors> inputs = read(index);
    if (failed(inputs))
      return failure();
    int64_t rows = inputs->front().getShape().front();
    int64_t count = std::min(rows, llvm::divideCeilSigned(kWantedSamples, llvm::size(samples)));
    if (count < 2) {
      parts.push_back(sample);
      continue;
    }
    for (int64_t part : llvm::seq(count)) {
      int64_t first = part * rows / count, length = (part + 1) * rows / count - first;
      // The first axis is no batch if the model needs all of it.
      if (llvm::errorToBool(checkInputs(function, takeRows(*inputs, first, length)).takeError()))
        return success();
      parts.push_back({sample.path, std::pair(first, length)});
    }
  }
  if (llvm::size(parts) >= kEnoughFiles)
    samples = std::move(parts);
  return success();
}

Location Samples::getLoc(size_t index) const {
  std::string name = "sample '" + samples[index].path + "'";
  if (samples[index].firstAndCount) {
    auto [first, count] = *samples[index].firstAndCount;
    name += count == 1 ? llvm::formatv(", row {0}", first).str()
                       : llvm::formatv(", rows {0} to {1}", first, first + count - 1).str();
  }
  return NameLoc::get(StringAttr::get(getContext(), name));
}

FailureOr<Tensors> Samples::read(size_t index) const {
  const auto &[path, firstAndCount] = samples[index];
  Location loc = getLoc(index);
  bool isFolder = fs::is_directory(path);
  std::shared_ptr<Archive> archive = isFolder ? nullptr : Archive::open(loc, path);
  if (!isFolder && !archive)
    return failure();

  auto getMember = [&](unsigned input) {
    if (!archive)
      return "input_" + std::to_string(input) + ".npy";
    std::string own = getInputName(function, input) + ".npy", other = getOtherKey(function, input);
    return other.empty() || archive->has(own) ? own : other + ".npy";
  };
  std::vector<std::optional<Tensor>> given(func::FuncOp(function).getNumArguments());
  for (unsigned input = 0; input < given.size(); ++input) {
    std::string name = getInputName(function, input), member = getMember(input);
    std::string file = (Twine(path) + "/" + member).str();
    if (archive ? !archive->has(member) : !fs::exists(file))
      continue;
    std::string subject = withoutControls((Twine(path) + ": input '" + name + "'").str());
    qc_tensor_t array = {};
    array.type = getRuntimeType(getElementTypeOrSelf(function->getRegion(0).getArgument(input)));
    bool complete = false;
    if (!archive)
      complete = qc_read_npy(file.c_str(), &array);
    else if (std::shared_ptr<const std::string> content = archive->read(member))
      complete = qc_parse_npy(subject.c_str(), content->data(), content->size(), &array);
    if (!complete) {
      std::free(array.data);
      return failure();
    }
    given[input] = adoptArray(loc.getContext(), array);
    if (!given[input]->allOf([](double value) { return !std::isnan(value); }))
      return emitError(loc) << "input '" << name << "' holds NaN";
  }
  completeDecoderInputs(function, given);
  Tensors inputs;
  for (auto [input, tensor] : llvm::enumerate(given)) {
    if (!tensor)
      return emitError(loc) << "input '" << getInputName(function, input)
                            << "' is missing; expected " << getMember(input);
    inputs.push_back(*tensor);
  }
  if (llvm::Error error = checkInputs(function, inputs).takeError())
    return emitError(loc) << llvm::toString(std::move(error));
  return firstAndCount ? takeRows(inputs, firstAndCount->first, firstAndCount->second) : inputs;
}
