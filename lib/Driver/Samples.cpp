#include "Samples.h"

#include "Arrays.h"
#include "LoadedModel.h"
#include "quantc/Import/Archive.h"
#include "quantc/files.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;

LogicalResult Samples::open(StringRef folder) {
  Location loc = UnknownLoc::get(function.getContext());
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
  return success(llvm::all_of(llvm::seq(size()), [&](size_t i) { return succeeded(read(i)); }));
}

Location Samples::getLoc(size_t index) const {
  return NameLoc::get(StringAttr::get(function->getContext(), "sample '" + paths[index] + "'"));
}

FailureOr<Tensors> Samples::read(size_t index) const {
  const std::string &path = paths[index];
  Location loc = getLoc(index);
  bool isFolder = fs::is_directory(path);
  std::shared_ptr<Archive> archive = isFolder ? nullptr : Archive::open(loc, path);
  if (!isFolder && !archive)
    return failure();

  Tensors inputs;
  for (unsigned input : llvm::seq(func::FuncOp(function).getNumArguments())) {
    std::string name = getInputName(function, input);
    std::string member = (archive ? name : "input_" + std::to_string(input)) + ".npy";
    std::string file = (Twine(path) + "/" + member).str();
    if (archive ? !archive->has(member) : !fs::exists(file))
      return emitError(loc) << "input '" << name << "' is missing; expected " << member;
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
    inputs.push_back(adoptArray(loc.getContext(), array));
    if (!inputs.back().allOf([](double value) { return !std::isnan(value); }))
      return emitError(loc) << "input '" << name << "' holds NaN";
  }
  if (llvm::Error error = checkInputs(function, inputs).takeError())
    return emitError(loc) << llvm::toString(std::move(error));
  return inputs;
}
