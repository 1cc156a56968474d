#include "Layers.h"

#include "quantc/Analysis/Int16Candidates.h"
#include "quantc/Dialect/Generation.h"
#include "llvm/Support/GlobPattern.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Role = Activation::Role;

/// With a smaller depth, quantizing the operands costs more than int8 saves. A depthwise layer
/// gains in any case, since it spends its time moving feature maps.
static constexpr int64_t kMinDepth = 16;
/// A table with fewer rows, such as one of positions, adds more error than it saves space.
static constexpr int64_t kMinTableRows = 1024;

static bool hasFiniteWeights(const Layer &layer) {
  auto isFinite = [](float weight) { return std::fabs(weight) < kMaskMagnitude; };
  return !layer.weights || countWeights(*layer.weights, isFinite) == layer.weights->size();
}

static std::optional<Tensor> matchEmbeddingTable(Operation *op) {
  auto gather = dyn_cast<GatherOp>(op);
  if (!gather || gather.getAxis() != 0 || getRank(gather.getInput()) != 2 ||
      !getElementTypeOrSelf(gather.getInput()).isF32())
    return std::nullopt;
  std::optional<Tensor> table = evaluateWeights(gather.getInput());
  // A table of whole numbers holds indices or flags, which must stay exact.
  if (!table || table->getShape()[0] < kMinTableRows || table->getShape()[1] < kMinDepth ||
      countWeights(*table, [](float value) { return value != std::floor(value); }) == 0)
    return std::nullopt;
  return table;
}

/// The experts' weights, as the one tall matrix that blocks are made of.
static std::optional<Tensor> matchExperts(Operation *op) {
  auto experts = dyn_cast<IndexedDenseOp>(op);
  std::optional<Tensor> stack = experts ? evaluateWeights(experts.getRhs()) : std::nullopt;
  if (!stack || stack->size() == 0)
    return std::nullopt;
  return BlockWeights::joinStack(*stack);
}

/// Returns `query` for the node name `MatMul 'query'`.
static std::string getBareName(Operation *op) {
  std::string name = getNodeName(op);
  size_t quote = name.find('\'');
  return quote == std::string::npos ? name : name.substr(quote + 1, name.size() - quote - 2);
}

static LogicalResult keepFloat(QuantConfig &config, StringRef pattern) {
  Location loc = UnknownLoc::get(config.function.getContext());
  llvm::Expected<llvm::GlobPattern> glob = llvm::GlobPattern::create(pattern);
  if (!glob)
    return emitError(loc) << "--keep-float '" << pattern
                          << "': " << llvm::toString(glob.takeError());
  bool matches = false;
  for (Layer &layer : config.layers) {
    if (glob->match(getBareName(layer.op))) {
      layer.reasonForFloat = "--keep-float";
      layer.mayUseInt16 = false;
      matches = true;
    }
  }
  if (!matches)
    return emitError(loc) << "--keep-float '" << pattern << "' matches no layer; the first is '"
                          << getBareName(config.layers.front().op)
                          << "', and * stands for any text";
  return success();
}

