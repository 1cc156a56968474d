// Recurrent layers and their cells, in float or dynamically quantized.

#include "Call.h"

#include "quantc/Builder/LinearAttention.h"
#include "quantc/Builder/Recurrent.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

namespace {
/// The products of one layer in one direction.
struct Products {
  Projection ofInput, ofState;
  /// Set for an LSTM whose hidden state is narrower than its memory.
  Value narrowing = {};
};
} // namespace

static bool isLstm(const Call &call) { return call.name.contains("lstm"); }

static Projection project(Call &call, Value weights, Value bias) {
  return [&call, weights, bias](Value x) { return Expr(call, linear(call, x, weights, bias)); };
}

/// With 8-bit weights, each product rounds its input from that input's own range.
static FailureOr<Projection> projectPacked(Call &call, const Object &packed, bool reducesRange) {
  FailureOr<std::pair<Value, Value>> values = unpackLinear(call, packed);
  if (failed(values))
    return failure();
  Projection product = project(call, values->first, values->second);
  if (!values->first.getDefiningOp<DequantizeOp>())
    return product;
  return Projection([&call, product, reducesRange](Value x) {
    return product(
        quantizeDynamically(call, x, reducesRange).getShared<torch_import::Cell>()->value);
  });
}

static FailureOr<Products> unpackProducts(Call &call, const Object &forInput,
                                          const Object &forState, bool reducesRange) {
  FailureOr<Projection> ofInput = projectPacked(call, forInput, reducesRange),
                        ofState = projectPacked(call, forState, reducesRange);
  if (failed(ofInput) || failed(ofState))
    return failure();
  return Products{*ofInput, *ofState};
}

/// The pickled state is a name, lists of tensors, floats and integers, and the packed layers.
static FailureOr<Products> unpackLayer(Call &call, const Object &layer) {
  const auto *instance = layer.getShared<Instance>();
  ArrayRef<Object> state = instance ? instance->state.getItems() : ArrayRef<Object>();
  if (state.size() != 5 || state[4].getItems().size() != 2)
    return call.emitError() << "expected the packed weights of a dynamic layer";
  ArrayRef<Object> flags = state[3].getItems(), packed = state[4].getItems();
  return unpackProducts(call, packed[0].under(layer, "ih"), packed[1].under(layer, "hh"),
                        !flags.empty() && flags.front().getInt() == 1);
}

/// The products of each layer, with the backward ones after the forward ones of the same layer.
static FailureOr<SmallVector<Products>> readLayers(Call &call, size_t count) {
  SmallVector<Products> layers;
  if (call.name.contains("quantized")) {
    for (const Object &packed : call.get("params").getItems()) {
      FailureOr<Products> layer = unpackLayer(call, packed);
      if (failed(layer))
        return failure();
      layers.push_back(*layer);
    }
  } else {
    SmallVector<Value> tensors = call.getTensors("params");
    size_t plain = call.getFlag("has_biases") ? 4 : 2;
    size_t each = isLstm(call) && tensors.size() == count * (plain + 1) ? plain + 1 : plain;
    for (ArrayRef<Value> rest = tensors; rest.size() >= each; rest = rest.drop_front(each))
      layers.push_back({project(call, rest[0], plain == 4 ? rest[2] : Value()),
                        project(call, rest[1], plain == 4 ? rest[3] : Value()),
                        each > plain ? rest[plain] : Value()});
  }
  if (layers.size() != count)
    return call.emitError() << "expected weights for " << count << " layers and directions";
  return layers;
}

/// PyTorch orders the gates of an LSTM as input, forget, candidate and output, and those of a GRU
/// as reset, update and candidate.
static std::function<RecurrentState(Expr, RecurrentState)> makeCell(Call &call,
                                                                    const Products &products) {
  Activation squash = [](Expr x) { return tanh(x); }, rectify = [](Expr x) { return max(x, 0); };
  if (call.name.contains("gru"))
    return GruCell{products.ofState, {}, sigmoid, squash, /*update=*/1, /*reset=*/0};
  if (!isLstm(call))
    return PlainCell{products.ofState, call.name.contains("relu") ? rectify : squash};
  LstmCell cell = {products.ofState, sigmoid,      squash,         squash, /*input=*/0,
                   /*output=*/3,     /*forget=*/1, /*candidate=*/2};
  return [&call, cell, narrowing = products.narrowing](Expr fed, RecurrentState state) {
    state = cell(fed, state);
    if (narrowing)
      state.hidden = linear(call, state.hidden, narrowing, {});
    return state;
  };
}

