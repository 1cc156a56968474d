#include "PaddingAnalysis.h"

#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::padding;
using Kind = Factor::Kind;

/// Each position factor doubles the number of cases.
static constexpr int64_t kMaxPositionFactors = 4;

PaddingAnalysis::PaddingAnalysis(func::FuncOp function, BlockArgument mask)
    : batch(getDims(mask)[0] == 1 ? 1 : Dim::symbol("batch")), length(Dim::symbol("length")),
      maskSizes(getDims(mask)), maskIndex(mask.getArgNumber()), varyingSymbols{batch, length},
      maskedInputs(function.getNumArguments()) {
  for (BlockArgument input : function.getArguments()) {
    Dims sizes = getSizes(input);
    Result facts = alignOne({{}, Interval::ofType(getElementTypeOrSelf(input))}, input);
    if (!facts ||
        llvm::any_of(sizes, [&](const Dim &size) { return varies(size) && !size.getSymbol(); })) {
      obstacles.try_emplace(input,
                            Obstacle{input.getLoc(), facts ? StringRef(kLosesTrack) : reason});
      continue;
    }
    for (Factor &factor : facts->factors) {
      factor.inputs.resize(function.getNumArguments());
      factor.inputs.set(input.getArgNumber());
    }
    if (input == mask) {
      facts->cases = {Interval::of(1), Interval::of(0)};
      facts->diagonal = Interval::of(1);
    }
    known.try_emplace(input, *facts);
  }
  maskedInputs.set(maskIndex);
  for (Operation &op : function.front().without_terminator())
    visit(&op);
}

const Facts *PaddingAnalysis::getFacts(Value value) const {
  auto found = known.find(value);
  return found == known.end() || varies(found->second) ? nullptr : &found->second;
}

Obstacle PaddingAnalysis::getObstacle(Value value) const {
  return obstacles.lookup_or(value, Obstacle{value.getLoc(), kUsesSize});
}

std::nullopt_t PaddingAnalysis::refuse(StringRef why) {
  reason = why;
  return std::nullopt;
}

/// Every other symbol gets a prefix, so that none is taken for one of the analysis.
Dim PaddingAnalysis::renameSymbols(const Dim &size) const {
  return size.substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
    if (atom.kind != Dim::Atom::Kind::Symbol)
      return std::nullopt;
    Dim symbol(atom);
    return symbol == maskSizes[0]   ? batch
           : symbol == maskSizes[1] ? length
                                    : Dim::symbol("other " + atom.name);
  });
}

Dims PaddingAnalysis::getSizes(Value value) const {
  return llvm::map_to_vector<4>(getDims(value),
                                [&](const Dim &size) { return renameSymbols(size); });
}

bool PaddingAnalysis::varies(const Dim &size) const {
  return llvm::any_of(varyingSymbols, [&](const Dim &symbol) { return size.mentions(symbol); });
}

bool PaddingAnalysis::hasVaryingAttribute(Operation *op) const {
  bool found = false;
  op->getAttrDictionary().walk(
      [&](DimAttr size) { found |= varies(renameSymbols(size.getValue())); });
  return found;
}

bool PaddingAnalysis::varies(const Facts &facts) const {
  if (!facts.formula)
    return false;
  for (auto [number, factor] : llvm::enumerate(facts.factors))
    if (factor.kind == Kind::Row && facts.formula->terms.mentions(IndexFormula::getIndex(number)))
      return true;
  return varies(facts.formula->terms);
}

std::optional<Factors> PaddingAnalysis::splitSize(const Dim &size, int64_t axis) const {
  Factors factors;
  Dim rest = size;
  if (std::optional<Dim> each = rest.divideExactly(batch); each && varies(batch) && varies(size)) {
    factors.push_back({Kind::Row, batch, axis});
    rest = *each;
  }
  if (std::optional<int64_t> excess = (rest - length).getConstant()) {
    factors.push_back({Kind::Position, std::exchange(rest, 1), axis, /*lookahead=*/-*excess});
  } else if (std::optional<Dim> each = rest.divideExactly(length); each && varies(rest)) {
    factors.push_back({Kind::Position, length, axis});
    rest = *each;
  }
  if (rest != 1)
    factors.push_back({Kind::Fixed, rest, axis});
  return varies(rest) ? std::nullopt : std::optional(factors);
}

