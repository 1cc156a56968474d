// The quantc command line.

#include "Commands.h"
#include "Help.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Signals.h"

#include <csignal>
#include <set>

using namespace mlir;
using namespace mlir::qc;
namespace cl = llvm::cl;

using Emit = CompileOptions::Emit;
using RangeKind = RangeRule::Kind;

static constexpr int kExitUsage = 2;

namespace {

enum class Weights : uint8_t { Int8, Int4 };

/// --help lists the flags in this order. LLD resets every flag when it links, so commands get
/// copies of the values.
struct Flags {
  cl::OptionCategory category{"quantc"};
  cl::SubCommand compile{"compile", "Compile a model to a library and a C header"};
  cl::SubCommand eval{"eval", "Run a model in the reference interpreter"};
  cl::SubCommand inspect{"inspect", "Describe a model or a compiled library"};
  cl::SubCommand quantize{"quantize", "Make a model in 8 or 4 bits of a float one"};
  cl::SubCommand compare{"compare", "Show where a quantized model departs from its float original"};
  cl::SubCommand operators{"operators", "List the operators that can be imported"};
  cl::SubCommandGroup all{&compile, &eval, &inspect, &quantize, &compare};

  cl::opt<std::string> model{cl::Positional, cl::desc("MODEL"), cl::sub(all), cl::cat(category)};
  cl::list<std::string> dims{"dim", cl::desc("Fix or bound an open size"),
                             cl::value_desc("NAME=N|NAME=MIN..MAX"), cl::sub(all),
                             cl::cat(category)};
  cl::list<std::string> shapes{"input-shape", cl::desc("An input's type and sizes: i64:batch,128"),
                               cl::value_desc("[NAME=]TYPE:SIZES"), cl::sub(all),
                               cl::cat(category)};

  cl::list<std::string> examples{
      "example-input", cl::desc("An array that fixes an input's type and sizes"),
      cl::value_desc("[NAME=]FILE.npy"), cl::sub(all), cl::cat(category)};
  cl::list<std::string> fixedInputs{"fix-input", cl::desc("Make an input a constant"),
                                    cl::value_desc("NAME=NUMBER|NAME=FILE.npy"), cl::sub(all),
                                    cl::cat(category)};
  cl::opt<std::string> stateDict{
      "quantized-state-dict",
      cl::desc("The quantized weights and scales for a float TorchScript model"),
      cl::value_desc("FILE"), cl::sub(all), cl::cat(category)};
  cl::opt<TorchOptions::Activations> activationType{
      "activation-type", cl::desc("With --quantized-state-dict, the type of the activations"),
      cl::values(clEnumValN(TorchOptions::Activations::QUInt8, "quint8", "unsigned bytes"),
                 clEnumValN(TorchOptions::Activations::QInt8, "qint8", "signed bytes")),
      cl::sub(all), cl::cat(category)};
  cl::opt<bool> quantizeDynamically{
      "quantize-dynamically",
      cl::desc("Quantize the float inputs of layers that have 8-bit weights"), cl::sub(all),
      cl::cat(category)};
  cl::opt<bool> unquantizeIndices{
      "unquantize-indices",
      cl::desc("Remove a quantization that destroys token ids or other indices"), cl::sub(all),
      cl::cat(category)};
  cl::opt<bool> zeroSubnormalWeights{
      "zero-subnormal-weights",
      cl::desc("Replace weights below 1.2e-38, which are slow, with zeros"), cl::sub(all),
      cl::cat(category)};

