// The operators with which `quantc build` passes on packed weights, and the uses that keep them so.
//
// Each operator's result is the weights as floats, so any other operator can read it. But products
// and lookups go back to the blocks, and the floats are then never computed.

#include "Call.h"
#include "GgufBlocks.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

/// Reads a parameter's bytes, without making them part of the model's state.
static std::optional<Tensor> load(Call &call, StringRef parameter) {
  const auto *stored = call.get(parameter).getShared<StoredTensor>();
  if (!call.check(stored != nullptr, "expected a parameter or a buffer as '" + parameter + "'"))
    return std::nullopt;
  std::optional<Tensor> tensor = stored->load(call.getLoc());
  if (!tensor)
    call.markFailed();
  return tensor;
}

/// Equal for two calls with the same stored tensors and settings, as those of tied tables are.
static std::string identify(const Call &call) {
  std::string key;
  llvm::raw_string_ostream os(key);
  for (const Object &argument : call.getArguments()) {
    if (const auto *stored = argument.getShared<StoredTensor>()) {
      os << stored->entry << ' ' << stored->dtype << ' ' << stored->offset << ' ';
      llvm::interleaveComma(llvm::concat<const int64_t>(stored->sizes, stored->strides), os);
    } else if (const auto *text = argument.get<std::string>()) {
      os << *text;
    } else if (std::optional<int64_t> number = argument.getInt()) {
      os << *number;
    }
    os << '\n';
  }
  return key;
}

static std::optional<BlockWeights> readGguf(Call &call) {
  std::optional<Tensor> rows = load(call, "rows");
  return rows ? readGgufBlocks(call.getLoc(), *rows, call.getString("kind")) : std::nullopt;
}

static std::optional<BlockWeights> readGroups(Call &call) {
  std::optional<Tensor> rows = load(call, "rows"), scales = load(call, "scales");
  std::optional<Tensor> zeroPoints = load(call, "zero_points"), groups = load(call, "groups");
  if (!rows || !scales || !zeroPoints || !groups)
    return std::nullopt;
  int64_t bits = call.getInt("bits"), rowBytes = rows->getRank() < 2 ? 0 : rows->getShape().back();
  BlockWeights::Format format = {rowBytes ? rows->size() / rowBytes : 0, groups->size(), bits,
                                 call.getInt("group_size")};
  if (!call.check(llvm::is_contained({2, 4, 8}, bits) && format.isValid(),
                  "expected a matrix of 2, 4 or 8 bits, in groups of a multiple of 16"))
    return std::nullopt;
  Type byte = rows->getElementType();
  auto isGroup = [&](double group) {
    return group >= 0 && group < static_cast<double>(format.getBlocks());
  };
  if (!call.check(byte.isUnsignedInteger(8) && rowBytes * 8 == format.depth * bits &&
                      scales->getElementType().isF32() && zeroPoints->getElementType() == byte &&
                      scales->size() == format.columns * format.getBlocks() &&
                      zeroPoints->size() == scales->size() && !groups->isFloat() &&
                      groups->allOf(isGroup),
                  "the codes, scales, zero points and groups do not fit each other"))
    return std::nullopt;

  Tensor codes(byte, {format.columns, format.depth});
  ArrayRef<char> from = rows->getBytes();
  for (auto [i, code] : llvm::enumerate(codes.getMutableBytes()))
    code = static_cast<char>(from[i * bits / 8] >> i * bits % 8 & ((1 << bits) - 1));
  auto numbers =
      llvm::map_to_vector(llvm::seq(format.depth), [&](int64_t k) { return groups->getInt(k); });
  return BlockWeights::fromGroups(format, codes, {*scales, /*subScales=*/{}, *zeroPoints}, numbers);
}

