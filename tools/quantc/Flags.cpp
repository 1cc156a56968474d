#include "Flags.h"

#include "Help.h"
#include "InputFlags.h"
#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace mlir;
using namespace mlir::qc;

/// LLVM's own messages about what is missing show no usage, so this checks for that itself.
int qc::parseCommandLine(MutableArrayRef<char *> arguments, Flags &flags) {
  StringRef name = arguments.size() > 1 ? arguments[1] : "";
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

  // Of a flag that is given twice, LLVM keeps the last value. So that this is not an optional one,
  // `compile A --optional B` is parsed as `compile B --optional A`.
  char **marker = llvm::find(arguments, StringRef("--optional"));
  if (name == "compile" && marker != arguments.end()) {
    std::rotate(marker, marker + 1, arguments.end());
    std::rotate(arguments.begin() + 2, marker, arguments.end());
  }
  std::string errors;
  llvm::raw_string_ostream errorStream(errors);
  bool isParsed = cl::ParseCommandLineOptions(static_cast<int>(arguments.size()), arguments.data(),
                                              "", &errorStream);
  setUpConsole(flags.diagnostics);
  if (!isParsed)
    return refuseFlags(errors);
  if (flags.optional && marker == arguments.end())
    return refuseUsage("--optional must stand by itself on the command line, spelled like this");

  std::set<std::string> missing;
  if (command != readers.end() && flags.model.empty())
    missing.insert("a MODEL");
  for (cl::Option *flag : required)
    if (flag->getNumOccurrences() == 0 && !flags.wantsCache())
      missing.insert((flag->ArgStr.size() == 1 ? "-" : "--") + flag->ArgStr.str());
  if (missing.empty())
    return EXIT_SUCCESS;
  return refuseUsage(name + " needs " + llvm::join(llvm::reverse(missing), " and ") + "\n" +
                     getUsage(name) + "\nquantc " + name + " --help says more");
}

namespace {

/// The flags on one side of --optional.
struct Side {
  bool has(unsigned position) const {
    return (position < flags.optional.getPosition()) == isOptional;
  }

  /// The flag's value if it stands on this side, or else an empty one.
  template <typename T>
  T get(const cl::opt<T> &flag) const {
    return has(flag.getPosition()) ? flag.getValue() : T();
  }

  /// Each value with its position on the command line.
  std::vector<std::pair<unsigned, StringRef>> list(const cl::list<std::string> &flag) const {
    std::vector<std::pair<unsigned, StringRef>> values;
    for (auto [index, value] : llvm::enumerate(flag))
      if (has(flag.getPosition(index)))
        values.emplace_back(flag.getPosition(index), value);
    return values;
  }

  const Flags &flags;
  bool isOptional;
};

} // namespace

static int readGenerationFlags(Side side, ModelSource &source) {
  const Flags &flags = side.flags;
  bool hasContext = flags.contextLength.getNumOccurrences();
  if (!flags.generate && (hasContext || !flags.states.empty()))
    return refuseUsage("--context and --state go with --generate");
  if (hasContext && flags.contextLength < 1)
    return refuseUsage("--context takes a positive number");
  GenerationOptions options;
  if (int length = side.get(flags.contextLength))
    options.contextLength = length;
  for (auto [position, text] : side.list(flags.states)) {
    auto [past, present] = text.split('=');
    if (past.empty() || present.empty())
      return refuseUsage("--state takes PAST=PRESENT, not '" + text + "'");
    options.presents[past.str()] = present;
  }
  if (side.get(flags.generate) || options.contextLength || !options.presents.empty())
    source.generation = options;
  if (source.generation && !source.paddedBy.empty())
    return refuseUsage("--generate takes one sequence at a time, so it has no padding to skip");
  return EXIT_SUCCESS;
}

