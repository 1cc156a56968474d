// Finds the layers of a model, and those that must stay in float whatever the data.

#include "Origins.h"
#include "Recipe.h"
#include "llvm/Support/GlobPattern.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Role = Activation::Role;

/// A shorter sum costs less than converting its operands. A depthwise layer gains in any case,
/// since its time goes to moving its maps.
static constexpr int64_t kMinDepth = 16;
/// A table with fewer rows, such as one of positions, adds more error than it saves space.
static constexpr int64_t kMinTableRows = 1024;

bool Activation::hasWindowsAsTokens() const {
  constexpr int64_t kMaxOverlap = 3, kMinFilters = 128;
  return role == Role::ConvInput && llvm::all_of(readers, [](const Layer *reader) {
           auto conv = cast<ConvOp>(reader->op);
           SmallVector<Window> windows = conv.getWindows();
           return windows.size() == 1 && conv.getGroups() == 1 &&
                  windows[0].size <= kMaxOverlap * windows[0].step &&
                  reader->weights->getShape().front() >= kMinFilters;
         });
}

bool Layer::isDepthwise() const {
  auto conv = dyn_cast<ConvOp>(op);
  return conv && weights && conv.getGroups() > 1 && weights->getShape().back() == 1 &&
         weights->getShape().front() == conv.getGroups();
}

double Layer::countWork(const SymbolValues &sizes) const {
  auto found = dyn_cast<ProductOpInterface>(op);
  if (!found)
    return 0;
  double work = static_cast<double>(evaluateDim(product(getDims(found.getResult())), sizes)) *
                static_cast<double>(evaluateDim(found.getDepth(), sizes));
  for (auto loop = op->getParentOfType<LoopOp>(); loop; loop = loop->getParentOfType<LoopOp>()) {
    int64_t limit = evaluateDim(loop.getLimit().getValue(), sizes);
    work *= static_cast<double>(loop.getConditional() ? std::min(limit, kUsualLength) : limit);
  }
  return std::max(work, 0.0);
}

double Recipe::countWork() const {
  double total = 0;
  for (const Layer &layer : layers)
    total += layer.countWork(sizes);
  return total;
}

static bool isOrdinary(double weight) { return std::fabs(weight) < kMaskMagnitude; }

static std::optional<Tensor> matchEmbeddingTable(Operation *op) {
  auto gather = dyn_cast<GatherOp>(op);
  if (!gather || gather.getAxis() != 0 || getRank(gather.getInput()) != 2 ||
      !getElementTypeOrSelf(gather.getInput()).isF32())
    return std::nullopt;
  std::optional<Tensor> table = evaluateConstant(gather.getInput());
  // Whole numbers are indices or flags.
  if (!table || table->getShape()[0] < kMinTableRows || table->getShape()[1] < kMinDepth ||
      table->allOf([](double value) { return value == std::floor(value); }))
    return std::nullopt;
  return table;
}

/// The name between the quotes of `MatMul 'query'`.
static std::string getBareName(Operation *op) {
  std::string name = getNodeName(op);
  size_t quote = name.find('\'');
  return quote == std::string::npos ? name : name.substr(quote + 1, name.size() - quote - 2);
}

static LogicalResult keepFloat(Recipe &recipe, StringRef pattern) {
  Location loc = UnknownLoc::get(recipe.function.getContext());
  llvm::Expected<llvm::GlobPattern> glob = llvm::GlobPattern::create(pattern);
  if (!glob)
    return emitError(loc) << "--keep-float '" << pattern
                          << "': " << llvm::toString(glob.takeError());
  bool matches = false;
  for (Layer &layer : recipe.layers) {
    if (glob->match(getBareName(layer.op))) {
      layer.reasonForFloat = "--keep-float";
      matches = true;
    }
  }
  if (!matches)
    return emitError(loc) << "--keep-float '" << pattern << "' matches no layer; the first is '"
                          << getBareName(recipe.layers.front().op)
                          << "', and * stands for any text";
  return success();
}

static std::string findReasonForFloat(const Layer &layer, const DenseMap<Value, Origin> &origins,
                                      const QuantizerOptions &options) {
  if (layer.weights && !layer.weights->allOf(isOrdinary))
    return "its weights are infinite, NaN or a mask";
  auto product = dyn_cast_if_present<ProductOpInterface>(layer.op);
  if (!product)
    return "";
  if (origins.at(product.getLhs()) == Origin::Control ||
      origins.at(product.getRhs()) == Origin::Control)
    return "an operand is a mask or an index";
  if ((product.getDepth().getConstant().value_or(kMinDepth) < kMinDepth && !layer.isDepthwise()) ||
      getDims(product.getResult()).back() == 0)
    return "its sums are too short to gain from int8";
  if (options.hasInt4Weights && !(layer.weights && isa<DenseOp>(layer.op)))
    return "only a matrix of weights is stored in 4 bits";
  if (options.isDynamic && !layer.weights)
    return "a product of two activations needs calibration";
  return "";
}

static void addActivations(Recipe &recipe) {
  DenseMap<std::pair<Value, Role>, Activation *> known;
  for (Layer &layer : recipe.layers) {
    auto product = dyn_cast_if_present<ProductOpInterface>(layer.op);
    if (!product || !layer.isQuantized())
      continue;
    auto read = [&](Value value, Role role) {
      Activation *&activation = known[{value, role}];
      if (!activation)
        activation = &recipe.activations.emplace_back(Activation{value, role});
      activation->readers.push_back(&layer);
      return activation;
    };
    if (isa<ConvOp>(layer.op)) {
      // Bytes are padded, so that the producer can store them in place.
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

LogicalResult quantizer::findLayers(Recipe &recipe, const QuantizerOptions &options) {
  DenseMap<Value, Origin> origins = findOrigins(recipe.function);
  for (Operation *op : collectOps<Operation *>(recipe.function)) {
    auto product = dyn_cast<ProductOpInterface>(op);
    if (product)
      recipe.layers.push_back(
          {op, isa<BatchMatmulOp>(op) ? std::nullopt : evaluateConstant(product.getRhs())});
    else if (std::optional<Tensor> table = matchEmbeddingTable(op))
      recipe.layers.push_back({op, table});
  }
  if (recipe.layers.empty())
    return emitError(UnknownLoc::get(recipe.function.getContext()))
           << "the model has no product or embedding table to quantize";
  for (Layer &layer : recipe.layers) {
    layer.reasonForFloat = findReasonForFloat(layer, origins, options);
    if (isa<ConvOp>(layer.op) && !layer.weights)
      layer.reasonForFloat = "its filters are not constant";
  }
  for (const std::string &pattern : options.keepFloat)
    if (failed(keepFloat(recipe, pattern)))
      return failure();
  addActivations(recipe);
  return success();
}
