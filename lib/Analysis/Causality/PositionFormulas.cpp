#include "quantc/Analysis/PositionFormulas.h"

#include "quantc/Interpreter/Interpreter.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;

static Formula fromWhole(const Dim &whole) { return {whole.str(), whole, whole.getConstant()}; }

static Formula fromElement(const Tensor &tensor, int64_t index) {
  if (!tensor.getElementType().isF32() && !tensor.getElementType().isInteger())
    return {"bits " + std::to_string(tensor.getInt(index))};
  if (!tensor.isFloat())
    return fromWhole(tensor.getInt(index));
  constexpr double kLargestExact = 1 << 24;
  double number = tensor.getFloat(index);
  if (std::abs(number) <= kLargestExact && number == std::floor(number))
    return fromWhole(static_cast<int64_t>(number));
  return {llvm::formatv("{0:E17}", number), std::nullopt, number};
}

static std::optional<Dim> divide(const Dim &size, const Dim &divisor) {
  return size == divisor ? Dim(1) : size.divideExactly(divisor);
}

/// The constant `a`, if `formula` is `a * symbol` plus something without that symbol.
static std::optional<int64_t> findSlope(const Dim &formula, const Dim &symbol) {
  Dim rest = formula.substitute(Dim::Atom::symbol(*symbol.getSymbol()), 0);
  return formula == rest ? 0 : divide(formula - rest, symbol).value_or(symbol).getConstant();
}

PositionFormulas::PositionFormulas(func::FuncOp generator)
    : count(getDims(generator.getArgument(0)).front()),
      past(getDims(generator.getArgument(1)).front()),
      contextLength(generator->getAttrOfType<IntegerAttr>(kContextAttr).getValue().getSExtValue()) {
}

/// The runs form a triangle, so a linear margin holds for all if it holds at the corners.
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

Dim PositionFormulas::respell(const Dim &size) const {
  return dropClamps(size).substitute(Dim::Atom::symbol(*past.getSymbol()), total - count);
}

Dims PositionFormulas::getSizes(Value value) const {
  return llvm::map_to_vector<4>(getDims(value), [&](const Dim &size) { return respell(size); });
}

Dim PositionFormulas::resolve(const Dim &size) const {
  return dropClamps(size).substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
    Dim symbol(atom);
    if (symbol == total)
      return run.past + run.count;
    if (symbol == past || symbol == count)
      return symbol == past ? run.past : run.count;
    return std::nullopt;
  });
}

