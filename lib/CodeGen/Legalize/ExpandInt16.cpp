#include "Repeats.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/Int16.h"
#include "quantc/Interpreter/Rewriting.h"

namespace mlir::qc {
#define GEN_PASS_DEF_EXPANDINT16PASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using codegen::withoutRepeats;

namespace {

struct Rounded {
  Value codes, scales;
};

class Expansion {
public:
  explicit Expansion(ProductOpInterface op) : op(op), b(op.getLoc(), op) {}

  Value expand() {
    Int16Scales scales = *op.getInt16();
    bool isPerTerm = scales == Int16Scales::PerTerm;
    // What shares a scale must lie along the last axis.
    Value matrices = withoutRepeats(op.getRhs());
    bool transposes =
        (isPerTerm ? op.getRhsColumnAxis() : op.getRhsDepthAxis()) != getRank(matrices) - 1;
    Rounded rhs = round(transposes ? transpose(matrices) : matrices, getRhsLimits(scales));
    Value codes = transposes ? transpose(rhs.codes) : rhs.codes;
    codes = b.createOrFold<BroadcastOp>(codes, getDims(op.getRhs()));
    // As a row, these run along the terms or the columns.
    Dims row = getDims(rhs.scales);
    std::swap(row.back(), row.end()[-2]);
    if (isa<DenseOp>(op))
      row = {row.back()};
    Value rhsScales = ReshapeOp::create(b, rhs.scales, row);

    Rounded lhs = round(isPerTerm ? MulOp::create(b, op.getLhs(), rhsScales) : op.getLhs(),
                        getLhsLimits(scales));
    Value sums = op.rebuild(b, lhs.codes, codes, b.getI32Type(), {}, {});
    Value floats = CastOp::create(b, sums, b.getF32Type());
    return MulOp::create(b, floats,
                         isPerTerm ? lhs.scales : MulOp::create(b, lhs.scales, rhsScales));
  }

private:
  Value transpose(Value matrices) {
    auto order = llvm::to_vector(llvm::seq(getRank(matrices)));
    std::swap(order.back(), order.end()[-2]);
    return b.createOrFold<TransposeOp>(matrices, order);
  }

  Rounded round(Value rows, const RowLimits &limits) {
    if (std::optional<Tensor> known = evaluateConstant(rows)) {
      RoundedRows rounded = roundRows(*known, limits);
      return {ConstantOp::create(b, rounded.codes.toAttr("codes")),
              ConstantOp::create(b, rounded.scales.toAttr("scales"))};
    }
    auto rounded = RoundRowsOp::create(b, getTensorType(getDims(rows), b.getI16Type()),
                                       withSize(rows, getRank(rows) - 1, 1), rows, limits.l1,
                                       limits.l2, limits.peak);
    return {rounded.getCodes(), rounded.getScales()};
  }

  ProductOpInterface op;
  ImplicitLocOpBuilder b;
};

struct ExpandInt16 final : qc::impl::ExpandInt16PassBase<ExpandInt16> {
  void runOnOperation() override {
    for (ProductOpInterface op : collectOps<ProductOpInterface>(getOperation())) {
      // A convolution that is left has a kernel of its own.
      if (!op.getInt16() || isa<ConvOp>(op))
        continue;
      op.getResult().replaceAllUsesWith(Expansion(op).expand());
      op.erase();
    }
  }
};

} // namespace
