// What importers learn about symbolic sizes, from the user and from the model's own ops.

#include "quantc/Import/Composer.h"
#include "quantc/Suggestion.h"

using namespace mlir;
using namespace mlir::qc;

static void require(func::FuncOp function, Location loc, const Dim &margin, const Twine &message) {
  if (margin.isKnownNonNegative())
    return;
  auto builder = OpBuilder::atBlockBegin(&function.front());
  RequireOp::create(builder, loc, DimAttr::get(function.getContext(), margin),
                    builder.getStringAttr(message));
}

/// Whether a minimum or maximum is replaced by one of its operands.
static bool picksOperand(const Dim::Atom &atom, const Dim &value) {
  using Kind = Dim::Atom::Kind;
  return (atom.kind == Kind::Min || atom.kind == Kind::Max) &&
         (value == *atom.lhs || value == *atom.rhs);
}

/// Ranks the replacements: those that pick an operand first, then the symbols of later inputs.
static std::tuple<int, unsigned, unsigned>
rankReplacement(func::FuncOp function, const Dim::Atom &atom, const Dim &value) {
  if (atom.kind != Dim::Atom::Kind::Symbol)
    return {picksOperand(atom, value) ? 2 : 0, 0, 0};
  SymbolSource source = getSymbolSources(function)[atom.name];
  return {1, source.input, source.axis};
}

/// Solves `zero == 0` for one of its atoms.
static std::optional<std::pair<Dim::Atom, Dim>> solve(func::FuncOp function, const Dim &zero) {
  std::optional<std::pair<Dim::Atom, Dim>> best;
  for (const auto &[monomial, coefficient] : zero.getTerms()) {
    if (monomial.size() != 1)
      continue;
    const Dim::Atom &atom = monomial.front();
    std::optional<Dim> value = (Dim(atom) * coefficient - zero).divideExactly(coefficient);
    if (!value || value->isKnownNegative())
      continue;
    bool isCircular = false;
    value->walk([&](const Dim::Atom &other) { isCircular |= other == atom; });
    if (!isCircular && (!best || rankReplacement(function, best->first, best->second) <
                                     rankReplacement(function, atom, *value)))
      best.emplace(atom, *value);
  }
  return best;
}

Dim Draft::update(Dim dim) const {
  for (const auto &[atom, value] : rewrites)
    dim = dim.substitute(atom, value);
  return dim;
}

/// The number of windows has one spelling. Where that was replaced, a reshape gives the new one.
static void respellWindowCounts(func::FuncOp function) {
  for (Operation &op : function.front()) {
    if (!isa<ConvOp, WindowOp>(op))
      continue;
    Value result = op.getResult(0);
    Dims replaced = getDims(result);
    Dims own = replaced, input = getDims(op.getOperand(0));
    if (auto slide = dyn_cast<WindowOp>(op)) {
      int64_t axis = slide.getAxis();
      own[axis] = Window{slide.getType().getDimSize(axis + 1), slide.getStep(), slide.getDilation()}
                      .countIn(input[axis]);
    } else {
      for (auto [index, window] : llvm::enumerate(cast<ConvOp>(op).getWindows()))
        own[index + 1] = window.countIn(input[index + 1]);
    }
    if (own == replaced)
      continue;
    OpBuilder builder(op.getContext());
    builder.setInsertionPointAfter(&op);
    result.setType(getTensorType(own, getElementTypeOrSelf(result)));
    auto reshape = ReshapeOp::create(builder, op.getLoc(), result, replaced);
    result.replaceAllUsesExcept(reshape, reshape);
  }
}

LogicalResult Draft::unify(Location loc, Dim lhs, Dim rhs) {
  // A later op may have spelled out again what an earlier one had replaced.
  for (const auto &[atom, value] : rewrites) {
    Dim newLhs = lhs.substitute(atom, value), newRhs = rhs.substitute(atom, value);
    if (atom.kind != Dim::Atom::Kind::Symbol && (newLhs != lhs || newRhs != rhs))
      replace(atom, value);
    lhs = newLhs;
    rhs = newRhs;
  }
  if (lhs == rhs)
    return success();
  std::optional<std::pair<Dim::Atom, Dim>> solution = solve(function, lhs - rhs);
  if (!solution)
    return emitError(loc) << "sizes " << lhs.str() << " and " << rhs.str() << " must be equal"
                          << ((lhs - rhs).getConstant() ? "" : "; fix them with --dim");
  const Dim::Atom &atom = solution->first;
  const Dim &value = solution->second;

  // A symbol needs no requirement, since each input's shape is checked against its type.
  using Kind = Dim::Atom::Kind;
  if (picksOperand(atom, value)) {
    const Dim &other = value == *atom.lhs ? *atom.rhs : *atom.lhs;
    bool isMin = atom.kind == Kind::Min;
    require(function, loc, isMin ? other - value : value - other,
            value.str() + (isMin ? " must be at most " : " must be at least ") + other.str());
  } else if (atom.kind != Kind::Symbol) {
    for (const Dim &margin : {lhs - rhs, rhs - lhs})
      require(function, loc, margin, lhs.str() + " must equal " + rhs.str());
  }

  replace(atom, value);
  rewrites.push_back(*solution);
  return success();
}

