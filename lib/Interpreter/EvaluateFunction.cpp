// Whole runs: the sizes, and the checks of the inputs.

#include "Execution.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Interpreter/Seed.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;

static void bindBroadcastSymbols(func::FuncOp function, SymbolValues &symbols) {
  for (const auto &[name, given] : getBroadcastSymbols(function))
    symbols[name] = evaluateDim(Dim::broadcast(given), symbols);
}

/// Gives each input axis that may be 1 the size that it broadcasts to, as it usually has.
static void guessGivenSizes(func::FuncOp function, SymbolValues &sizes) {
  for (BlockArgument input : function.getArguments())
    for (auto [dim, given] :
         llvm::zip(getDims(input), getGivenDims(function, input.getArgNumber())))
      if (std::optional<StringRef> name = given.getSymbol())
        sizes[name->str()] = evaluateDim(dim, sizes);
}

SymbolValues qc::guessSizes(func::FuncOp function) {
  SymbolValues sizes;
  for (const auto &[name, source] : getSymbolSources(function)) {
    int64_t usual =
        source.axis == 0 && getRank(function.getArgument(source.input)) > 1 ? 1 : kUsualLength;
    sizes[name] = std::min(usual, findUpperBound(function, Dim::symbol(name)).value_or(usual));
  }
  bindBroadcastSymbols(function, sizes);
  guessGivenSizes(function, sizes);
  for (const auto &late : getLateSymbols(function))
    sizes[late.getKey().str()] = kUsualLength;
  // Doubles the sizes until they meet the requirements. An audio model, for one, needs a long
  // input.
  constexpr int kMaxDoublings = 16;
  for (const Requirement &requirement : collectRequirements(function).early) {
    SymbolValues larger = sizes;
    for (int turn = 0; turn < kMaxDoublings && evaluateDim(requirement.margin, larger) < 0; ++turn)
      requirement.margin.walk([&, before = larger](const Dim::Atom &atom) {
        if (atom.kind == Dim::Atom::Kind::Symbol)
          larger[atom.name] = 2 * before.at(atom.name);
      });
    if (evaluateDim(requirement.margin, larger) >= 0)
      sizes = larger;
  }
  return sizes;
}

template <typename... Args>
static llvm::Error refuse(const char *format, Args &&...args) {
  return llvm::createStringError(llvm::formatv(format, std::forward<Args>(args)...).str());
}

llvm::Expected<SymbolValues> qc::checkInputs(func::FuncOp function, ArrayRef<Tensor> inputs) {
  if (inputs.size() != function.getNumArguments())
    return refuse("the model has {0} inputs, but {1} were given", function.getNumArguments(),
                  inputs.size());
  for (auto [index, argument, input] : llvm::enumerate(function.getArguments(), inputs)) {
    std::string name = getInputName(function, index);
    if (getElementTypeOrSelf(argument) != input.getElementType())
      return refuse("input '{0}' has type {1}, expected {2}", name,
                    getElementName(input.getElementType()),
                    getElementName(getElementTypeOrSelf(argument)));
    if (getRank(argument) != input.getRank())
      return refuse("input '{0}' has rank {1}, expected {2}", name, input.getRank(),
                    getRank(argument));
  }

  std::map<std::string, SymbolSource> sources = getSymbolSources(function);
  SymbolValues symbols;
  for (const auto &[name, source] : sources)
    symbols[name] = inputs[source.input].getShape()[source.axis];
  bindBroadcastSymbols(function, symbols);
  for (const auto &[name, given] : getBroadcastSymbols(function))
    for (const Dim &size : given)
      if (size.getSymbol() && evaluateDim(size, symbols) == symbols[name])
        sources.try_emplace(name, sources.at(size.getSymbol()->str()));
  auto explain = [&](const Dim &dim) {
    std::string text;
    dim.walk([&](const Dim::Atom &atom) {
      if (atom.kind == Dim::Atom::Kind::Symbol && text.empty() && sources.count(atom.name))
        text = llvm::formatv("; input '{0}' has size {1} on axis {2}",
                             getInputName(function, sources[atom.name].input), symbols[atom.name],
                             sources[atom.name].axis);
    });
    return text;
  };

  for (auto [index, argument, input] : llvm::enumerate(function.getArguments(), inputs)) {
    Dims given = getGivenDims(function, index);
    for (auto [axis, dim, size] : llvm::enumerate(getDims(argument), input.getShape())) {
      // The given size may be that of another input's axis, so it is checked too.
      const Dim &wanted =
          size == 1 || size != evaluateDim(given[axis], symbols) ? given[axis] : dim;
      if (int64_t expected = evaluateDim(wanted, symbols); size != expected)
        return refuse("input '{0}' has size {1} on axis {2}, expected {3}{4}",
                      getInputName(function, index), size, axis, expected, explain(wanted));
    }
  }
  for (const Requirement &requirement : collectRequirements(function).early)
    if (evaluateDim(requirement.margin, symbols) < 0)
      return llvm::createStringError(requirement.getMessage() + explain(requirement.margin));
  return symbols;
}

