// RNN, GRU and LSTM.

#include "NamedActivations.h"
#include "OperatorTable.h"
#include "quantc/Builder/Recurrent.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

namespace {

/// The positions of the inputs. Only DynamicQuantizeLSTM has scales, each before its zero point.
enum Input : uint8_t {
  Sequence,
  InputWeights,
  StateWeights,
  Biases,
  Lengths,
  FirstHidden,
  FirstMemory,
  Peepholes,
  InputScale,
  StateScale = InputScale + 2
};

enum class Kind : uint8_t { Plain, Gru, Lstm, QuantizedLstm };
/// In the order of the attribute's choices.
enum class Direction : uint8_t { Forward, Reverse, Both };

class RecurrentImporter {
public:
  RecurrentImporter(Node &node, Kind kind)
      : node(node), kind(kind), direction(static_cast<Direction>(node.getChoice(
                                    "direction", {"forward", "reverse", "bidirectional"}))),
        directions(direction == Direction::Both ? 2 : 1), gates(kind == Kind::Plain ? 1
                                                                : kind == Kind::Gru ? 3
                                                                                    : 4),
        batchLeads(node.getFlag("layout")) {}

  LogicalResult run();

private:
  LogicalResult checkShapes();
  LogicalResult readActivations();
  /// The part of an input that belongs to one direction. Null if the input is omitted.
  Value take(size_t input, int64_t side, int64_t axis = 0);
  Projection makeProjection(Input weights, int64_t side, Value bias);
  Cell makeCell(int64_t side, Value stateBias);

  Node &node;
  Kind kind;
  Direction direction;
  int64_t directions, gates;
  bool batchLeads;
  Dim width;
  /// Those of the first direction, and then those of the second.
  SmallVector<NamedActivation> activations;
};

} // namespace

LogicalResult RecurrentImporter::checkShapes() {
  bool isQuantized = kind == Kind::QuantizedLstm;
  if (!node.checkRank(node[Sequence], 3, 3, "a sequence") ||
      !node.checkRank(node[StateWeights], 3, 3, "recurrent weights"))
    return failure();
  Dims sequence = getDims(node[Sequence]);
  width = getDims(node[StateWeights])[isQuantized ? 1 : 2];
  if (node.hasAttr("hidden_size"))
    width = node.getInt("hidden_size", 0);
  Dim batch = sequence[batchLeads ? 0 : 1], all = width * gates;
  auto weights = [&](const Dim &depth) {
    return isQuantized ? Dims{directions, depth, all} : Dims{directions, all, depth};
  };
  Dims state = batchLeads ? Dims{batch, directions, width} : Dims{directions, batch, width};
  SmallVector<Dims> shapes = {
      sequence, weights(sequence[2]),   weights(width), {directions, all * 2}, {batch}, state,
      state,    {directions, width * 3}};
  for (size_t input = InputScale; isQuantized && input < StateScale + 2; ++input) {
    if (!node.check(node.getInput(input) != nullptr, "input " + Twine(input) + " is missing"))
      return failure();
    shapes.push_back(getRank(node[input]) == 2 ? Dims{directions, all} : Dims{directions});
  }
  // Sizes are unified at once, so that no step takes them for sizes that may broadcast.
  for (auto [index, shape] : llvm::enumerate(shapes)) {
    Value input = node.getInput(index);
    if (!input)
      continue;
    if (!node.checkRank(input, llvm::size(shape), llvm::size(shape), "input " + Twine(index)))
      return failure();
    if (failed(node.conformInput(index, shape)))
      return failure();
  }
  width = node.getBuilder().update(width);
  return success();
}