void Draft::replace(const Dim::Atom &atom, const Dim &value) {
  substituteAtom(function, atom, value);
  respellWindowCounts(function);
  sizes.substitute(atom, value);
}

Type qc::parseElementName(MLIRContext *context, StringRef name) {
  SmallVector<Type> known = {Float32Type::get(context), IntegerType::get(context, 1)};
  for (unsigned width : {8, 16, 32, 64})
    known.append({IntegerType::get(context, width),
                  IntegerType::get(context, width, IntegerType::Unsigned)});
  Type *found = llvm::find_if(known, [&](Type each) { return getElementName(each) == name; });
  return found == known.end() ? Type() : *found;
}

static LogicalResult applyInputShape(func::FuncOp function, unsigned index,
                                     const ShapeOptions::Input &given) {
  Value input = function.getArgument(index);
  std::string declared = getElementName(getElementTypeOrSelf(input)) + formatDims(getDims(input));
  auto mismatch = [&] {
    return emitError(function.getLoc())
           << "input '" << getInputName(function, index) << "' is " << declared
           << ", but --input-shape says " << given.elementName << formatDims(given.dims);
  };
  if (given.elementName != getElementName(getElementTypeOrSelf(input)) ||
      given.dims.size() != getDims(input).size())
    return mismatch();
  for (auto [axis, size] : llvm::enumerate(given.dims)) {
    Dim current = getDims(input)[axis];
    if (current == size)
      continue;
    if (!current.getSymbol())
      return mismatch();
    substituteAtom(function, current.getTerms().begin()->first.front(), size);
  }
  return success();
}

static LogicalResult applyInputShapes(func::FuncOp function, ArrayRef<ShapeOptions::Input> shapes) {
  SmallVector<const ShapeOptions::Input *> chosen(function.getNumArguments());
  auto names = llvm::map_to_vector(llvm::seq(function.getNumArguments()),
                                   [&](unsigned i) { return getInputName(function, i); });
  for (const ShapeOptions::Input &shape : shapes)
    if (!shape.name.empty() && !llvm::is_contained(names, shape.name))
      return emitError(function.getLoc()) << "the model has no input named '" << shape.name << "'"
                                          << suggestName(shape.name, names);
  for (bool named : {true, false}) {
    for (const ShapeOptions::Input &shape : shapes) {
      if (shape.name.empty() == named)
        continue;
      auto inputs = llvm::seq(function.getNumArguments());
      auto index = llvm::find_if(
          inputs, [&](unsigned i) { return !chosen[i] && (!named || names[i] == shape.name); });
      if (index == inputs.end())
        return emitError(function.getLoc()) << "no input is left for --input-shape " << shape.name
                                            << (named ? "=" : "") << formatDims(shape.dims);
      chosen[*index] = &shape;
    }
  }
  for (auto [index, shape] : llvm::enumerate(chosen))
    if (shape && failed(applyInputShape(function, index, *shape)))
      return failure();
  return success();
}

LogicalResult qc::applyShapeOptions(func::FuncOp function, const ShapeOptions &options) {
  if (failed(applyInputShapes(function, options.inputs)))
    return failure();
  Location loc = NameLoc::get(StringAttr::get(function.getContext(), "--dim"));
  for (const ShapeOptions::Range &range : options.ranges) {
    std::map<std::string, SymbolSource> sources = getSymbolSources(function);
    if (!sources.count(range.symbol))
      return emitError(loc) << "the model has no open size named '" << range.symbol << "'; it has "
                            << (sources.empty()
                                    ? "none"
                                    : llvm::join(llvm::make_first_range(sources), ", "));
    Dim size = Dim::symbol(range.symbol);
    if (range.min == range.max) {
      substituteAtom(function, size.getTerms().begin()->first.front(), range.min);
      continue;
    }
    for (const Dim &margin : {size - range.min, range.max - size})
      require(function, loc, margin,
              size.str() + " must be in " + Twine(range.min) + ".." + Twine(range.max));
  }
  return success();
}