PaddingAnalysis::Aligned PaddingAnalysis::align(ArrayRef<Facts> operands, ArrayRef<Dim> sizes) {
  Factors joint;
  auto destinations = llvm::map_to_vector(operands, [](const Facts &operand) {
    return SmallVector<Destination>(operand.factors.size());
  });
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    std::optional<Factors> shared;
    for (auto [operand, targets] : llvm::zip(operands, destinations)) {
      SmallVector<size_t> numbers = operand.findFactors(static_cast<int64_t>(axis));
      if (numbers.empty())
        continue;
      Factors own(ArrayRef(operand.factors).slice(numbers.front(), numbers.size()));
      shared = shared.value_or(own);
      if (!llvm::equal(own, *shared,
                       [](const Factor &a, const Factor &b) { return a.size == b.size; }))
        return refuse(kLosesTrack);
      for (auto [offset, number] : llvm::enumerate(numbers))
        targets[number] = {joint.size() + offset, IndexFormula::getIndex(joint.size() + offset)};
    }
    if (!shared)
      shared = splitSize(size, static_cast<int64_t>(axis));
    if (!shared || product(llvm::map_to_vector(*shared, std::mem_fn(&Factor::size))) != size)
      return refuse(kLosesTrack);
    joint.append(*shared);
  }
  if (llvm::count_if(joint, [](const Factor &each) { return each.kind == Kind::Row; }) > 1)
    return refuse(kMixesRows);
  if (llvm::count_if(joint, std::mem_fn(&Factor::isPosition)) > kMaxPositionFactors)
    return refuse(kLosesTrack);

  // Each move adds its operand's lookahead to the factors, so the last one has that of all.
  std::vector<Facts> aligned;
  for (auto [operand, targets] : llvm::zip(operands, destinations))
    joint = aligned.emplace_back(operand.moveTo(joint, targets)).factors;
  for (Facts &operand : aligned)
    operand.factors = joint;
  for (const Factor &factor : joint)
    if (factor.isPosition() && maskIndex < factor.inputs.size() && factor.inputs[maskIndex])
      maskedInputs |= factor.inputs;
  return aligned;
}

PaddingAnalysis::Result PaddingAnalysis::alignOne(const Facts &operand, Value result) {
  Aligned aligned = align(operand, getSizes(result));
  return aligned ? Result(aligned->front()) : std::nullopt;
}

PaddingAnalysis::Aligned PaddingAnalysis::alignOperands(Operation *op, const AxisMap &map) {
  std::vector<Facts> operands;
  for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
    Result facts = get(operand);
    for (int64_t axis : llvm::seq(getRank(operand)))
      if (facts && !map.getResultAxis(number, axis))
        facts = dropFixedAxis(*facts, axis);
    if (!facts)
      return std::nullopt;
    operands.push_back(facts->mapAxes(map, number));
  }
  // A size that differs between the runs could still enter the result, as the `k` of a top-k does.
  if (hasVaryingAttribute(op) || llvm::any_of(map.getMixedSizes(), [&](const Dim &size) {
        return varies(renameSymbols(size));
      }))
    return refuse(kUsesSize);
  return align(operands, getSizes(op->getResult(0)));
}

PaddingAnalysis::Result PaddingAnalysis::dropFixedAxis(const Facts &facts, int64_t axis) {
  for (size_t number : facts.findFactors(axis))
    if (facts.factors[number].kind != Kind::Fixed)
      return refuse(facts.factors[number].isPosition() ? kReadsPadding : kMixesRows);
  return facts.dropAxis(axis);
}

bool PaddingAnalysis::requireAgreement(const Factor &factor) {
  if (factor.agreeingPadding < 0) {
    refuse(kReadsPadding);
    return false;
  }
  extraPositions = std::max(extraPositions, factor.lookahead);
  return true;
}

PaddingAnalysis::Result PaddingAnalysis::transferIndependent(Operation *op, const AxisMap &map) {
  Aligned operands = alignOperands(op, map);
  if (!operands)
    return std::nullopt;
  if (op->hasTrait<Pointwise>())
    return pointwise(op, *operands);
  if (isa<ViewOpInterface>(op))
    return operands->front();
  return Facts(operands->front().factors,
               Interval::ofUnknown(getElementTypeOrSelf(op->getResult(0))));
}

/// An op without an AxisMap gives the same in both runs if none of its sizes differs between them.
PaddingAnalysis::Result PaddingAnalysis::transferUnrelated(Operation *op, Value result) {
  bool isRelated = false;
  op->walk([&](Operation *inner) {
    for (Value value : llvm::concat<Value>(inner->getOperands(), inner->getResults()))
      isRelated |= llvm::any_of(getSizes(value), [&](const Dim &size) { return varies(size); });
    isRelated |= hasVaryingAttribute(inner);
  });
  if (isRelated)
    return refuse(isa<SizesOp>(op)          ? kUsesSize
                  : op->getNumRegions() > 0 ? kHasRegions
                                            : kUnknownOp);
  if (!result)
    return Facts({}, {});
  Type element = getElementTypeOrSelf(result);
  return alignOne({{}, Interval::ofUnknown(element)}, result);
}

PaddingAnalysis::Result PaddingAnalysis::iota(IotaOp op) {
  Result facts = alignOne({{}, Interval::ofType(getElementTypeOrSelf(op))}, op);
  if (!facts)
    return std::nullopt;
  facts->setFormula({flatten(getDigits(facts->factors))});
  return facts;
}

