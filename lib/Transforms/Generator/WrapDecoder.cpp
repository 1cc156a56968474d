// The exporters' names tell what each input of a decoder is for. The wrapper makes all of them from
// the new tokens and the number of earlier ones, for a batch of one.

#include "Stages.h"
#include "quantc/Builder/Compositions.h"
#include "quantc/Builder/Control.h"
#include "quantc/Builder/Inline.h"
#include "quantc/Transforms/SeparateEmbedding.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using generator::Decoder;

/// A prompt goes through in pieces of this many tokens, if qc-cut-prompts finds that it may. That
/// bounds its memory, and spares most of the scores that a causal mask hides.
static constexpr int64_t kPromptPiece = 128;

static std::optional<unsigned> findOutput(func::FuncOp model, StringRef name) {
  for (unsigned output : llvm::seq(model.getNumResults()))
    if (getOutputName(model, output) == name)
      return output;
  return std::nullopt;
}

static Dim substitute(const Dim &size, const Dim &symbol, const Dim &value) {
  return size.substitute(getAtom(symbol), value);
}

static bool shareSymbol(const Dim &a, const Dim &b) {
  return llvm::any_of(collectSymbols(a),
                      [&](const Dim &each) { return collectSymbols(b).count(each); });
}

/// The batch and the length of the new tokens, or of their embeddings. Empty if it takes neither.
static Dims getTokenDims(func::FuncOp model) {
  if (std::optional<unsigned> ids = findInput(model, InputRole::TokenIds))
    return getDims(model.getArgument(*ids));
  for (BlockArgument input : model.getArguments())
    if (getInputName(model, input.getArgNumber()) == kEmbeddingsInput && getRank(input) > 0)
      return Dims(ArrayRef(getDims(input)).drop_back());
  return {};
}

/// What to do about an input of the decoder for which there is no value.
static StringRef adviseOnInput(StringRef name) {
  if (name == kEmbeddingsInput)
    return "put the model's embed_tokens.onnx beside it, or name the embedding's file in "
           "genai_config.json";
  if (getInputRole(name) == InputRole::EncoderOutput)
    return "pass the folder that also holds the encoder";
  return "give it a value with --fix-input, or an output with --state";
}

/// The axis on which a past has its positions: the last open one that is not the batch's. A
/// recurrent state has none.
static std::optional<int64_t> findPositionAxis(func::FuncOp model, Value past, StringRef present) {
  Dims idDims = getTokenDims(model), dims = getDims(past);
  std::optional<unsigned> output = findOutput(model, present);
  Dims next = output ? getDims(model.getResultTypes()[*output]) : Dims();
  for (int64_t axis : llvm::reverse(llvm::seq(getRank(past)))) {
    const Dim &size = dims[axis];
    bool isBatch = idDims.size() > 1 && (size == idDims[0] || haveSameName(size, idDims[0]));
    const Dim *later = next.size() == dims.size() ? &next[axis] : nullptr;
    // Some files give all their open sizes one name.
    bool grows = later && !later->getSymbol() && shareSymbol(*later, size);
    if (!size.getConstant() && (!isBatch || grows) && (!later || *later != size))
      return axis;
  }
  return std::nullopt;
}

namespace {

/// A pair of a past and a present.
struct State {
  std::string past, present;
  /// As the decoder declares the past.
  Type type;
  std::optional<int64_t> positionAxis;
  /// The sizes of the past, in terms of the number of earlier tokens.
  Dims dims = {};
  BlockArgument argument = {};
  /// Set if the present is this output of the encoder, as the keys of cross-attention may be.
  std::optional<unsigned> encoderOutput = std::nullopt;
};

/// What a decoder does not declare, and so is learned by building its wrapper again.
struct Assumptions {
  SmallVector<State> states;
  bool takesOneToken = false;
  bool hasLearnedSizes = false;
  /// Whether it takes several tokens only while it has no past.
  bool takesOneLaterToken = false;
};

class Wrapper {
public:
  Wrapper(const Decoder &decoder, ModelBuilder &builder, Assumptions &assumed)
      : decoder(decoder), builder(builder), c(builder, builder.locate("--generate")),
        assumed(assumed), states(assumed.states),
        hasFirstRun(decoder.encoder || decoder.first != decoder.later ||
                    assumed.takesOneLaterToken || findInput(decoder.later, InputRole::HasPast)) {}