/// The value from which views, casts and padding make this one.
static Value skipMovements(Value value) {
  while (isa_and_present<ViewOpInterface, CastOp, PadOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Whether a decoder's convolution reads the new tokens after a state that holds earlier ones. If
/// its input were scaled as the model runs, each token's result would depend on later tokens.
static bool convolvesTokens(ProductOpInterface product) {
  auto function = product->getParentOfType<func::FuncOp>();
  auto joined = skipMovements(product.getLhs()).getDefiningOp<ConcatOp>();
  if (!isa<ConvOp>(product) || !joined)
    return false;
  Value earlier = skipMovements(joined.getInputs().front());
  return earlier.getDefiningOp<StateReadOp>() ||
         (isa<BlockArgument>(earlier) && findInput(function, InputRole::TokenIds));
}

static std::string findReasonForFloat(const Layer &layer, const DenseMap<Value, ValueKind> &kinds,
                                      const QuantizerOptions &options) {
  if (isa<IndexedDenseOp>(layer.op) && !options.blockBits)
    return "experts are quantized only in blocks, with --weights alone";
  auto product = dyn_cast_if_present<ProductOpInterface>(layer.op);
  if (!product)
    return "";
  if (kinds.at(product.getLhs()) == ValueKind::MaskOrIndex ||
      kinds.at(product.getRhs()) == ValueKind::MaskOrIndex)
    return "an operand is a mask or an index";
  if ((product.getDepth().getConstant().value_or(kMinDepth) < kMinDepth && !layer.isDepthwise()) ||
      getDims(product.getResult()).back() == 0)
    return "its sums are too short to gain from int8";
  if (convolvesTokens(product))
    return "a scale for all its positions would let later tokens change earlier ones";
  if (options.blockBits && !(layer.weights && isa<DenseOp>(layer.op)))
    return "only a matrix of weights is stored in " + std::to_string(options.blockBits) + " bits";
  if (options.isDynamic && !layer.weights)
    return "a product of two activations needs calibration";
  return "";
}

/// The products whose results choose experts. They are small, and an error there sends a token
/// through other weights altogether.
static DenseSet<Operation *> findRouters(func::FuncOp function) {
  SetVector<Value> sources;
  for (IndexedDenseOp op : collectOps<IndexedDenseOp>(function))
    sources.insert(op.getIndices());
  DenseSet<Operation *> routers;
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (isa_and_present<ProductOpInterface>(op))
      routers.insert(op);
    else if (op)
      sources.insert_range(op->getOperands());
  }
  return routers;
}

static bool suitsInt16(const Layer &layer, const Int16Candidates &candidates) {
  auto product = dyn_cast<ProductOpInterface>(layer.op);
  if (!product || candidates.findObstacle(product))
    return false;
  // `--generate` may later turn an input into a cache, as it does with an encoder's keys.
  return layer.weights || !isa<BlockArgument>(skipMovements(product.getRhs()));
}

static void addActivations(QuantConfig &config) {
  DenseMap<std::pair<Value, Role>, Activation *> known;
  for (Layer &layer : config.layers) {
    auto product = dyn_cast_if_present<ProductOpInterface>(layer.op);
    if (!product || !layer.isQuantized())
      continue;
    auto read = [&](Value value, Role role) {
      Activation *&activation = known[{value, role}];
      if (!activation)
        activation = &config.activations.emplace_back(Activation{value, role});
      activation->consumers.push_back(&layer);
      return activation;
    };
    if (isa<ConvOp>(layer.op)) {
      // Quantize before padding, so that the producer can store straight into the padded tensor.
      auto pad = product.getLhs().getDefiningOp<PadOp>();
      bool padsPositions = pad && evaluateScalar(pad.getFill()) == 0 &&
                           getDims(pad).front() == getDims(pad.getInput()).front() &&
                           getDims(pad).back() == getDims(pad.getInput()).back();
      layer.lhs = read(padsPositions ? pad.getInput() : product.getLhs(), Role::ConvInput);
    } else {
      layer.lhs = read(product.getLhs(), layer.weights ? Role::DenseInput : Role::LeftOperand);
    }
    if (!layer.weights)
      layer.rhs = read(product.getRhs(), Role::RightOperand);
  }
}

LogicalResult qc::verifyFloatModel(func::FuncOp function) {
  for (Operation *op : collectOps<Operation *>(function)) {
    auto product = dyn_cast<ProductOpInterface>(op);
    if (isa<QuantizeOp, DequantizeOp, BlockDenseOp>(op) || (product && product.isInteger()))
      return emitError(op->getLoc()) << "the model is already quantized; compile it as it is, or "
                                        "quantize its float original";
  }
  return success();
}

LogicalResult quantizer::findLayers(QuantConfig &config, const QuantizerOptions &options) {
  DenseMap<Value, ValueKind> kinds = classifyValues(config.function);
  for (Operation *op : collectOps<Operation *>(config.function)) {
    auto product = dyn_cast<ProductOpInterface>(op);
    if (product)
      config.layers.push_back(
          {op, isa<BatchMatmulOp>(op) ? std::nullopt : evaluateWeights(product.getRhs())});
    else if (std::optional<Tensor> table = matchEmbeddingTable(op))
      config.layers.push_back({op, table});
    else if (std::optional<Tensor> stack = matchExperts(op))
      config.layers.push_back({op, stack});
  }
  if (config.layers.empty())
    return emitError(UnknownLoc::get(config.function.getContext()))
           << "the model has no product or embedding table to quantize";
  Int16Candidates candidates(config.function);
  DenseSet<Operation *> routers = findRouters(config.function);
  for (Layer &layer : config.layers) {
    bool isFinite = hasFiniteWeights(layer);
    layer.mayUseInt16 = isFinite && suitsInt16(layer, candidates);
    layer.reasonForFloat = isFinite ? findReasonForFloat(layer, kinds, options)
                                    : "its weights are infinite, NaN or a mask";
    if (isa<ConvOp>(layer.op) && !layer.weights)
      layer.reasonForFloat = "its filters are not constant";
    if (routers.contains(layer.op)) {
      layer.reasonForFloat = "it chooses the experts";
      layer.mayUseInt16 = false;
    }
  }
  for (const std::string &pattern : options.keepFloat)
    if (failed(keepFloat(config, pattern)))
      return failure();
  addActivations(config);
  return success();
}