  cl::opt<std::string> output{"o",
                              cl::Required,
                              cl::desc("The file to write"),
                              cl::value_desc("FILE"),
                              cl::sub(compile),
                              cl::sub(quantize),
                              cl::cat(category)};
  cl::list<std::string> targets{
      "target",
      cl::CommaSeparated,
      cl::desc("native (the default), x86-64, aarch64 or the targets below"),
      cl::value_desc("T,..."),
      cl::sub(compile),
      cl::cat(category)};
  cl::opt<bool> quantizeFloat{
      "quantize-float",
      cl::desc("Quantize a float model to int8 first, as quantize --dynamic does"),
      cl::sub(compile), cl::cat(category)};
  cl::opt<std::string> calibration{"calibration", cl::desc("A folder of samples of real input"),
                                   cl::value_desc("DIR"), cl::sub(quantize), cl::cat(category)};
  cl::opt<bool> dynamic{"dynamic", cl::desc("Scale each token as the model runs; needs no samples"),
                        cl::sub(quantize), cl::cat(category)};
  cl::opt<Weights> weights{
      "weights", cl::desc("How to store the weights"),
      cl::values(clEnumValN(Weights::Int8, "int8", "a scale for each channel (the default)"),
                 clEnumValN(Weights::Int4, "int4", "a scale for each block; samples are optional")),
      cl::sub(quantize), cl::cat(category)};

  cl::opt<std::string> paddedBy{"padded-by",
                                cl::desc("Skip the positions at which this input is zero"),
                                cl::value_desc("MASK"),
                                cl::sub(compile),
                                cl::sub(eval),
                                cl::cat(category)};
  cl::SubCommandGroup writers{&compile, &quantize};
  cl::opt<bool> generate{"generate",
                         cl::desc("Keep a decoder's past as state; MODEL may be a folder"),
                         cl::sub(writers), cl::cat(category)};
  cl::opt<int> contextLength{"context", cl::desc("With --generate, the most tokens in a sequence"),
                             cl::value_desc("N"), cl::sub(writers), cl::cat(category)};
  cl::list<std::string> states{"state",
                               cl::desc("With --generate, an input and the output that follows it"),
                               cl::value_desc("PAST=PRESENT"), cl::sub(writers), cl::cat(category)};

  cl::opt<std::string> name{"name", cl::desc("Export PREFIX_get; the default is the output's name"),
                            cl::value_desc("PREFIX"), cl::sub(compile), cl::cat(category)};
  cl::opt<Emit> emit{
      "emit", cl::desc("What to write"),
      cl::values(
          clEnumValN(Emit::SharedObject, "so", "a shared object (the default)"),
          clEnumValN(Emit::Archive, "static", "a static library"),
          clEnumValN(Emit::QC, "qc", "the optimized model; bytecode if FILE ends in .mlirbc"),
          clEnumValN(Emit::Imported, "imported", "the same, before any pass"),
          clEnumValN(Emit::Kernels, "kernels", "the planned kernels, as IR that quant-opt reads"),
          clEnumValN(Emit::LLVM, "llvm", "the kernels as LLVM IR"),
          clEnumValN(Emit::Assembly, "asm", "the kernels as assembly")),
      cl::sub(compile), cl::cat(category)};
  cl::opt<std::string> depfile{"depfile",
                               cl::desc("Also write a Make rule that lists the files read"),
                               cl::value_desc("FILE"), cl::sub(compile), cl::cat(category)};
  cl::opt<bool> emulate{"emulate", cl::Hidden,
                        cl::desc("Run the target's layouts and tiles on this processor"),
                        cl::sub(compile), cl::cat(category)};
  cl::opt<bool> keepMatrixUnit{"keep-matrix-unit", cl::Hidden,
                               cl::desc("With --emulate, still use real AMX instructions"),
                               cl::sub(compile), cl::cat(category)};

  cl::list<std::string> inputs{"input", cl::desc("An input array"),
                               cl::value_desc("[NAME=]FILE.npy"), cl::sub(eval), cl::cat(category)};
  cl::opt<std::string> outputFolder{
      "output-dir",          cl::Required,  cl::desc("Where to write output_0.npy and so on"),
      cl::value_desc("DIR"), cl::sub(eval), cl::cat(category)};

  cl::opt<uint64_t> seed{"seed", cl::desc("Make random operators draw the same values in each run"),
                         cl::value_desc("N"), cl::sub(eval), cl::cat(category)};
  cl::opt<bool> eachPass{"each-pass",
                         cl::desc("Also run it after each pass, and write the results that differ"),
                         cl::sub(eval), cl::cat(category)};

  cl::opt<bool> json{"json", cl::desc("Print JSON"), cl::sub(inspect), cl::sub(compare),
                     cl::cat(category)};

