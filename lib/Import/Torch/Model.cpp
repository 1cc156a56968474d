// Tells PyTorch's archives apart, and gives a TorchScript model the inputs that it does not record.

#include "Script.h"
#include "StateDict.h"
#include "quantc/Import/Attempts.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

/// The versions of TorchScript archives whose operators mean what they mean today.
static constexpr int64_t kFirstScriptVersion = 3, kLastScriptVersion = 10;

/// Shapes go to the parameters that they name, and the others in order.
static FailureOr<Arguments> addInputs(Program &program, ArrayRef<Syntax> parameters,
                                      ArrayRef<ShapeOptions::Input> shapes) {
  ModelBuilder &builder = program.builder;
  Location loc = builder.function.getLoc();
  Arguments arguments;
  SmallVector<std::string> missing;
  auto unnamed =
      llvm::make_filter_range(shapes, [](const auto &shape) { return shape.name.empty(); });
  auto next = unnamed.begin();
  for (const Syntax &parameter : parameters) {
    const auto *shape =
        llvm::find_if(shapes, [&](const auto &each) { return each.name == parameter.text; });
    if (shape == shapes.end() && next != unnamed.end())
      shape = &*next++;
    if (shape == shapes.end()) {
      if (parameter.children.empty())
        missing.push_back("'" + parameter.text + "'");
      continue;
    }
    Type element = parseElementName(loc.getContext(), shape->elementName);
    if (!element)
      return emitError(loc) << "'" << shape->elementName
                            << "' is not a type such as f32, i64, u8 or bool";
    Value input = builder.addInput(parameter.text,
                                   builder.separateSizes(getTensorType(shape->dims, element)));
    if (!input)
      return failure();
    arguments.named.emplace_back(parameter.text, program.readInput(input));
  }
  if (!missing.empty())
    return emitError(loc) << "TorchScript records no input types; for " << llvm::join(missing, ", ")
                          << " pass --input-shape, as in i64:batch,sequence, or --example-input";
  if (arguments.named.size() != shapes.size())
    return emitError(loc) << "some --input-shape fits no parameter of forward";
  return arguments;
}

LogicalResult torch_import::importScript(Program &program, const std::shared_ptr<Archive> &archive,
                                         const ShapeOptions &shapes, const TorchOptions &options) {
  FailureOr<Object> model = unpickle(archive, "data.pkl", "data");
  if (failed(model))
    return failure();
  if (!archive->has("constants.pkl") || !model->getShared<Instance>())
    return emitError(archive->getLoc())
           << "this holds weights and no graph, as a state dict does; save the float model with "
              "torch.jit.save, and pass that with --quantized-state-dict and this file";
  FailureOr<Object> constants = unpickle(archive, "constants.pkl", "constants");
  if (failed(constants))
    return failure();
  ScriptRunner runner(program, archive);
  if (auto *items = constants->getShared<List>())
    runner.constants = *items;
  std::unique_ptr<StateDict> stateDict;
  if (!options.stateDict.empty()) {
    stateDict = StateDict::read(program, options.stateDict);
    if (!stateDict || failed(stateDict->chooseActivationType(options.activations, *model)))
      return failure();
    runner.stateDict = stateDict.get();
  }

  model->path.emplace();
  const Syntax *forward = runner.findMethod(*model, "forward");
  if (!forward)
    return failure();
  ArrayRef<Syntax> parameters = forward->children[0].children;
  // A fixed input that is given no type takes that of its value.
  std::vector<ShapeOptions::Input> types = shapes.inputs;
  for (const ShapeOptions::Fixed &fixed : shapes.values)
    if (llvm::any_of(parameters, [&](const Syntax &each) { return each.text == fixed.name; }) &&
        llvm::none_of(types, [&](const auto &each) { return each.name == fixed.name; }))
      types.push_back(
          {fixed.name, fixed.elementName, Dims(fixed.shape.begin(), fixed.shape.end())});
  FailureOr<Arguments> inputs =
      addInputs(program, parameters.drop_front(parameters.empty() ? 0 : 1), types);
  if (failed(inputs) || failed(program.builder.applyOptions({{}, shapes.ranges, shapes.values})))
    return failure();
  FailureOr<Object> result = runner.callMethod(*model, "forward", *inputs);
  if (failed(result))
    return failure();
  if (stateDict)
    stateDict->reportUnused();
  return program.finish(*result);
}

static std::string readSetting(Archive &archive, StringRef name) {
  std::shared_ptr<const std::string> text = archive.has(name) ? archive.read(name) : nullptr;
  return text ? StringRef(*text).trim().take_front(20).str() : "";
}

static LogicalResult importArchive(Program &program, const std::shared_ptr<Archive> &archive,
                                   const ShapeOptions &shapes, const TorchOptions &options) {
  Location loc = archive->getLoc();
  if (readSetting(*archive, "byteorder") == "big")
    return emitError(loc, "the archive is big-endian; save it again on a little-endian machine");
  bool isExported = archive->has("archive_format");
  if (!isExported && !archive->has("data.pkl"))
    return emitError(loc, "this zip archive is not one that PyTorch 2.10 or later saves; load the "
                          "model there, and save it with torch.export.save or torch.jit.save, "
                          "or unzip it if it holds a model's file");
  std::string version =
      isExported ? readSetting(*archive, "archive_version")
                 : readSetting(*archive, archive->has("version") ? "version" : ".data/version");
  int64_t number = -1;
  llvm::to_integer(version, number, 10);
  if (isExported ? number != 0 : number < kFirstScriptVersion || number > kLastScriptVersion)
    return emitError(loc) << "archive version '" << version
                          << "' is not supported; save the model again with PyTorch 2.10";
  if (!isExported)
    return importScript(program, archive, shapes, options);
  if (!options.stateDict.empty())
    return emitError(loc, "--quantized-state-dict goes with a TorchScript model");
  return importExported(program, archive, shapes);
}

OwningOpRef<ModuleOp> qc::importTorch(MLIRContext &context, StringRef path,
                                      const ShapeOptions &shapes, const TorchOptions &options) {
  return importInAttempts(context, [&](Attempt &attempt) -> OwningOpRef<ModuleOp> {
    OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
    std::shared_ptr<Archive> archive = Archive::open(module->getLoc(), path);
    Program program(*module, attempt);
    if (!archive || failed(importArchive(program, archive, shapes, options)))
      return nullptr;
    return module;
  });
}
