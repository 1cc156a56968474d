// The quantc command line.

#include "Flags.h"
#include "Help.h"
#include "PythonCommands.h"
#include "mlir/IR/Remarks.h"
#include "llvm/Support/InitLLVM.h"

#include <csignal>

using namespace mlir;
using namespace mlir::qc;

static int toExitStatus(LogicalResult result) {
  return succeeded(result) ? EXIT_SUCCESS : EXIT_FAILURE;
}

/// The compiler gets MLIR's flags for timing and printing through these.
static CompilerHooks makeHooks(const Flags &flags, TimingScope &timing) {
  CompilerHooks hooks = {printMessage, showProgress};
  hooks.configurePasses = applyPassManagerCLOptions;
  hooks.timing = &timing;
  if (std::string filter = flags.remarksFilter; !filter.empty())
    hooks.configureContext = [filter](MLIRContext &context) {
      remark::RemarkCategories categories;
      categories.passed = filter;
      // Without a streamer nothing can fail.
      std::ignore = remark::enableOptimizationRemarks(
          context, /*streamer=*/nullptr, std::make_unique<remark::RemarkEmittingPolicyAll>(),
          categories, /*printAsEmitRemarks=*/true);
    };
  return hooks;
}

static int runCompile(const Flags &flags, const ModelSource &source, const CompilerHooks &hooks) {
  CompileOptions options;
  std::optional<CacheOptions> cache;
  if (int status = readCompileOptions(flags, options))
    return status;
  if (flags.json && options.output == "-")
    return refuseUsage("--json and -o - cannot share the standard output");
  if (flags.wantsCache()) {
    if (llvm::Error error = readCacheVariables().moveInto(cache))
      return refuseUsage(llvm::toString(std::move(error)));
    cache->isReadOnly = flags.readsCache;
  }
  return toExitStatus(compileAndReport(source, options, cache, flags.json, hooks));
}

static llvm::Error actOnCache(const Flags &flags, const CacheOptions &cache) {
  if (flags.cacheAction == "clear")
    return trimCache(cache.root, /*limit=*/0);
  if (flags.cacheAction == "list") {
    printCache(cache);
    return llvm::Error::success();
  }
  llvm::Expected<std::string> folder = locateBuiltFolder(cache, flags.cacheKey);
  if (folder)
    llvm::outs() << *folder << "\n";
  return folder.takeError();
}

static int runCache(const Flags &flags, const CompilerHooks &hooks) {
  StringRef action = flags.cacheAction;
  if (action != "list" && action != "clear" && (action != "locate" || flags.cacheKey.empty()))
    return refuseUsage("cache needs list or clear\n" + getUsage("cache"));
  llvm::Expected<CacheOptions> cache = readCacheVariables();
  if (!cache)
    return refuseUsage(llvm::toString(cache.takeError()));
  if (cache->root.empty())
    return toExitStatus(
        hooks.fail(Message::Kind::Cache, "", "this user has no home folder; set QUANTC_CACHE"));
  if (llvm::Error error = actOnCache(flags, *cache))
    return toExitStatus(hooks.fail(Message::Kind::Cache, "", llvm::toString(std::move(error))));
  return EXIT_SUCCESS;
}

static int runCommand(const Flags &flags, const CompilerHooks &hooks) {
  if (flags.operators) {
    describeOperators(flags.json);
    return EXIT_SUCCESS;
  }
  if (flags.cache)
    return runCache(flags, hooks);
  ModelSource source;
  if (int status = readSource(flags, source))
    return status;
  if (flags.compile)
    return runCompile(flags, source, hooks);
  if (flags.eval) {
    EvaluateOptions options = {{flags.inputs.begin(), flags.inputs.end()},
                               flags.outputFolder,
                               flags.imported,
                               flags.eachPass};
    if (flags.seed.getNumOccurrences())
      options.seed = flags.seed;
    return toExitStatus(evaluateModel(source, options, hooks));
  }
  if (flags.inspect)
    return toExitStatus(inspectModel(source, flags.json, hooks, llvm::outs()));
  if (flags.quantize) {
    QuantizeOptions options;
    if (int status = readQuantizeOptions(flags, options))
      return status;
    return toExitStatus(quantizeModel(source, options, hooks, llvm::outs()));
  }
  if (flags.compare)
    return toExitStatus(compareModels(
        source, {flags.reference, flags.data, flags.report, flags.json}, hooks, llvm::outs()));
  return refuseUsage("expected a command: build, embed, chat, transcribe, serve, compile, eval, "
                     "inspect, quantize, compare, cache or operators\nquantc --help says more");
}

int main(int argc, char **argv) {
  if (handOverToPython(ArrayRef<const char *>(argv + 1, argv + argc)))
    return EXIT_FAILURE;
  llvm::InitLLVM init(argc, argv);
  // A limit on the size of files then fails a write, as a full disk does.
  (void)std::signal(SIGXFSZ, SIG_IGN);
  Flags flags;
  keepOnlyOptionsOf(flags.category);
  addPassManagerOptions(flags.category);
  cl::SetVersionPrinter(printVersion);
  if (printRequestedHelp(ArrayRef<const char *>(argv + 1, argv + argc), flags.all))
    return EXIT_SUCCESS;
  if (int status = parseCommandLine({argv, argv + argc}, flags))
    return status;
  DefaultTimingManager timer;
  applyDefaultTimingManagerCLOptions(timer);
  TimingScope timing = timer.getRootScope();
  return runCommand(flags, makeHooks(flags, timing));
}
