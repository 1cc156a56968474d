#include "Help.h"

#include "PythonCommands.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "quantc/CodeGen/Pipelines.h"
#include "quantc/Target/Target.h"
#include "quantc/Transforms/Passes.h"
#include "quantc/Version.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
namespace cl = llvm::cl;

static constexpr StringLiteral kModels =
    "MODEL is an ONNX file, a TorchScript or torch.export archive, or a qc file (.mlir, .mlirbc).\n"
    "Its content tells which.\n";
static constexpr StringLiteral kSamples =
    "DIR holds samples of real input: .npz files with an array for each input, by its name, .npy\n"
    "files, or folders such as data_0 with input_0.npy, input_1.npy and so on. Subfolders count.\n";

namespace {
struct Command {
  StringLiteral name, requiredArguments;
  bool takesSamples = false;
};
} // namespace

static constexpr Command kCommands[] = {
    {"compile", "MODEL -o FILE"},
    {"quantize", "MODEL (--calibration DIR | --dynamic | --weights TYPE) -o FILE", true},
    {"compare", "MODEL --reference MODEL --data DIR", true},
    {"inspect", "(MODEL | LIBRARY)"},
    {"eval", "MODEL --output-dir DIR"},
    {"cache", "(list | clear)"},
    {"operators", ""},
};

static constexpr StringLiteral kExamples[] = {
    "compile model_quantized.onnx -o model.so",
    "compile model_quantized.onnx -o model.a --emit static --target aarch64",
    "compile model_quantized.onnx -o plan.mlir --emit kernels --mlir-timing",
    "compile model.onnx --cache --json --optional --quantize-float --padded-by attention_mask",
    "inspect model.so",
    "inspect model_quantized.onnx --json",
    "eval model.onnx --input ids.npy --input attention_mask=mask.npy --output-dir out",
    "quantize model.onnx --calibration samples -o model.mlirbc",
    "quantize model.onnx --dynamic -o model.mlirbc",
    "compare model.mlirbc --reference model.onnx --data samples --report report.html",
    "cache list",
    "operators",
};

void qc::keepOnlyOptionsOf(cl::OptionCategory &category) {
  auto registered = llvm::to_vector(llvm::make_second_range(cl::getRegisteredOptions()));
  for (cl::Option *option : llvm::SetVector<cl::Option *>(llvm::from_range, registered)) {
    if (option->ArgStr == "version")
      option->Categories = {&category};
    if (!llvm::is_contained(option->Categories, &category))
      option->removeArgument();
  }
}

void qc::addPassManagerOptions(cl::OptionCategory &category) {
  // Some of the flags take the names of passes.
  registerPasses();
  registerCodeGenPasses();
  registerAsmPrinterCLOptions();
  registerDefaultTimingManagerCLOptions();
  registerPassManagerCLOptions();
  for (cl::Option *option : llvm::make_second_range(cl::getRegisteredOptions()))
    if (!llvm::is_contained(option->Categories, &category))
      option->setHiddenFlag(cl::Hidden);
}

static const Command *findCommand(StringRef name) {
  const Command *found =
      llvm::find_if(kCommands, [&](const Command &each) { return each.name == name; });
  return found == std::end(kCommands) ? nullptr : found;
}

static cl::SubCommand &getSubCommand(const Command &command) {
  return **llvm::find_if(cl::getRegisteredSubcommands(),
                         [&](cl::SubCommand *each) { return each->getName() == command.name; });
}

std::string qc::getUsage(StringRef name) {
  const Command *command = findCommand(name);
  if (!command)
    return "usage: quantc COMMAND ...";
  if (command->requiredArguments.empty())
    return "usage: quantc " + name.str();
  return llvm::formatv("usage: quantc {0} {1} [flags]", name, command->requiredArguments);
}

/// Prints the examples of a command or, if `command` is empty, the first of each.
static void printExamples(StringRef command) {
  llvm::outs() << "\nExamples:\n";
  StringRef last;
  for (StringRef example : kExamples) {
    StringRef own = example.split(' ').first;
    if (command.empty() ? own != last : own == command)
      llvm::outs() << "  quantc " << example << "\n";
    last = own;
  }
}