  cl::opt<RangeKind> ranges{
      "ranges", cl::desc("How to choose the range of an activation"),
      cl::values(clEnumValN(RangeKind::LeastError, "least-error", "by squared error (the default)"),
                 clEnumValN(RangeKind::MinMax, "min-max", "span every value"),
                 clEnumValN(RangeKind::Percentile, "percentile", "clip what --percentile allows")),
      cl::sub(quantize), cl::cat(category)};
  cl::opt<double> percentile{"percentile",
                             cl::desc("The share to keep on each side (default 99.99)"),
                             cl::init(RangeRule().percentile),
                             cl::value_desc("P"),
                             cl::sub(quantize),
                             cl::cat(category)};
  cl::list<std::string> keepFloat{"keep-float",
                                  cl::desc("Leave the layers with such names in float"),
                                  cl::value_desc("GLOB"), cl::sub(quantize), cl::cat(category)};
  cl::opt<double> maxError{"max-error",
                           cl::desc("Leave layers in float until the outputs are this near"),
                           cl::value_desc("E"), cl::sub(quantize), cl::cat(category)};

  cl::opt<std::string> reference{
      "reference",      cl::Required,     cl::desc("The float model"), cl::value_desc("MODEL"),
      cl::sub(compare), cl::cat(category)};
  cl::opt<std::string> data{
      "data",           cl::Required,     cl::desc("A folder of samples"), cl::value_desc("DIR"),
      cl::sub(compare), cl::cat(category)};
  cl::opt<std::string> report{"report", cl::desc("Also write a web page"),
                              cl::value_desc("FILE.html"), cl::sub(compare), cl::cat(category)};
};

} // namespace

static int refuseUsage(const Twine &message) {
  llvm::errs() << "quantc: error: " << message << "\n";
  return kExitUsage;
}

