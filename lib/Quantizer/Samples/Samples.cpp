#include "quantc/Quantizer/Samples/Samples.h"

#include "quantc/Quantizer/Samples/DecoderInputs.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;

/// The size of the first axis, if all arrays that are given share it.
static std::optional<int64_t> countRows(const SampleArrays &arrays) {
  std::optional<int64_t> rows;
  for (const std::optional<Tensor> &array : arrays) {
    if (!array)
      continue;
    if (array->getRank() == 0 ||
        array->getShape().front() != rows.value_or(array->getShape().front()))
      return std::nullopt;
    rows = array->getShape().front();
  }
  return rows;
}

/// How many rows make one sample, if the arrays are a stack of samples: they have one axis too
/// many, or several times the model's fixed batch.
static std::optional<int64_t> findRowsOfStacked(func::FuncOp function, const SampleArrays &arrays) {
  SmallVector<int64_t> counts;
  for (auto [array, input] : llvm::zip(arrays, function.getArguments())) {
    Dims dims = getDims(input);
    if (array && array->getRank() == llvm::size(dims) + 1)
      counts.push_back(1);
    else if (array && array->getRank() == llvm::size(dims) && dims.size() > 1)
      counts.push_back(dims.front().getConstant().value_or(0));
    else if (array)
      return std::nullopt;
  }
  int64_t rows = countRows(arrays).value_or(0);
  if (counts.empty() || !llvm::all_equal(counts) || counts.front() == 0 || rows <= counts.front() ||
      rows % counts.front() != 0)
    return std::nullopt;
  return counts.front();
}

/// Adds or removes a first axis of size 1, where that gives the wanted rank.
static Tensor fitRank(const Tensor &array, int64_t rank) {
  auto shape = llvm::to_vector(array.getShape());
  if (array.getRank() + 1 == rank)
    shape.insert(shape.begin(), 1);
  else if (array.getRank() == rank + 1 && shape.front() == 1)
    shape.erase(shape.begin());
  return array.reshape(shape);
}

static Tensor takeRows(const Tensor &array, int64_t first, int64_t count) {
  auto shape = llvm::to_vector(array.getShape());
  shape.front() = count;
  return array.copyStrided(shape, array.getStrides(), first * array.getStrides().front());
}

LogicalResult Samples::load(size_t source) const {
  if (latestSource == source)
    return success();
  latestSource.reset();
  latest.clear();
  FailureOr<SampleArrays> arrays =
      readSampleArrays(getLoc(Sample{source}), function, files[source]);
  if (failed(arrays))
    return failure();
  latestSource = source;
  latest = std::move(*arrays);
  return success();
}

llvm::Expected<Tensors> Samples::assemble(const Sample &sample) const {
  SampleArrays given = latest;
  for (auto [array, input] : llvm::zip(given, function->getRegion(0).getArguments())) {
    if (array && sample.rows)
      array = takeRows(*array, sample.rows->first, sample.rows->count);
    if (array)
      array = fitRank(*array, getRank(input));
  }
  completeDecoderInputs(function, given);
  Tensors inputs;
  for (auto [input, array] : llvm::enumerate(given)) {
    std::string name = getInputName(function, input);
    if (!array)
      return llvm::createStringError(
          "input '" + name + "' is missing; expected " +
          (files[sample.source].isArchive
               ? "an array of that name"
               : "input_" + std::to_string(input) + ".npy or " + name + ".npy"));
    inputs.push_back(*array);
  }
  if (llvm::Error error = checkInputs(function, inputs).takeError())
    return error;
  return inputs;
}

LogicalResult Samples::open(StringRef folder, ArrayRef<std::string> modelFiles) {
  FailureOr<std::vector<SampleFiles>> found = findSampleFiles(function, folder, modelFiles);
  if (failed(found))
    return failure();
  files = std::move(*found);
  for (size_t source : llvm::seq(files.size())) {
    if (failed(load(source)))
      return failure();
    if (std::optional<int64_t> count = findRowsOfStacked(function, latest))
      for (int64_t first = 0; first < countRows(latest); first += *count)
        samples.push_back({source, Rows{first, *count}});
    else
      samples.push_back({source});
    // The parts of a stack all have the same sizes.
    if (failed(read(size() - 1)))
      return failure();
  }
  return success();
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
    if (count < 2 || sample.rows || countRows(latest) != rows) {
      parts.push_back(sample);
      continue;
    }
    for (int64_t part : llvm::seq(count)) {
      int64_t first = part * rows / count, length = (part + 1) * rows / count - first;
      parts.push_back({sample.source, Rows{first, length}});
      // The first axis is no batch if the model needs all of it.
      if (llvm::errorToBool(assemble(parts.back()).takeError()))
        return success();
    }
  }
  if (llvm::size(parts) >= kEnoughFiles)
    samples = std::move(parts);
  return success();
}

Location Samples::getLoc(const Sample &sample) const {
  std::string name = "sample '" + files[sample.source].path + "'";
  if (sample.rows) {
    auto [first, count] = *sample.rows;
    name += count == 1 ? llvm::formatv(", row {0}", first).str()
                       : llvm::formatv(", rows {0} to {1}", first, first + count - 1).str();
  }
  return NameLoc::get(StringAttr::get(getContext(), name));
}

Location Samples::getLoc(size_t index) const { return getLoc(samples[index]); }

FailureOr<Tensors> Samples::read(size_t index) const {
  if (failed(load(samples[index].source)))
    return failure();
  llvm::Expected<Tensors> inputs = assemble(samples[index]);
  if (!inputs)
    return emitError(getLoc(index)) << llvm::toString(inputs.takeError());
  return std::move(*inputs);
}