PaddingAnalysis::Result PaddingAnalysis::transfer(Operation *op) {
  Value result = op->getNumResults() > 0 ? op->getResult(0) : Value();
  auto withRange = [&](Result facts, const Interval &range) -> Result {
    if (!facts)
      return std::nullopt;
    facts->forgetCases(range);
    return alignOne(*facts, result);
  };
  auto activation = [&] { return Interval::ofActivation(getElementTypeOrSelf(result)); };
  std::optional<AxisMap> map = findAxisMap(op);
  return TypeSwitch<Operation *, Result>(op)
      .Case([&](ConstantOp constant) {
        return alignOne({{}, Interval::ofConstant(constant)}, result);
      })
      .Case([&](IotaOp each) { return iota(each); })
      // Only here may the runs differ: --padded-by gives each row a dynamic range of its own.
      .Case([&](ValueRangeOp) { return alignOne({{}, activation()}, result); })
      // These ops may mix positions.
      .Case([&](ReshapeOp each) { return reshape(each); })
      .Case([&](SliceOp each) { return slice(each); })
      .Case([&](PadOp each) { return pad(each); })
      .Case([&](ConcatOp each) { return concat(each); })
      .Case([&](GatherOp each) { return gather(each, *map); })
      .Case([&](WindowOp each) -> Result {
        int64_t axis = each.getAxis();
        Window window = {each.getType().getDimSize(axis + 1), each.getStep(), each.getDilation()};
        Result slid = slide(get(each.getInput()), axis, window, getSizes(result)[axis]);
        return slid ? alignOne(slid->mapAxes(*map, 0, axis), result) : std::nullopt;
      })
      .Case([&](ConvOp each) { return withRange(convolve(each), activation()); })
      .Case([&](ProductOpInterface each) { return multiply(each, *map); })
      .Case([&](SoftmaxOp each) { return softmax(each); })
      .Case([&](RunningSumOp each) {
        // A sum up to a position reads no later one.
        const Facts &input = get(each.getInput());
        SmallVector<size_t> numbers = input.findFactors(each.getAxis());
        bool isAlongPositions = numbers.size() == 1 && input.factors[numbers[0]].isPosition();
        return withRange(isAlongPositions ? input : dropFixedAxis(input, each.getAxis()),
                         Interval::ofType(getElementTypeOrSelf(result)));
      })
      .Default([&](Operation *) {
        if (op->hasTrait<Reduction>())
          return reduce(op);
        return map && op->getNumOperands() > 0 ? transferIndependent(op, *map)
                                               : transferUnrelated(op, result);
      });
}

/// The input of a concat that this op slices out of it again, if any. Exporters concatenate the
/// indices of a lookup, and the importer takes them apart.
static Value findSlicedPart(Operation *op) {
  auto slice = dyn_cast<SliceOp>(op);
  auto concat = slice ? slice.getInput().getDefiningOp<ConcatOp>() : nullptr;
  if (!concat || concat.getAxis() != slice.getAxis() || slice.getStep() != 1)
    return {};
  Dim start;
  for (Value part : concat.getInputs()) {
    if (start == slice.getStart().getValue() && part.getType() == slice.getType())
      return part;
    start = start + getDims(part)[slice.getAxis()];
  }
  return {};
}

PaddingAnalysis::Result PaddingAnalysis::findWithoutOperands(Operation *op) {
  if (Value part = findSlicedPart(op); part && known.contains(part))
    return get(part);
  if (op->getNumResults() != 1 || product(getDims(op->getResult(0))) != 1)
    return std::nullopt;
  std::optional<Dims> size = sizeEvaluator.evaluate(op->getResult(0));
  if (!size || !holdsIndices(op->getResult(0)))
    return std::nullopt;
  Facts facts({}, Interval::ofType(getElementTypeOrSelf(op->getResult(0))));
  facts.setFormula({renameSymbols(size->front())});
  return facts;
}

void PaddingAnalysis::visit(Operation *op) {
  if (Result facts = findWithoutOperands(op)) {
    known.try_emplace(op->getResult(0), *facts);
    return;
  }
  SetVector<Value> operands(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), operands);
  // Only these ops follow a formula, and so can take integers that differ between the runs.
  bool takesFormulas =
      isa<AddOp, SubOp, MulOp, CastOp, GatherOp, ReshapeOp, BroadcastOp, TransposeOp>(op);
  std::optional<Obstacle> obstacle;
  bool hasVaryingOperand = false;
  for (Value operand : operands) {
    if (!known.contains(operand))
      obstacle = obstacle.value_or(getObstacle(operand));
    else
      hasVaryingOperand |= varies(get(operand));
  }

  Result facts;
  if (!obstacle)
    facts = hasVaryingOperand && !takesFormulas ? refuse(kUsesSize) : transfer(op);
  if (facts && facts->formula && !varies(*facts) &&
      facts->formula->terms.mentions(IndexFormula::getUnknown()))
    facts->formula.reset();
  if (facts && hasVaryingOperand && !facts->formula && !isa<GatherOp>(op))
    facts = refuse(kUsesSize);
  for (OpResult result : op->getResults()) {
    if (facts && result.getResultNumber() > 0)
      facts = transferUnrelated(op, result);
    if (facts)
      known.try_emplace(result, *facts);
    else
      obstacles.try_emplace(result, obstacle.value_or(Obstacle{op->getLoc(), reason}));
  }
  if (auto binding = dyn_cast<BindingOpInterface>(op); binding && !facts)
    for (StringRef name : binding.getBoundSymbols())
      varyingSymbols.insert(renameSymbols(Dim::symbol(name)));
}