static void printOverview() {
  llvm::outs() << "quantc compiles quantized and float neural networks ahead of time.\n\n"
               << getUsage("") << "\n\nCommands for a model's name or folder, or a GGUF file:\n";
  for (const PythonCommand &command : kPythonCommands)
    llvm::outs() << llvm::formatv("  {0,-10} - {1}\n", command.name, command.description);
  llvm::outs() << "\nCommands for a MODEL:\n";
  for (const Command &command : kCommands)
    llvm::outs() << llvm::formatv("  {0,-10} - {1}\n", command.name,
                                  getSubCommand(command).getDescription());
  llvm::outs() << "\nFlags:\n  --help     - Print this text or, after a command, its flags\n"
               << "  --version  - Print the version, and this processor's target\n\n"
               << kModels;
  printExamples("");
}

static void printFlags(const Command &command, const cl::SubCommandGroup &readers) {
  std::vector<cl::Option *> flags;
  size_t width = 0;
  for (cl::Option *flag : llvm::make_second_range(getSubCommand(command).OptionsMap)) {
    if (flag->getOptionHiddenFlag() == cl::NotHidden && flag->ArgStr != "version") {
      flags.push_back(flag);
      width = std::max(width, flag->getOptionWidth());
    }
  }
  // The flags are members of one struct, so their addresses give the order of their declarations.
  llvm::sort(flags, std::less<>());
  auto getHeading = [&](cl::Option *flag) -> StringRef {
    if (flag->getNumOccurrencesFlag() == cl::Required)
      return "Required";
    auto has = [&](cl::SubCommand *reader) { return flag->Subs.contains(reader); };
    return llvm::all_of(readers.getSubCommands(), has) && flag->ArgStr != "diagnostics"
               ? "How to read the model"
               : "Flags";
  };
  for (StringRef heading : {"Required", "Flags", "How to read the model"}) {
    auto group = llvm::filter_to_vector(
        flags, [&](cl::Option *flag) { return getHeading(flag) == heading; });
    if (!group.empty())
      llvm::outs() << "\n" << heading << ":\n";
    for (cl::Option *flag : group)
      flag->printOptionInfo(width);
  }
}

static void printTargets() {
  llvm::outs() << "\nTargets, best first. A library with several runs the best that it can:\n";
  for (auto [family, architecture] :
       {std::pair("x86-64", Architecture::X86_64), std::pair("aarch64", Architecture::AArch64)}) {
    llvm::outs() << "  " << family << " means";
    for (const Target &target : getAllTargets())
      if (target.machine.architecture == architecture)
        llvm::outs() << " " << target.name;
    llvm::outs() << "\n";
  }
}

static StringRef getNativeTargetName() {
  const Target *native = findNativeTarget();
  return native ? native->name : "none";
}

bool qc::printRequestedHelp(ArrayRef<const char *> arguments, const cl::SubCommandGroup &readers) {
  // LLVM answers --version before it has read any other flag.
  if (llvm::equal(arguments, ArrayRef<StringRef>{"--version", "--json"})) {
    llvm::json::Object version{{"version", QUANTC_VERSION},
                               {"native_target", getNativeTargetName()}};
    llvm::outs() << llvm::json::Value(std::move(version)) << "\n";
    return true;
  }
  auto asksForHelp = [](StringRef word) {
    return word == "--help" || word == "-help" || word == "-h";
  };
  if (!arguments.empty() && arguments.front() == StringRef("help"))
    arguments = arguments.drop_front();
  else if (llvm::none_of(arguments, asksForHelp))
    return false;

  const Command *command = arguments.empty() ? nullptr : findCommand(arguments.front());
  if (!command) {
    printOverview();
    return true;
  }
  llvm::outs() << getSubCommand(*command).getDescription() << ".\n\n"
               << getUsage(command->name) << "\n";
  if (command->requiredArguments.contains("MODEL"))
    llvm::outs() << "\n" << kModels;
  if (command->takesSamples)
    llvm::outs() << kSamples;
  printFlags(*command, readers);
  if (command->name == "compile")
    printTargets();
  printExamples(command->name);
  return true;
}

void qc::printVersion(raw_ostream &os) {
  os << "quantc " QUANTC_VERSION "\nnative target: " << getNativeTargetName() << "\n";
}