static FailureOr<SmallVector<Value>> readStates(Call &call, int64_t rank) {
  SmallVector<Value> states = call.getTensors("hx");
  if (!call.check(states.size() == (isLstm(call) ? 2 : 1), "the number of states is wrong") ||
      !call.checkRank(call["input"], rank, rank, "an input") ||
      !llvm::all_of(states,
                    [&](Value each) { return call.checkRank(each, rank, rank, "a state"); }))
    return failure();
  return states;
}

static Object applyLayers(Call &call) {
  int64_t directions = call.getFlag("bidirectional") ? 2 : 1, depth = call.getInt("num_layers");
  FailureOr<SmallVector<Value>> states = readStates(call, 3);
  if (failed(states) ||
      !call.check(depth > 0 && depth <= llvm::size(call.get("params").getItems()),
                  "the number of layers does not fit the weights") ||
      !call.check(!call.getFlag("train") || call.getFloat("dropout") == 0 || depth == 1,
                  "dropout in training mode is random; call model.eval() before saving"))
    return {};
  FailureOr<SmallVector<Products>> layers = readLayers(call, depth * directions);
  if (failed(layers))
    return {};
  auto turn = [&](Value x) { return call.getFlag("batch_first") ? swapAxes(call, x, 0, 1) : x; };
  Value sequence = turn(call["input"]);
  SmallVector<Value> outputs, hiddens, memories;
  for (auto [index, products] : llvm::enumerate(*layers)) {
    auto take = [&, at = static_cast<int64_t>(index)](Value all) {
      return dropAxes(call, call.create<SliceOp>(all, 0, Dim(at), Dim(1)), 0);
    };
    RecurrentState state = {take(states->front()), isLstm(call) ? take(states->back()) : Value()};
    FailureOr<Value> output =
        runSequence(call, makeCell(call, products), products.ofInput(sequence), state,
                    /*lengths=*/{}, /*runsBackward=*/!outputs.empty());
    if (failed(output))
      return {};
    outputs.push_back(*output);
    if (llvm::size(outputs) == directions)
      sequence = concat(call, std::exchange(outputs, {}), 2);
    hiddens.push_back(replaceAxes(call, state.hidden, 0, 0, Dim(1)));
    if (state.memory)
      memories.push_back(replaceAxes(call, state.memory, 0, 0, Dim(1)));
  }
  List results = {turn(sequence), concat(call, hiddens, 0)};
  if (!memories.empty())
    results.emplace_back(concat(call, memories, 0));
  return results;
}

static Object applyOneStep(Call &call, const Products &products) {
  FailureOr<SmallVector<Value>> states = readStates(call, 2);
  if (failed(states))
    return {};
  RecurrentState state = makeCell(call, products)(
      products.ofInput(call["input"]), {states->front(), isLstm(call) ? states->back() : Value()});
  return isLstm(call) ? Object(List{state.hidden, state.memory}) : state.hidden;
}

static Object applyCell(Call &call) {
  return applyOneStep(
      call, {project(call, call["w_ih"], call["b_ih"]), project(call, call["w_hh"], call["b_hh"])});
}

/// The packed weights hold the biases too.
static Object applyDynamicCell(Call &call) {
  FailureOr<Products> products =
      unpackProducts(call, call.get("w_ih"), call.get("w_hh"), /*reducesRange=*/true);
  return failed(products) ? Object() : applyOneStep(call, *products);
}

static Object applyDeltaRule(Call &call) {
  compose::LinearAttention attention = {call["queries"], call["keys"],  call["values"],
                                        call["decays"],  call["rates"], call["state"]};
  FailureOr<std::pair<Value, Value>> results = attention.create(call);
  return failed(results) ? Object() : List{results->first, results->second};
}

void torch_import::registerRecurrentOps(OperatorTable &table) {
  table.add("quantc::delta_rule",
            "Tensor queries, Tensor keys, Tensor values, Tensor decays, Tensor rates, Tensor state",
            applyDeltaRule);
  table.add("lstm gru rnn_tanh rnn_relu",
            "Tensor input, Tensor[] hx, Tensor[] params, int has_biases, int num_layers, "
            "float dropout, int train, int bidirectional, int batch_first",
            applyLayers);
  table.add("quantized_lstm quantized_gru",
            "Tensor input, Tensor[] hx, list params, int has_biases, int num_layers, "
            "float dropout, int train, int bidirectional, int batch_first, ...",
            applyLayers);
  table.add("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell",
            "Tensor input, Tensor[] hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, "
            "Tensor? b_hh=None",
            applyCell);
  table.add("quantized::quantized_lstm_cell_dynamic quantized::quantized_gru_cell_dynamic "
            "quantized::quantized_rnn_tanh_cell_dynamic quantized::quantized_rnn_relu_cell_dynamic",
            "Tensor input, Tensor[] hx, any w_ih, any w_hh, ...", applyDynamicCell);
}
