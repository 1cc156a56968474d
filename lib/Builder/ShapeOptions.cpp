// The names of open sizes, and what the user says about them.

#include "quantc/Builder/ModelBuilder.h"
#include "quantc/Suggestion.h"
#include "quantc/Support/Diagnostics.h"

using namespace mlir;
using namespace mlir::qc;

bool qc::isPlaceholder(StringRef label) {
  std::string word = label.trim(" _?<>").lower();
  return llvm::none_of(word, [](char c) { return llvm::isAlpha(c) || !llvm::isASCII(c); }) ||
         llvm::is_contained({"any", "dyn", "dynamic", "n/a", "nan", "none", "null", "undefined",
                             "unk", "unknown", "var", "variable"},
                            word);
}

SymbolNamer::SymbolNamer(func::FuncOp function) : used(getLateSymbols(function)) {
  used.insert_range(llvm::make_first_range(getBroadcastSymbols(function)));
  for (BlockArgument input : function.getArguments())
    for (const Dims &dims : {getDims(input), getGivenDims(function, input.getArgNumber())})
      for (const Dim &size : dims)
        if (std::optional<StringRef> name = size.getSymbol())
          used.insert(*name);
}

Dim SymbolNamer::makeSymbol(StringRef label) {
  // A label such as `side#2` would be read as `side`, so it gets a suffix of its own.
  std::string name = getSymbolLabel(label) == label ? label.str() : label.str() + "#1";
  while (!used.insert(name).second)
    name = label.str() + "#" + std::to_string(2 + repeats[label]++);
  return Dim::symbol(name);
}

Type qc::parseElementName(MLIRContext *context, StringRef name) {
  SmallVector<Type> known = {Float32Type::get(context), Float64Type::get(context),
                             Float16Type::get(context), BFloat16Type::get(context),
                             IntegerType::get(context, 1)};
  for (unsigned width : {8, 16, 32, 64})
    known.append({IntegerType::get(context, width),
                  IntegerType::get(context, width, IntegerType::Unsigned)});
  Type *found = llvm::find_if(known, [&](Type each) { return getElementName(each) == name; });
  return found == known.end() ? Type() : *found;
}

/// After an option has changed a given size to `size`, updates the symbol that it broadcasts to.
/// Only a stored qc file has given sizes at this point.
static void updateBroadcastSymbols(func::FuncOp function, StringRef oldLabel, const Dim &size,
                                   SymbolNamer &namer) {
  // The symbol of a `qc.join_sizes` is left to unification.
  if (!BroadcastConstraints(function).empty())
    return;
  for (const auto &[name, given] : getBroadcastSymbols(function)) {
    auto isFixedAndWide = [](const Dim &each) { return each.getConstant() && each != 1; };
    Dim::Atom atom = Dim::Atom::symbol(name);
    if (const Dim *fixed = llvm::find_if(given, isFixedAndWide); fixed != given.end())
      substituteAtom(function, atom, *fixed);
    else if (Dim::broadcast(given) == 1)
      substituteAtom(function, atom, 1);
    else if (size.getSymbol() && getSymbolLabel(name) == oldLabel &&
             llvm::is_contained(given, size))
      substituteAtom(function, atom, namer.makeSymbol(size.getLabel()));
  }
}

/// `named` holds the symbols that the user has already given a name.
static LogicalResult applyInputShape(func::FuncOp function, unsigned index,
                                     const ShapeOptions::Input &given, std::set<Dim> &named,
                                     StringRef flag) {
  Value input = function.getArgument(index);
  std::string declared =
      getElementName(getElementTypeOrSelf(input)) + "[" +
      llvm::join(llvm::map_range(getDims(input), std::mem_fn(&Dim::getLabel)), ", ") + "]";
  auto mismatch = [&] {
    return emitError(function.getLoc())
           << "input '" << getInputName(function, index) << "' is " << declared << ", but " << flag
           << " says " << given.elementName << formatDims(given.dims);
  };
  if (given.elementName != getElementName(getElementTypeOrSelf(input)) ||
      given.dims.size() != getDims(input).size())
    return mismatch();
  SymbolNamer namer(function);
  for (auto [axis, size] : llvm::enumerate(given.dims)) {
    Dim current = getGivenDims(function, index)[axis];
    std::optional<StringRef> symbol = current.getSymbol();
    if (!symbol) {
      if (current != size)
        return mismatch();
      continue;
    }
    if (size.getSymbol() && current.getLabel() == size.getLabel()) {
      named.insert(current);
      continue;
    }
    if (named.count(current))
      emitWarning(function.getLoc())
          << "--input-shape says " << size.getLabel() << " for axis " << axis << " of input '"
          << getInputName(function, index) << "', but the model makes that the same size as "
          << current.getLabel() << "; both become " << size.getLabel();
    Dim replacement = size.getSymbol() ? namer.makeSymbol(size.getLabel()) : size;
    named.insert(replacement);
    substituteAtom(function, Dim::Atom::symbol(*symbol), replacement);
    updateBroadcastSymbols(function, current.getLabel(), replacement, namer);
  }
  return success();
}