  /// False if the assumptions have changed, so that the wrapper must be built again.
  FailureOr<bool> build() {
    if ((states.empty() && failed(findStates())) || failed(addInputs()))
      return failure();
    Results outputs = hasFirstRun ? branch(
                                        c, equal(Expr(c, c.sizeScalar(past)), 0),
                                        [&] { return runFirst(); }, [&] { return runLater(); })
                                  : runLater();
    if (mustRebuild)
      return false;
    SmallVector<std::string> names = {"logits"};
    for (const State &state : states)
      names.push_back(state.present);
    if (failed(outputs) || failed(c.finish()) || failed(builder.finish(names, *outputs)))
      return failure();
    std::vector<Requirement> conditions = collectRequirements(builder.function).early;
    for (int64_t earlier : {0, 1})
      if (std::optional<Requirement> unmet = findUnmet(conditions, earlier, /*fresh=*/1))
        return c.emitError() << "a generator takes one token after " << (earlier ? "one" : "none")
                             << ", but the decoder does not allow that (" << unmet->getMessage()
                             << ")";
    if (!hasFirstRun && !assumed.takesOneToken && findUnmet(conditions, 1, 2)) {
      (findUnmet(conditions, 0, 2) ? assumed.takesOneToken : assumed.takesOneLaterToken) = true;
      return false;
    }

    int64_t piece = hasFirstRun ? decoder.contextLength : assumed.takesOneToken ? 1 : kPromptPiece;
    builder.function->setAttr(kContextAttr, builder.getI64IntegerAttr(decoder.contextLength));
    builder.function->setAttr(kPiecesAttr,
                              builder.getDenseI64ArrayAttr({piece, hasFirstRun ? 1 : piece}));
    return true;
  }

private:
  /// A condition on sizes that would fail each run of `fresh` tokens after `earlier` ones.
  std::optional<Requirement> findUnmet(ArrayRef<Requirement> conditions, int64_t earlier,
                                       int64_t fresh) const {
    for (const Requirement &each : conditions)
      if (substitute(substitute(each.margin, past, earlier), count, fresh).isKnownNegative())
        return each;
    return std::nullopt;
  }

  LogicalResult findStates() {
    func::FuncOp later = decoder.later;
    std::map<std::string, std::string> unused = decoder.presents;
    for (BlockArgument input : later.getArguments()) {
      std::string name = getInputName(later, input.getArgNumber());
      std::optional<std::string> present = guessPresentName(name);
      if (auto given = unused.extract(name))
        present = given.mapped();
      if (!present)
        continue;
      State state = {name, *present, input.getType(), findPositionAxis(later, input, *present)};
      if (decoder.encoder && !findOutput(decoder.first, *present))
        state.encoderOutput = findOutput(decoder.encoder, *present);
      if (!state.encoderOutput && !findOutput(decoder.first, *present))
        return c.emitError() << "no output '" << *present << "' follows input '" << name
                             << "'; name the right one with --state " << name << "=OUTPUT";
      state.dims = getDeclaredDims(state, past);
      states.push_back(state);
    }
    if (!unused.empty())
      return c.emitError() << "the decoder has no input named '" << unused.begin()->first << "'";
    Dims idDims = getTokenDims(later);
    assumed.takesOneToken = !idDims.empty() && idDims.back() == 1;
    return success(c.check(
        !states.empty(),
        "the model takes no past; export it with its cache, as "
        "Optimum's tasks that end in -with-past do, or pair inputs with outputs by --state"));
  }

  /// The sizes of a past of this length. Any other open size is the batch's, or a multiple of it.
  static Dims getDeclaredDims(const State &state, const Dim &length) {
    Dims dims = getDims(state.type);
    for (Dim &size : dims)
      for (const Dim &symbol : collectSymbols(size))
        size = substitute(size, symbol, 1);
    if (state.positionAxis)
      dims[*state.positionAxis] = length;
    return dims;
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
      if (getInputRole(name) == InputRole::Mask)
        encoderMask = encoderInputs.back();
    }
    return failure(llvm::is_contained(encoderInputs, Value()));
  }

