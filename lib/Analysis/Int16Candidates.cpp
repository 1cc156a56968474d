#include "quantc/Analysis/Int16Candidates.h"

#include "quantc/Dialect/Generation.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::qc;

/// Rounding a row and scaling its sums takes as long as int16 saves on this many columns, and on
/// this many terms.
static constexpr int64_t kFewestColumns = 24, kFewestTerms = 24;
/// With this many terms, a usual element of a row keeps only 7 bits.
static constexpr int64_t kMostTerms = int64_t{1} << 16;

/// Winograd's kernel gains from these many channels times columns, if the columns fill a vector.
static constexpr int64_t kFewestWinogradWeights = 512, kFewestWinogradColumns = 16;

static bool isNarrow(ProductOpInterface product) {
  auto conv = dyn_cast<ConvOp>(product.getOperation());
  Dim columns = Dim::floorDiv(getDims(product.getResult()).back(), conv ? conv.getGroups() : 1);
  if (conv && conv.getWinograd())
    return (columns - kFewestWinogradColumns).isKnownNegative() ||
           (columns * getDims(conv.getRhs()).back() - kFewestWinogradWeights).isKnownNegative();
  // Windows that overlap are copied before they are rounded, which takes as long again.
  bool overlaps = conv && llvm::any_of(conv.getWindows(), [](const Window &window) {
                    return window.size > window.step;
                  });
  return (columns - kFewestColumns * (overlaps ? 2 : 1)).isKnownNegative() ||
         (product.getDepth() - kFewestTerms).isKnownNegative();
}

/// The op from whose result views and casts make this value. Null for an argument.
static Operation *findSource(Value value) {
  while (isa_and_present<ViewOpInterface, CastOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp();
}

/// A logarithm, such as that of a mel spectrum, magnifies values that are tiny beside the rest of
/// their row. One scale for the row would round those to zero. The search ends at functions whose
/// result hardly changes if such a value becomes zero.
static DenseSet<Value> findLogarithmSources(func::FuncOp function) {
  SetVector<Value> sources;
  function.walk([&](LogOp op) { sources.insert(op->getOperand(0)); });
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *op = sources[next].getDefiningOp();
        op && !isa<ExpOp, TanhOp, ErfOp, GeluOp, SoftmaxOp, LayerNormOp>(op))
      sources.insert_range(op->getOperands());
  return {sources.begin(), sources.end()};
}

/// A distance is often the root of `x * x + y * y - 2 * x * y`, which a rounded product could make
/// negative. The search ends at a square, which cannot be.
static DenseSet<Value> findRootSources(func::FuncOp function) {
  SetVector<Value> sources;
  function.walk([&](SqrtOp op) { sources.insert(op->getOperand(0)); });
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    bool isSquare = isa_and_present<MulOp>(op) && llvm::all_equal(op->getOperands());
    if (!isSquare && isa_and_present<ViewOpInterface, AddOp, SubOp, MulOp, MulAddOp, DivOp, NegOp,
                                     MaxOp, MinOp, BiasAddOp>(op))
      sources.insert_range(op->getOperands());
  }
  return {sources.begin(), sources.end()};
}

Int16Candidates::Int16Candidates(func::FuncOp function)
    : function(function), kinds(classifyValues(function)),
      logarithmSources(findLogarithmSources(function)), rootSources(findRootSources(function)) {}

bool Int16Candidates::attendsToCache(ProductOpInterface product) const {
  // Before a decoder is a generator, its cache is an input that the new keys are joined to.
  if (auto join = dyn_cast_if_present<ConcatOp>(findSource(product.getRhs()));
      join && !findSource(join.getInputs().front()) &&
      !getDims(join.getInputs().front())[join.getAxis()].getConstant())
    return true;
  // GroupQueryAttention places the new keys in a branch, and the model returns the result.
  if (Operation *source = findSource(product.getRhs());
      isa_and_present<IfOp, ScatterOp>(source) &&
      llvm::is_contained(
          llvm::map_range(function->getRegion(0).front().back().getOperands(), findSource), source))
    return true;
  if (!isGenerator(function) || kinds.at(product.getRhs()) == ValueKind::Constant)
    return false;
  // A first run may read its keys before they are in a cache, but must give the same bits.
  TokenCounts tokens = TokenCounts::of(function);
  llvm::StringSet<> symbols = {*tokens.past.getSymbol(), *tokens.count.getSymbol()};
  auto countsTokens = [&](const Dim &size) { return !findSymbols(size, symbols).empty(); };
  return isStateRead(findSource(product.getRhs())) ||
         llvm::any_of(product->getOperands(),
                      [&](Value operand) { return llvm::any_of(getDims(operand), countsTokens); });
}

std::optional<StringRef> Int16Candidates::findObstacle(ProductOpInterface product) const {
  if (isNarrow(product))
    return "it is too narrow to gain from int16";
  if ((kMostTerms - product.getDepth()).isKnownNegative())
    return "its sums are too long for int16";
  ValueKind lhs = kinds.at(product.getLhs()), rhs = kinds.at(product.getRhs());
  if (lhs == ValueKind::MaskOrIndex || rhs == ValueKind::MaskOrIndex)
    return "an operand is a mask or an index";
  if (logarithmSources.contains(product.getResult()))
    return "a logarithm would magnify the rounding of its small results";
  if (rootSources.contains(product.getResult()))
    return "a square root would magnify the rounding of its small results";
  if (attendsToCache(product))
    return "it attends to a cache, which holds floats";
  if (rhs != ValueKind::Constant) {
    // Each element of the right operand would be rounded, to be multiplied only a few times.
    constexpr int64_t kFewestRows = 8;
    if (isa<BatchMatmulOp>(product) &&
        (getDims(product.getLhs()).end()[-2] - kFewestRows).isKnownNegative())
      return "it has too few rows to gain from int16";
    return std::nullopt;
  }
  // A generator waits for its weights, and blocks of 4 bits would grow fourfold.
  auto weights = dyn_cast_if_present<DequantizeOp>(findSource(product.getRhs()));
  if (weights && getElementTypeOrSelf(weights.getInput()).isInteger(8) &&
      (isGenerator(function) || product.getRhs().getDefiningOp<ReshapeOp>()))
    return "its weights are narrower as they are";
  return std::nullopt;
}

/// Whether the value is a softmax's result, perhaps rounded, masked or moved.
static bool holdsProbabilities(Value value) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (isa_and_present<SoftmaxOp>(op))
      return true;
    if (op && (isa<ViewOpInterface, ConcatOp>(op) || op->hasTrait<Pointwise>()))
      sources.insert_range(op->getOperands());
  }
  return false;
}

void qc::roundToInt16(ProductOpInterface product) {
  // Where the terms are tokens, a column's scale would let a hidden token change the result.
  bool sumsTokens =
      holdsProbabilities(product.getLhs()) ||
      (!product.getDepth().getConstant() && getDims(product.getResult()).back().getConstant());
  bool isPerTerm = sumsTokens && !isa<ConvOp>(product) &&
                   !isa_and_present<ConstantOp>(findSource(product.getRhs()));
  product.setInt16(isPerTerm ? Int16Scales::PerTerm : Int16Scales::PerColumn);
}
