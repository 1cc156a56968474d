#include "HiddenScores.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::causality;

/// A score counts as hidden once this much has been added to it. Exporters add -10,000 or less, and
/// may then scale the sum.
static constexpr double kHiddenScore = -500;

bool causality::isHidden(MaybeNumber score) { return score && *score <= kHiddenScore; }

MaybeNumber causality::foldMasked(Operation *op, ArrayRef<MaybeNumber> x) {
  auto ifHidden = [](MaybeNumber score) { return isHidden(score) ? score : std::nullopt; };
  bool areKnown = !llvm::is_contained(x, std::nullopt);
  MaybeNumber result =
      TypeSwitch<Operation *, MaybeNumber>(op)
          .Case([&](SelectOp) {
            if (x[0])
              return *x[0] != 0 ? x[1] : x[2];
            return x[1] == x[2] ? x[1] : std::nullopt;
          })
          .Case([&](AddOp) { return ifHidden(x[0].value_or(0) + x[1].value_or(0)); })
          .Case([&](SubOp) { return ifHidden(x[0].value_or(0) - x[1].value_or(0)); })
          .Case([&](MulOp) -> MaybeNumber {
            if (x[0] == 0 || x[1] == 0)
              return 0;
            return areKnown ? ifHidden(*x[0] * *x[1]) : std::nullopt;
          })
          .Case([&](DivOp) {
            return x[0] == 0 ? 0 : areKnown ? ifHidden(*x[0] / *x[1]) : MaybeNumber();
          })
          .Case([&](MinOp) { return ifHidden(std::min(x[0].value_or(0), x[1].value_or(0))); })
          .Case([&](MaxOp) { return areKnown ? std::max(x[0], x[1]) : std::nullopt; })
          .Case([&](ExpOp) { return isHidden(x[0]) ? 0 : MaybeNumber(); })
          .Case([&](CastOp cast) {
            return getElementTypeOrSelf(cast.getInput()).isInteger() ||
                           getElementTypeOrSelf(cast).isInteger()
                       ? std::nullopt
                       : x[0];
          })
          // The zero point stands for zero.
          .Case<QuantizeOp, DequantizeOp>(
              [&](Operation *) { return x[0] == 0 ? 0 : MaybeNumber(); })
          .Default(MaybeNumber());
  return result == 0 ? result : ifHidden(result);
}
