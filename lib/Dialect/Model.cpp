#include "quantc/Dialect/Model.h"

#include "mlir/IR/AttrTypeSubElements.h"
#include "quantc/Dialect/Generation.h"

#include <set>

using namespace mlir;
using namespace mlir::qc;

func::FuncOp qc::getModelFunction(ModuleOp module) {
  auto functions = module.getOps<func::FuncOp>();
  if (llvm::hasSingleElement(functions) && (*functions.begin()).getBody().hasOneBlock())
    return *functions.begin();
  emitError(module.getLoc(), "a model must be exactly one function, of one block");
  return {};
}

std::string qc::getInputName(func::FuncOp function, unsigned index) {
  auto name = function.getArgAttrOfType<StringAttr>(index, kNameAttr);
  return name ? name.str() : "input_" + std::to_string(index);
}

std::string qc::getOutputName(func::FuncOp function, unsigned index) {
  auto name = function.getResultAttrOfType<StringAttr>(index, kNameAttr);
  return name ? name.str() : "output_" + std::to_string(index);
}

std::string qc::getNodeName(Location loc) {
  auto named = loc->findInstanceOf<NameLoc>();
  return named ? named.getName().str() : "";
}

std::string qc::getNodeName(Operation *op) {
  std::string name = getNodeName(op->getLoc());
  return name.empty() ? op->getName().getStringRef().str() : name;
}

Dims qc::getGivenDims(func::FuncOp function, unsigned input) {
  auto given = function.getArgAttrOfType<DimsAttr>(input, kGivenSizesAttr);
  return given ? given.toDims() : getDims(function.getArgument(input));
}

std::map<std::string, SymbolSource> qc::getSymbolSources(func::FuncOp function) {
  std::map<std::string, SymbolSource> sources;
  for (BlockArgument input : function.getArguments())
    for (auto [axis, dim] : llvm::enumerate(getGivenDims(function, input.getArgNumber())))
      if (std::optional<StringRef> name = dim.getSymbol())
        sources.try_emplace(name->str(),
                            SymbolSource{input.getArgNumber(), static_cast<unsigned>(axis)});
  return sources;
}

std::map<std::string, Dims> qc::getBroadcastSymbols(func::FuncOp function) {
  std::map<std::string, SymbolSource> sources = getSymbolSources(function);
  std::map<std::string, Dims> symbols;
  for (BlockArgument input : function.getArguments())
    for (auto [dim, given] :
         llvm::zip(getDims(input), getGivenDims(function, input.getArgNumber())))
      if (std::optional<StringRef> name = dim.getSymbol();
          name && dim != given && !sources.count(name->str()))
        symbols[name->str()].push_back(given);
  for (JoinSizesOp join : function.getOps<JoinSizesOp>())
    symbols[join.getSymbol().str()] = join.getMembers().toDims();
  return symbols;
}

static LogicalResult verifyTensor(Value value) {
  Type type = isa<OpResult>(value) ? getContents(value.getType()) : value.getType();
  Type element = getElementTypeOrSelf(type);
  bool isSupportedInteger =
      element.isInteger() && !element.isSignedInteger() &&
      llvm::is_contained({1U, 8U, 16U, 32U, 64U}, element.getIntOrFloatBitWidth());
  if (!namesDynamicSizes(type) || !(isReal(element) || isHalf(element) || isSupportedInteger))
    return emitError(value.getLoc()) << "type " << value.getType() << " is not a qc tensor";
  if (getRank(value) > kMaxRank)
    return emitError(value.getLoc())
           << "rank " << getRank(value) << " is above the limit of " << kMaxRank;
  // The number of elements is the product of the sizes, multiplied out.
  int64_t factors = 1;
  for (const Dim &dim : getDims(value))
    if (factors *= std::max<int64_t>(dim.countFactors(), 1); factors > kMaxSizeFactors)
      return emitError(value.getLoc()) << "the shape is an expression of more than "
                                       << kMaxSizeFactors << " factors; --dim can fix a size";
  return success();
}

bool qc::hasResolvedAxis(Operation *op) {
  if (!isa<BiasAddOp, RequantizeOp>(op) || getRank(op->getOperand(1)) == 0)
    return true;
  std::optional<int64_t> axis = findAxis(op);
  return axis && getDims(op->getResult(0))[*axis] == getDims(op->getOperand(1))[0];
}

static bool handlesItsHalves(Operation *op) {
  auto types = llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes());
  auto hasHalves = [](Type type) { return isHalf(getElementTypeOrSelf(type)); };
  auto hasSingles = [](Type type) { return getElementTypeOrSelf(type).isF32(); };
  return llvm::none_of(types, hasHalves) ||
         isa<ConstantOp, ViewOpInterface, IfOp, RaggedLoopOp, YieldOp, func::ReturnOp>(op) ||
         isStateOp(op) || isa<GatherOp, BlockDenseOp>(op) ||
         (isa<CastOp>(op) && (llvm::any_of(types, hasSingles) || llvm::all_equal(types)));
}