template <std::optional<BlockWeights> (*read)(Call &)>
static Object unpack(Call &call) {
  std::shared_ptr<BlockWeights> &weights = call.program.packedByOperands[identify(call)];
  if (!weights) {
    std::optional<BlockWeights> blocks = read(call);
    if (!blocks) {
      call.markFailed();
      return {};
    }
    weights = std::make_shared<BlockWeights>(std::move(*blocks));
  }
  ArrayRef<int64_t> sizes = call.get("rows").getShared<StoredTensor>()->sizes;
  Value rows = call.reshape(call.iota(weights->format.columns), Dims(sizes.drop_back()));
  ImplicitLocOpBuilder builder(call.getLoc(), call.getBuilder());
  Value floats = weights->createLookup(builder, rows);
  call.program.packedByFloats[floats] = weights.get();
  call.resultType = call.getF32Type();
  return floats;
}

/// Null unless these floats are packed weights of this rank.
static const BlockWeights *findPacked(Call &call, Value floats, int64_t rank) {
  return floats && getRank(floats) == rank ? call.program.packedByFloats.lookup(floats) : nullptr;
}

Value torch_import::lookUpPacked(Call &call, Value table, Value indices) {
  const BlockWeights *weights = findPacked(call, table, 2);
  ImplicitLocOpBuilder builder(call.getLoc(), call.getBuilder());
  return weights ? weights->createLookup(builder, indices) : Value();
}

Value torch_import::applyPacked(Call &call, Value x, Value matrix) {
  const BlockWeights *weights = findPacked(call, matrix, 2);
  if (!weights || getRank(x) == 0 || !getElementTypeOrSelf(x).isF32())
    return {};
  x = call.conform(x, getDims(withSize(x, getRank(x) - 1, weights->format.depth)));
  ImplicitLocOpBuilder builder(call.getLoc(), call.getBuilder());
  return weights->createProduct(builder, x, /*prefersIntegers=*/false);
}

/// `stack[indices] @ vectors`, of `[rows, columns, depth]` and `[rows, depth, 1]`, is how a mixture
/// of experts gives each row a matrix of its own.
static Value multiplyChosen(Call &call, GatherOp chosen, Value vectors) {
  Value stack = chosen->getOperand(0), indices = chosen->getOperand(1);
  const BlockWeights *weights = findPacked(call, stack, 3);
  if (!weights || chosen.getAxis() != 0 || getRank(indices) != 1 ||
      !getElementTypeOrSelf(vectors).isF32())
    return {};
  ArrayRef<int64_t> shape = cast<ShapedType>(stack.getType()).getShape();
  Dims expected = {getDims(indices).front(), shape[2], 1};
  if (shape[1] % kCodePanelColumns != 0 || getRank(vectors) != 3 || getDims(vectors).back() != 1 ||
      (getDims(vectors).front() == 1) != (expected.front() == 1))
    return {};
  // A gather from 0, 1, 2, ... checks each index, and resolves a negative one.
  Value checked = call.create<GatherOp>(call.iota(shape[0]), indices, 0);
  Value rows = dropAxes(call, call.conform(vectors, expected), 2);
  checked = call.conform(checked, getDims(rows).front());
  ImplicitLocOpBuilder builder(call.getLoc(), call.getBuilder());
  Value product =
      weights->createIndexedProduct(builder, rows, checked, shape[1], /*prefersIntegers=*/false);
  return replaceAxes(call, product, 2, 2, Dim(1));
}

Value torch_import::multiplyPacked(Call &call, Value lhs, Value rhs) {
  if (auto swap = rhs.getDefiningOp<TransposeOp>();
      swap && swap.getPerm() == ArrayRef<int64_t>{1, 0})
    return applyPacked(call, lhs, swap.getInput());
  auto chosen = lhs.getDefiningOp<GatherOp>();
  return chosen ? multiplyChosen(call, chosen, rhs) : Value();
}

void torch_import::registerPackedOps(OperatorTable &table) {
  table.add("quantc::gguf_weights", "any rows, str kind", unpack<readGguf>);
  table.add("quantc::grouped_weights",
            "any rows, any scales, any zero_points, any groups, int bits, int group_size",
            unpack<readGroups>);
}
