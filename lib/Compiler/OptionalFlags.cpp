// Finds the optional flags that fit a model.
//
// A flag fits if the model loads with it. Most errors name the flag that caused them, which is then
// skipped. After any other error the flags are tried one by one.

#include "Compilation.h"

using namespace mlir;
using namespace mlir::qc;

using OptionalFlag = CompileResult::OptionalFlag;

std::vector<OptionalFlag> qc::listOptionalFlags(const ModelSource &source,
                                                const CompileOptions &options) {
  std::vector<Flag> required = listFlags(source);
  std::vector<OptionalFlag> flags;
  for (const Flag &flag : listFlags(options.optional))
    if (llvm::none_of(required, [&](const Flag &each) {
          return each.name == flag.name && each.subject == flag.subject;
        }))
      flags.push_back({flag});
  return flags;
}

ModelSource qc::applyFlags(ModelSource source, ArrayRef<OptionalFlag> flags) {
  for (const OptionalFlag &each : flags)
    if (each.isApplied)
      each.flag.addTo(source);
  return source;
}

static LogicalResult load(LoadedModel &model, const ModelSource &source, LoadedModel::Stage stage) {
  return success(succeeded(source.quantizeFloat ? loadQuantized(model, source, stage)
                                                : model.load(source, stage)) &&
                 succeeded(model.skipPadding(source)));
}

namespace {

class FlagSearch {
public:
  FlagSearch(const ModelSource &source, LoadedModel::Stage stage, const CompilerHooks &hooks,
             MutableArrayRef<OptionalFlag> flags)
      : source(source), stage(stage), hooks(hooks), flags(flags), causes(flags.size()) {}

  /// Reports the skipped flags, and the messages of the last attempt only.
  std::unique_ptr<LoadedModel> run() {
    attempt();
    // A pipe gives its content only once.
    if (llvm::sys::fs::is_regular_file(source.path) || llvm::sys::fs::is_directory(source.path)) {
      while (isModelRefused() && skipBlamedFlag())
        attempt();
      if (isModelRefused() && llvm::any_of(flags, std::mem_fn(&OptionalFlag::isApplied)))
        tryOneByOne();
    }
    if (model)
      warnOfSkippedFlags();
    llvm::for_each(messages, hooks.report);
    if (model)
      model->setReporter(hooks.report);
    return std::move(model);
  }

private:
  /// Loads the model with the flags that are applied, and holds its messages back.
  void attempt() {
    messages.clear();
    model = std::make_unique<LoadedModel>(hooks);
    model->setReporter([this](const Message &message) { messages.push_back(message); });
    if (failed(load(*model, applyFlags(source, flags), stage)))
      model.reset();
  }

  const Message *findError() const {
    auto error = llvm::find_if(messages, std::mem_fn(&Message::isError));
    return model || error == messages.end() ? nullptr : &*error;
  }

  /// A full disk is no reason to skip a flag: the cache would keep the library without it.
  bool isModelRefused() const { return findError() && findError()->kind == Message::Kind::Model; }

  void skip(size_t index) {
    flags[index].isApplied = false;
    causes[index] = findError()->getTextWithNode();
  }

  bool skipBlamedFlag() {
    const std::optional<BlamedFlag> &blamed = findError()->blamed;
    // Of two flags with one name and subject, it is the later that conflicts.
    for (size_t index : llvm::reverse(llvm::seq(flags.size()))) {
      const auto &[flag, isApplied] = flags[index];
      if (blamed && isApplied && flag.name == blamed->flag && flag.subject == blamed->subject) {
        skip(index);
        return true;
      }
    }
    return false;
  }

  /// Starts with no flag, and keeps each further one with which the model loads.
  void tryOneByOne() {
    SmallVector<size_t> candidates;
    for (auto [index, flag] : llvm::enumerate(flags))
      if (std::exchange(flag.isApplied, false))
        candidates.push_back(index);
    for (size_t index : candidates) {
      flags[index].isApplied = true;
      attempt();
      if (isModelRefused())
        skip(index);
      else if (!model)
        return;
    }
    if (!model)
      attempt();
  }

  void warnOfSkippedFlags() const {
    for (auto [each, cause] : llvm::zip_equal(flags, causes))
      if (!each.isApplied)
        hooks.report({DiagnosticSeverity::Warning, Message::Kind::SkippedFlag,
                      each.flag.text + " is passed over: " + cause, source.path});
  }

  const ModelSource &source;
  LoadedModel::Stage stage;
  const CompilerHooks &hooks;
  MutableArrayRef<OptionalFlag> flags;
  /// For each skipped flag, the error that it caused.
  std::vector<std::string> causes;
  /// The outcome of the last attempt. The model is null if that failed.
  std::vector<Message> messages;
  std::unique_ptr<LoadedModel> model;
};

} // namespace

std::unique_ptr<LoadedModel> qc::loadForCompiling(const ModelSource &source,
                                                  const CompileOptions &options,
                                                  const CompilerHooks &hooks,
                                                  CompileResult &result) {
  using Stage = LoadedModel::Stage;
  Stage stage = options.emit == CompileOptions::Emit::Imported ? Stage::Imported : Stage::Optimized;
  hooks.showProgress("importing and optimizing");
  result.output = options.output;
  result.optionalFlags = listOptionalFlags(source, options);
  std::unique_ptr<LoadedModel> model = FlagSearch(source, stage, hooks, result.optionalFlags).run();
  hooks.showProgress("");
  if (model) {
    result.source = applyFlags(source, result.optionalFlags);
    result.files = model->getFiles();
  }
  return model;
}
