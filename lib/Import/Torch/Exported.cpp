// The graph of a torch.export archive.

#include "ExportedSizes.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

namespace json = llvm::json;

static constexpr int64_t kSchemaMajor = 8;

namespace {

class ExportImporter {
public:
  ExportImporter(Program &program, const std::shared_ptr<Archive> &archive)
      : program(program), builder(program.builder), archive(archive), sizes(program) {}

  LogicalResult run(const ShapeOptions &shapes);

private:
  FailureOr<Json> readJson(const Twine &entry);
  LogicalResult bindState(Json spec, StringRef kind);
  LogicalResult bindInput(Json argument, Json graph);
  FailureOr<Object> importArgument(Json argument, const Variables &values, Location loc);
  FailureOr<Object> importNode(Json node, const Variables &values, int depth);
  FailureOr<List> importGraph(Json graph, Variables &values, int depth);

  Program &program;
  ModelBuilder &builder;
  std::shared_ptr<Archive> archive;
  std::map<std::string, json::Value> documents;
  Variables topValues;
  ExportedSizes sizes;
};

} // namespace

/// Export's codes for element types are one more than TorchScript's, except for those listed.
static int64_t toScriptDType(Json code) {
  static const std::map<int64_t, DType> others = {
      {13, DType::BFloat16},       {29, DType::Float8E4M3FN},   {30, DType::Float8E5M2},
      {31, DType::Float8E4M3FNUZ}, {32, DType::Float8E5M2FNUZ}, {33, DType::Float8E8M0FNU},
      {34, DType::UInt32},         {35, DType::UInt64}};
  int64_t number = code.getInt().value_or(0);
  return others.count(number) ? llvm::to_underlying(others.at(number)) : number - 1;
}

/// From `torch.ops.aten.add.Tensor` or `_operator.add` to `aten::add`.
static std::string getOperatorName(Json node) {
  StringRef target = node["target"].getText();
  if (!target.consume_front("torch.ops."))
    return "aten::" + target.substr(target.rfind('.') + 1).str();
  auto [space, rest] = target.split('.');
  return (space + "::" + rest.split('.').first).str();
}

/// Visits the names of the values in an argument.
static void forEachName(Json argument, function_ref<void(StringRef)> visit) {
  auto [kind, content] = argument.getVariant();
  if (kind == "as_name" || kind == "name")
    visit(content.getText());
  else if (content.getVariant().second)
    forEachName(content, visit);
  for (Json item : content.getItems())
    forEachName(item, visit);
}

/// Whether a node matters though nothing reads its result: it checks something, or may write.
static bool hasEffect(StringRef name) {
  return name.contains("assert") || name.contains("constrain_range") ||
         name.starts_with("aten::__i") || (name.ends_with("_") && !name.ends_with("__")) ||
         name.starts_with("higher_order::");
}

/// Drops the nodes that nothing reads; those may even be random.
static std::vector<Json> getLiveNodes(Json graph) {
  llvm::StringSet<> needed;
  auto need = [&](StringRef name) { needed.insert(name); };
  for (Json output : graph["outputs"].getItems())
    forEachName(output, need);
  std::vector<Json> live, nodes = graph["nodes"].getItems();
  for (Json node : llvm::reverse(nodes)) {
    std::string name = getOperatorName(node);
    // This one only restates the type that a tensor has in the graph.
    bool isLive = hasEffect(name) && name != "aten::_assert_tensor_metadata";
    for (Json input : node["inputs"].getItems())
      isLive |= input["name"].getText() == "out";
    for (Json output : node["outputs"].getItems())
      forEachName(output, [&](StringRef each) { isLive |= needed.contains(each); });
    if (!isLive)
      continue;
    live.push_back(node);
    for (Json input : node["inputs"].getItems())
      forEachName(input["arg"], need);
  }
  std::reverse(live.begin(), live.end());
  return live;
}

static StringRef getLabel(Json node) {
  StringRef label;
  for (Json output : node["outputs"].getItems())
    forEachName(output, [&](StringRef name) { label = label.empty() ? name : label; });
  return label;
}

FailureOr<Json> ExportImporter::readJson(const Twine &entry) {
  if (!documents.count(entry.str())) {
    std::shared_ptr<const std::string> text = archive->read(entry);
    if (!text || failed(checkNesting(program.builder.locate(entry), *text)))
      return failure();
    llvm::Expected<json::Value> document = json::parse(*text);
    if (!document)
      return emitError(archive->getLoc())
             << "'" << entry << "' is damaged: " << llvm::toString(document.takeError());
    documents.emplace(entry.str(), std::move(*document));
  }
  return Json(&documents.at(entry.str()));
}

