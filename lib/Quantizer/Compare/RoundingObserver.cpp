#include "Compare/RoundingObserver.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Rounding = Comparison::Rounding;

/// Once a mask is known to be added, a value below this is taken for its fill value.
static constexpr double kMaskedScore = -1000;

/// The mask that was just applied to the value, if any.
static Value findMask(Value value, const DenseMap<Value, ValueKind> &kinds) {
  Operation *op = value.getDefiningOp();
  if (kinds.at(value) == ValueKind::MaskOrIndex)
    return value;
  if (!isa_and_present<AddOp, SubOp, SelectOp>(op))
    return {};
  auto mask = llvm::find_if(op->getOperands(), [&](Value operand) {
    return kinds.at(operand) == ValueKind::MaskOrIndex;
  });
  return mask == op->operand_end() ? Value() : *mask;
}

RoundingObserver::RoundingObserver(QuantizeOp op, const DenseMap<Value, ValueKind> &kinds)
    : totals{getNodeName(op)} {
  auto [low, high] = getIntegerRange(op.getType().getElementType());
  lowest = static_cast<double>(low);
  highest = static_cast<double>(high);
  if (Value mask = findMask(op.getInput(), kinds))
    totals.maskInputs = findInputsOf(mask);
}

void RoundingObserver::add(ArrayRef<Tensor> operands) {
  const Tensor &values = operands[0];
  if (llvm::any_of(operands, [](const Tensor &operand) { return operand.size() == 0; }))
    return;
  double scale = operands[1].getNumber(0), zeroPoint = operands[2].getNumber(0);
  runs += 1;
  totals.low += (lowest - zeroPoint) * scale;
  totals.high += (highest - zeroPoint) * scale;
  double binsPerStep = Rounding::kRangeBins / (highest - lowest + 1);
  for (int64_t i = 0; i < values.size(); ++i) {
    double x = values.getFloat(i);
    if (x <= -kMaskMagnitude && !totals.maskInputs)
      totals.maskInputs.emplace();
    // A range that starts at zero often stands in for a ReLU.
    if (!std::isfinite(x) || (totals.maskInputs && x < kMaskedScore) ||
        (zeroPoint == lowest && x < 0))
      continue;
    double steps = x == 0 ? 0 : x / scale, rounded = std::rint(steps) + zeroPoint;
    double kept = std::clamp(rounded, lowest, highest);
    distance.add((kept - zeroPoint) * scale, x);
    count += 1;
    totals.clippedShare += kept != rounded;
    totals.typicalSteps += steps * steps;
    double bin = (rounded - lowest + 0.5) * binsPerStep + Rounding::kMarginBins;
    // Unlike a clamp, these two also turn NaN into a number.
    ++totals.histogram[static_cast<size_t>(
        std::fmin(std::fmax(bin, 0), static_cast<double>(totals.histogram.size() - 1)))];
  }
}

Rounding RoundingObserver::finish() const {
  Rounding rounding = totals;
  rounding.error = distance.get();
  rounding.low /= std::max(runs, 1.0);
  rounding.high /= std::max(runs, 1.0);
  rounding.step = (rounding.high - rounding.low) / (highest - lowest);
  rounding.clippedShare /= std::max(count, 1.0);
  rounding.typicalSteps = std::sqrt(rounding.typicalSteps / std::max(count, 1.0));
  return rounding;
}

std::string quantizer::advise(const Comparison::Layer &layer) {
  // A well-calibrated int8 layer has about half of this error.
  constexpr double kOrdinaryError = 0.025;
  // A layer seldom amplifies the error of a rounding by more than this.
  constexpr double kAmplification = 10;
  // A rounding that loses everything gives an error of 1.
  constexpr double kMostFromRounding = 1.5;
  constexpr double kManyClipped = 0.002, kFewSteps = 8;
  const std::optional<Rounding> &rounding = layer.worstRounding;
  if (layer.ownError < kOrdinaryError)
    return "this is ordinary for 8 bits; only keeping the layer in float would lower it";
  if (rounding && rounding->maskInputs && rounding->error > kOrdinaryError) {
    std::string inputs = llvm::join(*rounding->maskInputs, "', '");
    return llvm::formatv(
        "{0} quantizes a mask{1}, whose fill value leaves no steps for the scores; "
        "exclude the nodes that touch the mask",
        rounding->name, inputs.empty() ? "" : " from '" + inputs + "'");
  }
  if (!rounding || std::min(rounding->error * kAmplification, kMostFromRounding) < layer.ownError)
    return "no rounding of activations explains this, so check the weights and their scales; "
           "use a scale for each channel, or keep the layer in float";
  if (rounding->clippedShare > kManyClipped)
    return llvm::formatv("{0} clips {1:P1} of its values; calibrate on data like this, or with "
                         "min-max ranges",
                         rounding->name, rounding->clippedShare);
  if (rounding->typicalSteps < kFewSteps)
    return llvm::formatv(
        "{0} has a range so wide that typical values span {1:F1} steps; use ranges "
        "of least error, move outliers into the weights, or scale each token",
        rounding->name, rounding->typicalSteps);
  return "its ranges fit, but the layer amplifies small errors; keep it in float";
}

std::string quantizer::adviseOnSharedScale(const Rounding &rounding, double zeroedShare) {
  return llvm::formatv(
      "{0} has one scale for this and for far larger values, with steps of {1}, "
      "and rounds {2:P0} of these to 0; exclude the concatenation and what follows "
      "it from quantization, or make the parts separate outputs",
      rounding.name, llvm::format("%.3g", rounding.step), zeroedShare);
}