  /// Which of the encoder's outputs the decoder may read.
  Value maskEncoderOutput() {
    Dims dims = {1, getDims(encoded)[1]};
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

  /// The earlier positions that a mask covers. These are fewer than the earlier tokens if the
  /// decoder ties the mask's length to that of a window.
  Dim countMaskedPast(Type mask) const {
    for (const State &state : states)
      if (state.positionAxis && !getDims(mask).empty() &&
          shareSymbol(getDims(state.type)[*state.positionAxis], getDims(mask).back()) &&
          shareSymbol(state.dims[*state.positionAxis], past))
        return state.dims[*state.positionAxis];
    return past;
  }

  Value fill(Type element, double value, ArrayRef<Dim> dims) {
    Value scalar = c.scalar(isHalf(element) ? c.getF32Type() : element, value);
    return broadcast(c, c.cast(scalar, element), dims);
  }

  /// Null if the name tells nothing.
  Value makeInput(StringRef name, Type type, Value ids, bool isFirst) {
    Type element = getElementTypeOrSelf(type);
    Dim length = getDims(ids).front();
    auto asRow = [&](Value list) {
      return c.cast(getDims(type).size() == 1 ? list : replaceAxes(c, list, 0, 0, Dim(1)), element);
    };
    InputRole role = getInputRole(name);
    const State *state =
        llvm::find_if(states, [&](const State &each) { return each.past == name; });
    if (state != states.end() && !isFirst)
      return state->argument;
    if (state != states.end() && state->encoderOutput)
      return encoderOutputs[*state->encoderOutput];
    if (state != states.end() && role != InputRole::EncoderOutput)
      return fill(element, 0, getDeclaredDims(*state, 0));
    switch (role) {
    case InputRole::TokenIds:
      return asRow(ids);
    case InputRole::Mask:
      return fill(element, 1, {1, (isFirst ? 0 : countMaskedPast(type)) + length});
    case InputRole::Positions: {
      Value row = asRow(Expr(c, c.iota(length)) + Expr(c, c.sizeScalar(isFirst ? 0 : past)));
      // A picture's positions have several coordinates, such as [3, batch, length]. Text has the
      // same number in each.
      Dims dims = getDims(type);
      bool hasCoordinates = dims.size() == 3 && dims[0].getConstant() > 1;
      return hasCoordinates ? broadcast(c, row, Dims{dims[0], 1, length}) : row;
    }
    case InputRole::HasPast:
      return c.reshape(c.scalar(element, isFirst ? 0 : 1), Dims(getDims(type).size(), 1));
    case InputRole::EncoderOutput:
      return encoded;
    case InputRole::EncoderMask:
      return encoded ? c.cast(maskEncoderOutput(), element) : Value();
    case InputRole::Past:
    case InputRole::Unknown:
      return {};
    }
    llvm_unreachable("each role has a case");
  }

  /// Runs the graph of the embedding, if there is one, and returns its outputs by their names.
  FailureOr<llvm::StringMap<Value>> embed(Value ids, bool isFirst) {
    func::FuncOp model = decoder.embedding;
    llvm::StringMap<Value> embeddings;
    if (!model)
      return embeddings;
    SmallVector<Value> inputs;
    for (BlockArgument input : model.getArguments()) {
      std::string name = getInputName(model, input.getArgNumber());
      if (inputs.emplace_back(makeInput(name, input.getType(), ids, isFirst)))
        continue;
      // It may also take the features of pictures or sounds, of which a text has none.
      Dims dims = llvm::map_to_vector<4>(
          getDims(input), [](const Dim &size) { return Dim(size.getConstant().value_or(0)); });
      if (product(dims) != 0)
        return c.emitError() << "input '" << name
                             << "' of the embedding has no known role, and cannot be empty";
      inputs.back() = fill(getElementTypeOrSelf(input), 0, dims);
    }
    Results outputs = inlineModel(c, model, inputs);
    if (failed(outputs))
      return failure();
    for (auto [index, output] : llvm::enumerate(*outputs))
      embeddings[getOutputName(model, index)] = output;
    if (outputs->size() == 1)
      embeddings[kEmbeddingsInput] = outputs->front();
    return embeddings;
  }

  /// Returns the last position's logits, and then each state's present, or null if it has none.
  Results runDecoder(func::FuncOp model, Value ids, bool isFirst) {
    FailureOr<llvm::StringMap<Value>> embeddings = embed(ids, isFirst);
    if (failed(embeddings))
      return failure();
    SmallVector<Value> inputs;
    for (BlockArgument input : model.getArguments()) {
      std::string name = getInputName(model, input.getArgNumber());
      // The two files may be variants of different types.
      if (Value embedded = embeddings->lookup(name))
        inputs.push_back(c.cast(embedded, getElementTypeOrSelf(input)));
      else if (!inputs.emplace_back(makeInput(name, input.getType(), ids, isFirst)))
        return c.emitError() << "input '" << name << "' of the decoder has no known role; "
                             << adviseOnInput(name);
    }
    Results outputs = inlineModel(c, model, inputs);
    if (failed(outputs))
      return failure();
    auto find = [&](StringRef name) {
      std::optional<unsigned> index = findOutput(model, name);
      return index ? (*outputs)[*index] : Value();
    };
    Value logits = find("logits");
    // PyTorch's archives number their outputs, and its decoders return the logits first.
    if (constexpr StringLiteral kFirst = "output_0";
        !logits && llvm::none_of(states, [&](const State &each) { return each.present == kFirst; }))
      logits = find(kFirst);
    if (!logits)
      return c.emitError() << "the decoder has no output named 'logits'";
    if (!c.checkRank(logits, 2, 3, "logits"))
      return failure();
    if (int64_t axis = getRank(logits) - 2; getDims(logits)[axis] != 1)
      logits = c.create<SliceOp>(logits, axis, getDims(logits)[axis] - 1, Dim(1));
    SmallVector<Value> results = {
        c.cast(c.reshape(logits, getDims(logits).back()), c.getF32Type())};
    for (const State &state : states) {
      bool isEncoded = isFirst && getInputRole(state.past) == InputRole::EncoderOutput;
      if (isFirst && state.encoderOutput)
        results.push_back(encoderOutputs[*state.encoderOutput]);
      else
        results.push_back(isEncoded ? encoded : find(state.present));
    }
    return results;
  }

  /// The first run gives the sizes of the states.
  Results runFirst() {
    if (decoder.encoder) {
      Results outputs = inlineModel(c, decoder.encoder, encoderInputs);
      if (failed(outputs) || !c.checkRank(outputs->front(), 3, 3, "the encoder's output"))
        return failure();
      encoderOutputs = *outputs;
      encoded = outputs->front();
      if (std::optional<unsigned> input = findInput(decoder.later, InputRole::EncoderOutput)) {
        std::string name = getInputName(decoder.later, *input);
        states.push_back({name, name, encoded.getType(), std::nullopt});
      }
    }
    Results results = runDecoder(decoder.first, tokens, /*isFirst=*/true);
    if (failed(results))
      return failure();
    for (auto [state, value] : llvm::zip(states, llvm::drop_begin(*results))) {
      if (getRank(value) != llvm::size(getDims(state.type)))
        return refuseSizes(state, value);
      state.dims = llvm::map_to_vector<4>(getDims(value), [&](const Dim &size) {
        return simplifyWindow(substitute(size, count, past));
      });
    }
    return results;
  }

  Results runLater() {
    for (State &state : states)
      state.argument = cast<BlockArgument>(builder.addInput(
          state.past, getTensorType(state.dims, getElementTypeOrSelf(state.type))));
    // A graph for the steps after a first one was traced with one token, and may hold only for
    // that.
    Value ids = hasFirstRun || assumed.takesOneToken ? c.reshape(tokens, Dim(1)) : tokens;
    Results results = runDecoder(decoder.later, ids, /*isFirst=*/false);
    if (failed(results))
      return failure();
    MutableArrayRef<Value> presents = MutableArrayRef(*results).drop_front();
    for (auto [state, value] : llvm::zip(states, presents)) {
      // Exporters omit the output of a state that later runs only read, or make it empty.
      bool isOmitted = !value || product(getDims(value)) == 0 || state.argument.use_empty();
      if (hasFirstRun && isOmitted && !shareSymbol(product(state.dims), past))
        value = state.argument;
      if (!value)
        return c.emitError() << "the decoder has no output named '" << state.present << "'";
      if (getRank(value) != getRank(state.argument) ||
          getElementTypeOrSelf(value) != getElementTypeOrSelf(state.argument))
        return refuseSizes(state, value);
    }
    for (auto [state, value] : llvm::zip(states, presents))
      if (!fitsNextRun(state, getDims(value), getDims(ids).front()))
        return reviseAssumptions(presents) ? failure() : refuseSizes(state, value);
    return results;
  }

  LogicalResult refuseSizes(const State &state, Value present) {
    return c.emitError() << "output '" << state.present << "' is "
                         << getElementName(getElementTypeOrSelf(present))
                         << formatDims(getDims(present)) << ", which cannot follow input '"
                         << state.past << "', " << getElementName(getElementTypeOrSelf(state.type))
                         << formatDims(state.dims)
                         << "; a state has a position for each token, a window of them, or fixed "
                            "sizes";
  }

  /// Slices with clamped bounds give a window's length a long formula. If it starts as that of a
  /// plain window does, fitsNextRun tells whether it is one.
  Dim simplifyWindow(const Dim &length) const {
    if (length == past || length == 1 || substitute(length, past, 1) != 1)
      return length;
    Dim most = 1;
    for (int64_t earlier = decoder.contextLength; earlier > 0; earlier /= 2)
      most = Dim::max(most, substitute(length, past, earlier));
    return most.getConstant() ? Dim::min(past, most) : length;
  }

  /// Whether a present has the sizes that the past has `added` tokens later. Equal sizes can have
  /// different formulas, so they are compared at sample lengths. Each run checks them too.
  bool fitsNextRun(const State &state, ArrayRef<Dim> present, const Dim &added) const {
    constexpr int64_t kShort = 4, kEndless = int64_t{1} << 30;
    for (auto [size, next] : llvm::zip_equal(state.dims, present)) {
      Dim surplus = next - substitute(size, past, past + added);
      auto misfits = [&](int64_t earlier, int64_t fresh) {
        Dim sample = substitute(substitute(surplus, past, earlier), count, fresh);
        return sample.getConstant().value_or(0) != 0;
      };
      // A cache that never stops growing may still be cut short beyond a table of positions.
      Dim limit = substitute(substitute(next, past, kEndless), count, 1);
      bool isCache = size == past && limit.getConstant().value_or(kEndless) >= kEndless;
      for (int64_t earlier = hasFirstRun ? 1 : 0;
           earlier < (isCache ? kShort : decoder.contextLength);
           earlier += std::max<int64_t>(earlier / 2, 1))
        if (misfits(earlier, 1) ||
            misfits(earlier, std::min(kShort, decoder.contextLength - earlier)))
          return false;
    }
    return true;
  }

  /// First lets each open size be what the decoder makes of it, as for a window, and then gives the
  /// decoder one token at a time. False if neither is left to try.
  bool reviseAssumptions(ArrayRef<Value> presents) {
    if (hasFirstRun || (assumed.hasLearnedSizes && assumed.takesOneToken))
      return false;
    mustRebuild = true;
    if (std::exchange(assumed.hasLearnedSizes, true))
      return assumed.takesOneToken = true;
    for (auto [state, value] : llvm::zip(states, presents))
      for (auto [size, declared, next] : llvm::zip(state.dims, getDims(state.type), getDims(value)))
        if (!declared.getConstant() && !builder.isLate(next))
          size = simplifyWindow(substitute(substitute(next, count, 1), past, past - 1));
    return true;
  }

  const Decoder &decoder;
  ModelBuilder &builder;
  Composer c;
  Assumptions &assumed;
  SmallVector<State> &states;
  /// Whether the first run goes another way than the later ones.
  bool hasFirstRun;
  bool mustRebuild = false;
  Dim count = Dim::symbol("new"), past = Dim::symbol("past");
  Value tokens, encoded, encoderMask;
  SmallVector<Value> encoderInputs, encoderOutputs;
};

} // namespace

OwningOpRef<ModuleOp> generator::wrapDecoder(const Decoder &decoder) {
  for (Assumptions assumed;;) {
    OwningOpRef<ModuleOp> module = ModuleOp::create(decoder.later->getLoc());
    Attempt attempt = {/*assumesUsualSizes=*/true};
    ModelBuilder builder(*module, attempt);
    FailureOr<bool> isFinal = Wrapper(decoder, builder, assumed).build();
    if (failed(isFinal))
      return nullptr;
    if (*isFinal)
      return module;
  }
}