LogicalResult ExportImporter::bindState(Json spec, StringRef kind) {
  StringRef name = spec[(kind + "_name").str()].getText();
  Location loc = builder.locate(kind + " '" + name + "'");
  for (StringRef group : {"weights", "constants"}) {
    std::string folder = ("data/" + group + "/").str(),
                entry = (folder + "model_" + group + "_config.json").str();
    FailureOr<Json> document = archive->has(entry) ? readJson(entry) : Json();
    if (failed(document))
      return failure();
    Json record = (*document)["config"][name], meta = record["tensor_meta"];
    if (!record)
      continue;
    if (record["use_pickle"].isTrue())
      return emitError(loc, "is a tensor subclass, which only Python can load; save the result of "
                            "the program's run_decompositions({})");
    auto toInt = [](Json size) { return size["as_int"].getInt().value_or(-1); };
    Object tensor = std::make_shared<StoredTensor>(StoredTensor{
        archive, folder + record["path_name"].getText().str(), toScriptDType(meta["dtype"]),
        toInt(meta["storage_offset"]), llvm::map_to_vector(meta["sizes"].getItems(), toInt),
        llvm::map_to_vector(meta["strides"].getItems(), toInt)});
    tensor.path.emplace();
    for (StringRef part : llvm::split(name, '.'))
      tensor.path->push_back(part.str());
    topValues[spec["arg"]["name"].getText()] = tensor;
    return success();
  }
  return emitError(loc, "the archive has no data for it");
}

LogicalResult ExportImporter::bindInput(Json argument, Json graph) {
  std::string name = argument["as_tensor"]["name"].getText().str();
  Location loc = builder.locate("input '" + name + "'");
  Json meta = graph["tensor_values"][name];
  Type element = getElementType(loc.getContext(), toScriptDType(meta["dtype"]));
  if (!element)
    return emitError(loc, "expected a tensor of bool, integers, or floats of 16 to 64 bits");
  Value input = sizes.addInput(loc, name, element, meta["sizes"].getItems());
  if (!input)
    return failure();
  topValues[name] = program.readInput(input);
  return success();
}

FailureOr<Object> ExportImporter::importArgument(Json argument, const Variables &values,
                                                 Location loc) {
  auto [kind, content] = argument.getVariant();
  if (kind == "name" || kind == "as_name") {
    auto found = values.find(content.getText());
    if (found == values.end())
      return emitError(loc) << "'" << content.getText() << "' is not defined";
    return found->second;
  }
  auto importLiteral = [&, kind = kind](Json literal) -> FailureOr<Object> {
    if (kind.starts_with("as_int"))
      return Object(Dim(literal.getInt().value_or(0)));
    if (kind.starts_with("as_float"))
      return Object(literal.getFloat());
    if (kind.starts_with("as_bool"))
      return Object::fromBool(literal.isTrue());
    if (kind.starts_with("as_string"))
      return Object(literal.getText().str());
    return importArgument(literal, values, loc);
  };
  if (kind == "as_scalar_type")
    return Object(Dim(toScriptDType(content)));
  if (kind == "as_device")
    return Object(std::string("cpu"));
  if (kind == "as_none" || kind == "as_layout" || kind == "as_memory_format")
    return Object();
  if (kind.empty())
    return emitError(loc, "an argument is of a kind that is not supported");
  if (!kind.ends_with("s"))
    return importLiteral(content);
  List items;
  for (Json each : content.getItems()) {
    FailureOr<Object> item = importLiteral(each);
    if (failed(item))
      return failure();
    items.push_back(*item);
  }
  return Object(items);
}

/// The settings are the device, the type, and whether autocast is on.
static bool enablesAutocast(ArrayRef<Object> settings) {
  const std::string *device = settings.size() < 3 ? nullptr : settings[0].get<std::string>();
  return !device || (*device == "cpu" && settings[2].getInt() != 0);
}

FailureOr<Object> ExportImporter::importNode(Json node, const Variables &values, int depth) {
  constexpr int64_t kKeyword = 2, kMaxNesting = 16;
  std::string name = getOperatorName(node);
  Location loc = builder.locate(name + " '" + getLabel(node) + "'");
  Arguments arguments;
  SmallVector<Json> bodies;
  bool isBranch = name == "higher_order::cond";
  for (Json input : node["inputs"].getItems()) {
    if (Json graph = input["arg"]["as_graph"]) {
      if (name == "higher_order::wrap_with_autocast" && enablesAutocast(arguments.positional))
        return emitError(loc, "the graph does not say what autocast rounds; save the result of the "
                              "program's run_decompositions({}), or convert the model's type");
      // Unless this is a branch, the arguments before the body only set a mode that changes no
      // result.
      bodies.push_back(graph["graph"]);
      if (!isBranch)
        arguments = {};
      continue;
    }
    FailureOr<Object> value = importArgument(input["arg"], values, loc);
    if (failed(value))
      return failure();
    if (input["kind"].getInt() == kKeyword)
      arguments.named.emplace_back(input["name"].getText(), *value);
    else
      arguments.positional.push_back(*value);
  }
  if (bodies.empty())
    return program.call(name, std::move(arguments), getLabel(node));
  if (depth > kMaxNesting)
    return emitError(loc) << "graphs nest deeper than " << kMaxNesting;
  auto follow = [&](Json body, ArrayRef<Object> operands) {
    Variables inner;
    for (auto [input, value] : llvm::zip(body["inputs"].getItems(), operands))
      forEachName(input, [&, &value = value](StringRef each) { inner[each] = value; });
    return importGraph(body, inner, depth + 1);
  };
  if (isBranch && (bodies.size() != 2 || arguments.positional.size() != 2))
    return emitError(loc, "expected a condition, two graphs and their operands");
  FailureOr<List> results =
      isBranch ? program.branch(loc, arguments.positional.front(),
                                [&](bool holds) {
                                  return follow(bodies[holds ? 0 : 1],
                                                arguments.positional.back().getItems());
                                })
               : follow(bodies.back(), arguments.positional);
  if (failed(results))
    return failure();
  return results->size() == 1 ? results->front() : Object(*results);
}