static int readInputFlags(Side side, ModelSource &source) {
  // Inputs without a name count in the order of the command line, whichever flag gives them.
  std::map<unsigned, ShapeOptions::Input> inputs;
  for (auto [position, text] : side.list(side.flags.examples)) {
    std::optional<ShapeOptions::Input> input = readExampleInput(text);
    if (!input)
      return EXIT_FAILURE;
    inputs[position] = *input;
    source.exampleFiles.push_back(text.str());
  }
  for (auto [position, text] : side.list(side.flags.shapes)) {
    std::optional<ShapeOptions::Input> input = parseShape(text);
    if (!input)
      return refuseUsage("--input-shape takes a form like i64:batch,128, not '" + text + "'");
    inputs[position] = *input;
  }
  llvm::append_range(source.shapes.inputs, llvm::make_second_range(inputs));
  for (auto [position, text] : side.list(side.flags.dims)) {
    std::optional<ShapeOptions::Range> range = parseRange(text);
    if (!range)
      return refuseUsage("--dim takes NAME=N or NAME=MIN..MAX, not '" + text + "'");
    source.shapes.ranges.push_back(*range);
  }
  for (auto [position, text] : side.list(side.flags.fixedInputs)) {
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
  return EXIT_SUCCESS;
}

static int readSide(Side side, ModelSource &source) {
  const Flags &flags = side.flags;
  source.path = flags.model;
  source.torch = {side.get(flags.stateDict), side.get(flags.activationType)};
  source.quantizeFloat = side.get(flags.quantizeFloat);
  source.quantizeDynamically = side.get(flags.quantizeDynamically);
  source.unquantizeIndices = side.get(flags.unquantizeIndices);
  source.zeroSubnormalWeights = side.get(flags.zeroSubnormalWeights);
  source.precision = side.get(flags.precision);
  source.kvCache = side.get(flags.kvCache);
  source.paddedBy = side.get(flags.paddedBy);
  if (int status = readGenerationFlags(side, source))
    return status;
  return readInputFlags(side, source);
}

int qc::readSource(const Flags &flags, ModelSource &source) {
  return readSide({flags, /*isOptional=*/false}, source);
}

/// Any target fits any model, so an optional one counts unless there is another.
static std::vector<std::string> listTargetNames(const Flags &flags) {
  for (bool isOptional : {false, true}) {
    std::vector<std::string> names;
    for (auto [position, name] : Side{flags, isOptional}.list(flags.targets))
      names.push_back(name.str());
    if (!names.empty())
      return names;
  }
  return {flags.wantsCache() ? "usable" : "native"};
}

int qc::readCompileOptions(const Flags &flags, CompileOptions &options) {
  if (flags.name.getNumOccurrences() && !isIdentifier(flags.name))
    return refuseUsage("--name takes a C identifier, not '" + flags.name + "'");
  Side required = {flags, /*isOptional=*/false};
  bool mustGenerate = required.get(flags.generate) || required.get(flags.contextLength) != 0 ||
                      !required.list(flags.states).empty();
  if (flags.wantsCache() && (mustGenerate || flags.emit != CompileOptions::Emit::SharedObject))
    return refuseUsage("the cache holds only shared libraries, and none of --generate");
  if (flags.output.empty() && !flags.depfile.empty())
    return refuseUsage("--depfile goes with -o");
  Emulation emulation = flags.keepMatrixUnit ? Emulation::KeepMatrixUnit : Emulation::Full;
  llvm::Expected<std::vector<Target>> targets =
      resolveTargets(listTargetNames(flags), flags.emulate ? emulation : Emulation::None);
  if (!targets)
    return refuseUsage(llvm::toString(targets.takeError()));
  options = {flags.output, flags.emit, *targets, flags.name, flags.depfile};
  return readSide({flags, /*isOptional=*/true}, options.optional);
}

int qc::readQuantizeOptions(const Flags &flags, QuantizeOptions &result) {
  using RangeKind = RangeRule::Kind;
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
  bool roundsOnlyWeights = flags.calibration.empty() && !flags.dynamic;
  if (roundsOnlyWeights && !flags.weights.getNumOccurrences())
    return refuseUsage(
        "quantize needs --calibration DIR, or --dynamic, or --weights int4, or --weights int8");
  options.blockBits = flags.weights == Weights::Int4 ? 4 : roundsOnlyWeights ? 8 : 0;
  if (options.blockBits == 4 && (flags.dynamic || hasRanges || hasPercentile))
    return refuseUsage("--weights int4 always scales its inputs as the model runs, so it takes "
                       "neither --dynamic nor a rule for ranges");
  if (options.blockBits == 8 && (hasRanges || hasPercentile))
    return refuseUsage("a rule for ranges needs --calibration DIR");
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
  result = {options, flags.calibration, flags.output};
  return EXIT_SUCCESS;
}