LogicalResult RecurrentImporter::readActivations() {
  SmallVector<std::string> defaults = {"Sigmoid", "Tanh", "Tanh"};
  if (kind == Kind::Plain)
    defaults = {"Tanh"};
  else if (kind == Kind::Gru)
    defaults.pop_back();
  SmallVector<std::string> names = node.getStrings("activations");
  size_t count = defaults.size() * directions;
  for (bool isAbsent = names.empty(); isAbsent && names.size() < count;)
    names.append(defaults);
  // The default of RNN has two, and some exporters write it out for one direction as well.
  if (kind == Kind::Plain && names.size() == 2)
    names.resize(count);
  if (names.size() != count)
    return node.emitError() << "expected " << count << " activations, got " << names.size();

  // Only an activation that has such a parameter takes the next one of each list.
  std::array<SmallVector<float>, 2> lists = {node.getFloats("activation_alpha"),
                                             node.getFloats("activation_beta")};
  for (const std::string &name : names) {
    FailureOr<NamedActivation> activation = NamedActivation::find(node, name);
    if (failed(activation))
      return failure();
    // ONNX Runtime knows no defaults for these, and takes zeros.
    if (llvm::is_contained({"Affine", "ScaledTanh", "ThresholdedRelu"}, activation->name))
      llvm::fill(activation->parameters, 0.0F);
    for (auto [parameter, list] : llvm::zip(activation->parameters, lists)) {
      if (list.empty())
        continue;
      parameter = list.front();
      list.erase(list.begin());
    }
    activations.push_back(*activation);
  }
  return success();
}

Value RecurrentImporter::take(size_t input, int64_t side, int64_t axis) {
  if (!node.getInput(input))
    return {};
  return dropAxes(node, node.create<SliceOp>(node[input], axis, Dim(side), Dim(1)), axis);
}

Projection RecurrentImporter::makeProjection(Input weights, int64_t side, Value bias) {
  Node &c = node;
  Value matrix = take(weights, side);
  if (kind != Kind::QuantizedLstm)
    return [=, &c](Value x) { return Expr(c, linear(c, x, matrix, bias)); };
  size_t first = weights == InputWeights ? InputScale : StateScale;
  Value weightScale = take(first, side), weightZeroPoint = take(first + 1, side);
  matrix = swapAxes(c, matrix, 0, 1);
  return [=, &c](Value x) {
    auto [scale, zeroPoint] = chooseByteParameters(c.getBuilder(), c.getLoc(), x);
    Value bytes = c.create<QuantizeOp>(x, scale, zeroPoint);
    Expr sums(c, c.create<DenseOp>(bytes, matrix, c.getBuilder().getI32Type(), zeroPoint,
                                   weightZeroPoint));
    Expr factor = sums.with(scale) * sums.with(weightScale);
    return scaleAndShift(sums.cast(c.getF32Type()), factor, bias);
  };
}

Cell RecurrentImporter::makeCell(int64_t side, Value stateBias) {
  auto own = ArrayRef(activations).drop_front(side * activations.size() / directions);
  float limit = node.getFloat("clip", INFINITY);
  auto clipped = [&](size_t index) -> Activation {
    return [limit, activate = own[index]](Expr x) {
      return activate(std::isinf(limit) ? x : min(max(x, -limit), limit));
    };
  };
  if (kind == Kind::Plain)
    return PlainCell{makeProjection(StateWeights, side, stateBias), clipped(0)};
  if (kind != Kind::Gru) {
    LstmCell cell = {makeProjection(StateWeights, side, stateBias), clipped(0), clipped(1), own[2]};
    cell.peepholes = take(Peepholes, side);
    cell.couplesGates = node.getFlag("input_forget");
    return cell;
  }
  if (node.getFlag("linear_before_reset"))
    return GruCell{makeProjection(StateWeights, side, stateBias), {}, clipped(0), clipped(1)};
  auto projectBy = [&c = node](Value matrix) -> Projection {
    return [=, &c](Value x) { return Expr(c, linear(c, x, matrix, {})); };
  };
  SmallVector<Value> parts = split(node, take(StateWeights, side), 0, {width * 2, width});
  return GruCell{projectBy(parts[0]), projectBy(parts[1]), clipped(0), clipped(1)};
}

/// Cuts off the steps that no row reaches.
static Value dropPaddedSteps(Composer &c, Value sequence, Value lengths) {
  Dim steps = getDims(sequence)[0];
  // The zero is the longest length of an empty batch.
  Expr longest = max(reduce(Expr(c, lengths), Combiner::Max, 0), 0);
  return c.create<SliceOp>(sequence, 0, Dim(0), Dim::min(c.bindSize(longest, "longest"), steps));
}