static LogicalResult checkOperators(Location loc, ArrayRef<Json> nodes) {
  std::map<std::string, SmallVector<std::string>> unsupported;
  for (Json node : nodes) {
    std::string name = getOperatorName(node);
    if (!Program::supports(name) && name != "higher_order::cond" &&
        name != "higher_order::wrap_with_autocast" &&
        name != "higher_order::wrap_with_set_grad_enabled")
      unsupported[name].push_back("'" + getLabel(node).str() + "'");
  }
  return reportUnsupported(loc, unsupported);
}

FailureOr<List> ExportImporter::importGraph(Json graph, Variables &values, int depth) {
  std::vector<Json> nodes = getLiveNodes(graph);
  if (failed(checkOperators(archive->getLoc(), nodes)))
    return failure();
  for (Json node : nodes) {
    FailureOr<Object> result = importNode(node, values, depth);
    if (failed(result))
      return failure();
    std::vector<Json> outputs = node["outputs"].getItems();
    bool isList = outputs.size() > 1;
    if (outputs.size() == 1 && outputs[0]["as_tensors"]) {
      outputs = outputs[0]["as_tensors"].getItems();
      isList = true;
    }
    List parts = isList && result->getShared<List>() ? *result->getShared<List>() : List{*result};
    for (auto [output, part] : llvm::zip(outputs, parts))
      forEachName(output, [&, &part = part](StringRef name) { values[name] = part; });
  }
  List results;
  for (Json output : graph["outputs"].getItems()) {
    FailureOr<Object> result = importArgument(output, values, archive->getLoc());
    if (failed(result))
      return failure();
    results.push_back(*result);
  }
  return results;
}

LogicalResult ExportImporter::run(const ShapeOptions &shapes) {
  FailureOr<Json> model = readJson("models/model.json");
  if (failed(model))
    return failure();
  if (int64_t major = (*model)["schema_version"]["major"].getInt().value_or(0);
      major != kSchemaMajor)
    return emitError(archive->getLoc())
           << "schema version " << major << " is not supported; expected " << kSchemaMajor
           << ", so save the model again with PyTorch 2.10";
  Json graph = (*model)["graph_module"]["graph"], signature = (*model)["graph_module"]["signature"];
  for (Json input : signature["input_specs"].getItems()) {
    auto [kind, spec] = input.getVariant();
    // A constant input is already part of the graph.
    if (kind == "constant_input")
      sizes.addConstantInput();
    else if (failed(kind == "user_input" ? bindInput(spec["arg"], graph) : bindState(spec, kind)))
      return failure();
  }
  if (failed(sizes.requireAssumptions(*model, archive)) || failed(builder.applyOptions(shapes)) ||
      failed(sizes.unifyDerivedSizes()))
    return failure();

  FailureOr<List> results = importGraph(graph, topValues, 0);
  if (failed(results))
    return failure();
  List outputs;
  for (auto [output, result] : llvm::zip(signature["output_specs"].getItems(), *results)) {
    auto [kind, spec] = output.getVariant();
    // The Python package may name an output, which PyTorch itself does not.
    if (StringRef name = spec["name"].getText(); kind == "user_output" && !name.empty()) {
      auto named = std::make_shared<Instance>();
      named->members[name.str()] = result;
      outputs.emplace_back(named);
    } else if (kind == "user_output") {
      outputs.push_back(result);
    } else if (kind != "user_input_mutation") {
      return emitError(builder.locate("buffer '" + spec["buffer_name"].getText() + "'"),
                       "changes while the model runs; export the model in evaluation mode, or make "
                       "this state an input");
    }
  }
  return program.finish(outputs);
}

LogicalResult torch_import::importExported(Program &program,
                                           const std::shared_ptr<Archive> &archive,
                                           const ShapeOptions &shapes) {
  return ExportImporter(program, archive).run(shapes);
}
