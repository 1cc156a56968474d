#include "StateDict.h"

#include "quantc/files.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

static std::string getKey(Path module, StringRef name) {
  module.push_back(name.str());
  return llvm::join(module, ".");
}

std::unique_ptr<StateDict> StateDict::read(Program &program, StringRef path) {
  Location loc = program.builder.locate("state dict '" + path + "'");
  if (const char *other = qc_explain_file(path.str().c_str())) {
    emitError(loc) << "expected what torch.save(model.state_dict(), path) writes, but " << other;
    return nullptr;
  }
  std::shared_ptr<Archive> archive = Archive::open(loc, path);
  if (!archive)
    return nullptr;
  FailureOr<Object> entries = unpickle(archive, "data.pkl", "data");
  if (failed(entries))
    return nullptr;
  if (!entries->getShared<Instance>() || !entries->getShared<Instance>()->className.empty()) {
    emitError(loc, "expected what torch.save(model.state_dict(), path) writes");
    return nullptr;
  }
  for (StringRef key : llvm::make_first_range(entries->getShared<Instance>()->members)) {
    if (key.contains("_input_scale_")) {
      emitError(loc) << "'" << key << "' belongs to an FX graph, which a state dict lacks; save "
                     << "the converted model with torch.jit.script";
      return nullptr;
    }
  }
  return std::make_unique<StateDict>(program, *entries);
}

static Object findMember(const Object &dictionary, const std::string &key) {
  const auto *instance = dictionary.getShared<Instance>();
  return instance ? instance->members.lookup(key) : Object();
}

Object StateDict::find(const Path &module, StringRef name) const {
  Object parent;
  parent.path = module;
  return findMember(entries, getKey(module, name)).under(parent, name);
}

/// A dynamic layer has the same keys as a static one. Only the version that it records differs.
bool StateDict::isDynamicLinear(const Path &module) const {
  constexpr int64_t kDynamicVersion = 4;
  Object versions = findMember(entries.getShared<Instance>()->state, "_metadata");
  return !find(module, "_packed_params._packed_params").isNone() &&
         findMember(findMember(versions, llvm::join(module, ".")), "version").getInt() ==
             kDynamicVersion;
}

std::vector<Path> StateDict::listStaticModules() const {
  std::vector<Path> modules;
  for (StringRef key : llvm::make_first_range(entries.getShared<Instance>()->members)) {
    Path module;
    for (StringRef part : llvm::split(key, '.'))
      module.push_back(part.str());
    bool isZeroPoint = module.back() == "zero_point";
    module.pop_back();
    if (isZeroPoint && !find(module, "scale").isNone() && !isDynamicLinear(module))
      modules.push_back(module);
  }
  return modules;
}

static bool endsInRelu(Object model, const Path &module) {
  for (const std::string &name : module)
    model = findMember(model, name);
  const auto *instance = model.getShared<Instance>();
  return instance && StringRef(instance->className).contains("nn.intrinsic.") &&
         StringRef(instance->className).contains("ReLU");
}

LogicalResult StateDict::chooseActivationType(TorchOptions::Activations given,
                                              const Object &floatModel) {
  using Activations = TorchOptions::Activations;
  // Signed activations have their zero points around 0, and unsigned ones around 64 or 128.
  constexpr int64_t kFarFromZero = 32;
  Location loc = program.builder.locate("state dict");
  std::vector<Path> modules = listStaticModules();
  int64_t lowest = 0, highest = 0;
  bool reluStartsAtZero = false, hasScalesForRows = false;
  for (const Path &module : modules) {
    Object stored = find(module, "zero_point");
    int64_t zeroPoint = stored.getInt().value_or(0);
    if (stored.getShared<StoredTensor>()) {
      std::optional<Tensor> tensor = stored.getShared<StoredTensor>()->load(loc);
      if (!tensor)
        return failure();
      zeroPoint = tensor->size() ? std::llround(tensor->getNumber(0)) : 0;
    }
    lowest = std::min(lowest, zeroPoint);
    highest = std::max(highest, zeroPoint);
    reluStartsAtZero |= zeroPoint == 0 && endsInRelu(floatModel, module);
    Object packed = find(module, "_packed_params._packed_params");
    hasScalesForRows |= llvm::any_of(packed.getItems(), [](const Object &each) {
      return each.getShared<StoredTensor>() && each.getShared<StoredTensor>()->axis;
    });
  }
  // A ReLU's zero point is the least value of the type, unless all zero points are 0. And PyTorch
  // runs a linear layer with a scale for each row only on quint8.
  bool isUnsigned = highest > INT8_MAX || (reluStartsAtZero && highest > 0) ||
                    (hasScalesForRows && highest >= kFarFromZero);
  if (given == Activations::Unknown && lowest == 0 && !isUnsigned && !modules.empty())
    return emitError(loc, "it does not record the type of the activations, and its zero points fit "
                          "both; pass --activation-type quint8 or qint8, as the qconfig has it");
  bool isSigned = given == Activations::Unknown ? lowest < 0 : given == Activations::QInt8;
  activationType = isSigned ? DType::QInt8 : DType::QUInt8;
  return success();
}

