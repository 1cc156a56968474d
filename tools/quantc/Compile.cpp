#include "Commands.h"
#include "quantc/Support/Text.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
namespace fs = llvm::sys::fs;
namespace json = llvm::json;

/// A path may be any bytes, and JSON only holds UTF-8. So one that is not becomes a list of bytes.
static json::Value describePath(StringRef path) {
  SmallString<256> absolute = path;
  // This fails only if the working folder is gone, and then a relative path was not read.
  std::ignore = fs::make_absolute(absolute);
  if (json::isUTF8(absolute))
    return absolute;
  return json::Array(absolute.str().bytes());
}

template <typename T>
static T readNumber(const ShapeOptions::Fixed &fixed) {
  return llvm::support::endian::read<T>(fixed.bytes.data(), llvm::endianness::native);
}

static json::Object describeFixedInput(const ShapeOptions::Fixed &fixed) {
  if (fixed.isFile)
    return json::Object{{"file", describePath(fixed.text)}};
  if (fixed.elementName == "bool")
    return json::Object{{"value", fixed.bytes.front() != 0}};
  if (fixed.elementName == "i64")
    return json::Object{{"value", readNumber<int64_t>(fixed)}};
  auto number = llvm::bit_cast<double>(readNumber<uint64_t>(fixed));
  // JSON has no infinity and no NaN.
  return json::Object{
      {"value", std::isfinite(number) ? json::Value(number) : std::to_string(number)}};
}

static json::Array describeFlags(const ModelSource &source, const CompileResult &result) {
  json::Array flags;
  auto add = [&](const Flag &flag, bool isOptional, bool isApplied) {
    flags.push_back(json::Object{{"name", flag.name},
                                 {"subject", toText(flag.subject)},
                                 {"text", flag.text},
                                 {"optional", isOptional},
                                 {"applied", isApplied}});
  };
  for (const Flag &flag : listFlags(source))
    add(flag, /*isOptional=*/false, /*isApplied=*/true);
  for (const auto &[flag, isApplied] : result.optionalFlags)
    add(flag, /*isOptional=*/true, isApplied);
  return flags;
}

static json::Value describeIdentity(const std::optional<fs::file_status> &status) {
  if (!status)
    return nullptr;
  return json::Object{{"device", status->getUniqueID().getDevice()},
                      {"inode", status->getUniqueID().getFile()},
                      {"owner", status->getUser()}};
}

static json::Object describeResult(const ModelSource &source, const CompileResult &result) {
  json::Array files;
  for (const SourceFile &file : result.files)
    files.push_back(json::Object{{"path", describePath(file.path)}, {"side", file.isSideFile}});
  json::Object fixedInputs;
  for (const ShapeOptions::Fixed &fixed : result.source.shapes.values)
    fixedInputs[toText(fixed.name)] = describeFixedInput(fixed);
  return json::Object{{"output", describePath(result.output)},
                      {"flags", describeFlags(source, result)},
                      {"fixed_inputs", std::move(fixedInputs)},
                      {"files", std::move(files)},
                      {"summary", result.summary},
                      {"cache_hit", result.isCacheHit},
                      {"identity", describeIdentity(result.statusInCache)}};
}

static void printLine(const CompileResult &result) {
  // A pipe or a device has no size, and may be the standard output itself.
  fs::file_status file;
  if (!result.summary || fs::status(result.output, file) || !fs::is_regular_file(file))
    return;
  const Summary &summary = *result.summary;
  llvm::outs() << llvm::formatv("{0}: {1:F2} MB for {2}, with {3:P1} of the multiply-adds in int8",
                                result.output, static_cast<double>(file.getSize()) / 1e6,
                                llvm::join(summary.targets, ", "), summary.getInt8Share());
  if (summary.int16Macs != 0)
    llvm::outs() << llvm::formatv(" and {0:P1} in int16", summary.getInt16Share());
  llvm::outs() << "\n";
}

LogicalResult qc::compileAndReport(const ModelSource &source, const CompileOptions &options,
                                   const std::optional<CacheOptions> &cache, bool asJson,
                                   const CompilerHooks &hooks) {
  FailureOr<CompileResult> result = cache ? compileWithCache(source, options, *cache, hooks)
                                          : compileModel(source, options, hooks);
  if (failed(result))
    return failure();
  if (asJson)
    llvm::outs() << json::Value(describeResult(source, *result)) << "\n";
  else
    printLine(*result);
  return success();
}