static SmallVector<std::string> getInputNames(func::FuncOp function) {
  return llvm::map_to_vector(llvm::seq(function.getNumArguments()),
                             [&](unsigned i) { return getInputName(function, i); });
}

static LogicalResult reportUnknownInput(func::FuncOp function, StringRef name) {
  return emitError(function.getLoc()) << "the model has no input named '" << name << "'"
                                      << suggestName(name.str(), getInputNames(function));
}

static LogicalResult applyInputShapes(func::FuncOp function, const ShapeOptions &options) {
  ArrayRef<ShapeOptions::Input> shapes = options.inputs;
  SmallVector<const ShapeOptions::Input *> chosen(function.getNumArguments());
  SmallVector<std::string> names = getInputNames(function);
  auto isFixed = [&](unsigned i) {
    return llvm::any_of(options.values, [&](const auto &fixed) { return fixed.name == names[i]; });
  };
  for (const ShapeOptions::Input &shape : shapes) {
    FlagScope scope(function.getContext(), "--input-shape", shape.name);
    if (!shape.name.empty() && !llvm::is_contained(names, shape.name))
      return reportUnknownInput(function, shape.name);
  }
  for (bool named : {true, false}) {
    for (const ShapeOptions::Input &shape : shapes) {
      if (shape.name.empty() == named)
        continue;
      auto inputs = llvm::seq(function.getNumArguments());
      auto index = llvm::find_if(inputs, [&](unsigned i) {
        return !chosen[i] && (named ? names[i] == shape.name : !isFixed(i));
      });
      if (index == inputs.end())
        return emitError(function.getLoc()) << "no input is left for --input-shape " << shape.name
                                            << (named ? "=" : "") << formatDims(shape.dims);
      chosen[*index] = &shape;
    }
  }
  std::set<Dim> named;
  for (auto [index, shape] : llvm::enumerate(chosen))
    if (shape && failed(applyInputShape(function, index, *shape, named, "--input-shape")))
      return failure();
  return success();
}

static FailureOr<FixedInputs> fixInputs(func::FuncOp function,
                                        ArrayRef<ShapeOptions::Fixed> values) {
  SmallVector<std::string> names = getInputNames(function);
  FixedInputs constants;
  for (const ShapeOptions::Fixed &fixed : values) {
    FlagScope scope(function.getContext(), "--fix-input", fixed.name);
    unsigned index = llvm::find(names, fixed.name) - names.begin();
    if (index == names.size() && fixed.mayBeAbsent)
      continue;
    if (index == names.size())
      return reportUnknownInput(function, fixed.name);
    BlockArgument input = function.getArgument(index);
    ShapeOptions::Input shape = {fixed.name, getElementName(getElementTypeOrSelf(input)),
                                 Dims(fixed.shape.begin(), fixed.shape.end())};
    std::set<Dim> named;
    if (!shape.dims.empty() &&
        failed(applyInputShape(function, index, shape, named, "--fix-input")))
      return failure();
    FailureOr<Value> constant = createFixedInput(input, fixed);
    if (failed(constant))
      return failure();
    constants.emplace_back(input, *constant);
  }
  return constants;
}

FailureOr<FixedInputs> qc::applyShapeOptions(func::FuncOp function, const ShapeOptions &options) {
  if (failed(applyInputShapes(function, options)))
    return failure();
  Location loc = NameLoc::get(StringAttr::get(function.getContext(), "--dim"));
  for (const ShapeOptions::Range &range : options.ranges) {
    FlagScope scope(function.getContext(), "--dim", range.symbol);
    std::set<std::string> labels;
    SmallVector<std::string> symbols;
    for (const auto &[name, source] : getSymbolSources(function)) {
      // An axis that is broadcast is also known by the name that `inspect` shows for it.
      Dim shown = getDims(function.getArgument(source.input))[source.axis];
      labels.insert(getSymbolLabel(name).str());
      if (getSymbolLabel(name) == range.symbol ||
          (shown.getSymbol() && shown.getLabel() == range.symbol))
        symbols.push_back(name);
    }
    if (symbols.empty())
      return emitError(loc) << "the model has no open size named '" << range.symbol << "'; it has "
                            << (labels.empty() ? "none" : llvm::join(labels, ", "));
    for (const std::string &name : symbols) {
      Dim size = Dim::symbol(name);
      if (range.min == range.max) {
        substituteAtom(function, Dim::Atom::symbol(name), range.min);
        continue;
      }
      for (const Dim &margin : {size - range.min, range.max - size})
        addRequirement(function, loc, margin,
                       Dim::symbol(range.symbol).str() + " must be in " + Twine(range.min) + ".." +
                           Twine(range.max));
    }
    SymbolNamer namer(function);
    updateBroadcastSymbols(function, range.symbol, range.min, namer);
  }
  FailureOr<FixedInputs> fixed = fixInputs(function, options.values);
  // In a file from `--emit imported`, a size that is fixed decides those that it broadcasts to.
  Attempt attempt;
  if (failed(fixed) || failed(ModelBuilder(function, attempt).unifyImpliedSizes(loc)))
    return failure();
  return fixed;
}