LogicalResult RecurrentImporter::run() {
  node.getInt("output_sequence", 0); // Before opset 7, it says whether the first output is used.
  if (failed(checkShapes()) || failed(readActivations()))
    return failure();
  Value sequence = batchLeads ? swapAxes(node, node[Sequence], 0, 1) : node.getInput(Sequence);
  Value lengths = node.getInput(Lengths);
  Dim allSteps = getDims(sequence)[0];
  if (lengths) {
    lengths = checkLengths(node, lengths, allSteps);
    // With few steps, the cut costs more than it saves. But as in ONNX Runtime, the range of a
    // quantized input must never include those steps.
    constexpr int64_t kFewSteps = 8;
    if (kind == Kind::QuantizedLstm || !(kFewSteps - allSteps).isKnownNonNegative())
      sequence = dropPaddedSteps(node, sequence, lengths);
  }
  int64_t sideAxis = batchLeads ? 1 : 0;
  auto getFirst = [&](Input input, int64_t side) {
    Value given = take(input, side, sideAxis);
    return given ? given
                 : broadcast(node, node.scalarLike(sequence, 0), {getDims(sequence)[1], width});
  };
  auto finishState = [&](Value last) {
    // ONNX leaves open what a row of no steps gives. ONNX Runtime gives zeros.
    if (lengths)
      last = select(Expr(node, alongAxis(node, lengths, 0, 2)) > 0, {node, last}, 0);
    return replaceAxes(node, last, sideAxis, sideAxis, Dim(1));
  };

  SmallVector<Value> outputs, hiddens, memories;
  for (int64_t side : llvm::seq(directions)) {
    Value inputBias, stateBias;
    if (Value both = take(Biases, side)) {
      SmallVector<Value> halves = split(node, both, 0, Dims(2, width * gates));
      // Unless a reset gate scales it, the state's bias is added once for all steps.
      if (kind == Kind::Gru && node.getFlag("linear_before_reset"))
        std::tie(inputBias, stateBias) = std::pair(halves[0], halves[1]);
      else
        inputBias = node.combine<AddOp>(halves[0], halves[1]);
    }
    RecurrentState state = {getFirst(FirstHidden, side)};
    if (kind >= Kind::Lstm)
      state.memory = getFirst(FirstMemory, side);
    Value fed = makeProjection(InputWeights, side, inputBias)(sequence);
    FailureOr<Value> steps = runSequence(node, makeCell(side, stateBias), fed, state, lengths,
                                         side == 1 || direction == Direction::Reverse);
    if (failed(steps))
      return failure();
    outputs.push_back(replaceAxes(node, *steps, 1, 1, Dim(1)));
    hiddens.push_back(finishState(state.hidden));
    if (state.memory)
      memories.push_back(finishState(state.memory));
  }
  Value all = concat(node, outputs, 1);
  if (Dim dropped = allSteps - getDims(all)[0]; dropped != 0)
    all = pad(node, all, Dims(4, 0), {dropped, 0, 0, 0});
  return node.setOutputs({batchLeads ? moveAxis(node, all, 2, 0) : all,
                          concat(node, hiddens, sideAxis),
                          memories.empty() ? Value() : concat(node, memories, sideAxis)});
}

template <Kind Layer>
static LogicalResult importRecurrent(Node &node) {
  return RecurrentImporter(node, Layer).run();
}

void onnx_import::registerRecurrentOps(OperatorTable &table) {
  table.add("GRU", Opsets{3}, Inputs{3, 6}, importRecurrent<Kind::Gru>);
  table.add("LSTM", Opsets{1}, Inputs{3, 8}, importRecurrent<Kind::Lstm>);
  table.add("RNN", Opsets{1}, Inputs{3, 6}, importRecurrent<Kind::Plain>);
  table.addMicrosoft("DynamicQuantizeLSTM", Inputs{3, 12}, importRecurrent<Kind::QuantizedLstm>);
}
