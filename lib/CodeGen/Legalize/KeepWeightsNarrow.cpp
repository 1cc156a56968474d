#include "Tables.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Dialect/Model.h"
#include "quantc/Interpreter/BlockWeights.h"
#include "quantc/Interpreter/HalfWeights.h"
#include "quantc/Interpreter/Interpreter.h"

#include <cfloat>

namespace mlir::qc {
#define GEN_PASS_DEF_KEEPWEIGHTSNARROWPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Up to this many rows, a product waits for its weights and not for arithmetic.
static constexpr int64_t kFewRows = 4;

/// The weights must be `dequantize(bytes)`, where each scale covers a run of a column's depth.
static std::optional<BlockWeights> findWeights(DenseOp op, bool hasFewRows) {
  auto reshape = op.getRhs().getDefiningOp<ReshapeOp>();
  auto source = (reshape ? reshape.getInput() : op.getRhs()).getDefiningOp<DequantizeOp>();
  if (op.getInt16() || !source || source.getAxis().value_or(0) != 0 ||
      !getElementTypeOrSelf(source.getInput()).isInteger(8))
    return std::nullopt;
  std::optional<Tensor> codes = evaluateConstant(source.getInput()),
                        scales = evaluateConstant(source.getScale()),
                        zeros = evaluateConstant(source.getZeroPoint());
  if (!codes || !scales || !zeros || codes->size() < kManyWeights ||
      !scales->allOf([](double scale) { return std::abs(scale) < FLT_MAX / 256; }))
    return std::nullopt;
  int64_t columns = op.getRhs().getType().getDimSize(0), depth = codes->size() / columns;
  int64_t run = std::min(codes->size() / std::max(scales->size(), zeros->size()), depth);
  if (run == depth ? !hasFewRows || (reshape && source.getAxis()) : depth % run || run % 16)
    return std::nullopt;

  // Signed values move up by half of their range, which leaves their differences as they are.
  bool isSigned = !isUnsigned(codes->getElementType());
  auto fitsNibble = [&](double code) { return isSigned ? code >= -8 && code < 8 : code < 16; };
  int64_t bits = codes->allOf(fitsNibble) && zeros->allOf(fitsNibble) ? 4 : 8;
  int64_t shift = isSigned ? 1 << (bits - 1) : 0;
  BlockWeights::Format format = {columns, depth, bits, llvm::divideCeilSigned(run, 16) * 16};
  Type byte = IntegerType::get(op.getContext(), 8, IntegerType::Unsigned);
  Tensor bytes(byte, codes->size()), blockZeros(byte, codes->size() / run);
  Tensor blockScales(scales->getElementType(), blockZeros.size());
  for (int64_t i : llvm::seq(bytes.size()))
    bytes.setInt(i, codes->getInt(i) + shift);
  for (int64_t i : llvm::seq(blockZeros.size())) {
    blockZeros.setInt(i, zeros->getInt(i % zeros->size()) + shift);
    blockScales.copyRun(i, *scales, i % scales->size(), 1);
  }
  return BlockWeights(format, BlockWeights::packCodes(format, bytes), blockScales, blockZeros);
}

namespace {

struct KeepWeightsNarrow final : qc::impl::KeepWeightsNarrowPassBase<KeepWeightsNarrow> {
  void runOnOperation() override {
    codegen::shrinkTables(getOperation());
    getOperation().walk([&](DenseOp op) {
      Dim rows = product(ArrayRef<Dim>(getDims(op)).drop_back());
      // In a generator, an encoder's rows are its input's positions, and so are many.
      bool hasFewRows = isGenerator(getOperation())
                            ? rows == 1 || rows == TokenCounts::of(getOperation()).count
                            : rows.getConstant().value_or(INT64_MAX) <= kFewRows;
      if (std::optional<BlockWeights> weights = findWeights(op, hasFewRows)) {
        ImplicitLocOpBuilder builder(op.getLoc(), op);
        op.replaceAllUsesWith(
            weights->createProduct(builder, op.getLhs(), /*prefersIntegers=*/false));
        op.erase();
      }
    });
  }
};

} // namespace
