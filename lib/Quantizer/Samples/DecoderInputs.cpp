#include "quantc/Quantizer/Samples/DecoderInputs.h"

#include "quantc/Dialect/Generation.h"

using namespace mlir;
using namespace mlir::qc;

static bool isPast(func::FuncOp function, unsigned input) {
  return isGenerator(function) ? input == kEarlierTokensInput
                               : getInputRole(getInputName(function, input)) == InputRole::Past;
}

static std::optional<unsigned> findTokens(func::FuncOp function) {
  return isGenerator(function) ? kNewTokensInput : findInput(function, InputRole::TokenIds);
}

bool qc::takesPast(func::FuncOp function) {
  return isGenerator(function) || findInput(function, InputRole::Past);
}

unsigned qc::findMainInput(func::FuncOp function) { return findTokens(function).value_or(0); }

std::string qc::getOtherKey(func::FuncOp function, unsigned input) {
  if (!isGenerator(function) || input != kNewTokensInput)
    return "";
  return getTokenIdsName(/*followsEncoder=*/findInput(function, InputRole::TokenIds).has_value())
      .str();
}

/// Sizes that the given inputs do not settle are 0, but for the batch.
static Tensor makePast(Type type, int64_t batch, const SymbolValues &known) {
  SmallVector<int64_t> shape;
  Dims dims = getDims(type);
  for (const Dim &size : dims) {
    SymbolValues sizes = known;
    size.walk([&](const Dim::Atom &atom) {
      sizes.try_emplace(atom.name, shape.empty() && dims.size() > 1 ? batch : 0);
    });
    shape.push_back(std::max<int64_t>(evaluateDim(size, sizes), 0));
  }
  return {getElementTypeOrSelf(type), shape};
}

static Tensor tabulate(Type type, ArrayRef<int64_t> shape, function_ref<int64_t(int64_t)> element) {
  Tensor tensor(getElementTypeOrSelf(type), shape);
  for (int64_t i : llvm::seq(tensor.size())) {
    // A float of any width is stored by its bits.
    auto real = dyn_cast<FloatType>(tensor.getElementType());
    tensor.setInt(
        i, real ? APFloat(real.getFloatSemantics(), element(i)).bitcastToAPInt().getSExtValue()
                : element(i));
  }
  return tensor;
}

void qc::completeDecoderInputs(func::FuncOp function,
                               MutableArrayRef<std::optional<Tensor>> inputs) {
  std::optional<unsigned> idsAt = findTokens(function);
  if (!idsAt || !inputs[*idsAt] || inputs[*idsAt]->getRank() == 0 || !takesPast(function))
    return;
  // One sequence may come with or without an axis for the batch.
  Tensor &ids = *inputs[*idsAt];
  int64_t length = ids.getShape().back(), rank = getRank(function.getArgument(*idsAt));
  if (ids.size() == length && (rank == 1 || rank == 2))
    ids = ids.reshape(ArrayRef<int64_t>({1, length}).take_back(rank));

  SymbolValues known;
  for (auto [input, argument] : llvm::zip(inputs, function.getArguments()))
    for (auto [dim, size] :
         llvm::zip(getDims(argument), input ? input->getShape() : ArrayRef<int64_t>()))
      if (std::optional<StringRef> name = dim.getSymbol())
        known[name->str()] = size;
  for (unsigned input : llvm::seq(function.getNumArguments())) {
    if (inputs[input])
      continue;
    Type type = function.getArgument(input).getType();
    InputRole role = getInputRole(getInputName(function, input));
    ArrayRef<int64_t> shape = ids.getShape().take_back(getDims(type).size());
    if (isPast(function, input))
      inputs[input] = makePast(type, ids.getRank() > 1 ? ids.getShape().front() : 1, known);
    else if (role == InputRole::Mask && isGenerator(function))
      // A generator has only its encoder's mask, whose sizes are those of the encoder's input.
      inputs[input] =
          tabulate(type, makePast(type, 1, known).getShape(), [](int64_t) { return 1; });
    else if (role == InputRole::Mask)
      inputs[input] = tabulate(type, shape, [](int64_t) { return 1; });
    else if (role == InputRole::Positions)
      inputs[input] = tabulate(type, shape, [&](int64_t i) { return i % length; });
    else if (role == InputRole::HasPast)
      inputs[input] =
          Tensor(getElementTypeOrSelf(type), SmallVector<int64_t>(getDims(type).size(), 1));
  }
}
