// Trigonometric and hyperbolic functions. Each formula avoids cancellation near its zeros, and
// overflow where the result is finite. docs/numerics.md has their errors.

#include "OperatorTable.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::onnx_import;

using llvm::numbers::ln2;
using llvm::numbers::pi;

/// Below this, a function whose series starts with `x` rounds to `x` itself.
static double getTiny(Expr x) { return x.getElement().isF64() ? 0x1p-54 : 0x1p-25; }

/// Extends an odd function, whose series starts with `x`, from `abs(x)` to both signs.
static Expr makeOdd(Expr x, Expr ofMagnitude) {
  return select(abs(x) < getTiny(x), x, select(x < 0, -ofMagnitude, ofMagnitude));
}

static Expr applyLog1p(Expr x) { return select(x > 1 / getTiny(x), log(x), logOfOnePlus(x)); }

static Expr applyExpm1(Expr x) {
  Expr half = tanh(x * 0.5), size = abs(x);
  return select(size < getTiny(x), x, select(size < 0.5, half * 2 / (1 - half), exp(x) - 1));
}

static Expr applyTan(Expr x) { return x.apply<SinOp>() / x.apply<CosOp>(); }

static Expr applyAtan(Expr x) {
  // Subtracting 45 or 90 degrees leaves an argument of at most tan(pi / 8), for which a short
  // series is enough.
  int lastPower = x.getElement().isF64() ? 43 : 17;
  Expr size = abs(x), isSteep = size > std::tan(3 * pi / 8), isFlat = size < std::tan(pi / 8);
  Expr rise = select(isSteep, -1, select(isFlat, size, size - 1));
  Expr rest = rise / select(isSteep, size, select(isFlat, 1, size + 1));
  Expr square = rest * rest, series = square / lastPower;
  for (int power = lastPower - 2; power > 1; power -= 2)
    series = square * (1.0 / power - series);
  Expr turn = select(isSteep, pi / 2, select(isFlat, x.constant(0), pi / 4));
  return makeOdd(x, turn + (rest - rest * series));
}

static Expr applyAsin(Expr x) { return applyAtan(x / sqrt((1 - x) * (1 + x))); }
static Expr applyAcos(Expr x) { return applyAtan(sqrt((1 - x) / (1 + x))) * 2; }

/// `exp(size) / 2` for a large size, and otherwise `nearZero`.
static Expr continueExponentially(Expr size, Expr nearZero) {
  Expr root = exp(size * 0.5);
  return select(size > 80, root * 0.5 * root, nearZero);
}

static Expr applySinh(Expr x) {
  Expr size = abs(x), excess = applyExpm1(size);
  return makeOdd(x, continueExponentially(size, (excess + excess / (excess + 1)) * 0.5));
}

static Expr applyCosh(Expr x) {
  Expr size = abs(x), growth = exp(size);
  return continueExponentially(size, (growth + 1 / growth) * 0.5);
}

/// `log(2 * size)` for a large size, and otherwise `log(1 + excess)`.
static Expr continueLogarithmically(Expr size, Expr excess) {
  double large = size.getElement().isF64() ? 0x1p27 : 0x1p12;
  return select(size > large, log(size) + ln2, logOfOnePlus(excess));
}

static Expr applyAsinh(Expr x) {
  Expr size = abs(x), square = x * x;
  return makeOdd(x, continueLogarithmically(size, size + square / (1 + sqrt(1 + square))));
}

static Expr applyAcosh(Expr x) {
  Expr above = x - 1;
  return select(x < 1, NAN, continueLogarithmically(x, above + sqrt(above * (x + 1))));
}

static Expr applyAtanh(Expr x) {
  Expr size = abs(x);
  return makeOdd(x, applyLog1p(size * 2 / (1 - size)) * 0.5);
}

template <Expr (*Function)(Expr)>
static LogicalResult importFormula(Node &node) {
  if (!node.check(isReal(node[0].getElement()), "expected floats"))
    return failure();
  return node.setOutput(Function(node[0]));
}

void onnx_import::registerTrigonometricOps(OperatorTable &table) {
  table.add("Acos", Opsets{7}, Inputs{1}, importFormula<applyAcos>);
  table.add("Acosh", Opsets{9}, Inputs{1}, importFormula<applyAcosh>);
  table.add("Asin", Opsets{7}, Inputs{1}, importFormula<applyAsin>);
  table.add("Asinh", Opsets{9}, Inputs{1}, importFormula<applyAsinh>);
  table.add("Atan", Opsets{7}, Inputs{1}, importFormula<applyAtan>);
  table.add("Atanh", Opsets{9}, Inputs{1}, importFormula<applyAtanh>);
  table.add("Cosh", Opsets{9}, Inputs{1}, importFormula<applyCosh>);
  table.add("Expm1", Opsets{29}, Inputs{1}, importFormula<applyExpm1>);
  table.add("Log1p", Opsets{29}, Inputs{1}, importFormula<applyLog1p>);
  table.add("Sinh", Opsets{9}, Inputs{1}, importFormula<applySinh>);
  table.add("Tan", Opsets{7}, Inputs{1}, importFormula<applyTan>);
}
