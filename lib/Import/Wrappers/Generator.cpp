// `--generate`. The exporters' names tell what each input of a decoder is for. The generator makes
// all of them from the new tokens and the number of earlier ones, for a batch of one.

#include "quantc/Builder/Compositions.h"
#include "quantc/Builder/Control.h"
#include "quantc/Builder/Inline.h"
#include "quantc/Import/Wrappers.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

/// A prompt goes through in pieces of this many tokens, if qc-cut-prompts finds that it may. That
/// bounds its memory, and spares most of the scores that a causal mask hides.
static constexpr int64_t kPromptPiece = 128;

static SmallVector<std::string> getOutputNames(func::FuncOp model) {
  return llvm::map_to_vector(llvm::seq(model.getNumResults()),
                             [&](unsigned index) { return getOutputName(model, index); });
}

static bool hasInput(func::FuncOp model, StringRef name) {
  return llvm::any_of(llvm::seq(model.getNumArguments()),
                      [&](unsigned index) { return getInputName(model, index) == name; });
}

static bool isNamed(StringRef name, StringRef role) {
  return name == role || name == "decoder_" + role.str();
}

namespace {

class GeneratorBuilder {
public:
  GeneratorBuilder(const Decoder &decoder, ModelBuilder &builder)
      : decoder(decoder), builder(builder), c(builder, builder.locate("--generate")),
        hasFirstRun(decoder.encoder || decoder.first != decoder.later ||
                    hasInput(decoder.later, "use_cache_branch")) {}

  LogicalResult run() {
    if (failed(findStates()) || failed(addInputs()))
      return failure();
    Results outputs = hasFirstRun ? branch(
                                        c, equal(Expr(c, c.sizeScalar(past)), 0),
                                        [&] { return runFirst(); }, [&] { return runLater(); })
                                  : runLater();
    SmallVector<std::string> names = {"logits"};
    for (const State &state : states)
      names.push_back(state.present);
    if (failed(outputs) || failed(c.finish()) || failed(builder.finish(names, *outputs)))
      return failure();

    func::FuncOp function = builder.function;
    for (auto [index, state] : llvm::enumerate(states))
      function.setArgAttr(state.argument.getArgNumber(), kStateAttr,
                          builder.getI64IntegerAttr(static_cast<int64_t>(index) + 1));
    int64_t piece = hasFirstRun ? decoder.contextLength : kPromptPiece;
    if (takesOneToken)
      piece = 1;
    function->setAttr(kContextAttr, builder.getI64IntegerAttr(decoder.contextLength));
    function->setAttr(kPiecesAttr, builder.getDenseI64ArrayAttr({piece, hasFirstRun ? 1 : piece}));
    if (DictionaryAttr rules = decoder.rules.toAttr(builder.getContext()); !rules.empty())
      function->setAttr(kTokenRulesAttr, rules);
    return success();
  }

private:
  struct State {
    std::string past, present;
    /// As the decoder declares it.
    Type type;
    /// The decoder's axis for positions.
    int64_t axis;
    /// False for what the first run computes from the encoder's output.
    bool grows = true;
    BlockArgument argument = {};
  };

  LogicalResult findStates() {
    func::FuncOp later = decoder.later;
    SmallVector<std::string> outputs = getOutputNames(decoder.first);
    for (const std::string &name : llvm::make_first_range(decoder.presents))
      if (!hasInput(later, name))
        return c.emitError() << "the decoder has no input named '" << name << "'";
    for (BlockArgument input : later.getArguments()) {
      State state = {getInputName(later, input.getArgNumber()), "", input.getType(),
                     getRank(input) - 1};
      if (StringRef rest = state.past; decoder.presents.count(state.past))
        state.present = decoder.presents.at(state.past);
      else if (rest.consume_front("past_key_values") || rest.consume_front("past"))
        state.present = "present" + rest.str();
      else
        continue;
      if (!llvm::is_contained(outputs, state.present))
        return c.emitError() << "no output '" << state.present << "' follows input '" << state.past
                             << "'; name the right one with --state " << state.past << "=OUTPUT";
      // An open size before that of the positions is the batch's.
      while (state.axis > 0 && getDims(input)[state.axis].getConstant())
        --state.axis;
      state.axis = std::max<int64_t>(state.axis, 0);
      if (!c.checkRank(input, 1, kMaxRank, "a past"))
        return failure();
      states.push_back(state);
    }
    return success(c.check(
        !states.empty(),
        "the model takes no past; export it with its cache, as "
        "Optimum's tasks that end in -with-past do, or pair inputs with outputs by --state"));
  }