LogicalResult qc::verifyExecutable(Operation *op) {
  if (isa<GetAttrOp, SetAttrOp>(op))
    return emitError(op->getLoc(), "module state is unresolved; run qc-inline-qparams");
  if (isa<KernelOp>(op))
    return emitError(op->getLoc(), "'qc.kernel' belongs to code generation, not to a model");
  if (auto state = dyn_cast<StateOp>(op); state && state.getPacked())
    return emitError(op->getLoc(), "a packed state belongs to code generation, not to a model");
  if (auto loop = dyn_cast<RaggedLoopOp>(op); loop && loop.isBatchLoop())
    return emitError(op->getLoc(), "a batch loop belongs to code generation, not to a model");
  if (!isa<func::ReturnOp>(op) && !isa_and_present<QCDialect>(op->getDialect()))
    return emitError(op->getLoc()) << "'" << op->getName() << "' is not a qc op";
  if (!handlesItsHalves(op))
    return emitError(op->getLoc(), "f16 and bf16 can only be viewed, or cast to and from f32");
  if (!hasResolvedAxis(op))
    return emitError(op->getLoc())
           << "no channel axis of " << formatDims(getDims(op->getResult(0)))
           << " is set for parameters of shape " << formatDims(getDims(op->getOperand(1)))
           << "; run qc-fix-dense-axes";
  return success(
      llvm::all_of(op->getResults(), [](Value v) { return succeeded(verifyTensor(v)); }));
}

LogicalResult qc::verifyInputs(func::FuncOp function) {
  for (BlockArgument input : function.getArguments()) {
    if (failed(verifyTensor(input)))
      return failure();
    Attribute attribute = function.getArgAttr(input.getArgNumber(), kGivenSizesAttr);
    auto given = dyn_cast_if_present<DimsAttr>(attribute);
    auto isSimple = [](const Dim &size, const Dim &wide) {
      return size == wide || size.getSymbol() || size.getConstant() >= 0;
    };
    if (attribute && !(given && llvm::equal(given.toDims(), getDims(input), isSimple)))
      return emitError(input.getLoc())
             << kGivenSizesAttr << " must have a symbol, a number or the same size for each of "
             << formatDims(getDims(input));
  }
  return success();
}

namespace {
/// Checks that each symbol is bound once, and is used only where it has its value.
class SymbolScopes {
public:
  explicit SymbolScopes(func::FuncOp function) {
    visible.insert_range(llvm::make_first_range(getSymbolSources(function)));
    visible.insert_range(llvm::make_first_range(getBroadcastSymbols(function)));
    taken = visible;
  }

  LogicalResult verify(Block &block) {
    SmallVector<StringRef> own;
    auto reveal = [&](Operation *op) {
      if (auto binding = dyn_cast<BindingOpInterface>(op)) {
        llvm::append_range(own, binding.getBoundSymbols());
        visible.insert_range(binding.getBoundSymbols());
      }
    };
    for (Operation &op : block) {
      if (failed(verifyExecutable(&op)) || failed(claim(&op)) ||
          failed(verifyUses(op.getLoc(), op.getAttrDictionary())))
        return failure();
      if (isa<LoopOp, RaggedLoopOp>(op))
        reveal(&op);
      for (Region &region : op.getRegions())
        if (failed(verify(region.front())))
          return failure();
      reveal(&op);
      if (auto loop = dyn_cast<RaggedLoopOp>(op))
        for (StringRef name : loop.getBoundSymbols())
          visible.erase(name);
      for (Type type : op.getResultTypes())
        if (failed(verifyUses(op.getLoc(), type)))
          return failure();
    }
    for (StringRef name : own)
      visible.erase(name);
    return success();
  }

  template <typename AttributeOrType>
  LogicalResult verifyUses(Location loc, AttributeOrType user) {
    std::optional<std::string> unbound;
    user.walk([&](DimAttr dim) {
      dim.getValue().walk([&](const Dim::Atom &atom) {
        if (atom.kind == Dim::Atom::Kind::Symbol && !visible.contains(atom.name))
          unbound = atom.name;
      });
    });
    if (unbound)
      return emitError(loc) << "'" << *unbound << "' is not the size of any input"
                            << (taken.contains(*unbound) ? ", and is not bound here" : "");
    return success();
  }

private:
  LogicalResult claim(Operation *op) {
    if (auto binding = dyn_cast<BindingOpInterface>(op))
      for (StringRef name : binding.getBoundSymbols())
        if (!taken.insert(name).second)
          return emitError(op->getLoc()) << "the symbol '" << name << "' is bound twice";
    return success();
  }

