#include "quantc/Analysis/PositionFormulas.h"

#include "quantc/Dialect/Generation.h"
#include "quantc/Interpreter/Interpreter.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;

static Formula fromInteger(const Dim &integer) {
  return {integer.str(), integer, integer.getConstant()};
}

static Formula fromElement(const Tensor &tensor, int64_t index) {
  if (!tensor.getElementType().isF32() && !tensor.getElementType().isInteger())
    return {"bits " + std::to_string(tensor.getInt(index))};
  if (!tensor.isFloat())
    return fromInteger(tensor.getInt(index));
  constexpr double kLargestExact = 1 << 24;
  double number = tensor.getFloat(index);
  if (std::abs(number) <= kLargestExact && number == std::floor(number))
    return fromInteger(static_cast<int64_t>(number));
  return {llvm::formatv("{0:E17}", number), std::nullopt, number};
}

/// The constant `a`, if `formula` is `a * symbol` plus something without that symbol.
static std::optional<int64_t> findSlope(const Dim &formula, const Dim &symbol) {
  Dim rest = formula.substitute(Dim::Atom::symbol(*symbol.getSymbol()), 0);
  return formula == rest ? 0
                         : (formula - rest).divideExactly(symbol).value_or(symbol).getConstant();
}

bool qc::hasConstantAttributes(Operation *op) {
  bool areConstant = true;
  op->getAttrDictionary().walk(
      [&](DimAttr size) { areConstant &= size.getValue().getConstant().has_value(); });
  return areConstant;
}

PositionFormulas::PositionFormulas(func::FuncOp generator)
    : count(getDims(generator.getArgument(0)).front()),
      past(getDims(generator.getArgument(1)).front()),
      contextLength(generator->getAttrOfType<IntegerAttr>(kContextAttr).getValue().getSExtValue()) {
  generator.walk([&](IfOp branch) {
    for (StringRef symbol : branch.getBoundSymbols())
      branches[symbol] = branch;
  });
}

/// The pairs of `past` and `count` that fit the context form a triangle, so a linear margin holds
/// for all of them if it holds at the three corners.
bool PositionFormulas::holdsInContext(const Dim &margin) const {
  int64_t offset = 0, perPast = 0, perCount = 0;
  for (const auto &[monomial, coefficient] : margin.getTerms()) {
    Dim factor = monomial.size() == 1 ? Dim(monomial.front()) : 0;
    if (!monomial.empty() && factor != past && factor != count)
      return false;
    (monomial.empty() ? offset : factor == past ? perPast : perCount) = coefficient;
  }
  auto holdsAt = [&](const Dim &earlier, const Dim &fresh) {
    return (earlier * perPast + fresh * perCount + offset).isKnownNonNegative();
  };
  return holdsAt(0, 1) && holdsAt(0, contextLength) && holdsAt(contextLength - 1, 1);
}

Dim PositionFormulas::dropClamps(const Dim &size) const {
  return size.substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
    bool isMin = atom.kind == Dim::Atom::Kind::Min;
    if (!isMin && atom.kind != Dim::Atom::Kind::Max)
      return std::nullopt;
    Dim lhs = dropClamps(*atom.lhs), rhs = dropClamps(*atom.rhs);
    if (holdsInContext(lhs - rhs))
      return isMin ? rhs : lhs;
    if (holdsInContext(rhs - lhs))
      return isMin ? lhs : rhs;
    return isMin ? Dim::min(lhs, rhs) : Dim::max(lhs, rhs);
  });
}

Dim PositionFormulas::normalize(const Dim &size) const {
  return dropClamps(size).substitute(Dim::Atom::symbol(*past.getSymbol()), total - count);
}

Dims PositionFormulas::getSizes(Value value) const {
  return llvm::map_to_vector<4>(getDims(value), [&](const Dim &size) { return normalize(size); });
}

Dim PositionFormulas::resolve(const Dim &size) {
  return dropClamps(size).substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
    Dim symbol(atom);
    if (symbol == total)
      return run.past + run.count;
    if (symbol == past || symbol == count)
      return symbol == past ? run.past : run.count;
    if (IfOp branch = branches.lookup(atom.name))
      return resolveChosenSize(branch, atom.name);
    return std::nullopt;
  });
}