static bool isIdentifier(StringRef text) {
  return !text.empty() && !llvm::isDigit(text.front()) &&
         llvm::all_of(text, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

static std::optional<ShapeOptions::Range> parseRange(StringRef text) {
  auto [symbol, values] = text.rsplit('=');
  auto [low, high] = values.split("..");
  ShapeOptions::Range range = {symbol.str(), 0, 0};
  if (low.getAsInteger(10, range.min) || (low == values ? low : high).getAsInteger(10, range.max) ||
      range.min < 0 || range.min > range.max)
    return std::nullopt;
  return range;
}

static std::optional<ShapeOptions::Input> parseShape(StringRef text) {
  auto [name, shape] = text.contains('=') ? text.rsplit('=') : std::pair(StringRef(), text);
  auto [type, sizes] = shape.split(':');
  if (!shape.contains(':'))
    return std::nullopt;
  ShapeOptions::Input input = {name.str(), type.str(), {}};
  for (StringRef size : llvm::split(sizes, ',')) {
    if (int64_t number = 0; !size.trim().getAsInteger(10, number) && number >= 0)
      input.dims.emplace_back(number);
    else if (isIdentifier(size.trim()))
      input.dims.push_back(Dim::symbol(size.trim()));
    else if (!sizes.empty())
      return std::nullopt;
  }
  return input;
}

static int toExitCode(LogicalResult result) {
  return succeeded(result) ? EXIT_SUCCESS : EXIT_FAILURE;
}

/// Returns what is wrong with the flags, or else nothing.
static std::string readGenerationFlags(const Flags &flags, ModelSource &source) {
  bool hasContext = flags.contextLength.getNumOccurrences();
  if (!flags.generate)
    return hasContext || !flags.states.empty() ? "--context and --state go with --generate" : "";
  if (!flags.paddedBy.empty())
    return "--generate takes one sequence at a time, so it has no padding to skip";
  GenerationOptions &options = source.generation.emplace();
  if (hasContext && flags.contextLength < 1)
    return "--context takes a positive number";
  if (hasContext)
    options.contextLength = flags.contextLength;
  for (StringRef text : flags.states) {
    auto [past, present] = text.split('=');
    if (past.empty() || present.empty())
      return "--state takes PAST=PRESENT, not '" + text.str() + "'";
    options.presents[past.str()] = present;
  }
  return "";
}

static int runCompile(const ModelSource &source, const Flags &flags) {
  if (flags.name.getNumOccurrences() && !isIdentifier(flags.name))
    return refuseUsage("--name takes a C identifier, not '" + flags.name + "'");
  std::vector<std::string> names(flags.targets.begin(), flags.targets.end());
  if (names.empty())
    names.emplace_back("native");
  Emulation emulation = flags.keepMatrixUnit ? Emulation::KeepMatrixUnit : Emulation::Full;
  llvm::Expected<std::vector<Target>> targets =
      resolveTargets(names, flags.emulate ? emulation : Emulation::None);
  if (!targets)
    return refuseUsage(llvm::toString(targets.takeError()));
  return toExitCode(compileModel(
      source, {flags.output, flags.emit, *targets, flags.name, flags.depfile, flags.quantizeFloat},
      llvm::outs()));
}

static int runQuantize(const ModelSource &source, const Flags &flags) {
  QuantizerOptions options = {{flags.ranges, flags.percentile},
                              flags.dynamic,
                              {flags.keepFloat.begin(), flags.keepFloat.end()},
                              {}};
  bool hasPercentile = flags.percentile.getNumOccurrences(),
       hasRanges = flags.ranges.getNumOccurrences();
  if (hasPercentile && !hasRanges)
    options.ranges.kind = RangeKind::Percentile;
  if (flags.maxError.getNumOccurrences())
    options.maxError = flags.maxError;
  options.hasInt4Weights = flags.weights == Weights::Int4;
  if (flags.calibration.empty() && !flags.dynamic && !options.hasInt4Weights)
    return refuseUsage("quantize needs --calibration DIR, or --dynamic, or --weights int4");
  if (options.hasInt4Weights && (flags.dynamic || hasRanges || hasPercentile))
    return refuseUsage("--weights int4 always scales its inputs as the model runs, so it takes "
                       "neither --dynamic nor a rule for ranges");
  if (flags.calibration.empty() && options.maxError)
    return refuseUsage("--max-error needs --calibration DIR");
  if (flags.dynamic && (hasRanges || hasPercentile))
    return refuseUsage("--dynamic has no ranges to choose");
  if (hasPercentile && options.ranges.kind != RangeKind::Percentile)
    return refuseUsage("--percentile goes with --ranges percentile");
  if (bool isValid = flags.percentile > 50 && flags.percentile <= 100; !isValid)
    return refuseUsage("--percentile takes a number above 50, up to 100");
  if (!(flags.maxError >= 0))
    return refuseUsage("--max-error takes a relative distance, such as 0.02");
  if (StringRef(flags.output).ends_with(".so") || StringRef(flags.output).ends_with(".onnx"))
    return refuseUsage("quantize writes a qc file; name it model.mlirbc, and then compile that");
  return toExitCode(
      quantizeModel(source, {options, flags.calibration, flags.output}, llvm::outs()));
}

/// LLVM's own messages about what is missing show no usage, so this checks for that itself.
static int parseCommandLine(int argc, char **argv, Flags &flags) {
  StringRef name = argc > 1 ? argv[1] : "";
  ArrayRef<cl::SubCommand *> readers = flags.all.getSubCommands();
  const auto *command =
      llvm::find_if(readers, [&](cl::SubCommand *each) { return each->getName() == name; });
  SmallVector<cl::Option *> required;
  if (command != readers.end())
    for (cl::Option *flag : llvm::make_second_range((*command)->OptionsMap))
      if (flag->getNumOccurrencesFlag() == cl::Required)
        required.push_back(flag);
  for (cl::Option *flag : required)
    flag->setNumOccurrencesFlag(cl::Optional);
  if (!cl::ParseCommandLineOptions(argc, argv, "", &llvm::errs()))
    return kExitUsage;

  std::set<std::string> missing;
  if (command != readers.end() && flags.model.empty())
    missing.insert("a MODEL");
  for (cl::Option *flag : required)
    if (flag->getNumOccurrences() == 0)
      missing.insert((flag->ArgStr.size() == 1 ? "-" : "--") + flag->ArgStr.str());
  if (missing.empty())
    return EXIT_SUCCESS;
  return refuseUsage(name + " needs " + llvm::join(llvm::reverse(missing), " and ") + "\n" +
                     getUsage(name) + "\nquantc " + name + " --help says more");
}

static void exitForLackOfMemory(void *, const char *, bool) {
  llvm::errs() << "quantc: error: out of memory\n";
  llvm::sys::RunInterruptHandlers();
  std::_Exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  llvm::install_bad_alloc_error_handler(exitForLackOfMemory);
  // A limit on the size of files then fails a write, as a full disk does.
  (void)std::signal(SIGXFSZ, SIG_IGN);
  Flags flags;
  keepOnlyOptionsOf(flags.category);
  addPassManagerOptions(flags.category);
  cl::SetVersionPrinter(printVersion);
  if (printRequestedHelp(ArrayRef<const char *>(argv + 1, argv + argc), flags.all))
    return EXIT_SUCCESS;
  if (int status = parseCommandLine(argc, argv, flags))
    return status;

  if (flags.operators) {
    describeOperators(llvm::outs());
    return EXIT_SUCCESS;
  }

  ModelSource source = {flags.model,
                        {},
                        {flags.stateDict, flags.activationType},
                        flags.quantizeDynamically,
                        flags.unquantizeIndices};
  source.zeroSubnormalWeights = flags.zeroSubnormalWeights;
  source.paddedBy = flags.paddedBy;
  if (std::string problem = readGenerationFlags(flags, source); !problem.empty())
    return refuseUsage(problem);
  // Inputs without a name count in the order of the command line, whichever flag gives them.
  std::map<unsigned, ShapeOptions::Input> inputs;
  for (auto [index, text] : llvm::enumerate(flags.examples)) {
    std::optional<ShapeOptions::Input> input = readExampleInput(text);
    if (!input)
      return EXIT_FAILURE;
    inputs[flags.examples.getPosition(index)] = *input;
    source.exampleFiles.push_back(text);
  }
  for (const std::string &text : flags.dims) {
    std::optional<ShapeOptions::Range> range = parseRange(text);
    if (!range)
      return refuseUsage("--dim takes NAME=N or NAME=MIN..MAX, not '" + text + "'");
    source.shapes.ranges.push_back(*range);
  }
  for (auto [index, text] : llvm::enumerate(flags.shapes)) {
    std::optional<ShapeOptions::Input> input = parseShape(text);
    if (!input)
      return refuseUsage("--input-shape takes a form like i64:batch,128, not '" + text + "'");
    inputs[flags.shapes.getPosition(index)] = *input;
  }
  llvm::append_range(source.shapes.inputs, llvm::make_second_range(inputs));
  for (StringRef text : flags.fixedInputs) {
    auto [name, value] = text.split('=');
    if (name.empty() || value.empty())
      return refuseUsage("--fix-input takes NAME=NUMBER or NAME=FILE.npy, not '" + text + "'");
    if (llvm::is_contained(
            llvm::map_range(source.shapes.values, std::mem_fn(&ShapeOptions::Fixed::name)), name))
      return refuseUsage("--fix-input names '" + name + "' twice");
    std::optional<ShapeOptions::Fixed> fixed = readFixedInput(name, value);
    if (!fixed)
      return EXIT_FAILURE;
    source.shapes.values.push_back(std::move(*fixed));
  }

  if (flags.compile)
    return runCompile(source, flags);
  if (flags.eval)
    return toExitCode(evaluateModel(
        source, flags.inputs, flags.outputFolder, flags.eachPass,
        flags.seed.getNumOccurrences() ? std::optional<uint64_t>(flags.seed) : std::nullopt));
  if (flags.inspect)
    return toExitCode(inspectModel(source, flags.json, llvm::outs()));
  if (flags.quantize)
    return runQuantize(source, flags);
  if (flags.compare)
    return toExitCode(compareModels(source, {flags.reference, flags.data, flags.report, flags.json},
                                    llvm::outs()));
  return refuseUsage("expected a command: compile, eval, inspect, quantize, compare or operators\n"
                     "quantc --help says more");
}