Dim PositionFormulas::flatten(const Position &position) const {
  Dim flat = 0;
  for (const Digit &digit : position)
    flat = flat * resolve(digit.size) + digit.value;
  return flat;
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

Formula PositionFormulas::atBroadcast(Value operand, const Index &index, int64_t firstAxis) {
  Index own;
  for (auto [size, position] : llvm::zip(getSizes(operand), llvm::drop_begin(index, firstAxis))) {
    Dim spanned = 1;
    for (const Digit &digit : position)
      spanned = spanned * digit.size;
    if (size != 1 && size != spanned)
      return makeUnknown();
    own.push_back(size == 1 ? Position() : position);
  }
  return at(operand, own);
}

Formula PositionFormulas::evaluateOp(Operation *op, const Index &index) {
  return TypeSwitch<Operation *, Formula>(op)
      .Case([&](IotaOp) { return fromWhole(flatten(index[0])); })
      .Case([&](SizesOp list) {
        std::optional<int64_t> place = index.empty() ? 0 : flatten(index[0]).getConstant();
        Dims values = list.getValues().toDims();
        return place && static_cast<size_t>(*place) < values.size()
                   ? fromWhole(resolve(values[*place]))
                   : makeUnknown();
      })
      .Case([&](BroadcastOp view) {
        return atBroadcast(view.getInput(), index, getRank(view) - getRank(view.getInput()));
      })
      .Case([&](TransposeOp view) {
        Index own(index.size());
        for (auto [axis, position] : llvm::zip_equal(view.getPerm(), index))
          own[axis] = position;
        return at(view.getInput(), own);
      })
      .Case([&](SliceOp view) {
        Dim start = resolve(view.getStart().getValue());
        return along(view.getInput(), index, view.getAxis(),
                     start + flatten(index[view.getAxis()]) * view.getStep());
      })
      .Case([&](ConstantOp constant) { return evaluateConstant(constant, index); })
      .Case([&](ReshapeOp view) { return evaluateReshape(view, index); })
      .Case([&](ConcatOp concat) { return evaluateConcat(concat, index); })
      .Case([&](GatherOp gather) { return evaluateGather(gather, index); })
      .Case([&](ScatterOp scatter) { return evaluateScatter(scatter, index); })
      .Case([&](BatchMatmulOp product) { return evaluateProduct(product, index); })
      .Default([&](Operation *) {
        if (op->hasTrait<Reduction>() || isa<RunningSumOp>(op))
          return evaluateReduction(op, index);
        return op->hasTrait<Pointwise>() && op->getNumOperands() > 0 && isMemoryEffectFree(op)
                   ? evaluatePointwise(op, index)
                   : makeUnknown();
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
  return apply(op, fromWhole(flat));
}

/// Deals the digits out to the input's axes, from the last. Whole digits need no division.
Formula PositionFormulas::evaluateReshape(ReshapeOp op, const Index &index) {
  Position digits;
  for (const Position &position : index)
    llvm::copy_if(position, std::back_inserter(digits), [](const Digit &x) { return x.size != 1; });
  Dims wanted = getSizes(op.getInput());
  Index own(wanted.size());
  for (auto [missing, position] : llvm::reverse(llvm::zip_equal(wanted, own))) {
    while (missing != 1) {
      if (digits.empty())
        return makeUnknown();
      Digit last = digits.pop_back_val();
      if (std::optional<Dim> rest = divide(missing, last.size)) {
        position.insert(position.begin(), last);
        missing = *rest;
      } else if (std::optional<Dim> upper = divide(last.size, missing)) {
        digits.push_back({floorQuotient(last.value, resolve(missing)), *upper});
        digits.push_back({floorRemainder(last.value, resolve(missing)), missing});
      } else if (!digits.empty()) {
        digits.back() = {flatten({digits.back(), last}), digits.back().size * last.size};
      }
    }
  }
  return at(op.getInput(), own);
}

Formula PositionFormulas::evaluateConcat(ConcatOp op, const Index &index) {
  int64_t axis = op.getAxis();
  Dim position = flatten(index[axis]);
  SmallVector<Formula> candidates, positions;
  for (Value input : op.getInputs()) {
    Dim next = position - resolve(getDims(input)[axis]);
    if (!sizes.isNonNegative(next) && !sizes.isNonNegative(-1 - position)) {
      candidates.push_back(along(input, index, axis, position));
      positions.append({fromWhole(position), fromWhole(next)});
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
  if (chosen.whole && sizes.isNonNegative(*chosen.whole))
    return along(op.getInput(), own, axis, *chosen.whole);
  if (chosen.whole && chosen.whole->isKnownNegative())
    return along(op.getInput(), own, axis, *chosen.whole + size);
  Formula any = along(op.getInput(), own, axis, makeAnyPosition());
  return any.constant ? any : apply(op, {any, chosen, fromWhole(size)});
}

/// Follows only a scatter that replaces each row in order, as `mask[..., :length] = other` does.
Formula PositionFormulas::evaluateScatter(ScatterOp op, const Index &index) {
  if (op.getCombiner() != Combiner::Replace || getDims(op.getUpdates()) != getDims(op))
    return makeUnknown();
  Position anyRow = index[0];
  for (auto [number, digit] : llvm::enumerate(anyRow))
    digit.value = Dim::symbol(llvm::formatv("any {0}.{1}", depth, number).str());
  return at(op.getIndices(), {anyRow}).whole == flatten(anyRow) ? at(op.getUpdates(), index)
                                                                : makeUnknown();
}

Formula PositionFormulas::evaluateReduction(Operation *op, const Index &index) {
  constexpr int64_t kMaxTerms = kMaxRank;
  Value input = op->getOperand(0);
  int64_t axis = getAxis(op);
  if (getDims(input)[axis] == 1)
    return at(input, index);
  Dim length = isa<RunningSumOp>(op) ? flatten(index[axis]) + 1 : resolve(getDims(input)[axis]);
  Dim any = makeAnyPosition();
  Formula term = along(input, index, axis, any);
  Combiner combiner = getCombiner(op);
  std::optional<int64_t> slope = term.whole ? findSlope(*term.whole, any) : std::nullopt;
  if (combiner == Combiner::Add && slope == 0)
    return fromWhole(*term.whole * length);
  if ((combiner == Combiner::Min || combiner == Combiner::Max) && slope)
    return along(input, index, axis, (*slope > 0) == (combiner == Combiner::Max) ? length - 1 : 0);
  // Coordinates become the number of a row by a short sum.
  if (int64_t terms = length.getConstant().value_or(0); isa<SumOp>(op) && terms <= kMaxTerms) {
    std::optional<Dim> sum = terms > 0 ? std::optional<Dim>(0) : std::nullopt;
    for (int64_t position : llvm::seq(terms)) {
      std::optional<Dim> next = along(input, index, axis, position).whole;
      sum = sum && next ? std::optional(*sum + *next) : std::nullopt;
    }
    if (sum)
      return fromWhole(*sum);
  }
  return apply(op, {term, fromWhole(length)});
}

Formula PositionFormulas::evaluateProduct(BatchMatmulOp op, const Index &index) {
  if (op.getLhsZeroPoint())
    return makeUnknown();
  Dim length = getSizes(op.getLhs()).back();
  SmallVector<Formula> arguments = {fromWhole(resolve(length))};
  for (auto [operand, fromEnd] : {std::pair<Value, int>{op.getLhs(), 1}, {op.getRhs(), 2}}) {
    Index own = index;
    own[own.size() - fromEnd] = {{makeAnyPosition(), length}};
    arguments.push_back(atBroadcast(operand, own, getRank(op) - getRank(operand)));
  }
  return apply(op, arguments);
}

/// Whether formulas for whole numbers hold in this type, for the numbers that sizes reach.
static bool holdsSizes(Type element) {
  return element.isF32() || element.isSignlessInteger(64) || element.isSignlessInteger(32) ||
         element.isInteger(1);
}

Formula PositionFormulas::evaluatePointwise(Operation *op, const Index &index) {
  SmallVector<Formula> operands;
  for (OpOperand &use : op->getOpOperands())
    operands.push_back(atBroadcast(use.get(), index, getFirstResultAxis(use)));
  if (isa<SelectOp>(op) && (operands[0].constant || operands[1].text == operands[2].text))
    return operands[operands[0].constant == 0 ? 2 : 1];

  Type element = getElementTypeOrSelf(op->getResult(0));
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
        scalar.setInt(0, *formula.whole->getConstant());
    }
    if (Tensor result(element, {}); qc::evaluatePointwise(op, scalars, result))
      return fromElement(result, 0);
  }
  if (isa<MulOp, AndOp>(op) && (operands[0].constant == 0 || operands[1].constant == 0))
    return fromWhole(0);
  constexpr int64_t kMaxFactors = 64;
  Dims wholes;
  for (const Formula &operand : operands)
    if (operand.whole && operand.whole->countFactors() <= kMaxFactors)
      wholes.push_back(*operand.whole);
  if (wholes.size() == operands.size() && !(isa<DivOp>(op) && element.isF32()))
    if (std::optional<Dim> result = sizes.combineIntegers(op, wholes))
      return fromWhole(*result);
  return apply(op, operands);
}

/// A comparison of sizes is spelled `min(max(x, 0), 1)`, or `min(x, 1)`. Returns that `x`.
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
  std::optional<Dim> whole = evaluate(value, Index(getRank(value)), {earlier, further + 1}).whole;
  if (!whole)
    return std::nullopt;
  std::set<int64_t> switches;
  Dim settled = whole->substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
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
  bool isSettled = true;
  settled.walk(
      [&](const Dim::Atom &atom) { isSettled &= Dim(atom) != earlier && Dim(atom) != further; });
  if (!isSettled)
    return std::nullopt;
  switched[value] = fromWhole(settled);
  return switches;
}