/// The symbol may have another value in each run, so it is named after what it depends on.
Dim PositionFormulas::resolveChosenSize(IfOp branch, const std::string &symbol) {
  SmallVector<Formula> parts = {at(branch.getCondition(), {})};
  for (Region &region : branch->getRegions())
    parts.push_back(fromInteger(resolve(branch.getBindings(region).at(symbol))));
  if (parts[0].constant)
    return *parts[parts[0].constant == 0 ? 2 : 1].integer;
  return *chosenSizes.insert(Dim::symbol(apply(branch, parts).text)).first;
}

Dim PositionFormulas::flatten(const Position &position) {
  return qc::flatten(position, [&](const Dim &size) { return resolve(size); });
}

Dim PositionFormulas::makeAnyPosition(int64_t axis) const {
  return Dim::symbol(llvm::formatv("any {0}.{1}", depth, axis).str());
}

Formula PositionFormulas::apply(Operation *op, ArrayRef<Formula> arguments) {
  std::string list;
  for (const Formula &argument : arguments)
    list += argument.text + ";";
  size_t number = applications.try_emplace({op, list}, applications.size()).first->second;
  return {"#" + std::to_string(number)};
}

Formula PositionFormulas::evaluate(Value value, const Index &index, const Run &given) {
  run = given;
  return at(value, index);
}

Formula PositionFormulas::evaluate(OpOperand &operand, const Index &index, const Run &given) {
  run = given;
  return atOperand(operand, *findAxisMap(operand.getOwner()), index);
}