  LogicalResult addInputs() {
    auto addList = [&](StringRef name, const Dim &size) {
      return builder.addInput(name, getTensorType(size, c.getI64Type()));
    };
    tokens = addList("tokens", count);
    addList("earlier_tokens", past);
    if (failed(builder.applyOptions({})))
      return failure();
    func::FuncOp encoder = decoder.encoder;
    std::map<Dim, Dim> renamed;
    for (BlockArgument input : encoder ? encoder.getArguments() : Block::BlockArgListType()) {
      std::string name = getInputName(encoder, input.getArgNumber());
      Dims dims = getDims(input);
      if (!dims.empty() && dims.front().getSymbol())
        renamed[dims.front()] = 1;
      for (Dim &size : dims)
        size = size.substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
          if (atom.kind != Dim::Atom::Kind::Symbol)
            return std::nullopt;
          Dim own = Dim::symbol("encoder " + getSymbolLabel(atom.name).str());
          return renamed.try_emplace(Dim(atom), own).first->second;
        });
      encoderInputs.push_back(
          builder.addInput(name, getTensorType(dims, getElementTypeOrSelf(input))));
      if (name == "attention_mask")
        encoderMask = encoderInputs.back();
    }
    return failure(llvm::is_contained(encoderInputs, Value()));
  }

  static Dims getStateDims(const State &state, const Dim &length) {
    Dims dims = getDims(state.type);
    for (Dim &size : dims)
      size = size.getConstant() ? size : 1;
    dims[state.axis] = length;
    return dims;
  }

  void addState(State &state, ArrayRef<Dim> dims) {
    state.argument = cast<BlockArgument>(
        builder.addInput(state.past, getTensorType(dims, getElementTypeOrSelf(state.type))));
  }

  /// Which of the encoder's outputs the decoder may read.
  Value maskHiddenStates() {
    Dims dims = {1, getDims(hidden)[1]};
    if (encoderMask &&
        (getDims(encoderMask) == dims || (getRank(encoderMask) == 2 && dims.back().getSymbol())))
      return c.reshape(encoderMask, dims);
    if (encoderMask) {
      Value flat = c.reshape(encoderMask, product(getDims(encoderMask)));
      Expr zeros = reduce(equal(Expr(c, flat), 0).cast(c.getI64Type()), Combiner::Add, 0);
      c.require(0 - c.bindSize(zeros, "the number of padded positions"),
                "the encoder changes the length, so the decoder cannot be told of its padding; "
                "pass an input without padding");
    }
    return broadcast(c, c.scalar(c.getI64Type(), 1), dims);
  }

  /// Null if the name tells nothing.
  Value makeInput(StringRef name, Type type, Value ids, bool isFirst) {
    Type element = getElementTypeOrSelf(type);
    Dim length = getDims(ids).front(), earlier = isFirst ? 0 : past;
    auto asRow = [&](Value list) {
      return c.cast(getDims(type).size() == 1 ? list : replaceAxes(c, list, 0, 0, Dim(1)), element);
    };
    auto ones = [&](const Dim &size) { return broadcast(c, c.scalar(element, 1), {1, size}); };
    const State *state =
        llvm::find_if(states, [&](const State &each) { return each.past == name; });
    if (state != states.end() && !isFirst)
      return state->argument;
    if (state != states.end() && name != kHidden)
      return broadcast(c, c.scalar(element, 0), getStateDims(*state, 0));
    if (isNamed(name, "input_ids"))
      return asRow(ids);
    if (isNamed(name, "attention_mask"))
      return ones(earlier + length);
    if (isNamed(name, "position_ids") || name == "cache_position")
      return asRow(Expr(c, c.iota(length)) + Expr(c, c.sizeScalar(earlier)));
    if (name == "use_cache_branch")
      return c.reshape(c.scalar(element, isFirst ? 0 : 1), Dims(getDims(type).size(), 1));
    if (hidden && name == "encoder_attention_mask")
      return c.cast(maskHiddenStates(), element);
    return name == kHidden ? hidden : Value();
  }

  /// Returns the last position's logits, and then each state's output, or null if it has none.
  Results runDecoder(func::FuncOp model, Value ids, bool isFirst) {
    SmallVector<Value> inputs;
    for (BlockArgument input : model.getArguments()) {
      std::string name = getInputName(model, input.getArgNumber());
      if (!inputs.emplace_back(makeInput(name, input.getType(), ids, isFirst)))
        return c.emitError()
               << "input '" << name << "' of the decoder has no known role; "
               << (name == kHidden ? "pass the folder that also holds the encoder"
                                   : "give it a value with --fix-input, or an output with --state");
    }
    Results outputs = inlineModel(c, model, inputs);
    if (failed(outputs))
      return failure();
    SmallVector<std::string> names = getOutputNames(model);
    auto find = [&](StringRef name) {
      size_t index = llvm::find(names, name) - names.begin();
      return index < names.size() ? (*outputs)[index] : Value();
    };
    Value logits = find("logits");
    if (!logits)
      return c.emitError() << "the decoder has no output named 'logits'";
    if (!c.checkRank(logits, 2, 3, "logits"))
      return failure();
    int64_t rows = getRank(logits) - 2;
    logits = c.create<SliceOp>(logits, rows, getDims(logits)[rows] - 1, Dim(1));
    SmallVector<Value> results = {
        c.cast(c.reshape(logits, getDims(logits).back()), c.getF32Type())};
    for (const State &state : states)
      results.push_back(state.past == kHidden ? hidden : find(state.present));
    return results;
  }

  Results runFirst() {
    if (decoder.encoder) {
      Results encoded = inlineModel(c, decoder.encoder, encoderInputs);
      if (failed(encoded) || !c.checkRank(encoded->front(), 3, 3, "the encoder's output"))
        return failure();
      hidden = encoded->front();
      if (hasInput(decoder.later, kHidden))
        states.push_back({kHidden.str(), kHidden.str(), hidden.getType(), 1});
    }
    Results results = runDecoder(decoder.first, tokens, /*isFirst=*/true);
    if (failed(results))
      return failure();
    for (auto [state, value] : llvm::zip(states, llvm::drop_begin(*results))) {
      Dims dims = getDims(value);
      Dim *length = llvm::find(dims, count);
      state.grows = length != dims.end();
      if (state.grows)
        *length = past;
      addState(state, dims);
    }
    return results;
  }

  Results runLater() {
    func::FuncOp later = decoder.later;
    for (State &state : states)
      if (!state.argument)
        addState(state, getStateDims(state, past));
    takesOneToken = !hasFirstRun && llvm::any_of(later.getArguments(), [&](BlockArgument input) {
      return isNamed(getInputName(later, input.getArgNumber()), "input_ids") &&
             getRank(input) > 0 && getDims(input).back() == 1;
    });
    // A graph for the steps after a first one was traced with one token, and may hold only for
    // that.
    Value ids = hasFirstRun || takesOneToken ? c.reshape(tokens, Dim(1)) : tokens;
    Results results = runDecoder(later, ids, /*isFirst=*/false);
    if (failed(results))
      return failure();
    for (auto [state, value] : llvm::zip(states, llvm::drop_begin(*results))) {
      if (state.grows && !value)
        return c.emitError() << "the decoder has no output named '" << state.present << "'";
      if (state.grows)
        continue;
      if (!staysTheSame(state, value))
        return c.emitError() << "output '" << state.present << "' is neither input '" << state.past
                             << "' nor that followed by new positions, so it cannot grow in place";
      value = state.argument;
    }
    return results;
  }

  /// Exporters omit the output of a state that later runs only read, or make it empty or the input.
  static bool staysTheSame(const State &state, Value next) {
    if (!next || state.past == kHidden || state.argument.use_empty() || product(getDims(next)) == 0)
      return true;
    auto keepsOrder = [](ViewOpInterface view) {
      auto slice = dyn_cast<SliceOp>(*view);
      return (slice ? slice.getStep() == 1 : isa<ReshapeOp, BroadcastOp>(view)) &&
             product(getDims(view->getResult(0))) == product(getDims(view.getInput()));
    };
    for (ViewOpInterface view; (view = next.getDefiningOp<ViewOpInterface>()) && keepsOrder(view);)
      next = view.getInput();
    return next == state.argument;
  }

  static constexpr StringLiteral kHidden = "encoder_hidden_states";

  const Decoder &decoder;
  ModelBuilder &builder;
  Composer c;
  /// Whether the first run goes another way than the later ones.
  bool hasFirstRun, takesOneToken = false;
  Dim count = Dim::symbol("new"), past = Dim::symbol("past");
  Value tokens, hidden, encoderMask;
  SmallVector<Value> encoderInputs;
  SmallVector<State> states;
};

} // namespace

OwningOpRef<ModuleOp> qc::buildGenerator(const Decoder &decoder) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(decoder.later->getLoc());
  Attempt attempt = {/*assumesUsualSizes=*/true};
  ModelBuilder builder(*module, attempt);
  if (failed(GeneratorBuilder(decoder, builder).run()))
    return nullptr;
  return module;
}
