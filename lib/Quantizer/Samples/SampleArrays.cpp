#include "quantc/Quantizer/Samples/SampleArrays.h"

#include "quantc/Import/Archive.h"
#include "quantc/Import/TensorFile.h"
#include "quantc/Quantizer/Samples/Arrays.h"
#include "quantc/Quantizer/Samples/DecoderInputs.h"
#include "quantc/Support/Text.h"
#include "quantc/files.h"

using namespace mlir;
using namespace mlir::qc;

static APFloat getFloat(const Tensor &tensor, FloatType type, int64_t index) {
  uint64_t bits = 0;
  std::memcpy(&bits, &tensor.getBytes()[index * type.getWidth() / 8], type.getWidth() / 8);
  return {type.getFloatSemantics(), APInt(type.getWidth(), bits)};
}

/// Returns the tensor as it is if a value does not fit, so that its type is refused.
static Tensor convert(const Tensor &tensor, Type wanted) {
  auto from = dyn_cast<FloatType>(tensor.getElementType()), to = dyn_cast<FloatType>(wanted);
  if (tensor.getElementType() == wanted || (!from && to))
    return tensor;
  Tensor converted(wanted, tensor.getShape());
  for (int64_t i : llvm::seq(tensor.size())) {
    bool isExact = true;
    if (to) {
      APFloat value = getFloat(tensor, from, i);
      if (bool losesInfo = false;
          value.convert(to.getFloatSemantics(), APFloat::rmNearestTiesToEven, &losesInfo) &
          APFloat::opOverflow)
        return tensor;
      std::memcpy(&converted.getMutableBytes()[i * to.getWidth() / 8],
                  value.bitcastToAPInt().getRawData(), to.getWidth() / 8);
      continue;
    }
    llvm::APSInt whole = llvm::APSInt::get(from ? 0 : tensor.getInt(i));
    if (from)
      getFloat(tensor, from, i).convertToInteger(whole, APFloat::rmTowardZero, &isExact);
    converted.setInt(i, wanted.isInteger(1) ? !whole.isZero() : whole.getExtValue());
    if (!isExact || converted.getInt(i) != whole.getExtValue())
      return tensor;
  }
  return converted;
}

static bool holdsNaN(const Tensor &tensor) {
  auto type = dyn_cast<FloatType>(tensor.getElementType());
  return type && llvm::any_of(llvm::seq(tensor.size()), [&](int64_t i) {
           return type.isF32() ? std::isnan(tensor.getFloat(i)) : getFloat(tensor, type, i).isNaN();
         });
}

static FailureOr<Tensor> readNpy(Type wanted, function_ref<bool(qc_tensor_t *)> read) {
  qc_tensor_t array = {};
  array.type = getRuntimeType(wanted);
  if (read(&array))
    return adoptArray(wanted.getContext(), array);
  std::free(array.data);
  return failure();
}

/// The entry that holds an input, or empty text.
static std::string findEntry(const Archive &archive, func::FuncOp function, unsigned input) {
  auto has = [&](const std::string &key) { return archive.has(key + ".npy"); };
  SmallVector<std::string> keys = {getInputName(function, input), getOtherKey(function, input)};
  // NumPy numbers the arrays that were saved without a name. If there are more of those than
  // inputs, nothing tells which to skip, so none is used.
  for (std::string prefix : {"input_", "arr_"})
    if (has(prefix + "0") && !has(prefix + std::to_string(function.getNumArguments())))
      keys.push_back(prefix + std::to_string(input));
  const std::string *found = llvm::find_if(keys, has);
  return found == keys.end() ? "" : *found + ".npy";
}

FailureOr<SampleArrays> qc::readSampleArrays(Location loc, func::FuncOp function,
                                             const SampleFiles &files) {
  std::shared_ptr<Archive> archive = files.isArchive ? Archive::open(loc, files.path) : nullptr;
  if (files.isArchive && !archive)
    return failure();
  SampleArrays arrays(function.getNumArguments());
  for (unsigned input : llvm::seq(function.getNumArguments())) {
    std::string name = getInputName(function, input), source;
    if (archive)
      source = findEntry(*archive, function, input);
    else if (files.arrays.count(input))
      source = files.arrays.at(input);
    if (source.empty())
      continue;
    Type wanted = getElementTypeOrSelf(function.getArgument(input));
    auto read = [&](qc_tensor_t *array) {
      if (!archive)
        return qc_read_npy(source.c_str(), array);
      std::string subject = withoutControls(files.path + ": input '" + name + "'");
      std::shared_ptr<const std::string> content = archive->read(source);
      return content && qc_parse_npy(subject.c_str(), content->data(), content->size(), array);
    };
    FailureOr<Tensor> array = StringRef(source).ends_with_insensitive(".pb")
                                  ? readOnnxTensor(loc, source)
                                  : readNpy(wanted, read);
    if (failed(array))
      return failure();
    if (holdsNaN(*array))
      return emitError(loc) << "input '" << name << "' holds NaN";
    arrays[input] = convert(*array, wanted);
  }
  return arrays;
}
