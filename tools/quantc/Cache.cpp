#include "Commands.h"
#include "quantc/Support/Text.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Chrono.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::qc;

/// A variable that is empty counts as unset.
static StringRef getVariable(const char *name) { return std::getenv(name); }

static std::string findRoot() {
  if (StringRef root = getVariable("QUANTC_CACHE"); !root.empty())
    return root.str();
  if (StringRef parent = getVariable("XDG_CACHE_HOME"); !parent.empty())
    return (parent + "/quantc").str();
  SmallString<128> home;
  return llvm::sys::path::home_directory(home) ? (home + "/.cache/quantc").str() : "";
}

llvm::Expected<CacheOptions> qc::readCacheVariables() {
  StringRef limit = getVariable("QUANTC_CACHE_LIMIT");
  SmallVector<StringRef> parts;
  double number = 0;
  if (!llvm::Regex("^([0-9.]+) ?([KMGT]?)B?$", llvm::Regex::IgnoreCase)
           .match(limit.empty() ? "10G" : limit, &parts) ||
      !llvm::to_float(parts[1], number))
    return llvm::createStringError("QUANTC_CACHE_LIMIT takes a size such as 500M or 20G, not '" +
                                   limit + "'");
  // An empty unit is found at position 0.
  double bytes = number * std::pow(1000.0, StringRef(" KMGT").find_insensitive(parts[2]));
  return CacheOptions{findRoot(), static_cast<uint64_t>(std::min(bytes, 1e18))};
}

static std::optional<std::string> describeBuiltFolder(StringRef folder) {
  auto file = llvm::MemoryBuffer::getFile(folder + "/quantc.json");
  std::optional manifest =
      llvm::expectedToOptional(llvm::json::parse(file ? (*file)->getBuffer() : ""));
  const llvm::json::Object *fields = manifest ? manifest->getAsObject() : nullptr;
  const llvm::json::Object *report = fields ? fields->getObject("report") : nullptr;
  if (!report)
    return std::nullopt;
  return llvm::formatv("{0}, built in {1}", report->getString("source").value_or(""),
                       report->getString("weights").value_or(""));
}

static std::string describe(const CacheEntry &entry) {
  if (entry.isBuiltFolder)
    return describeBuiltFolder(entry.path).value_or("a damaged folder");
  std::optional<Provenance> built = readProvenance(entry);
  if (!built || built->sources.empty())
    return "damaged, or of another release";
  return built->sources.front().name + " " + llvm::join(built->options, " ");
}

void qc::printCache(const CacheOptions &cache) {
  auto toMegabytes = [](uint64_t bytes) { return static_cast<double>(bytes) / 1e6; };
  std::vector<CacheEntry> entries = listCache(cache.root);
  uint64_t total = 0;
  for (const CacheEntry &entry : llvm::reverse(entries)) {
    llvm::outs() << llvm::formatv("{0:%Y-%m-%d %H:%M} {1,9:F1} MB  {2}\n", entry.lastUsed,
                                  toMegabytes(entry.bytes), withoutControls(describe(entry)));
    total += entry.bytes;
  }
  llvm::outs() << llvm::formatv("{0}: {1:F1} of {2:F1} MB\n", cache.root, toMegabytes(total),
                                toMegabytes(cache.limit));
}