  llvm::StringSet<> visible, taken;
};
} // namespace

LogicalResult qc::verifyModel(func::FuncOp function) {
  if (failed(verifyInputs(function)) || failed(verifyGenerator(function)))
    return failure();
  SymbolScopes scopes(function);
  for (Value input : function.getArguments())
    if (failed(scopes.verifyUses(input.getLoc(), input.getType())))
      return failure();
  return scopes.verify(function.front());
}

llvm::StringSet<> qc::getLateSymbols(func::FuncOp function) {
  llvm::StringSet<> symbols;
  function.walk([&](BindingOpInterface op) { symbols.insert_range(op.getBoundSymbols()); });
  return symbols;
}

SmallVector<std::string> qc::findSymbols(const Dim &dim, const llvm::StringSet<> &symbols) {
  std::set<std::string> found;
  dim.walk([&](const Dim::Atom &atom) {
    if (atom.kind == Dim::Atom::Kind::Symbol && symbols.contains(atom.name))
      found.insert(atom.name);
  });
  return llvm::to_vector(found);
}

bool qc::isCheckedAtStart(RequireOp op, const llvm::StringSet<> &lateSymbols) {
  return isa<func::FuncOp>(op->getParentOp()) &&
         findSymbols(op.getMargin().getValue(), lateSymbols).empty();
}

std::optional<int64_t> qc::findUpperBound(func::FuncOp function, const Dim &dim) {
  if (std::optional<int64_t> constant = dim.getConstant())
    return constant;
  std::optional<int64_t> best;
  if (std::optional<StringRef> name = dim.getSymbol()) {
    if (Dims given = getBroadcastSymbols(function)[name->str()]; !given.empty()) {
      auto bounds = llvm::map_to_vector(
          given, [&](const Dim &each) { return findUpperBound(function, each); });
      if (!llvm::is_contained(bounds, std::nullopt))
        best = *llvm::max_element(bounds);
    }
  }
  for (RequireOp require : function.getOps<RequireOp>())
    if (std::optional<int64_t> bound = (require.getMargin().getValue() + dim).getConstant())
      best = std::min(*bound, best.value_or(*bound));
  return best;
}

bool qc::hasOpenSize(Operation *op) {
  auto isOpenType = [](Type type) { return !cast<ShapedType>(type).hasStaticShape(); };
  auto isOpen = [](DimAttr size) { return !size.getValue().getConstant(); };
  auto holdsOpen = [&](NamedAttribute attribute) {
    if (auto list = dyn_cast<DimsAttr>(attribute.getValue()))
      return llvm::any_of(list.getElements(), isOpen);
    auto size = dyn_cast<DimAttr>(attribute.getValue());
    return size && isOpen(size);
  };
  return llvm::any_of(op->getResultTypes(), isOpenType) ||
         llvm::any_of(op->getAttrDictionary(), holdsOpen);
}

/// The replacer must not outlive `substitute`.
static AttrTypeReplacer makeSizeReplacer(function_ref<Dim(const Dim &)> substitute) {
  AttrTypeReplacer replacer;
  replacer.addReplacement(
      [=](DimAttr dim) { return DimAttr::get(dim.getContext(), substitute(dim.getValue())); });
  replacer.addReplacement([=](RankedTensorType type) -> std::pair<Type, WalkResult> {
    if (type.hasStaticShape())
      return {type, WalkResult::skip()};
    return {getTensorType(llvm::map_to_vector(getDims(type), substitute), type.getElementType()),
            WalkResult::skip()};
  });
  return replacer;
}

bool qc::substituteSizes(Operation *op, function_ref<Dim(const Dim &)> substitute) {
  bool changed = false;
  auto substituteAndCompare = [&](const Dim &size) {
    Dim result = substitute(size);
    changed |= result != size;
    return result;
  };
  makeSizeReplacer(substituteAndCompare)
      .replaceElementsIn(op, /*replaceAttrs=*/true, /*replaceLocs=*/false, /*replaceTypes=*/true);
  return changed;
}

void qc::substituteAtom(func::FuncOp function, const Dim::Atom &atom, const Dim &value) {
  auto substitute = [&](const Dim &dim) { return dim.substitute(atom, value); };
  AttrTypeReplacer replacer = makeSizeReplacer(substitute);
  function.walk([&](Operation *op) {
    if (atom.kind == Dim::Atom::Kind::Symbol || !isa<RequireOp>(op))
      replacer.replaceElementsIn(op, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                 /*replaceTypes=*/true);
  });
}