/// Processors differ in the sign and payload that they give a NaN.
static Tensor withCanonicalNans(const Tensor &tensor) {
  if (!tensor.isFloat())
    return tensor;
  Tensor result(tensor.getElementType(), tensor.getShape());
  for (int64_t i = 0; i < tensor.size(); ++i)
    result.setReal(i, std::isnan(tensor.getNumber(i)) ? NAN : tensor.getNumber(i));
  return result;
}

static llvm::Expected<std::vector<Tensor>> run(func::FuncOp function, ArrayRef<Tensor> inputs,
                                               uint64_t seed, interpreter::StateValues &states) {
  llvm::Expected<SymbolValues> symbols = checkInputs(function, inputs);
  if (!symbols)
    return symbols.takeError();
  (*symbols)[kSeedSymbol.str()] = static_cast<int64_t>(seed);
  // As in the runtime, the number of earlier tokens tells the draws of a generator's runs apart.
  (*symbols)[kStreamSymbol.str()] =
      isGenerator(function) ? inputs[kEarlierTokensInput].size() << 32 : 0;

  SmallVector<Tensor> arguments;
  for (auto [argument, input] : llvm::zip(function.getArguments(), inputs)) {
    auto shape = llvm::map_to_vector(getDims(argument),
                                     [&](const Dim &dim) { return evaluateDim(dim, *symbols); });
    if (!fitsInMemory(shape))
      return refuse("input '{0}' broadcasts to more than {1} elements",
                    getInputName(function, argument.getArgNumber()), kMaxElements);
    arguments.push_back(input.broadcast(shape));
  }
  llvm::Expected<SmallVector<Tensor>> outputs =
      interpreter::execute(function, arguments, *symbols, states);
  if (!outputs)
    return outputs.takeError();
  auto canonical = llvm::map_range(*outputs, withCanonicalNans);
  return std::vector<Tensor>(canonical.begin(), canonical.end());
}

llvm::Expected<std::vector<Tensor>> qc::evaluateFunction(func::FuncOp function,
                                                         ArrayRef<Tensor> inputs, uint64_t seed) {
  interpreter::StateValues states;
  if (!isGenerator(function))
    return run(function, inputs, seed, states);
  if (llvm::Error error = checkInputs(function, inputs).takeError())
    return error;
  auto pieces = function->getAttrOfType<DenseI64ArrayAttr>(kPiecesAttr);
  const Tensor &earlier = inputs[kEarlierTokensInput];
  SmallVector<Tensor> step(inputs);
  for (int64_t done = 0, count = 0; done < earlier.size(); done += count) {
    count = pieces[done == 0 ? 0 : 1] == 1 ? 1 : earlier.size() - done;
    step[kNewTokensInput] = earlier.copyStrided(count, 1, done);
    step[kEarlierTokensInput] = earlier.copyStrided(done, 1);
    if (llvm::Error error = run(function, step, seed, states).takeError())
      return error;
  }
  return run(function, inputs, seed, states);
}