Formula PositionFormulas::at(Value value, const Index &index) {
  constexpr int kMaxDepth = 100;
  if (auto found = switched.find(value); found != switched.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  if (!op || depth == kMaxDepth)
    return makeUnknown();
  std::pair<void *, Dims> key = {value.getAsOpaquePointer(), {run.past, run.count, depth}};
  for (const Position &position : index)
    key.second.push_back(flatten(position));
  if (auto found = known.find(key); found != known.end())
    return found->second;

  llvm::SaveAndRestore deeper(depth, depth + 1);
  auto branch = dyn_cast<IfOp>(op);
  if (!branch)
    return known[key] = evaluateOp(op, index);
  SmallVector<Formula> parts = {at(branch.getCondition(), {})};
  for (Region &region : op->getRegions())
    parts.push_back(
        at(region.front().back().getOperand(cast<OpResult>(value).getResultNumber()), index));
  if (parts[0].constant || parts[1].text == parts[2].text)
    return known[key] = parts[parts[0].constant == 0 ? 2 : 1];
  return known[key] = apply(op, parts);
}

Formula PositionFormulas::along(Value value, Index index, int64_t axis, const Dim &position) {
  index[axis] = {{position, getSizes(value)[axis]}};
  return at(value, index);
}

Formula PositionFormulas::atOperand(OpOperand &operand, const AxisMap &map, const Index &index) {
  Dims resultSizes = getSizes(operand.getOwner()->getResult(0));
  Index own;
  SmallVector<Formula> mixedSizes;
  for (auto [axis, size] : llvm::zip(llvm::seq(kMaxRank), getSizes(operand.get()))) {
    std::optional<int64_t> resultAxis = map.getResultAxis(operand.getOperandNumber(), axis);
    if (size == 1) {
      own.emplace_back();
    } else if (!resultAxis) {
      own.push_back({{makeAnyPosition(axis), size}});
      mixedSizes.push_back(fromInteger(resolve(size)));
    } else if (size == resultSizes[*resultAxis]) {
      own.push_back(index[*resultAxis]);
    } else {
      // Only a run knows whether this open size is 1.
      return makeUnknown();
    }
  }
  Formula element = at(operand.get(), own);
  if (mixedSizes.empty())
    return element;
  mixedSizes.push_back(element);
  return apply(operand.getOwner(), mixedSizes);
}

Formula PositionFormulas::evaluateOp(Operation *op, const Index &index) {
  return TypeSwitch<Operation *, Formula>(op)
      .Case([&](IotaOp) { return fromInteger(flatten(index[0])); })
      .Case([&](SizesOp list) {
        std::optional<int64_t> place = index.empty() ? 0 : flatten(index[0]).getConstant();
        Dims values = list.getValues().toDims();
        return place && static_cast<size_t>(*place) < values.size()
                   ? fromInteger(resolve(values[*place]))
                   : makeUnknown();
      })
      .Case([&](SliceOp view) {
        Dim start = resolve(view.getStart().getValue());
        return along(view.getInput(), index, view.getAxis(),
                     start + flatten(index[view.getAxis()]) * view.getStep());
      })
      .Case([&](ConstantOp constant) { return evaluateConstant(constant, index); })
      .Case([&](ReshapeOp view) {
        std::optional<Index> own = reshapeIndex(index, getSizes(view.getInput()),
                                                [&](const Dim &size) { return resolve(size); });
        return own ? at(view.getInput(), *own) : makeUnknown();
      })
      .Case([&](ConcatOp concat) { return evaluateConcat(concat, index); })
      .Case([&](GatherOp gather) { return evaluateGather(gather, index); })
      .Case([&](ScatterOp scatter) { return evaluateScatter(scatter, index); })
      .Default([&](Operation *) {
        return op->hasTrait<Reduction>() || isa<RunningSumOp>(op) ? evaluateReduction(op, index)
                                                                  : evaluateMapped(op, index);
      });
}

/// Whether all elements above the diagonal of a matrix are the same, as in a stored causal mask.
static bool isUniformAboveDiagonal(const Tensor &matrix) {
  int64_t columns = matrix.getShape().back();
  ArrayRef<char> bytes = matrix.getBytes();
  size_t width = bytes.size() / matrix.size();
  for (int64_t i : llvm::seq(matrix.size()))
    if (i % columns > i / columns && bytes.slice(i * width, width) != bytes.slice(width, width))
      return false;
  return true;
}

Formula PositionFormulas::evaluateConstant(ConstantOp op, const Index &index) {
  Tensor tensor = Tensor::fromAttr(op.getValue());
  if (tensor.size() == 0)
    return makeUnknown();
  Dims place = llvm::map_to_vector<4>(index, [&](const Position &each) { return flatten(each); });
  Dim flat = 0;
  for (auto [size, position] : llvm::zip_equal(tensor.getShape(), place))
    flat = flat * size + (size == 1 ? 0 : position);
  if (op.getValue().isSplat())
    flat = 0;
  if (std::optional<int64_t> offset = flat.getConstant())
    return *offset >= 0 && *offset < tensor.size() ? fromElement(tensor, *offset) : makeUnknown();
  ArrayRef<int64_t> matrix = tensor.getShape().take_back(2);
  if (matrix.size() == 2 && matrix[0] * matrix[1] == tensor.size() && matrix[1] > 1 &&
      sizes.isNonNegative(place.back() - place[place.size() - 2] - 1) &&
      isUniformAboveDiagonal(tensor))
    return fromElement(tensor, 1);
  return apply(op, fromInteger(flat));
}

Formula PositionFormulas::evaluateConcat(ConcatOp op, const Index &index) {
  int64_t axis = op.getAxis();
  Dim position = flatten(index[axis]);
  SmallVector<Formula> candidates, positions;
  for (Value input : op.getInputs()) {
    Dim next = position - resolve(getDims(input)[axis]);
    if (!sizes.isNonNegative(next) && !sizes.isNonNegative(-1 - position)) {
      candidates.push_back(along(input, index, axis, position));
      positions.append({fromInteger(position), fromInteger(next)});
    }
    position = next;
  }
  if (candidates.empty())
    return makeUnknown();
  if (llvm::all_equal(llvm::map_range(candidates, std::mem_fn(&Formula::text))))
    return candidates.front();
  candidates.append(positions);
  return apply(op, candidates);
}

Formula PositionFormulas::evaluateGather(GatherOp op, const Index &index) {
  int64_t axis = op.getAxis(), rank = getRank(op.getIndices());
  Formula chosen = at(op.getIndices(), Index(ArrayRef<Position>(index).slice(axis, rank)));
  Index own(index.begin(), index.begin() + axis);
  own.emplace_back();
  own.append(index.begin() + axis + rank, index.end());
  Dim size = resolve(getDims(op.getInput())[axis]);
  if (chosen.integer && sizes.isNonNegative(*chosen.integer))
    return along(op.getInput(), own, axis, *chosen.integer);
  if (chosen.integer && chosen.integer->isKnownNegative())
    return along(op.getInput(), own, axis, *chosen.integer + size);
  Formula any = along(op.getInput(), own, axis, makeAnyPosition(axis));
  return any.constant ? any : apply(op, {any, chosen, fromInteger(size)});
}

/// Follows only a scatter that replaces each row in order, as `mask[..., :length] = other` does.
Formula PositionFormulas::evaluateScatter(ScatterOp op, const Index &index) {
  if (op.getCombiner() != Combiner::Replace || getDims(op.getUpdates()) != getDims(op))
    return makeUnknown();
  Position anyRow = index[0];
  for (auto [number, digit] : llvm::enumerate(anyRow))
    digit.value = makeAnyPosition(static_cast<int64_t>(number));
  return at(op.getIndices(), {anyRow}).integer == flatten(anyRow) ? at(op.getUpdates(), index)
                                                                  : makeUnknown();
}

Formula PositionFormulas::evaluateReduction(Operation *op, const Index &index) {
  constexpr int64_t kMaxTerms = kMaxRank;
  Value input = op->getOperand(0);
  int64_t axis = getAxis(op);
  if (getDims(input)[axis] == 1)
    return at(input, index);
  Dim length = isa<RunningSumOp>(op) ? flatten(index[axis]) + 1 : resolve(getDims(input)[axis]);
  Dim any = makeAnyPosition(axis);
  Formula term = along(input, index, axis, any);
  Combiner combiner = getCombiner(op);
  std::optional<int64_t> slope = term.integer ? findSlope(*term.integer, any) : std::nullopt;
  if (combiner == Combiner::Add && slope == 0)
    return fromInteger(*term.integer * length);
  if ((combiner == Combiner::Min || combiner == Combiner::Max) && slope)
    return along(input, index, axis, (*slope > 0) == (combiner == Combiner::Max) ? length - 1 : 0);
  // The importer turns the coordinates of an element into its row's number with a short sum.
  if (int64_t terms = length.getConstant().value_or(0); isa<SumOp>(op) && terms <= kMaxTerms) {
    std::optional<Dim> sum = terms > 0 ? std::optional<Dim>(0) : std::nullopt;
    for (int64_t position : llvm::seq(terms)) {
      std::optional<Dim> next = along(input, index, axis, position).integer;
      sum = sum && next ? std::optional(*sum + *next) : std::nullopt;
    }
    if (sum)
      return fromInteger(*sum);
  }
  return apply(op, {term, fromInteger(length)});
}

Formula PositionFormulas::evaluateMapped(Operation *op, const Index &index) {
  std::optional<AxisMap> map = findAxisMap(op);
  if (!map || op->getNumOperands() == 0 || !isMemoryEffectFree(op) || !hasConstantAttributes(op))
    return makeUnknown();
  SmallVector<Formula> arguments;
  for (OpOperand &operand : op->getOpOperands())
    arguments.push_back(atOperand(operand, *map, index));
  if (map->getMixedSizes().empty() && isa<ViewOpInterface>(op))
    return arguments.front();
  if (map->getMixedSizes().empty() && op->hasTrait<Pointwise>())
    return evaluatePointwise(op, arguments);
  // Along a mixed axis the op may treat each position in another way.
  for (auto [axis, size] : llvm::zip(llvm::seq(kMaxRank), getDims(op->getResult(0))))
    if (!map->isIndependent(axis))
      arguments.append({fromInteger(flatten(index[axis])), fromInteger(resolve(size))});
  return apply(op, arguments);
}

/// Whether formulas for whole numbers hold in this type, for the numbers that sizes reach.
static bool holdsSizes(Type element) {
  return element.isF32() || element.isSignlessInteger(64) || element.isSignlessInteger(32) ||
         element.isInteger(1);
}

Formula PositionFormulas::evaluatePointwise(Operation *op, ArrayRef<Formula> operands) {
  if (isa<SelectOp>(op) && (operands[0].constant || operands[1].text == operands[2].text))
    return operands[operands[0].constant == 0 ? 2 : 1];

  Type element = getElementTypeOrSelf(op->getResult(0));
  // A decoder in half precision rounds its mask. A formula holds a half as the float that equals
  // it.
  if (isa<CastOp>(op) && operands[0].constant &&
      (isHalf(element) || isHalf(getElementTypeOrSelf(op->getOperand(0))))) {
    APFloat number(*operands[0].constant);
    bool isInexact = false;
    number.convert(cast<FloatType>(element).getFloatSemantics(), APFloat::rmNearestTiesToEven,
                   &isInexact);
    Tensor rounded(Float32Type::get(op->getContext()), {});
    rounded.setFloat(0, number.convertToFloat());
    return fromElement(rounded, 0);
  }
  if (!op->hasTrait<Broadcasts>() || !holdsSizes(element) ||
      !llvm::all_of(op->getOperands(), [](Value x) { return holdsSizes(getElementTypeOrSelf(x)); }))
    return apply(op, operands);
  if (llvm::all_of(operands, [](const Formula &x) { return x.constant.has_value(); })) {
    SmallVector<Tensor> scalars;
    for (auto [operand, formula] : llvm::zip_equal(op->getOperands(), operands)) {
      Tensor &scalar = scalars.emplace_back(getElementTypeOrSelf(operand), ArrayRef<int64_t>());
      if (scalar.isFloat())
        scalar.setFloat(0, static_cast<float>(*formula.constant));
      else
        scalar.setInt(0, *formula.integer->getConstant());
    }
    if (Tensor result(element, {}); qc::evaluatePointwise(op, scalars, result))
      return fromElement(result, 0);
  }
  if (isa<MulOp, AndOp>(op) && (operands[0].constant == 0 || operands[1].constant == 0))
    return fromInteger(0);
  Dims integers;
  for (const Formula &operand : operands)
    if (operand.integer && operand.integer->countFactors() <= kMaxIndexFactors)
      integers.push_back(*operand.integer);
  if (integers.size() == operands.size() && !(isa<DivOp>(op) && element.isF32()))
    if (std::optional<Dim> result = sizes.combineIntegers(op, integers))
      return fromInteger(*result);
  return apply(op, operands);
}

/// A comparison of sizes is written as `min(max(x, 0), 1)`, or `min(x, 1)`. Returns that `x`.
static std::optional<Dim> matchIsPositive(const Dim::Atom &atom) {
  auto findOther = [](const Dim::Atom &pair, Dim::Atom::Kind kind, int64_t one) {
    bool matches = pair.kind == kind && (*pair.lhs == one || *pair.rhs == one);
    return matches ? std::optional(*pair.lhs == one ? *pair.rhs : *pair.lhs) : std::nullopt;
  };
  std::optional<Dim> clamped = findOther(atom, Dim::Atom::Kind::Min, 1), inner;
  if (clamped)
    clamped->walk([&](const Dim::Atom &part) {
      if (Dim(part) == *clamped)
        inner = findOther(part, Dim::Atom::Kind::Max, 0);
    });
  return inner || !clamped || !clamped->isKnownNonNegative() ? inner : clamped;
}

std::optional<std::set<int64_t>> PositionFormulas::findSwitches(Value value, bool takesOneToken) {
  if (product(getDims(value)) != 1)
    return std::nullopt;
  Dim earlier = Dim::symbol("earlier"), further = takesOneToken ? 0 : Dim::symbol("further");
  Dim length = earlier + further + 1;
  std::optional<Dim> integer =
      evaluate(value, Index(getRank(value)), {earlier, further + 1}).integer;
  if (!integer)
    return std::nullopt;
  std::set<int64_t> switches;
  Dim piecewise = integer->substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
    std::optional<Dim> x = matchIsPositive(atom);
    int64_t slope = x ? findSlope(*x, earlier).value_or(0) : 0;
    std::optional<int64_t> offset = slope ? (*x - length * slope).getConstant() : std::nullopt;
    if (!offset)
      return std::nullopt;
    // The last length before `slope * length + offset > 0` changes.
    int64_t last = slope > 0 ? llvm::divideFloorSigned(-*offset, slope)
                             : llvm::divideFloorSigned(*offset - 1, -slope);
    Dim isBeyond = last < 1 ? 1 : 0;
    if (last >= 1 && last < contextLength) {
      switches.insert(last);
      isBeyond = Dim::symbol("beyond " + std::to_string(last));
    }
    return slope > 0 ? isBeyond : 1 - isBeyond;
  });
  bool isPiecewiseConstant = true;
  piecewise.walk([&](const Dim::Atom &atom) {
    isPiecewiseConstant &=
        Dim(atom) != earlier && Dim(atom) != further && !chosenSizes.count(Dim(atom));
  });
  if (!isPiecewiseConstant)
    return std::nullopt;
  switched[value] = fromInteger(piecewise);
  return switches;
}