FailureOr<Object> StateDict::replace(const Object &attribute) {
  if (!attribute.getShared<StoredTensor>() || !attribute.path)
    return attribute;
  Path module = *attribute.path;
  std::string name = module.back();
  module.pop_back();
  // A fused float module keeps its layer as a first child, and the quantized one does not.
  for (bool isFused : {false, true}) {
    if (isFused && (module.empty() || module.back() != "0"))
      break;
    module.resize(module.size() - (isFused ? 1 : 0));
    Object found = find(module, name);
    if (found.isNone() && name == "weight")
      found = find(module, "_packed_params._packed_weight");
    Object pair = find(module, "_packed_params._packed_params");
    if (auto *items = pair.getShared<List>(); found.isNone() && items && items->size() == 2)
      found = (*items)[name == "bias" ? 1 : 0];
    if (const auto *stored = found.getShared<StoredTensor>()) {
      if (stored->sizes != attribute.getShared<StoredTensor>()->sizes)
        return emitError(
            program.builder.locate("attribute '" + llvm::join(*attribute.path, ".") + "'"),
            "the state dict has another shape for it");
      found.path = attribute.path;
      return found;
    }
  }
  // Buffers that a state dict leaves out keep their values.
  if (name != "weight" && name != "bias")
    return attribute;
  return emitError(
      program.builder.locate("attribute '" + llvm::join(*attribute.path, ".") + "'"),
      "the state dict lacks it; save the float model as it was quantized, after any fusing");
}

FailureOr<Object> StateDict::runModule(const Path &module, Arguments arguments,
                                       function_ref<FailureOr<Object>(Arguments)> run) {
  Object scale = find(module, "scale"), zeroPoint = find(module, "zero_point");
  if (scale.isNone() || zeroPoint.isNone())
    return run(std::move(arguments));
  std::string label = llvm::join(module, ".");
  Object unsignedBytes = Dim(llvm::to_underlying(DType::QUInt8));
  bool isDynamic = isDynamicLinear(module);
  // With float16 weights, a dynamic layer leaves its input as it is.
  Object weightType = find(module, "_packed_params.dtype");
  bool hasInt8Weights = weightType.get<Global>() && weightType.get<Global>()->name == "torch.qint8";
  bool hasWeights = !find(module, "weight").isNone() || !weightType.isNone();
  for (Object &argument : arguments.positional) {
    const auto *input = argument.getShared<Cell>();
    if (input && isDynamic && hasInt8Weights) {
      FailureOr<Object> rounded =
          program.call("aten::quantize_per_tensor_dynamic",
                       {{argument, unsignedBytes, Object::fromBool(true)}}, label);
      if (failed(rounded))
        return failure();
      argument = *rounded;
    } else if (input && hasWeights && !isDynamic && !input->qparams) {
      program.noteRefusal(program.builder.locate("module '" + label + "'"),
                          "a float tensor reaches a quantized module");
    }
  }

  bool tolerated = std::exchange(program.toleratesMixing, true);
  FailureOr<Object> result = run(std::move(arguments));
  program.toleratesMixing = tolerated;
  if (failed(result) || !result->getShared<Cell>())
    return result;
  usedScales.insert(getKey(module, "scale"));
  return isDynamic
             ? result
             : program.call("aten::quantize_per_tensor",
                            {{*result, scale, zeroPoint, Dim(llvm::to_underlying(activationType))}},
                            label);
}

void StateDict::reportUnused() const {
  SmallVector<StringRef> unused;
  for (StringRef key : llvm::make_first_range(entries.getShared<Instance>()->members))
    if (key.ends_with(".zero_point") && !usedScales.count((key.rsplit('.').first + ".scale").str()))
      unused.push_back(key.rsplit('.').first);
  if (!unused.empty())
    emitWarning(program.builder.locate("module '" + unused.front() + "'"))
        << "the float model never shows its result, so its scale goes unused (" << unused.size()
        << " such modules); a trace drops a QuantStub, and torch.jit.script keeps it";
}
